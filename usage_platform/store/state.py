"""What a store knows of itself: its deliveries, and what each day was built from."""

import hashlib
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import date, datetime
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from usage_platform.config.source import Source
from usage_platform.core.errors import StoreError
from usage_platform.store.day_records import DayRecord

FORMAT_VERSION = 1
UNDATED = "undated"
TOO_EARLY = "before first_day"
TOO_FAR_AHEAD = "over a day ahead of the clock"


class Delivery(BaseModel):
    """One file, or one partition of a source table, as it lies in the archive."""

    name: str
    # The settings that it is read with, which later changes to `source` leave alone until a redo.
    source: Source
    received: datetime
    # A rewritten delivery gets a new folder, so that the old one holds until the state is committed.
    folder: str
    reading: dict[str, Any]
    # By part: an ISO day, or UNDATED.
    rows: dict[str, int]
    erased: int = 0
    # The fingerprint of later source settings under which a redo could not read it.
    unfit_settings: str | None = None

    @property
    def days(self) -> dict[date, int]:
        return {date.fromisoformat(part): rows for part, rows in self.rows.items() if part != UNDATED}


class SeenFile(BaseModel):
    """Spares a file that has not changed from being read again."""

    size: int
    modified: float
    delivery: str | None = None
    problem: str | None = None
    # An unreadable file is tried again when its source's settings change.
    source_settings: str | None = None


class Rejections(BaseModel):
    fingerprint: str = ""
    counts: dict[str, int] = {}


class State(BaseModel):
    format_version: int = FORMAT_VERSION
    # Keys the hashes of access log clients and of forgotten ids.
    secret: str = Field(default_factory=lambda: secrets.token_hex(16))
    timezone: str | None = None
    deliveries: dict[str, Delivery] = {}
    files: dict[str, SeenFile] = {}
    withdrawn: set[str] = set()
    forgotten: set[str] = set()
    is_erasing: bool = False
    rejections: Rejections = Rejections()
    days: dict[date, DayRecord] = {}
    # Days that a crashed run may have published without recording them.
    unrecorded: set[date] = set()
    # The user's tables that may have days in the store.
    user_tables: set[str] = set()
    # Hits of days before this one have been moved to the long-term table.
    aged_before: date | None = None

    @classmethod
    def parse(cls, text: str | bytes, place: str) -> "State":
        try:
            content = json.loads(text)
            version = content["format_version"]
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"{place} has store format {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade usage-platform."
                )
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError, ValidationError) as error:
            raise StoreError(f"{place} is damaged. Restore it from a backup.") from error

    @property
    def key(self) -> bytes:
        return bytes.fromhex(self.secret)

    @property
    def problems(self) -> dict[str, str]:
        """Why each unreadable file in the inbox is."""
        return {name: seen.problem for name, seen in self.files.items() if seen.problem}

    def pseudonym(self, value: str) -> str:
        """Stands for an id in logs. Without the store's key, a guess at the id cannot be confirmed."""
        return hashlib.blake2b(value.encode(), key=self.key, digest_size=6, person=b"logs").hexdigest()

    def mark_stale(self, since: date) -> None:
        for day, record in self.days.items():
            if day >= since:
                record.is_stale = True


class StateStore(ABC):
    """Keeps the state, and the lock that lets one writer change the store at a time."""

    @abstractmethod
    def lock(self, notify: Callable[[str], None]) -> AbstractContextManager[None]:
        """Waits for the lock, and tells `notify` if it has to."""

    def confirm_lock(self) -> None:  # noqa: B027
        """Raises if the lock has been lost, where that can happen."""

    @abstractmethod
    def read(self) -> State:
        """The last state written, or a new one. Needs no lock and creates nothing."""

    @abstractmethod
    def write(self, state: State) -> None:
        """Replaces the state atomically."""

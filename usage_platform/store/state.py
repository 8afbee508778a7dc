"""What a store knows of itself: its deliveries, and what each day was built from."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import date

from pydantic import BaseModel, Field

from usage_platform.core.errors import DamagedStoreError, StoreError
from usage_platform.store.manifest import Manifest
from usage_platform.store.migration import FORMAT_VERSION, upgrade

TOO_EARLY = "before first_day"
TOO_FAR_AHEAD = "over a day ahead of the clock"
# The file that ties a folder to a dataset.
BIGQUERY_MARK = "bigquery-store-id"
HOW_TO_MOVE = (
    "To move the store, put the new settings, with a new store.path, in a second file and run "
    "`usage-platform migrate --to FILE`."
)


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
    seal: str | None = None


class State(Manifest):
    files: dict[str, SeenFile] = Field(default={})
    rejections: Rejections = Rejections()
    # Days that a crashed run may have published without recording them.
    unrecorded: set[date] = Field(default=set())
    # Hits of days before this one have been moved to the long-term table.
    aged_before: date | None = None
    # The user's tables that may have days in the store.
    user_tables: set[str] = Field(default=set())
    # `migrate` is still filling this store.
    is_copying: bool = False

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
            upgrade(content)
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedStoreError(f"{place} is damaged.") from error

    @property
    def problems(self) -> dict[str, str]:
        """Why each unreadable file in the inbox is."""
        return {name: seen.problem for name, seen in self.files.items() if seen.problem}

    def mark_stale(self, since: date) -> None:
        """Marks the days from `since` on, but for the expired ones, which are final."""
        for day, record in self.days.items():
            if day >= max(since, self.expiry.before):
                record.is_stale = True

    def mark_rewritten(self, delivery_id: str, day: date) -> None:
        """Notes that some of a delivery's rows of a day have changed. The next run finds out whose."""
        if day in self.days and delivery_id in self.days[day].inputs:
            self.days[day].is_rewritten = True


class StateStore(ABC):
    """Keeps the state, and the lock that lets one writer change the store at a time."""

    @abstractmethod
    def lock(self, notify: Callable[[str], None], *, reclaim: bool = False) -> AbstractContextManager[None]:
        """Waits for the lock, and tells `notify` if it has to.

        Refuses a store that has lost its state, unless the caller is there to `reclaim` it.
        """

    def confirm_lock(self) -> None:  # noqa: B027
        """Raises if the lock has been lost, where that can happen."""

    @abstractmethod
    def read(self) -> State:
        """The last state written, or a new one if the store is empty. Needs no lock and creates nothing."""

    @abstractmethod
    def write(self, state: State) -> None:
        """Replaces the state atomically."""

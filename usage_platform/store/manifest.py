"""What the archive holds and whom it has forgotten: the part of the state that nothing can rebuild."""

import hashlib
import secrets
from datetime import date, datetime
from typing import Any

from pydantic import BaseModel, Field

from usage_platform.config import Config
from usage_platform.config.source import Source
from usage_platform.sources.reading import UNDATED
from usage_platform.store.day_records import DayRecord
from usage_platform.store.migration import FORMAT_VERSION

_USUAL_PROPERTIES, _PROPERTIES_PER_HIT = 16, 8


def weight_of(properties: float) -> float:
    """How many plain hits a row with so many cells for properties is worth in memory."""
    return 1 + max(properties - _USUAL_PROPERTIES, 0) / _PROPERTIES_PER_HIT


class Part(BaseModel):
    """A delivery's rows of one day, or those without a day, in one file that never changes.

    The file ends with the `missing` rows and then the `replaced` ones, so the rows that count come first.
    """

    folder: str
    rows: int
    # See `seals.seal_of`. Format 1 recorded none.
    seal: str | None = None
    # Rows that a later version of the file lacks, although it covers their time.
    missing: int = 0
    # Rows that a later version of the file has taken the place of.
    replaced: int = 0


class Delivery(BaseModel):
    """One version of a file, or of a partition of a source table, as it lies in the archive."""

    name: str
    # The settings that it is read with, which later changes to `source` leave alone until a redo.
    source: Source
    received: datetime
    reading: dict[str, Any]
    # By ISO day, or UNDATED.
    parts: dict[str, Part]
    # About how many different properties its rows have. Format 1 did not count them.
    properties: int = 0
    # Of the file, in bytes.
    size: int | None = None
    # A batch of small files lists them here. See `members`.
    files: str | None = None
    # The id of the file's first version, if it has only grown since. Such versions count as one file.
    lineage: str | None = None
    # It holds the file's rows from this number on, and replaces its lineage's.
    first_row: int | None = None
    # `source.rewritten`, as the last intake found it.
    drops_missing: bool = False
    erased: int = 0
    # Rows that `store.keep_raw` has deleted, and the highest of their numbers in the file.
    expired: int = 0
    last_expired_row: int = 0
    # Rows whose part was damaged, and that were found nowhere else.
    lost: int = 0
    # It has lost a part, so its file is read again if it is offered.
    is_incomplete: bool = False
    # Where those parts lay in the archive. A backup may bring one back, with the last copy of some rows.
    lost_files: list[str] = []
    # Its number in those files, if they are of a batch that it has left.
    number_in_batch: int | None = None
    # The deliveries whose lost rows these are, as the tables held them.
    recovered_for: list[str] = []
    # The fingerprint of later source settings under which a redo could not read it.
    unfit_settings: str | None = None

    @property
    def rows(self) -> dict[str, int]:
        """How many rows count, by part."""
        counted = {
            name: part.rows - part.replaced - part.missing * self.drops_missing
            for name, part in self.parts.items()
        }
        return {name: rows for name, rows in counted.items() if rows}

    @property
    def days(self) -> dict[date, int]:
        return {date.fromisoformat(part): rows for part, rows in self.rows.items() if part != UNDATED}

    @property
    def is_wide(self) -> bool:
        """Whether its rows may take more memory than plain hits."""
        return self.properties > _USUAL_PROPERTIES

    @property
    def archived(self) -> int:
        """How many rows the archive holds, whether they count or not."""
        return sum(part.rows for part in self.parts.values())

    @property
    def missing(self) -> int:
        return sum(part.missing for part in self.parts.values())

    def todays_source(self, config: Config) -> Source | None:
        """The source in today's settings that the delivery is of, if there still is one."""
        same = (source for source in config.sources if source.name == self.source.name)
        return next(same, config.sources[0] if len(config.sources) == 1 else None)

    def rewritten(self, config: Config) -> str | None:
        return (self.todays_source(config) or self.source).rewritten


class Expiry(BaseModel):
    """How far `store.keep_raw` has come."""

    # The period that the user has confirmed.
    period: str | None = None
    # The days before this one have lost their hits, and are final.
    before: date = date.min
    # A hit from before this day is rejected rather than counted as expired.
    since: date = date.min
    # As the plan had them when days last expired.
    first_day: date | None = None
    first_real_day: date | None = None
    # The tables may still hold expired hits.
    is_unfinished: bool = False
    # The expired days whose `retention` still counts a forgotten client.
    to_recount: set[date] = set()
    # The erasure that is under way has taken rows out of these days.
    is_edited: bool = False
    # By table, the expired days of which a repair found rows missing.
    lost: dict[str, set[date]] = {}

    def covers(self, part: str) -> bool:
        """Whether the rows of a part with this name are expired."""
        return part != UNDATED and self.since <= date.fromisoformat(part) < self.before


class Manifest(BaseModel):
    """The state holds this, and the archive a copy, so that either can restore the other."""

    format_version: int = FORMAT_VERSION
    # Counts the changes, which tells an older copy from the current one.
    revision: int = 0
    # Keys the hashes of access log clients and of forgotten ids.
    secret: str = Field(default_factory=lambda: secrets.token_hex(16))
    timezone: str | None = None
    deliveries: dict[str, Delivery] = {}
    withdrawn: set[str] = set()
    # Tombstones: each is a field's name and a value's keyed hash.
    forgotten: set[str] = set()
    # Those of people who had a `user_id`, so that a hit with another one is someone else's.
    forgotten_with_login: set[str] = set()
    is_erasing: bool = False
    # The values of the newest tombstones, kept until the archive holds them no more.
    erasing: list[str] = []
    # The delivery of each folder of format 1. Later folders have their delivery's id in their name.
    folder_owners: dict[str, str] = {}
    # For each batch that was merged into another, the one that has its rows.
    merged_into: dict[str, str] = {}
    expiry: Expiry = Field(default_factory=Expiry)
    # The archive's copy has only the expired days.
    days: dict[date, DayRecord] = Field(default={})

    @property
    def expired_days(self) -> list[date]:
        return sorted(day for day in self.days if day < self.expiry.before)

    @property
    def key(self) -> bytes:
        return bytes.fromhex(self.secret)

    def lineage_of(self, delivery_id: str) -> str:
        return self.deliveries[delivery_id].lineage or delivery_id

    def remove(self, delivery_id: str) -> None:
        """Takes a delivery out. The next commit deletes its files."""
        del self.deliveries[delivery_id]
        self.withdrawn.add(delivery_id)

    def outdated_by_rewritten(self, config: Config) -> list[Delivery]:
        """The deliveries whose missing rows do not count as `source.rewritten` now says."""
        return [
            each
            for each in self.deliveries.values()
            if each.missing and each.drops_missing != (each.rewritten(config) == "drop")
        ]

    def apply_rewritten(self, config: Config) -> None:
        for delivery in self.outdated_by_rewritten(config):
            delivery.drops_missing = not delivery.drops_missing

    def pseudonym(self, value: str) -> str:
        """A short hash that stands for an id. Without the store's key, a guess at it cannot be confirmed."""
        return hashlib.blake2b(value.encode(), key=self.key, digest_size=6, person=b"logs").hexdigest()

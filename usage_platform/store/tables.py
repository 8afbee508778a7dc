"""The interface to a store's tables."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import date
from typing import NamedTuple

import polars as pl

from usage_platform.config import Config
from usage_platform.core.days import describe_days
from usage_platform.core.errors import StoreError
from usage_platform.core.hit import flatten, nest, nested_schema
from usage_platform.core.paths import AnyPath
from usage_platform.store.day_records import DayRecord
from usage_platform.store.files import files_with, scan_files
from usage_platform.store.patches import ClientRows, Patch
from usage_platform.store.state import State
from usage_platform.tables.catalog import Catalog

SHORT_TERM_DAYS = 160


class Transfer(NamedTuple):
    """What a publish cost."""

    bytes_written: int = 0
    bytes_read: int = 0


def lost_for_good(days: list[date]) -> StoreError:
    return StoreError(
        f"Tables of {describe_days(days)} are missing or damaged. Those hits have expired, so nothing can "
        "rebuild them, and without them old users would count as new. Put them back from a backup. "
        "`usage-platform verify` names them."
    )


class TableStore(ABC):
    """Keeps tables by day. Days go in and come out as Parquet files with nested columns."""

    config: Config
    catalog: Catalog
    # Whether `raw_hits` is a table of its own. If not, it is read from the archive.
    copies_raw_hits: bool

    @property
    def stored(self) -> list[str]:
        """Every daily table that this store holds, by the name under which `files` gives all its days."""
        names = (
            table.name for table in self.catalog.daily if self.copies_raw_hits or table.name != "raw_hits"
        )
        return list(map(self.stored_name, names))

    @staticmethod
    def stored_name(table: str) -> str:
        return "hits_all" if table == "hits" else table

    @abstractmethod
    def prepare(self) -> None:
        """Readies the tables for a writer that has just taken the lock."""

    @abstractmethod
    def files(self, table: str, days: Iterable[date] | None = None) -> dict[date, list[str]]:
        """The Parquet files of those of the days that exist, in order; of all days by default.

        `hits_all` spans `hits` and `hits_longterm`.
        """

    @abstractmethod
    def rejected_files(self) -> list[str]:
        """The Parquet files of `rejected`, which has no days."""

    @abstractmethod
    def publish(self, table: str, staged: Mapping[date, AnyPath]) -> Transfer:
        """Replaces each day atomically with the files in its staged folder, which it may move.

        A day of `hits` goes to `hits_longterm` if it is old enough or lies there already.
        """

    @abstractmethod
    def client_rows(self, clients: pl.Series) -> AbstractContextManager[ClientRows]:
        """A reader of these clients' rows, for the holder of the lock."""

    @abstractmethod
    def publish_patches(
        self, table: str, patches: Mapping[date, Patch], folders: Mapping[date, AnyPath]
    ) -> Transfer:
        """Replaces some clients' rows, each day atomically. `folders` hold the patched `ClientRows.files`."""

    @abstractmethod
    def are_as_recorded(self, table: str, records: Mapping[date, DayRecord]) -> bool:
        """Whether these days of a table are what was published, as far as that is cheap to tell."""

    @abstractmethod
    def publish_rejected(self, staged: AnyPath | None) -> None:
        """Replaces `rejected` atomically with the files in a staged folder, or with no rows."""

    @abstractmethod
    def drop(self, days: Sequence[date], tables: Collection[str] | None = None) -> None:
        """Removes these days from the tables, or from all. `hits` includes `hits_longterm`."""

    def _holding(self, tables: Collection[str] | None) -> list[str]:
        names = [table.name for table in self.catalog.daily] if tables is None else list(tables)
        return [*names, "hits_longterm"] if "hits" in names else names

    @abstractmethod
    def drop_table(self, table: str) -> None:
        """Deletes a user's table that the settings no longer declare."""

    @abstractmethod
    def age_hits(self, before: date) -> list[date]:
        """Moves the days of `hits` before `before` to `hits_longterm`, and returns them."""

    @property
    @abstractmethod
    def has_longterm(self) -> bool:
        """Whether old hits move to `hits_longterm`."""

    @abstractmethod
    def lost_days(self, state: State) -> set[date]:
        """The recorded days that are deleted or cut off in some table, as far as that is cheap to tell."""

    @abstractmethod
    def stored_days(self) -> set[date]:
        """The days that the tables have, whatever the state says."""

    @abstractmethod
    def count_rows(self, table: str, days: Collection[date]) -> dict[date, int | None]:
        """The rows that each of these days really has. None where it cannot be read."""

    def column_types(self, table: str, days: Collection[date]) -> Mapping[str, pl.DataType]:
        """The types in which these days hold a table's columns, whatever is declared now."""
        return flatten(self.scan(table, days)).collect_schema()

    def seals(self, table: str, days: Collection[date]) -> dict[date, str]:
        """The seal of each of these days that is there, in a store that keeps files."""
        return {}

    def seal_of_rejected(self) -> str | None:
        return None

    def drop_columns(self, words: Collection[str]) -> None:  # noqa: B027
        """Removes the columns whose name holds one of the words, where a column outlives its days."""

    def drop_copies(self) -> None:  # noqa: B027
        """Deletes whatever the store keeps only to read its tables faster."""

    def scan(
        self, table: str, days: Iterable[date] | None = None, columns: Sequence[str] | None = None
    ) -> pl.LazyFrame:
        """Rows in the order of their days, with every column that any day has, or these top-level ones."""
        if table == "rejected":
            files = self.rejected_files()
        else:
            files = [file for day in self.files(table, days).values() for file in day]
        frame = scan_files(files) if files else nest(pl.LazyFrame(schema=self.catalog[table].dtypes))
        return frame if columns is None else frame.select(columns)

    def scan_columns(
        self, table: str, days: Iterable[date], dtypes: Mapping[str, pl.DataType]
    ) -> pl.LazyFrame:
        """As `scan`, but flat, and it reads only these dotted columns. One that a day lacks is null."""
        files = [file for day in self.files(table, days).values() for file in day]
        if not files:
            return pl.LazyFrame(schema=dict(dtypes))
        schema, leaves = nested_schema(tuple(dtypes.items()))
        return scan_files(files, schema).select(leaves)

    def scan_rare(
        self, table: str, days: Iterable[date], dtypes: Mapping[str, pl.DataType], keep: pl.Expr
    ) -> pl.LazyFrame:
        """The rows that meet `keep`. Their files are found first, or polars would decode the lists of all."""
        files = [file for day in self.files(table, days).values() for file in day]
        files = files_with(files, dtypes, keep)
        return scan_files(files, dtypes).filter(keep) if files else pl.LazyFrame(schema=dict(dtypes))

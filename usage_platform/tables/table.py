"""How a table is declared: plain data, and a function that computes one day of it."""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import polars as pl
from polars.datatypes import DataTypeClass

from usage_platform.config import Config
from usage_platform.core.hit import Frame, is_open_field

Value = TypeVar("Value")

# As a look-back: every earlier day.
ALL_DAYS = datetime.date.max.toordinal()


@dataclass(frozen=True)
class Column:
    dtype: pl.DataType
    description: str
    is_nullable: bool
    # Text with few values. In memory it is categorical: a quarter the size, and quicker to write.
    is_category: bool = False
    # A user's column may hold ids as numbers, so no value of it is shown in Dagster.
    is_user_defined: bool = False


Columns = dict[str, Column]


@cache
def _instance(dtype: pl.DataType | DataTypeClass) -> pl.DataType:
    return pl.Series(dtype=dtype).dtype


def required(dtype: pl.DataType | DataTypeClass, description: str, *, is_category: bool = False) -> Column:
    """A column that is never null."""
    return Column(_instance(dtype), description, False, is_category)


def optional(dtype: pl.DataType | DataTypeClass, description: str, *, is_category: bool = False) -> Column:
    """A column that may be null."""
    return Column(_instance(dtype), description, True, is_category)


@dataclass(frozen=True)
class Balance:
    """A rule across tables: on each day, two sums of the day's totals are equal.

    The totals are `delivered`, each table's rows by its name, and the tables' `counts`.
    """

    name: str
    rule: str
    left: tuple[str, ...]
    right: tuple[str, ...]


class Adjustment(NamedTuple):
    """How a correction of some clients bears on a day of a table that sums over all."""

    day: datetime.date
    first_day: datetime.date
    first_real_day: datetime.date
    stored: pl.DataFrame
    # What the table's function gives for those clients alone.
    before: pl.DataFrame
    after: pl.DataFrame
    # All other clients' rows of a table's day.
    others: Callable[[str, datetime.date], pl.LazyFrame]


@dataclass(frozen=True, eq=False)
class Step(Generic[Value]):
    """Something that is computed once a day. One that is no `Table` is shared by its readers, not stored."""

    name: str
    _: KW_ONLY
    compute: Callable[["Day"], Value]
    # What it takes from the same day: tables by name, and other steps.
    reads: Sequence["str | Step[Any]"] = ()
    # The tables whose earlier days it takes, and how many of them.
    looks_back: Mapping[str, int] = field(default_factory=dict)
    # Whether a client's result depends on no other client, so that it can be computed on shards.
    per_client: bool = False
    # Raise it when the same hits and settings give another result than before.
    version: int = 1
    # The keys of `usage.yaml` that it depends on, such as `sessions` or `load.ids`.
    settings: Sequence[str] = ()
    # Whether it is as large as the day's hits. Its readers run first, so that the hits can be let go.
    is_large: bool = False
    # The table that stands for it in the asset graph. Without one, its readers get its own parents.
    shown_as: str | None = None


@dataclass(frozen=True, eq=False)
class Table(Step[pl.DataFrame | pl.LazyFrame]):
    """A step whose rows are checked and stored. Columns are flat and dotted here, and nested in the store."""

    description: str
    _: KW_ONLY
    columns: Columns
    # Each is true for every sound row, or null where it does not apply.
    rules: Mapping[str, pl.Expr] = field(default_factory=dict)
    # Unique within a day, among the rows that have all of these columns.
    key: tuple[str, ...] = ()
    # Its group in the asset graph.
    group: str = "custom"
    # The `ids.*` and `properties.*` that it takes from hits. They are null where no hit has them.
    fields: Collection[str] = ()
    day_column: str | None = "submission_date"
    # Whether rows also carry any number of `ids.*` and `properties.*` text columns.
    is_open: bool = False
    # An internal table is no asset, and `query` does not know it.
    is_internal: bool = False
    # Whether `store.keep_raw` deletes its old days, as it does the hits.
    expires: bool = False
    # Whether its files should be quick to read rather than small.
    is_read_often: bool = False
    # `compute` puts the rows with a value in this column first, and a large day gives them their own files.
    led_by: str | None = None

    # Given the previous day's rows, returns them as this day leaves them. It must be safe to repeat.
    revise: Callable[["Day", pl.DataFrame], pl.DataFrame] | None = None
    # For a correction of a table across clients, one of these two. Whether a client's rows depend only on
    # the clients that `id_links` connects it with.
    per_group: bool = False
    # Returns the day's rows once some clients' share in its sums has changed.
    adjust: Callable[[Adjustment], pl.DataFrame] | None = None
    # The only columns that the pass takes from earlier days, if not all. Saves memory.
    carried: Sequence[str] = ()
    # Folds a day into one frame that serves readers of ALL_DAYS as the days themselves would. Saves time.
    condense: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame] | None = None

    # Numbers for the day's record, from the day and its rows. Those of shards are added up.
    counts: Callable[["Day", pl.DataFrame], Mapping[str, int]] | None = None
    balances: Sequence[Balance] = ()
    # What the UI shows of a day, from its totals.
    figures: Callable[[Mapping[str, int]], Mapping[str, float]] = lambda totals: {}
    # A few rows without ids for the UI, from a day's rows.
    preview: Callable[[pl.LazyFrame], pl.LazyFrame] | None = None

    @cached_property
    def dtypes(self) -> Mapping[str, pl.DataType]:
        """The columns' types as stored."""
        return {name: column.dtype for name, column in self.columns.items()}

    def conform(self, frame: Frame) -> Frame:
        """The table's columns of a frame, in order and as they are held in memory."""
        if not self.is_open:
            return frame.select(self._held)
        return frame.drop(n for n in frame.collect_schema() if not (n in self.columns or is_open_field(n)))

    @cached_property
    def _held(self) -> list[pl.Expr]:
        return [
            pl.col(name).cast(pl.Categorical) if column.is_category else pl.col(name)
            for name, column in self.columns.items()
        ]


class Day(ABC):
    """What a step's function is given. It serves only what the step declares, and of a shard its clients."""

    date: datetime.date
    config: Config
    # The first day of the tables.
    first_day: datetime.date
    # The first that is not stray, from which warm-up counts.
    first_real_day: datetime.date
    # The project's currency, unless no built day has named one yet.
    currency: str | None
    run_id: str
    # For each usage condition, the first day whose 28 days were all built with it.
    usage_since: Mapping[str, datetime.date]

    @property
    @abstractmethod
    def rates(self) -> Mapping[str, float]:
        """What one unit of each other currency is worth in `currency` on this day."""

    @abstractmethod
    def get(self, step: Step[Value]) -> Value:
        """The day's result of a step in `reads`. Across clients, the shards' frames are joined."""

    @abstractmethod
    def rows(self, table: str) -> pl.DataFrame:
        """The day's rows of a table in `reads`."""

    @abstractmethod
    def scan(self, table: str) -> pl.LazyFrame:
        """The same, lazily, so that only the columns in use are read."""

    @abstractmethod
    def earlier(self, table: str, days: Sequence[datetime.date] | None = None) -> pl.LazyFrame:
        """A table's days before this one, in order: all in `looks_back`, or these consecutive ones."""


def dimension_columns(config: Config, which: str, *, is_category: bool = False) -> Columns:
    """A column for each dimension. `which` says which of the hits' values it holds."""
    return {
        name: optional(pl.String, f"`{source}`: {which}.", is_category=is_category)
        for name, source in config.dimensions.items()
    }

"""The interface to the frames that a user's own Dagster assets store beside the tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import date

import polars as pl

from usage_platform.core.errors import UsageError

DAY_COLUMN = "submission_date"
Notify = Callable[[str], None]


class FrameStore(ABC):
    """Keeps named frames, whole or by day. The state does not know them. `notify` hears of any wait."""

    @abstractmethod
    def place(self, name: str) -> str:
        """Where a user finds the frame."""

    @abstractmethod
    def replace(self, name: str, rows: pl.DataFrame, notify: Notify) -> None:
        """Replaces a frame without days, atomically."""

    @abstractmethod
    def replace_days(self, name: str, column: str, days: Mapping[date, pl.DataFrame], notify: Notify) -> None:
        """Replaces each day atomically. `column` holds the day of each row."""

    @abstractmethod
    def scan(self, name: str, days: Sequence[date] | None) -> pl.LazyFrame:
        """The rows of these days, or all."""


def split_by_day(rows: pl.DataFrame, column: str, days: Sequence[date]) -> dict[date, pl.DataFrame]:
    """The rows of each of the days, if only none. The rows of a single day get `column` if they lack it."""
    if column not in rows.columns and len(days) == 1:
        rows = rows.with_columns(pl.repeat(days[0], rows.height, dtype=pl.Date, eager=True).alias(column))
    if rows.schema.get(column) != pl.Date:
        raise UsageError(
            f"The rows need a Date column `{column}` that says which day each is of. "
            "To use another, name it in the asset's metadata as partition_expr."
        )
    found = {day: part for (day,), part in rows.partition_by(column, as_dict=True).items()}
    # No later run would replace such a row.
    if outside := sorted(map(str, found.keys() - set(days))):
        raise UsageError(f"`{column}` holds {outside[0]}, which is no day of this run. Nothing was stored.")
    return {day: found.get(day, rows.clear()) for day in days}

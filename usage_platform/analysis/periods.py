"""The stretches of days after an anchor in which a user may come back."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import ClassVar, Literal, get_args

import polars as pl

from usage_platform.analysis.options import require_choice, whole_range
from usage_platform.core.days import DAY
from usage_platform.core.errors import UsageError

Unit = Literal["day", "week", "month"]
Mode = Literal["exact", "on-or-after"]
# Each bracket's first and last period, or text such as `1-6,7-13,14-27`.
Brackets = str | Sequence[int | tuple[int, int] | str]

MAX_PERIOD = 5000
_STEPS = {"day": "{}d", "week": "{}w", "month": "{}mo"}


@dataclass(frozen=True)
class Periods:
    unit: Unit
    mode: Mode
    # Each period's first and last unit after the anchor, by its number.
    spans: dict[int, tuple[int, int]]

    def label(self, number: int) -> str:
        first, last = self.spans[number]
        if self.mode == "on-or-after":
            return f"{self.unit} {first} or later"
        return f"{self.unit} {first}" if first == last else f"{self.unit}s {first}-{last}"

    def windows(self, anchors: pl.Series) -> pl.DataFrame:
        """`anchor_date`, `period`, and its `first` and `last` day. Months are calendar months."""
        step, anchor = _STEPS[self.unit], pl.col("anchor_date")
        offsets = pl.DataFrame(
            [(n, step.format(first), step.format(last + 1)) for n, (first, last) in self.spans.items()],
            schema={"period": pl.Int32, "first": pl.String, "last": pl.String},
            orient="row",
        )
        pairs = anchors.unique().to_frame("anchor_date").join(offsets, how="cross")
        return pairs.with_columns(
            first=anchor.dt.offset_by(pl.col("first")), last=anchor.dt.offset_by(pl.col("last")) - DAY
        )

    def units_between(self, anchor: pl.Expr, day: pl.Expr) -> pl.Expr:
        """How many whole units lie between two dates, as `windows` counts them."""
        if self.unit != "month":
            return (day.to_physical() - anchor.to_physical()) // (7 if self.unit == "week" else 1)
        months = 12 * (day.dt.year() - anchor.dt.year()) + day.dt.month() - anchor.dt.month()
        return months - (day.dt.day() < pl.min_horizontal(anchor.dt.day(), day.dt.days_in_month()))

    def calendar(self, windows: pl.DataFrame, last_day: date) -> pl.DataFrame:
        """For each anchor, the days on which a visit counts, and for which period."""
        last = pl.col("last") if self.mode == "exact" else pl.lit(last_day)
        days = windows.select("anchor_date", "period", submission_date=pl.date_ranges("first", last))
        return days.explode("submission_date")


@dataclass(frozen=True)
class CohortSize:
    """Pools anchor days into cohorts of a day, a week or a month, and tells which of those are whole."""

    COLUMNS: ClassVar = ("cohort_days", "is_partial")
    NOTE: ClassVar = (
        "A part cohort holds only some days of its week or month: the others lie outside the range or the "
        "tables, or their period is not over. Do not compare it with whole ones."
    )

    unit: Unit
    # Monday is 0.
    first_weekday: int

    def __post_init__(self) -> None:
        require_choice("cohort size", self.unit, get_args(Unit))

    @property
    def start(self) -> pl.Expr:
        """The `cohort` of an `anchor_date`."""
        shift = DAY * (self.first_weekday if self.unit == "week" else 0)
        return ((pl.col("anchor_date") - shift).dt.truncate(_STEPS[self.unit].format(1)) + shift).alias(
            "cohort"
        )

    @property
    def label(self) -> pl.Expr:
        """A row's cohort, for reading."""
        part = pl.format(" (part: {} of {} days)", "cohort_days", self._length)
        return pl.col("cohort").cast(pl.String) + pl.when("is_partial").then(part).otherwise(pl.lit(""))

    def count_days(self, anchors: pl.DataFrame, *keys: str) -> pl.DataFrame:
        """`COLUMNS` by `cohort` and keys, from a row for each `anchor_date` that it pools."""
        counts = anchors.group_by(self.start, *keys).agg(cohort_days=pl.len().cast(pl.Int32))
        return counts.with_columns(is_partial=pl.col("cohort_days") < self._length)

    @property
    def _length(self) -> pl.Expr:
        return (pl.col("cohort").dt.offset_by(_STEPS[self.unit].format(1)) - pl.col("cohort")).dt.total_days()


def periods_from_zero(unit: Unit, last: int | None, days: int) -> Periods:
    """Periods 0 to `last`, by default as many as can begin within so many days."""
    require_choice("unit", unit, get_args(Unit))
    if last is not None and not 0 <= last <= MAX_PERIOD:
        raise UsageError(f"the last period must be 0 to {MAX_PERIOD:,}, not {last}.")
    begun = days // {"day": 1, "week": 7, "month": 28}[unit]
    return Periods(
        unit, "exact", {n: (n, n) for n in range((begun if last is None else min(last, begun)) + 1)}
    )


def make_periods(unit: Unit, mode: Mode, count: int, brackets: Brackets | None, skips_week: bool) -> Periods:
    """With `skips_week`, the anchor's own week chose the cohort, so no period may lie in it."""
    require_choice("unit", unit, get_args(Unit))
    require_choice("mode", mode, get_args(Mode))
    lowest = 7 if skips_week and unit == "day" else 1
    if brackets is None:
        if not 1 <= count <= MAX_PERIOD:
            raise UsageError(f"the number of periods must be 1 to {MAX_PERIOD:,}, not {count}.")
        return Periods(unit, mode, {n: (n, n) for n in range(lowest, lowest + count)})
    spans = []
    for bracket in (brackets.split(",") if isinstance(brackets, str) else brackets) or [""]:
        span = whole_range(bracket)
        if span is None or not lowest <= span[0] <= span[1] <= MAX_PERIOD:
            raise UsageError(
                f"`{bracket}` is no period here. Give a {unit} from {lowest} to {MAX_PERIOD:,}, or a range "
                f"such as {lowest}-{lowest + 3}: until {unit} {lowest}, users are still joining the cohort."
            )
        spans.append(span)
    if all(first == last for first, last in spans):
        return Periods(unit, mode, {span[0]: span for span in sorted(spans)})
    return Periods(unit, mode, dict(enumerate(spans, 1)))

"""The bits28 functions as polars expressions.

Bit 0 of a pattern is the row's own day, and bit n the day n days before. A text argument names a
column, as elsewhere in polars. A null pattern gives null.
"""

import builtins
from datetime import date

import polars as pl

from usage_platform.core.days import DAY
from usage_platform.core.errors import UsageError
from usage_platform.tables import bits28 as patterns

_WIDTH = 63


def days_since_seen(bits: pl.Expr | str) -> pl.Expr:
    """The age of the latest day in the pattern; null if it is empty."""
    return patterns.days_since_seen(_whole(bits))


def range(bits: pl.Expr | str, start_offset: int, n_bits: int) -> pl.Expr:
    """The `n_bits` days from `start_offset` on, as a pattern of their own. Offset -6 is six days ago."""
    if start_offset > 0 or not 0 <= n_bits <= 1 - start_offset:
        raise UsageError(
            f"a bits28 range of {n_bits} days from offset {start_offset} does not fit. Start at an offset "
            "of 0 or less, and end on or before day 0: the last seven days are -6, 7."
        )
    newest = 1 - start_offset - n_bits
    if newest >= _WIDTH:
        return _whole(bits) * 0
    return (_whole(bits) // (1 << newest)) & ((1 << min(n_bits, _WIDTH)) - 1)


def active_in_range(bits: pl.Expr | str, start_offset: int, n_bits: int) -> pl.Expr:
    """Whether any day of that `range` is in the pattern."""
    return range(bits, start_offset, n_bits) != 0


def to_string(bits: pl.Expr | str) -> pl.Expr:
    """28 binary digits, the oldest day first."""
    return pl.concat_str(range(bits, -age, 1) for age in reversed(builtins.range(patterns.DAYS)))


def from_string(digits: pl.Expr | str) -> pl.Expr:
    """The pattern of 1 to 28 binary digits. Other text fails when the expression runs."""
    text = _column(digits)
    checked = pl.when(~text.str.contains("^[01]{1,28}$")).then(text + " (not 1 to 28 binary digits)")
    return checked.otherwise(text).str.to_integer(base=2)


def to_dates(bits: pl.Expr | str, day: pl.Expr | str | date = "submission_date") -> pl.Expr:
    """The days in the pattern, in order, where bit 0 is `day`."""
    dates = (
        pl.when(active_in_range(bits, -age, 1)).then(_column(day) - DAY * age)
        for age in reversed(builtins.range(_WIDTH))
    )
    return pl.when(_column(bits).is_not_null()).then(pl.concat_list(dates).list.drop_nulls())


def retention(bits: pl.Expr | str, day: pl.Expr | str | date = "submission_date") -> pl.Expr:
    """A struct with `day_0`, `day_6`, `day_13`, `day_20` and `day_27`.

    Each takes the day so many days ago as its `metric_date`, and says in which weeks since then the
    client was active.
    """

    def since(age: int) -> pl.Expr:
        fields = {
            "metric_date": _column(day) - DAY * age,
            "active_on_metric_date": active_in_range(bits, -age, 1),
        }
        for week in builtins.range((age + 1) // 7):
            fields[f"active_in_week_{week}"] = active_in_range(bits, 7 * week - age, 7)
            fields["active_in_week_0_after_metric_date"] = active_in_range(bits, 1 - age, 6)
        return pl.struct(value.alias(name) for name, value in fields.items())

    return pl.struct(since(age).alias(f"day_{age}") for age in (0, 6, 13, 20, 27))


def _column(value: pl.Expr | str | date) -> pl.Expr:
    return pl.col(value) if isinstance(value, str) else pl.lit(value) if isinstance(value, date) else value


def _whole(bits: pl.Expr | str) -> pl.Expr:
    return _column(bits).cast(pl.Int64)

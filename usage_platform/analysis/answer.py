"""What every analysis returns: its figures, what they count, and how to show them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from usage_platform.core.errors import UsageError

# Money is rounded to these: sums of binary fractions end in noise that depends on their order.
DECIMALS = 6


class NothingToMeasureError(UsageError):
    """The question is sound, but the tables hold no answer to it, or none yet."""


@dataclass(frozen=True)
class Figure:
    """How a column of numbers is written for reading, and the columns that hold the ends of its interval."""

    form: str
    low: str | None = None
    high: str | None = None

    def write(self, value: float | None, low: float | None = None, high: float | None = None) -> str:
        if value is None:
            return ""
        interval = "" if low is None else f" ({self.form.format(low)} to {self.form.format(high)})"
        return self.form.format(value).rjust(6) + interval


RATE = Figure("{:.1%}", "ci_low", "ci_high")


@dataclass(frozen=True)
class Answer:
    # The analysis, as its command is called.
    kind: str
    frame: pl.DataFrame
    # What is counted.
    title: str
    # The first and last day that the figures come from.
    days: tuple[date, date]
    # `client`, `profile` or `account`.
    level: str
    # The frame's columns that `by` asked for.
    groups: Sequence[str] = ()
    # How to read the figures.
    notes: Sequence[str] = ()
    # What the figures lack, and why.
    left_out: Sequence[str] = ()
    # What is amiss with the store or the input.
    warnings: Sequence[str] = ()
    currency: str | None = None
    # The tables' first day that is not stray, where windows that reach before it are not full.
    first_real_day: date = date.min
    # For reading: how columns of numbers are written, what stands in the place of others, and which go.
    figures: Mapping[str, Figure] = field(default_factory=dict)
    labels: Mapping[str, pl.Expr] = field(default_factory=dict)
    hidden: Sequence[str] = ()

    def readable(self) -> pl.DataFrame:
        """The frame as people read it: rounded, and with each interval beside its figure."""
        frame = self.frame.with_columns(**self.labels)
        for name, figure in self.figures.items():
            ends = [end for end in (figure.low, figure.high) if end]
            cells = [figure.write(*row) for row in frame.select(name, *ends).iter_rows()]
            frame = frame.with_columns(pl.Series(name, cells, pl.String)).drop(ends)
        return frame.drop(self.hidden).with_columns(pl.col(pl.Float64).round(2))

    def for_python(self) -> "Result":
        for text in self.warnings:
            warnings.warn(text, stacklevel=3)
        result = Result(self.frame)
        result.answer = self
        return result


class Result(pl.DataFrame):
    """The frame that an analysis returns, which `chart` can draw. A frame made from it has no `answer`."""

    answer: Answer


def money(amount: float, currency: str | None) -> str:
    return f"{amount:,.2f} {currency or ''}".strip()

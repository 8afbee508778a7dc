"""What the report's page is made of. Figures are text by now, and `report.html` only lays them out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from usage_platform.analysis.charts.labels import counted, percent, shortened

# So many characters fit beside the labels of a dense table.
_DENSE_WIDTH, _MOST_PERIODS_ABREAST = 44, 6
_LABEL_WIDTH = 80

Trend = Literal["up", "down", ""]


@dataclass(frozen=True)
class Cell:
    text: str = ""
    hover: str = ""
    style: Literal["bar", "heat"] | Trend = ""
    # How long its bar is, or how strong its colour, from 0 to 1.
    share: float | None = None
    # In small print below the text.
    remark: str = ""


@dataclass(frozen=True)
class Row:
    label: str
    cells: Sequence[Cell]
    # Set apart from the others, as a rest or as not comparable.
    is_aside: bool = False
    remark: str = ""


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Row]
    # Its print shrinks with the card.
    is_dense: bool = False

    @property
    def labels(self) -> list[str]:
        """As they are shown. Each is whole on hover."""
        return shortened([row.label for row in self.rows], _LABEL_WIDTH)


@dataclass(frozen=True)
class Card:
    title: str
    about: str
    svg: str = ""
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    # Those that give its figures.
    commands: Sequence[str] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    """One without cards is left out."""

    title: str
    about: str
    cards: Sequence[Card]


@dataclass(frozen=True)
class Tile:
    title: str
    value: str
    change: str
    trend: Trend = ""
    # Why the value or its change may mislead.
    doubt: str = ""


def trend(change: float) -> Trend:
    return "up" if change > 0 else "down" if change < 0 else ""


def count_cell(number: int) -> Cell:
    return Cell(f"{number:,}")


def share_cell(part: float, whole: float) -> Cell:
    share = part / whole if whole else 0
    return Cell(percent(share), style="bar", share=share)


def change_cell(change: float, form: str = "{:+,}") -> Cell:
    return Cell(form.format(change) if change else "0", style=trend(change))


def cohort_tables(frame: pl.DataFrame, unit: str, cell: Callable[[dict[str, Any]], Cell]) -> list[Table]:
    """A row for each cohort and a column for each period, in as many tables as it takes to fit.

    A row is one set of users, so it has a cell only once the period is over for all of them.
    """
    whole = frame.filter(pl.col("total") == pl.max("total").over("cohort", "is_warm_up"))
    cohorts = whole.sort("cohort", ~pl.col("is_warm_up"), "period").partition_by("cohort", "is_warm_up")
    periods, tables = sorted(set(whole["period"])), []
    room = _DENSE_WIDTH - len(f"{max(whole['total']):,}")
    abreast = min(room // max(len(cell(row).text) + 1 for row in whole.to_dicts()), _MOST_PERIODS_ABREAST)
    for start in range(0, len(periods), abreast):
        shown, rows = periods[start : start + abreast], []
        for cohort in cohorts:
            first, cells = cohort.row(0, named=True), {row["period"]: cell(row) for row in cohort.to_dicts()}
            marks = [f"only {counted(first['cohort_days'], 'day')}"] if first.get("is_partial") else []
            marks += ["warm-up"] if first["is_warm_up"] else []
            if cells.keys() & shown:
                figures = [count_cell(first["total"]), *(cells.get(period, Cell()) for period in shown)]
                rows.append(Row(str(first["cohort"]), figures, bool(marks), ", ".join(marks)))
        head = [f"{unit.title()} of", "Users", *(f"{unit[0].upper()}{period}" for period in shown)]
        tables.append(Table(head, rows, is_dense=True))
    return tables


def sentence(error: Exception) -> str:
    """An error's message, which is written to follow `Error: `."""
    return str(error)[:1].upper() + str(error)[1:]

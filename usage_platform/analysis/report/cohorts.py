"""The report's section on retention."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from usage_platform.analysis.charts import plots
from usage_platform.analysis.charts.drawing import to_svg
from usage_platform.analysis.charts.labels import interval, percent
from usage_platform.analysis.charts.pooling import LEAST_SHARE, LEAST_USERS, OTHER, pool_small_groups
from usage_platform.analysis.cohort_retention import WARM_UP_NOTE, retention
from usage_platform.analysis.report.asking import Source
from usage_platform.analysis.report.cards import Card, Cell, Row, Table, cohort_tables, count_cell
from usage_platform.analysis.report.coverage import WEEK, Span
from usage_platform.core.days import DAY

_COHORT_WEEKS = 12
# Beside the first, in the table of a dimension.
_LATER_WEEK = 4


def new_cohorts_card(source: Source) -> Card:
    asked = source.ask(retention, cohorts="week", start=_since(source))
    notes = [_doubt(source), WARM_UP_NOTE if asked.frame["is_warm_up"].any() else ""]
    about = "By the week in which they were created. Each counts its weeks from its own first day."
    return Card("New users", about, tables=_triangle(asked.frame), notes=notes, commands=[asked.command])


def existing_cohorts_card(source: Source) -> Card:
    asked = source.ask(retention, anchor="baseline", start=_since(source))
    about = "Everyone who was active in the week."
    return Card(
        "Existing users",
        about,
        tables=_triangle(asked.frame),
        notes=[_doubt(source)],
        commands=[asked.command],
    )


def curve_card(source: Source) -> Card:
    asked = source.ask(retention, start=_since(source))
    spec, notes = plots.plot(asked.answer)
    about = "The cohorts above, together."
    return Card("New users, pooled", about, to_svg(spec), notes=notes, commands=[asked.command])


def dimension_card(source: Source, dimension: str) -> Card | None:
    """Warm-up cohorts are never pooled with others, so they show only while there are no others."""
    weeks = sorted({1, min(_LATER_WEEK, source.history.config.retention.weeks)})
    asked = source.ask(retention, by=dimension, brackets=",".join(map(str, weeks)), start=_since(source))
    is_warm_up = asked.frame["is_warm_up"]
    frame = asked.frame.filter(is_warm_up=is_warm_up.all())
    if frame.select(asked.answer.groups).n_unique() == 1:
        return None
    values = pool_small_groups(frame, asked.answer.groups)
    weeks = sorted(set(values["period"]))
    rows = [
        Row(group["group"][0], _week_cells(group, weeks), is_aside=group[OTHER][0])
        for group in values.partition_by("group")
    ]
    which = "all in warm-up" if is_warm_up.all() else "but for warm-up cohorts" if is_warm_up.any() else ""
    about = (
        f"Pools the users created from {asked.answer.days[0]} on whose week is over{which and ', '}{which}."
    )
    small = f"A value with under {LEAST_USERS} users, or under {LEAST_SHARE:.0%} of all, is in Other."
    head = [dimension, *(name for week in weeks for name in ("Users", f"Week {week}"))]
    notes = [small] if values[OTHER].any() else []
    return Card(
        f"New users by {dimension}", about, tables=[Table(head, rows)], notes=notes, commands=[asked.command]
    )


def _since(source: Source) -> date:
    """The first day of the oldest weekly cohort that is shown."""
    config = source.history.config
    newest = source.history.last_day - DAY * (2 * WEEK - 1)
    newest -= DAY * ((newest.weekday() - config.first_weekday) % WEEK)
    return newest - DAY * WEEK * (max(_COHORT_WEEKS - 1, config.retention.weeks))


def _doubt(source: Source) -> str:
    return source.coverage.doubt(Span(_since(source), source.history.last_day))


def _triangle(frame: pl.DataFrame) -> list[Table]:
    def cell(row: plots.Row) -> Cell:
        return Cell(percent(row["retention"]), plots.describe_rate(row), "heat", row["retention"])

    return cohort_tables(frame, "week", cell)


def _week_cells(group: pl.DataFrame, weeks: Sequence[int]) -> list[Cell]:
    cells = []
    for row in group.to_dicts():
        ends = interval(row["ci_low"], row["ci_high"])
        rate = Cell(percent(row["retention"]), plots.describe_rate(row), "heat", row["retention"], ends)
        cells += [count_cell(row["total"]), rate]
    return cells + [Cell()] * (2 * len(weeks) - len(cells))

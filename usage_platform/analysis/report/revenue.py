"""The report's section on revenue."""

from datetime import date
from functools import partial

import polars as pl

from usage_platform.analysis.answer import money
from usage_platform.analysis.charts import plots
from usage_platform.analysis.charts.labels import label
from usage_platform.analysis.cohort_retention import WARM_UP_NOTE
from usage_platform.analysis.cohort_revenue import revenue
from usage_platform.analysis.conversion_credit import attribution
from usage_platform.analysis.periods import CohortSize, Unit
from usage_platform.analysis.report.asking import Asked, Source
from usage_platform.analysis.report.cards import Card, Cell, Row, Table, Tile, change_cell, cohort_tables
from usage_platform.analysis.report.coverage import WEEK, Span
from usage_platform.analysis.report.usage import tile
from usage_platform.core.days import DAY

_HAS_AMOUNT = "revenue IS NOT NULL"
_COHORTS = 12
# Cohorts are weeks until the tables are so many days long, and months from then on.
_DAYS_FOR_MONTHS = 182


def revenue_tiles(source: Source) -> list[Tile]:
    if not (coverage := source.with_hits) or not _has_revenue(source, coverage.up_to(2 * WEEK)):
        return []
    write = partial(money, currency=source.history.currency)
    return [
        tile(
            coverage, f"Revenue, {WEEK} days", WEEK, lambda span: sum(_amounts(source, span).values()), write
        )
    ]


def channels_card(source: Source) -> Card | None:
    if not (coverage := source.with_hits):
        return None
    week, earlier = coverage.up_to(WEEK), coverage.span(WEEK, ago=WEEK)
    now, before = _amounts(source, week), _amounts(source, earlier) if earlier else {}
    rows = []
    for channel in sorted(now | before, key=lambda name: (-now.get(name, 0), name)):
        amount = now.get(channel, 0)
        change = [change_cell(round(amount - before.get(channel, 0), 2), "{:+,.2f}")] if earlier else []
        rows.append(Row(label(channel), [Cell(f"{amount:,.2f}"), *change]))
    if not rows:
        return None
    asked = [_ask_channels(source, span) for span in (week, earlier) if span and _amounts(source, span)]
    return Card(
        "By channel",
        f"{money(sum(now.values()), source.history.currency)} from {week}. Each amount goes to its person's "
        "last session within 30 days that was not Direct, else to the last one.",
        tables=[Table(["Channel", "Revenue", *(["Change"] if earlier else [])], rows)],
        notes=[*asked[0].answer.left_out, coverage.doubt(week, earlier)],
        commands=[each.command for each in asked],
    )


def cohorts_card(source: Source) -> Card | None:
    history = source.history
    unit: Unit = "month" if len(history.days) >= _DAYS_FOR_MONTHS else "week"
    long_ago = history.last_day - DAY * _COHORTS * (31 if unit == "month" else WEEK)
    since: date = (
        pl.select(anchor_date=long_ago).select(CohortSize(unit, history.config.first_weekday).start).item()
    )
    if not _has_revenue(source, Span(since, history.last_day)):
        return None
    asked = source.ask(revenue, cohorts=unit, unit=unit, periods=_COHORTS - 1, start=since)
    frame = asked.frame.with_columns(pl.col("is_warm_up").any().over("cohort"))
    highest = max(*frame["cumulative_per_user"], 0.01)

    def cell(row: plots.Row) -> Cell:
        amount = row["cumulative_per_user"]
        return Cell(f"{amount:,.2f}", plots.describe_revenue(row), "heat", max(amount / highest, 0))

    return Card(
        "By cohort",
        f"Revenue per user{f' in {history.currency}' if history.currency else ''}, added up from its first "
        f"day to the end of its {unit} n.",
        tables=cohort_tables(frame, unit, cell),
        notes=[WARM_UP_NOTE if frame["is_warm_up"].any() else "", *asked.answer.left_out],
        commands=[asked.command],
    )


def _ask_channels(source: Source, span: Span) -> Asked:
    """Follows people at any `analysis.level`: a server's renewal has no session on its own client."""
    return source.ask(attribution, _HAS_AMOUNT, level="profile", start=span.first, end=span.last)


def _amounts(source: Source, span: Span) -> dict[str, float]:
    if not _has_revenue(source, span):
        return {}
    return dict(_ask_channels(source, span).frame.select("channel_group", "revenue").rows())


def _has_revenue(source: Source, span: Span) -> bool:
    """Looks in the daily tables. An analysis would read every hit to find that there is none."""
    tables = ("clients_daily", "passive_daily")
    days = pl.concat(source.history.daily(span.first, span.last, ["revenue"], table) for table in tables)
    return not days.drop_nulls("revenue").head(1).collect().is_empty()

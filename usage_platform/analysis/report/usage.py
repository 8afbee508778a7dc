"""The report's tiles and first sections: how many users were active, and which of them made the change."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date

import polars as pl

from usage_platform.analysis.activity import active_users
from usage_platform.analysis.attributes import Attributes
from usage_platform.analysis.charts.drawing import to_svg
from usage_platform.analysis.charts.labels import label, percent
from usage_platform.analysis.charts.plots import plot
from usage_platform.analysis.levels import users_at
from usage_platform.analysis.report.asking import Asked, Source
from usage_platform.analysis.report.cards import (
    Card,
    Row,
    Table,
    Tile,
    change_cell,
    count_cell,
    share_cell,
    trend,
)
from usage_platform.analysis.report.coverage import WEEK, Coverage, Span
from usage_platform.analysis.users import USER
from usage_platform.tables.bits28 import DAYS
from usage_platform.tables.clients_last_seen import SEGMENTS

# Up to the same weekday a year before.
_CHART_DAYS = 365
_MOVERS = 5
_SEGMENTS = {
    "core_user": "Core: 21 to 28 days",
    "regular_user": "Regular: 14 to 20 days",
    "casual_user": "Casual: 7 to 13 days",
    "infrequent_user": "Infrequent: 1 to 6 days",
    "other": "No pageview",
}


def _ask_activity(source: Source) -> Asked:
    span = source.coverage.up_to(_CHART_DAYS)
    return source.ask(active_users, start=span.first, end=span.last)


def activity_tiles(source: Source) -> list[Tile]:
    coverage, activity, day = source.coverage, _ask_activity(source).frame, pl.col("submission_date")

    def latest(name: str) -> Callable[[Span], float]:
        return lambda span: activity.filter(day == span.last)[name].item() or 0

    def newcomers(span: Span) -> float:
        return int(activity.filter(day.is_between(span.first, span.last))["new"].sum())

    tiles = [
        tile(coverage, "DAU, that day", 1, latest("dau")),
        tile(coverage, f"WAU, {WEEK} days", WEEK, latest("wau")),
        tile(coverage, f"MAU, {DAYS} days", DAYS, latest("mau")),
        tile(coverage, "DAU over MAU", DAYS, latest("stickiness"), percent),
    ]
    if coverage.after_warm_up.span(WEEK):
        tiles.append(tile(coverage.after_warm_up, f"New users, {WEEK} days", WEEK, newcomers))
    return tiles


def tile(
    coverage: Coverage,
    title: str,
    days: int,
    measure: Callable[[Span], float],
    write: Callable[[float], str] = "{:,}".format,
) -> Tile:
    """A figure of the last so many days, against the period before. A day's is against a week before."""
    ago = max(days, WEEK)
    span, earlier = coverage.span(days), coverage.span(days, ago)
    if span is None:
        return Tile(title, "\N{EN DASH}", f"Needs {days} days. There are {coverage.up_to(days).length}.")
    value, doubt = measure(span), coverage.doubt(span, earlier)
    if earlier is None:
        return Tile(title, write(value), "Too early to compare", doubt=doubt)
    before = measure(earlier)
    when = "a week before" if ago == WEEK else f"{ago} days before"
    if before > 0:
        step = f"{(value - before) * 100:+.1f} points" if write is percent else f"{value / before - 1:+.1%}"
        change = f"{step} on {when}"
    else:
        change = f"Against {when}"
    # A colour would vouch for the change.
    return Tile(
        title, write(value), f"{change} ({write(before)})", "" if doubt else trend(value - before), doubt
    )


def activity_card(source: Source) -> Card:
    activity = _ask_activity(source)
    spec, notes = plot(activity.answer)
    doubt = source.coverage.doubt(Span(*activity.answer.days))
    about = "Active on the day, and in the 7 and the 28 days up to it."
    return Card("Active users", about, to_svg(spec), notes=[*notes, doubt], commands=[activity.command])


def movers_card(source: Source, dimension: str) -> Card | None:
    """The values whose WAU changed most. With the others, their changes add up to the whole."""
    coverage = source.coverage
    if (earlier := coverage.span(WEEK, ago=WEEK)) is None:
        return None
    asked = source.ask(active_users, by=dimension, start=earlier.last, end=coverage.last)
    values = _changes(asked, earlier.last, coverage.last)
    if values.height <= 1:
        return None
    named = values if values.height <= _MOVERS + 1 else values.head(_MOVERS)
    rows = [_mover(label(value), counts) for value, *counts in named.rows()]
    if (rest := values.slice(named.height)).height:
        rows.append(_mover(f"Other: {rest.height:,} values", rest.drop("value").sum().row(0), is_aside=True))
    table = Table([dimension, "Before", "Now", "Change"], rows)
    notes = [coverage.doubt(coverage.span(2 * WEEK))]
    return Card(f"WAU by {dimension}", "", tables=[table], notes=notes, commands=[asked.command])


def _changes(asked: Asked, before: date, now: date) -> pl.DataFrame:
    day, wau = pl.col("submission_date"), pl.col("wau")
    sums = asked.frame.group_by(value=asked.answer.groups[0]).agg(
        before=wau.filter(day == before).sum(), now=wau.filter(day == now).sum()
    )
    change = (pl.col("now") - pl.col("before")).abs()
    return sums.filter(pl.col("now") + pl.col("before") > 0).sort(-change, -pl.col("now"), "value")


def _mover(name: str, counts: Sequence[int], is_aside: bool = False) -> Row:
    before, now = counts
    return Row(name, [count_cell(before), count_cell(now), change_cell(now - before)], is_aside)


def segments_card(source: Source) -> Card | None:
    """`activity_segments_v1`, which the tables hold for clients alone, at any level."""
    if (span := source.coverage.span(DAYS)) is None:
        return None
    users = users_at(source.history.config.analysis.level, source.history)
    days = Attributes(users, ["total_uri_count"]).active_days(span.first, span.last)
    visited = days.group_by(USER).agg(days=(pl.col("total_uri_count") > 0).sum())["days"]
    if not visited.sum():
        return None
    counts: Counter[str] = Counter()
    for number, size in visited.value_counts().rows():
        counts[max((low, name) for name, low in SEGMENTS.items() if low <= number)[1]] += size
    rows = [
        Row(words, [count_cell(counts[name]), share_cell(counts[name], len(visited))])
        for name, words in _SEGMENTS.items()
    ]
    about = "MAU, by how many of the 28 days had a pageview."
    table = Table(["Segment", "Users", "Share"], rows)
    return Card("Segments", about, tables=[table], notes=[source.coverage.doubt(span)])

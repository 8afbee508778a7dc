"""What each analysis draws. The report and `--output` both take it from here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from usage_platform.analysis.answer import Answer, money
from usage_platform.analysis.charts.drawing import COLOURS, Bar, Point, Spec, bars, lines
from usage_platform.analysis.charts.labels import counted, interval, label, percent
from usage_platform.analysis.charts.pooling import OTHER, pool_small_groups
from usage_platform.core.days import DAY, days_between
from usage_platform.tables.bits28 import DAYS

Row = dict[str, Any]

WINDOWS = {"dau": 1, "wau": 7, "mau": DAYS}
_MOST_LINES, _MOST_BARS = len(COLOURS), 20
_GREY = len(COLOURS) - 1


class Plot(NamedTuple):
    spec: Spec
    # How to read it.
    notes: Sequence[str]


def plot(answer: Answer) -> Plot:
    return _PLOTS[answer.kind](answer)


def describe_rate(row: Row) -> str:
    ends = interval(row["ci_low"], row["ci_high"])
    return f"{percent(row['retention'])} ({ends}), {row['retained']:,} of {row['total']:,}"


def describe_revenue(row: Row) -> str:
    return (
        f"{row['cumulative_per_user']:,.2f} per user so far. In {row['span']}, {row['revenue']:,.2f} from "
        f"{row['payers']:,} of {row['total']:,}"
    )


def _active_users(answer: Answer) -> Plot:
    """WAU and MAU start on the day on which their window is full: before that they could only climb."""
    days, begin = days_between(*answer.days), answer.first_real_day
    full = {
        name: [day for day in days if length == 1 or day >= begin + DAY * (length - 1)]
        for name, length in WINDOWS.items()
    }

    def line(rows: pl.DataFrame, name: str) -> list[Point]:
        counts = dict(rows.select("submission_date", name).rows())
        return [Point(day, counts.get(day, 0), f"{counts.get(day, 0):,}") for day in full[name]]

    if answer.groups:
        name = "wau" if len(full["wau"]) > 1 else "dau"
        groups, notes = _largest(answer.frame, answer.groups, name, _MOST_LINES)
        series = {group: line(rows, name) for group, rows in groups.items()}
        return Plot(lines(series), [f"{name.upper()} by {', '.join(answer.groups)}.", *notes])
    notes = [
        f"{name.upper()} needs {length} days, so it starts on {begin + DAY * (length - 1)}."
        for name, length in WINDOWS.items()
        if full[name] != days
    ]
    return Plot(lines({name.upper(): line(answer.frame, name) for name in WINDOWS}), notes)


def _retention(answer: Answer) -> Plot:
    frame, notes = answer.frame, list(answer.notes)
    if "cohort" not in frame:
        notes.insert(0, f"Each period pools the cohorts from {answer.days[0]} on for which it is over.")
    if (answer.groups or "cohort" in frame) and frame["is_warm_up"].n_unique() > 1:
        frame = frame.filter(~pl.col("is_warm_up"))
        notes.append("Warm-up cohorts are not drawn.")
    is_crowded = answer.groups and frame.select(answer.groups).n_unique() > _MOST_LINES
    if is_crowded and "cohort" not in frame:
        first = pool_small_groups(frame.filter(pl.col("period") == pl.min("period")), answer.groups)
        rows = [_rate_bar(row["group"], row, _GREY if row[OTHER] else 0) for row in first.to_dicts()]
        return Plot(bars(rows), [f"Retention in {frame.sort('period')['span'][0]}.", *notes])

    def point(row: Row) -> Point:
        ends = () if "cohort" in frame else (row["ci_low"], row["ci_high"])
        return Point(row["period"], row["retention"], describe_rate(row), *ends)

    series, more = _cohort_lines(frame, answer.groups, point)
    bands = [] if "cohort" in frame else ["Bands are 95% intervals."]
    spans = dict(frame.select("period", "span").rows())
    return Plot(lines(series, periods=spans, y_format="%"), [*bands, *notes, *more])


def _comparison(answer: Answer) -> Plot:
    frame = answer.frame
    rows = []
    for row in frame.head(_MOST_BARS).to_dicts():
        name = f"Stratum {row['stratum']}: {label(row['group'])}" if "stratum" in row else label(row["group"])
        rows.append(_rate_bar(name, row, _GREY if row["is_reference"] else 0))
    notes = ["The reference is grey, and lines are 95% intervals.", *_drawn(len(rows), frame.height, "first")]
    return Plot(bars(rows), [*notes, *answer.notes])


def _revenue(answer: Answer) -> Plot:
    def point(row: Row) -> Point:
        return Point(row["period"], row["cumulative_per_user"], describe_revenue(row))

    series, notes = _cohort_lines(answer.frame, answer.groups, point)
    spans = dict(answer.frame.select("period", "span").rows())
    return Plot(lines(series, periods=spans), ["Revenue per user, added up over the periods.", *notes])


def _attribution(answer: Answer) -> Plot:
    rows = []
    for row in answer.frame.head(_MOST_BARS).to_dicts():
        count = f"{row['conversions']:,.1f}".removesuffix(".0")
        amount = money(row["revenue"], answer.currency)
        text = f"{count}, {amount}" if answer.frame["revenue"].abs().sum() else count
        hover = f"{row['conversions']:,.3f} conversions, {amount}"
        rows.append(Bar(label(*(row[name] for name in answer.groups)), row["conversions"], text, hover))
    return Plot(
        bars(rows),
        ["Bars are conversions.", *answer.notes, *_drawn(len(rows), answer.frame.height, "largest")],
    )


def _pages(answer: Answer) -> Plot:
    rows = []
    for row in answer.frame.head(_MOST_BARS).to_dicts():
        hover = ", ".join(f"{row[name]:,} {name}" for name in ("views", "users", "entrances", "exits"))
        name = label(*(row[name] for name in ("path", *answer.groups)))
        rows.append(Bar(name, row["views"], counted(row["views"], "view"), hover))
    return Plot(bars(rows), _drawn(len(rows), answer.frame.height, "most viewed"))


def _rate_bar(name: str, row: Row, colour: int) -> Bar:
    text = f"{percent(row['retention'])} of {row['total']:,}"
    return Bar(name, row["retention"], text, describe_rate(row), row["ci_low"], row["ci_high"], colour)


def _cohort_lines(
    frame: pl.DataFrame, groups: Sequence[str], point: Callable[[Row], Point]
) -> tuple[dict[str, list[Point]], list[str]]:
    """A line over the periods for each cohort and group, and notes on those that are not drawn."""
    notes = []
    if "is_partial" in frame and frame["is_partial"].n_unique() > 1:
        frame = frame.filter(~pl.col("is_partial"))
        notes.append("Part cohorts are not drawn.")
    keys = [*(["cohort"] if "cohort" in frame else []), *groups]
    parts = frame.partition_by("is_warm_up", *keys)
    order = "latest" if keys == ["cohort"] else "largest"
    parts.sort(key=lambda rows: rows["cohort" if order == "latest" else "total"][0], reverse=True)
    series = {}
    for rows in parts[:_MOST_LINES]:
        first = rows.row(0, named=True)
        marks = [
            mark for flag, mark in (("is_warm_up", "warm-up"), ("is_partial", "part")) if first.get(flag)
        ]
        marks = marks or (["after warm-up"] if frame["is_warm_up"].any() and not keys else [])
        series[label(*(first[key] for key in keys), *marks)] = [point(row) for row in rows.to_dicts()]
    return series, [*notes, *_drawn(len(series), len(parts), order)]


def _largest(
    frame: pl.DataFrame, groups: Sequence[str], size: str, most: int
) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """The rows of the groups with the largest sum of `size`, by label, and a note if there are more."""
    parts = frame.partition_by(groups, as_dict=True) if groups else {(): frame}
    keys = sorted(parts, key=lambda key: parts[key][size].sum(), reverse=True)[:most]
    return {label(*key): parts[key] for key in keys}, _drawn(len(keys), len(parts), "largest")


def _drawn(number: int, whole: int, which: str) -> list[str]:
    return [f"The {number} {which} of {whole:,} are drawn. The table has them all."] if number < whole else []


_PLOTS: Mapping[str, Callable[[Answer], Plot]] = {
    "active-users": _active_users,
    "retention": _retention,
    "comparison": _comparison,
    "revenue": _revenue,
    "attribution": _attribution,
    "pages": _pages,
}

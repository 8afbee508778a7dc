"""What each analysis draws. The report and `--output` both take it from here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from usage_platform.analysis.answer import Answer, NothingToMeasureError, money
from usage_platform.analysis.charts.drawing import COLOURS, Bar, Point, Spec, bars, lines
from usage_platform.analysis.charts.labels import counted, duration, interval, label, percent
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
    if answer.frame.is_empty():
        raise NothingToMeasureError("the result has no rows, so there is nothing to draw.")
    return _PLOTS[answer.kind](answer)


def describe_rate(row: Row) -> str:
    ends = interval(row["ci_low"], row["ci_high"])
    return f"{percent(row['retention'])} ({ends}), {row['retained']:,} of {row['total']:,}"


def describe_revenue(row: Row) -> str:
    return (
        f"{row['cumulative_per_user']:,.2f} per user so far. In {row['span']}, {row['revenue']:,.2f} from "
        f"{row['payers']:,} of {row['total']:,}"
    )


def describe_branch(row: Row) -> tuple[str, str, str]:
    """An experiment's mean, its difference from the reference, and the interval of that."""

    def gap(name: str) -> str:
        return f"{row[name] * 100:+.1f}" if row["is_share"] else f"{row[name]:+,.3f}"

    mean = percent(row["mean"]) if row["is_share"] else f"{row['mean']:,.3f}"
    difference = (
        "" if row["difference"] is None else gap("difference") + (" points" if row["is_share"] else "")
    )
    ends = "" if row["difference_low"] is None else f"{gap('difference_low')} to {gap('difference_high')}"
    return mean, difference, ends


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
        groups, notes = _largest(answer.frame, answer.groups, pl.sum(name), _MOST_LINES)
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
        text = f"{count} ({amount})" if answer.frame["revenue"].abs().sum() else count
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


def _funnel(answer: Answer) -> Plot:
    most = min(max(_MOST_BARS // answer.frame["step"].n_unique(), 1), len(COLOURS))
    groups, notes = _largest(answer.frame, answer.groups, pl.first("users"), most)
    rows = []
    for steps in zip(*(part.to_dicts() for part in groups.values()), strict=True):
        for colour, (group, row) in enumerate(zip(groups, steps, strict=True)):
            name = f"{row['step']}. {label(row['name'])}{group and ': '}{group}"
            text = f"{row['users']:,} ({percent(row['conversion'])})"
            rows.append(
                Bar(name, row["conversion"], text, _describe_step(row), row["ci_low"], row["ci_high"], colour)
            )
    return Plot(
        bars(rows, span=(0, 1)), ["Shares are of the first step, and lines are 95% intervals.", *notes]
    )


def _describe_step(row: Row) -> str:
    facts = [counted(row["users"], "user")]
    if row["ci_low"] is not None:
        facts.append(
            f"{percent(row['conversion'])} ({interval(row['ci_low'], row['ci_high'])}) of the first step"
        )
    if row["step_conversion"] is not None:
        facts.append(f"{percent(row['step_conversion'])} of the step before")
    if row["median_seconds"] is not None:
        facts.append(f"after a median of {duration(row['median_seconds'])}")
    return ", ".join(facts)


def _experiment(answer: Answer) -> Plot:
    """Metrics have different units, so each is scaled to its own widest interval."""
    ends = ("difference", "difference_low", "difference_high")
    reach = pl.max_horizontal(pl.col(ends).abs()).max().over("metric").replace(0, 1)
    compared = answer.frame.drop_nulls("difference")
    if compared.is_empty():
        raise NothingToMeasureError("no branch has a reference to be compared with, so there is no chart.")
    scaled = compared.select(pl.col(ends) / reach).rows()
    rows = []
    for row, (value, low, high) in zip(compared.head(_MOST_BARS).to_dicts(), scaled, strict=False):
        mean, difference, spread = describe_branch(row)
        name = f"{label(row['metric'])}: {label(*(row[name] for name in (*answer.groups, 'branch')))}"
        hover = f"{difference} ({spread or 'no interval'}). Mean {mean}, of {row['total']:,}"
        is_clear = low is not None and not low <= 0 <= high
        rows.append(Bar(name, value, difference, hover, low, high, 0 if is_clear else _GREY))
    note = "Each metric has its own scale. A bar is grey if its interval, the line, holds zero."
    return Plot(bars(rows, span=(-1, 1)), [*answer.notes, note, *_drawn(len(rows), compared.height, "first")])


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
    frame: pl.DataFrame, groups: Sequence[str], size: pl.Expr, most: int
) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """The rows of the groups with the largest `size`, by label, and a note if there are more."""
    parts = frame.partition_by(groups, as_dict=True) if groups else {(): frame}
    keys = sorted(parts, key=lambda key: parts[key].select(size).item(), reverse=True)[:most]
    return {label(*key): parts[key] for key in keys}, _drawn(len(keys), len(parts), "largest")


def _drawn(number: int, whole: int, which: str) -> list[str]:
    return (
        [f"Drawn are the {which} {number} of {whole:,}. The command lists them all."]
        if number < whole
        else []
    )


_PLOTS: Mapping[str, Callable[[Answer], Plot]] = {
    "active-users": _active_users,
    "retention": _retention,
    "comparison": _comparison,
    "revenue": _revenue,
    "attribution": _attribution,
    "pages": _pages,
    "funnel": _funnel,
    "experiment": _experiment,
}

"""The main figures on one HTML page, with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Callable
from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import polars as pl

from usage_platform.analysis import charts
from usage_platform.analysis.activity import count_days
from usage_platform.analysis.attributes import Attributes
from usage_platform.analysis.cohort_members import Anchor, Cohorts
from usage_platform.analysis.cohort_retention import rates, tally
from usage_platform.analysis.history import History, Settings, read_history
from usage_platform.analysis.levels import users_at
from usage_platform.analysis.options import make_slicing
from usage_platform.analysis.periods import make_periods
from usage_platform.analysis.users import USER
from usage_platform.core.days import DAY
from usage_platform.core.errors import UsageError
from usage_platform.pipeline.status import reasons
from usage_platform.tables.bits28 import DAYS
from usage_platform.tables.clients_last_seen import SEGMENTS

_TRIANGLE_WEEKS = 12
_CHART_DAYS = 730
_CURVES = 4
_SPANS = ("DAU", "WAU", "MAU")
_SEGMENTS = {
    "core_user": "Core: 21 to 28 days",
    "regular_user": "Regular: 14 to 20 days",
    "casual_user": "Casual: 7 to 13 days",
    "infrequent_user": "Infrequent: 1 to 6 days",
    "other": "No pageview",
}
_IS_TOTAL = (pl.col("dimension") == "all") & pl.col("value").is_null()


def write_report(config: Settings = None, path: Path | str = "report.html") -> Path:
    """Writes active users, segments, retention, sessions by channel and the trash. Returns the path."""
    with read_history(config) as history:
        page = _render(history)
    file = Path(path)
    try:
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}. Choose another file.") from None
    return file


def _render(history: History) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"count": "{:,}".format, "share": "{:.1%}".format}
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    state, recent = history.state, history.days[-DAYS:]
    # The tables count clients, and have these figures ready. People are counted here.
    counts_people = history.config.analysis.level == "profile"
    active = _active_people(history) if counts_people else _active_clients(history)
    weeks = _recent_cohorts(history, _people_retained if counts_people else _clients_retained)
    segments = _people_by_segment(history) if counts_people else _clients_by_segment(history)
    new, existing = weeks.filter(kind="new"), weeks.filter(kind="existing")
    return template.render(
        history=history,
        recent=recent,
        counts_people=counts_people,
        today=active.row(-1, named=True),
        activity=charts.daily_lines(
            active.select(*(pl.col(n.lower()).alias(n) for n in _SPANS), day="submission_date"), _SPANS
        ),
        segments={words: segments.get(name, 0) for name, words in _SEGMENTS.items()},
        passive_revenue=history.daily(recent[0], recent[-1], ["revenue"], "passive_daily")
        .select(pl.sum("revenue"))
        .collect()
        .item(),
        triangles={"New": _triangle(new), "Existing": _triangle(existing)},
        curves=_curves(new, existing, history),
        channels=_channels(history, recent),
        delivered=sum(sum(state.days[day].inputs.values()) for day in history.days),
        trash=reasons(state, history.days, "trash"),
        unsessionized=reasons(state, history.days, "unsessionized"),
        rejected={why: rows for why, rows in state.rejections.counts.items() if rows},
    )


def _active_clients(history: History) -> pl.DataFrame:
    days, names = history.days[-_CHART_DAYS:], map(str.lower, _SPANS)
    counts = {name: [history.state.days[day].counts[name] for day in days] for name in names}
    return pl.DataFrame({"submission_date": days, **counts})


def _active_people(history: History) -> pl.DataFrame:
    everyone = make_slicing(history.config, (), None, None)
    return count_days(users_at("profile", history), history.days[-_CHART_DAYS:], everyone, pl.lit(True))


def _clients_by_segment(history: History) -> dict[str, int]:
    column = "activity_segments_v1"
    clients = history.store.tables.scan("clients_last_seen", [history.last_day], [column])
    return dict(clients.group_by(column).len().collect().rows())


def _people_by_segment(history: History) -> dict[str, int]:
    views = Attributes(users_at("profile", history), ["total_uri_count"])
    days = views.active_days(history.days[-DAYS:][0], history.last_day)
    visited = days.group_by(USER).agg(days=(pl.col("total_uri_count") > 0).sum())
    counts: Counter[str] = Counter()
    for number, people in visited["days"].value_counts().rows():
        counts[max((low, name) for name, low in SEGMENTS.items() if low <= number)[1]] += people
    return counts


def _channels(history: History, days: list[date]) -> list[dict[str, Any]]:
    sessions = history.store.tables.scan("sessions", days, ["channel_group", "is_engaged", "revenue"])
    totals = sessions.group_by("channel_group").agg(
        sessions=pl.len(), engaged=pl.mean("is_engaged"), revenue=pl.sum("revenue")
    )
    return totals.sort("sessions", "channel_group", descending=[True, False]).collect().to_dicts()


def _recent_cohorts(history: History, count: Callable[[History, date], pl.DataFrame]) -> pl.DataFrame:
    """Rows like the `retention` table's, for the latest weeks that can have any, each with its `monday`."""
    latest = history.last_day - DAY * 13
    since = latest - DAY * (latest.weekday() + 7 * (max(_TRIANGLE_WEEKS, history.config.retention.weeks) - 1))
    return count(history, since).with_columns(monday=pl.col("anchor_date").dt.truncate("1w"))


def _clients_retained(history: History, since: date) -> pl.DataFrame:
    return (
        history.store.tables.scan("retention", history.between(since, history.last_day))
        .filter(pl.col("anchor_date") >= since)
        .rename({"total_clients": "total", "n_week_clients": "retained"})
        .collect()
    )


def _people_retained(history: History, since: date) -> pl.DataFrame:
    settings = history.config.retention
    periods = make_periods("week", "exact", settings.weeks, None, False)
    anchors: dict[str, Anchor] = {"new": "creation", "existing": "baseline"}
    parts = []
    for kind, anchor in anchors.items():
        cohorts = Cohorts(history, settings.by, {"anchor": anchor, "start": since, "level": "profile"})
        values = {"all": pl.lit(None)} | dict(
            zip(settings.by, map(pl.col, cohorts.slicing.keys), strict=True)
        )
        for counts in (tally(cohort, cohorts, periods) for cohort in cohorts):
            parts += [
                counts.select(
                    *("anchor_date", "period", "is_warm_up", "total", "retained"),
                    kind=pl.lit(kind),
                    dimension=pl.lit(name),
                    value=value.cast(pl.String),
                )
                for name, value in values.items()
            ]
    return pl.concat(parts, how="vertical_relaxed")


def _summed(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    totals = rows.group_by(*keys, "period").agg(pl.sum("total", "retained"))
    return totals.select(*keys, "period", *rates()).sort(*keys, "period")


def _triangle(rows: pl.DataFrame) -> dict[str, Any]:
    """A row is one set of users, so a cell is there only once its week is over for all of them."""
    cells = _summed(rows.filter(_IS_TOTAL), "monday", "is_warm_up")
    whole = cells.filter(pl.col("total") == pl.max("total").over("monday", "is_warm_up"))
    cohorts = whole.sort("monday", ~pl.col("is_warm_up"), "period").partition_by("monday", "is_warm_up")
    return {
        "periods": whole["period"].unique().sort().to_list(),
        "cohorts": [{cell["period"]: cell for cell in cohort.to_dicts()} for cohort in cohorts],
    }


def _curves(new: pl.DataFrame, existing: pl.DataFrame, history: History) -> list[dict[str, Any]]:
    """Warm-up cohorts are never pooled with others, and baseline weeks not at all: they share users."""
    overall = {}
    for name, is_warm_up in (("New users", False), ("New users, warm-up", True)):
        overall[name] = _summed(new.filter(_IS_TOTAL, is_warm_up=is_warm_up))
    for (monday,) in existing.sort("period", "monday").select("monday").tail(1).rows():
        overall[f"Existing users, week of {monday}"] = _summed(existing.filter(_IS_TOTAL, monday=monday))
    figures = {"New-user and existing-user retention": overall}

    only_warm_up = new["is_warm_up"].all()
    for dimension in history.config.retention.by:
        rows = new.filter(~_IS_TOTAL, dimension=dimension, is_warm_up=only_warm_up)
        sizes = rows.group_by("value").agg(pl.sum("total")).sort("total", "value", descending=[True, False])
        if sizes.height > 1:
            largest = f", the {_CURVES} largest of {sizes.height}" if sizes.height > _CURVES else ""
            title = f"New-user retention by {dimension}{largest}{' (warm-up)' if only_warm_up else ''}"
            figures[title] = {
                value or "(no value)": _summed(rows.filter(pl.col("value").eq_missing(value)))
                for value in sizes["value"].head(_CURVES)
            }
    return [
        {"title": title, "chart": charts.retention_curves(drawn)}
        for title, curves in figures.items()
        if (drawn := {name: curve for name, curve in curves.items() if curve.height})
    ]

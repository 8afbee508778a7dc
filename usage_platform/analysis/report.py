"""The main figures on one HTML page, with no script and nothing to fetch."""

from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import polars as pl

from usage_platform.analysis import charts
from usage_platform.analysis.history import History, Settings, read_history
from usage_platform.analysis.retained import rates
from usage_platform.core.days import DAY
from usage_platform.core.errors import UsageError
from usage_platform.pipeline.status import reasons
from usage_platform.tables.bits28 import DAYS

_TRIANGLE_WEEKS = 12
_CHART_DAYS = 730
_CURVES = 4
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
    weeks = _recent_cohorts(history)
    new, existing = weeks.filter(kind="new"), weeks.filter(kind="existing")
    return template.render(
        history=history,
        recent=recent,
        today=state.days[history.last_day].counts,
        activity=_activity(history),
        segments=_segments(history),
        triangles={"New": _triangle(new), "Existing": _triangle(existing)},
        curves=_curves(new, existing, history),
        channels=_channels(history, recent),
        delivered=sum(sum(state.days[day].inputs.values()) for day in history.days),
        trash=reasons(state, history.days, "trash"),
        unsessionized=reasons(state, history.days, "unsessionized"),
        rejected={why: rows for why, rows in state.rejections.counts.items() if rows},
    )


def _activity(history: History) -> charts.Chart:
    names, days = ("DAU", "WAU", "MAU"), history.days[-_CHART_DAYS:]
    counts = {name: [history.state.days[day].counts[name.lower()] for day in days] for name in names}
    return charts.daily_lines(pl.DataFrame({"day": days, **counts}), names)


def _segments(history: History) -> dict[str, int]:
    column = "activity_segments_v1"
    clients = history.store.tables.scan("clients_last_seen", [history.last_day], [column])
    counts = dict(clients.group_by(column).len().collect().rows())
    return {words: counts.get(name, 0) for name, words in _SEGMENTS.items()}


def _channels(history: History, days: list[date]) -> list[dict[str, Any]]:
    sessions = history.store.tables.scan("sessions", days, ["channel_group", "is_engaged", "revenue"])
    totals = sessions.group_by("channel_group").agg(
        sessions=pl.len(), engaged=pl.mean("is_engaged"), revenue=pl.sum("revenue")
    )
    return totals.sort("sessions", "channel_group", descending=[True, False]).collect().to_dicts()


def _recent_cohorts(history: History) -> pl.DataFrame:
    """The rows of the `retention` table for the latest weeks that can have any, each with its `monday`."""
    latest = history.last_day - DAY * 13
    since = latest - DAY * (latest.weekday() + 7 * (max(_TRIANGLE_WEEKS, history.config.retention.weeks) - 1))
    return (
        history.store.tables.scan("retention", history.between(since, history.last_day))
        .filter(pl.col("anchor_date") >= since)
        .rename({"total_clients": "total", "n_week_clients": "retained"})
        .with_columns(monday=pl.col("anchor_date").dt.truncate("1w"))
        .collect()
    )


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

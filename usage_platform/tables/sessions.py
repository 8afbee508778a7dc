"""`sessions`, and `open_sessions`, from which the next day carries a session past midnight."""

from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from usage_platform.config import Config
from usage_platform.core.days import DAY, start_of
from usage_platform.core.hit import TIMESTAMP
from usage_platform.tables.attribution import CHANNEL_GROUPS, attribute
from usage_platform.tables.spec import Columns, Table, dimension_columns, optional, required
from usage_platform.tables.visits import MONEY, quotient


def _columns(config: Config) -> Columns:
    return {
        "session_id": required(pl.String, "The client and the start, so the same on every rebuild."),
        "client_id": required(pl.String, "The cookie or device."),
        "sample_id": required(pl.Int32, "The client's sample, 0 to 99."),
        "session_number": required(pl.Int32, "Counts from 1 for each client and never restarts."),
        "session_date": required(pl.Date, "The day on which the session starts."),
        "start_tstamp": required(TIMESTAMP, "Its first hit."),
        "end_tstamp": required(TIMESTAMP, "Its last hit, on the next day at the latest."),
        "duration_seconds": required(pl.Float64, "From the first hit to the last."),
        "hits": required(pl.Int64, "How many hits it has."),
        "pageviews": required(pl.Int64, "How many of them are pageviews."),
        "active_seconds": optional(pl.Float64, "Active time. Null if no hit reports any."),
        "revenue": optional(pl.Float64, "Revenue. Null if no hit reports any."),
        "is_engaged": required(pl.Boolean, "10 active seconds, 2 pageviews or any revenue."),
        "entry_url": optional(pl.String, "The URL of the first hit that has one."),
        "exit_url": optional(pl.String, "The URL of the last hit that has one."),
        "referrer": optional(pl.String, "The first referrer, up to the entry hit."),
        "source": required(pl.String, "Where the visitor came from."),
        "medium": required(pl.String, "By which kind of link."),
        "campaign": optional(pl.String, "The entry URL's campaign."),
        "channel_group": required(pl.String, "The channel, by GA4's default rules."),
    } | dimension_columns(config, "the first hit's")


def _rules(config: Config) -> dict[str, pl.Expr]:
    def day_of(name: str) -> pl.Expr:
        return pl.col(name).dt.convert_time_zone(config.timezone).dt.date()

    return {
        "starts on session_date": day_of("start_tstamp") == pl.col("session_date"),
        "ends after it starts, by the next day": (pl.col("end_tstamp") >= pl.col("start_tstamp"))
        & (day_of("end_tstamp") <= pl.col("session_date") + DAY),
        "session_number counts from 1": pl.col("session_number") >= 1,
        "has a hit, and no more pageviews than hits": (pl.col("hits") >= 1)
        & pl.col("pageviews").is_between(0, "hits"),
        "active_seconds is not negative": pl.col("active_seconds") >= 0,
        "has both entry and exit, or neither": pl.col("entry_url").is_null() == pl.col("exit_url").is_null(),
        "channel_group is a known one": pl.col("channel_group").is_in(list(CHANNEL_GROUPS)),
    }


SESSIONS = Table(
    "sessions",
    "One row per session, on the day it starts.",
    _columns,
    _rules,
    key=("client_id", "session_number"),
    day_column="session_date",
)
OPEN_SESSIONS = replace(
    SESSIONS,
    name="open_sessions",
    description="The sessions that may go on past midnight, as they stood then.",
    key=("client_id",),
    is_internal=True,
)


def started(
    day: date, visits: pl.DataFrame, raw: pl.DataFrame, known: pl.DataFrame, config: Config
) -> pl.DataFrame:
    """The sessions that start on `day`, as they stand at its end."""
    heads = visits.filter("opens")
    dimensions = raw.select(
        pl.col(field).cast(pl.String).alias(name) for name, field in config.dimensions.items()
    )
    heads = heads.with_columns(
        *dimensions[heads["row"]],
        session_date=pl.lit(day),
        sample_id=known["sample_id"].gather(heads["client"]),
    )
    return _finish(heads, config)


def still_open(day: date, sessions: pl.DataFrame, config: Config) -> pl.DataFrame:
    since = start_of(day + DAY, config.timezone) - timedelta(minutes=config.sessions.timeout_minutes)
    late = sessions.filter(pl.col("end_tstamp") > since)
    return late.filter(pl.col("session_number") == pl.col("session_number").max().over("client_id"))


def extended(
    sessions: pl.DataFrame, were_open: pl.DataFrame, visits: pl.DataFrame, config: Config
) -> pl.DataFrame:
    """The previous day's sessions, with what `visits` adds after midnight.

    `sessions` may hold an earlier build's additions, so the open ones start again from `were_open`.
    """
    if were_open.is_empty():
        return sessions

    def total(name: str) -> pl.Expr:
        head, tail = pl.col(name), pl.col(f"{name}_tail")
        return pl.coalesce(head + tail, head, tail).alias(name)

    merged = (
        were_open.with_columns(
            pl.col("revenue").cast(MONEY), active_ms=(pl.col("active_seconds") * 1000).round().cast(pl.Int64)
        )
        .join(visits.filter(~pl.col("opens")), on="session_id", how="left", suffix="_tail")
        .with_columns(
            *map(total, ("hits", "pageviews", "active_ms", "revenue")),
            end_tstamp=pl.coalesce("end_tstamp_tail", "end_tstamp"),
            entry_url=pl.coalesce("entry_url", "entry_url_tail"),
            exit_url=pl.coalesce("exit_url_tail", "exit_url"),
            referrer=pl.coalesce("referrer", pl.when(pl.col("entry_url").is_null()).then("referrer_tail")),
        )
    )
    closed = sessions.filter(~pl.col("session_id").is_in(were_open["session_id"].implode()))
    return pl.concat([closed, _finish(merged, config)])


def _finish(sessions: pl.DataFrame, config: Config) -> pl.DataFrame:
    duration = pl.col("end_tstamp") - pl.col("start_tstamp")
    is_engaged = (pl.col("active_ms") >= 10_000) | (pl.col("pageviews") >= 2) | (pl.col("revenue") != 0)
    finished = sessions.with_columns(
        *attribute(sessions.select("entry_url", "referrer"), config.sessions.own_domains),
        duration_seconds=quotient(duration.dt.total_microseconds(), 1_000_000),
        active_seconds=quotient(pl.col("active_ms"), 1000),
        revenue=pl.col("revenue").cast(pl.Float64),
        is_engaged=is_engaged.fill_null(False),
    )
    return SESSIONS.conform(finished, config)

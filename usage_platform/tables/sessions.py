"""`sessions`, and `open_sessions`, from which the next day carries a session past midnight."""

from datetime import timedelta

import polars as pl

from usage_platform.config import Config, rules
from usage_platform.core.days import DAY, start_of
from usage_platform.core.hit import TIMESTAMP
from usage_platform.tables.attribution import CHANNEL_GROUPS, attribute
from usage_platform.tables.client_past import PAST
from usage_platform.tables.dimension_reports import HELD, held_dimensions
from usage_platform.tables.metrics import Metrics
from usage_platform.tables.order_reports import PRICED
from usage_platform.tables.table import Columns, Day, Step, Table, dimension_columns, optional, required
from usage_platform.tables.visits import MONEY, WALK, quotient

# What the part of a session after midnight adds to it.
_TAIL = ["hits", "pageviews", "revenue", "end_tstamp", "entry_url", "exit_url"]
# What it adds only if the session has had no page yet.
_WAY_IN = ["referrer", "_campaign_fields"]


def _columns(config: Config) -> Columns:
    return (
        {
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
            "campaign": optional(pl.String, "The campaign's name."),
            "channel_group": required(pl.String, "The channel, by GA4's default rules."),
        }
        | dimension_columns(config, "the first hit's")
        | _metrics(config).columns("the session's hits")
    )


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


def table(config: Config) -> Table:
    return Table(
        "sessions",
        "One row per session, on the day it starts.",
        columns=_columns(config),
        rules=_rules(config),
        key=("client_id", "session_number"),
        day_column="session_date",
        group="people",
        compute=lambda day: day.get(STARTED),
        revise=_extend,
        reads=[STARTED, VISITS],
        looks_back={"open_sessions": 1},
        fields=rules.fields_in(rules.dimensions(config).values()) | _metrics(config).fields,
        per_client=True,
        figures=lambda totals: {"sessions": totals["sessions"]},
    )


def open_sessions(config: Config) -> Table:
    return Table(
        "open_sessions",
        "The sessions that may go on past midnight, as they stood then.",
        columns=_columns(config)
        | {"_campaign_fields": optional(pl.String, "The `campaign.*` fields that it came in with.")}
        | {
            own: optional(pl.String, f"`{name}`, if one of its hits has it.")
            for name, own in _own(config).items()
        }
        | _metrics(config).list_columns,
        rules=_rules(config),
        key=("client_id",),
        day_column="session_date",
        compute=_still_open,
        reads=[STARTED],
        per_client=True,
        is_internal=True,
        shown_as="sessions",
    )


def _metrics(config: Config) -> Metrics:
    return Metrics(config.sessions.metrics, config.timezone)


def _own(config: Config) -> dict[str, str]:
    """For each dimension that holds, the column of the first value that a session's own hits have."""
    return {name: f"_own_{name}" for name in held_dimensions(config)}


def _visits(day: Day) -> pl.DataFrame:
    """The walk's visits, with the values that the metrics and the dimensions take."""
    walk, raw = day.get(WALK), day.get(PRICED)
    lists = _metrics(day.config).collect(raw, walk.steps["row"], walk.steps["visit"])
    visits = walk.visits.with_columns(lists).rename({"active_ms": "_active_ms"})
    if not (own := _own(day.config)):
        return visits
    dimensions = rules.dimensions(day.config)
    values = raw.select(dimensions[name].alias(column) for name, column in own.items())[walk.steps["row"]]
    firsts = (
        values.with_columns(walk.steps["visit"])
        .group_by("visit", maintain_order=True)
        .first(ignore_nulls=True)
    )
    return visits.with_columns(firsts.drop("visit"))


def _started(day: Day) -> pl.DataFrame:
    """The sessions that start on the day, as they stand at its end."""
    heads = day.get(VISITS).filter("opens")
    own, held = _own(day.config), day.get(HELD).at(heads["row"])
    dimensions = {name: value for name, value in rules.dimensions(day.config).items() if name not in own}
    heads = heads.with_columns(
        *day.get(PRICED).select(**dimensions)[heads["row"]],
        *(pl.col(column).fill_null(held[name]).alias(name) for name, column in own.items()),
        session_date=pl.lit(day.date),
        sample_id=day.get(PAST)["sample_id"].gather(heads["client"]),
    )
    return _finish(heads, day.config)


VISITS = Step(
    "visits",
    compute=_visits,
    reads=[PRICED, WALK],
    settings=["sessions.metrics", "clients.dimensions"],
    per_client=True,
    is_large=True,
)
STARTED = Step(
    "started",
    compute=_started,
    reads=[PRICED, VISITS, PAST, HELD],
    settings=["clients.dimensions", "sessions.own_domains"],
    per_client=True,
    is_large=True,
)


def _still_open(day: Day) -> pl.DataFrame:
    config = day.config
    since = start_of(day.date + DAY, config.timezone) - timedelta(minutes=config.sessions.timeout_minutes)
    late = day.get(STARTED).filter(pl.col("end_tstamp") > since)
    return late.filter(pl.col("session_number") == pl.col("session_number").max().over("client_id"))


def _extend(day: Day, sessions: pl.DataFrame) -> pl.DataFrame:
    """The previous day's sessions, with what this day adds after midnight.

    `sessions` may hold an earlier build's additions, so the open ones start again from `open_sessions`.
    """
    were_open = day.earlier("open_sessions").collect()
    if were_open.is_empty():
        return sessions

    def tail(name: str) -> pl.Expr:
        return pl.col(f"{name}:tail")

    def total(name: str) -> pl.Expr:
        return pl.coalesce(pl.col(name) + tail(name), name, tail(name)).alias(name)

    lists, own = list(_metrics(day.config).list_columns), _own(day.config)
    tails = (
        day.get(VISITS)
        .filter(~pl.col("opens"))
        .select("session_id", "_active_ms", *_TAIL, *_WAY_IN, *lists, *own.values())
    )
    merged = (
        were_open.with_columns(
            pl.col("revenue").cast(MONEY), _active_ms=(pl.col("active_seconds") * 1000).round().cast(pl.Int64)
        )
        .join(tails, on="session_id", how="left", suffix=":tail")
        .with_columns(
            *map(total, ("hits", "pageviews", "_active_ms", "revenue")),
            # A day that was built without a metric has no list for it, and the metric stays null.
            *(pl.col(name).list.concat(tail(name).fill_null([])) for name in lists),
            *(pl.coalesce(name, pl.when(pl.col("entry_url").is_null()).then(tail(name))) for name in _WAY_IN),
            *(pl.coalesce(column, tail(column), name).alias(name) for name, column in own.items()),
            end_tstamp=pl.coalesce(tail("end_tstamp"), "end_tstamp"),
            entry_url=pl.coalesce("entry_url", tail("entry_url")),
            exit_url=pl.coalesce(tail("exit_url"), "exit_url"),
        )
    )
    closed = sessions.filter(~pl.col("session_id").is_in(were_open["session_id"].implode()))
    return pl.concat([closed, _finish(merged, day.config).select(closed.columns)])


def _finish(sessions: pl.DataFrame, config: Config) -> pl.DataFrame:
    """Adds the columns that follow from a session's sums."""
    duration = pl.col("end_tstamp") - pl.col("start_tstamp")
    is_engaged = (pl.col("_active_ms") >= 10_000) | (pl.col("pageviews") >= 2) | (pl.col("revenue") != 0)
    return sessions.with_columns(
        *_metrics(config).reduce(),
        *attribute(sessions, config.sessions.own_domains),
        duration_seconds=quotient(duration.dt.total_microseconds(), 1_000_000),
        active_seconds=quotient(pl.col("_active_ms"), 1000),
        revenue=pl.col("revenue").cast(pl.Float64),
        is_engaged=is_engaged.fill_null(False),
    )

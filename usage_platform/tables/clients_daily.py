"""`clients_daily`: one row for each client and day on which it was seen."""

import polars as pl

from usage_platform.config import Config
from usage_platform.tables.day_summary import summarize, summary_columns, summary_fields
from usage_platform.tables.dimension_reports import HELD
from usage_platform.tables.metrics import Metrics
from usage_platform.tables.order_reports import PRICED
from usage_platform.tables.table import Columns, Day, Table, optional, required
from usage_platform.tables.user_history import CLIENT_COLUMNS, SEEN_COLUMNS, SEEN_RULES
from usage_platform.tables.visits import WALK, quotient, sum_or_null

TICK_MS = 5000
TICKS_PER_HOUR = 720


def daily_columns(config: Config) -> Columns:
    """The columns that `clients_last_seen` has too."""
    return (
        CLIENT_COLUMNS
        | {
            "hits": required(pl.Int64, "Sessionized hits."),
            "sessions_started": required(pl.Int64, "Sessions that started that day."),
            "total_uri_count": required(pl.Int64, "Pageviews."),
            "active_ticks": optional(pl.Int64, "Active time in ticks of 5 seconds, rounded up."),
            "active_hours_sum": optional(pl.Float64, "`active_ticks` over 720."),
            "revenue": optional(pl.Float64, "Revenue of sessionized hits. Null if none reports any."),
        }
        | SEEN_COLUMNS
        | {
            "profile_creation_date": optional(pl.Date, "The latest creation date reported that day."),
            "profile_age_in_days": optional(pl.Int32, "Days from that date to the day seen."),
        }
        | summary_columns(config)
    )


DAILY_RULES = SEEN_RULES | {
    "has a hit, and no more pageviews or sessions than hits": (pl.col("hits") >= 1)
    & pl.col("total_uri_count").is_between(0, "hits")
    & pl.col("sessions_started").is_between(0, "hits"),
    "active_ticks is not negative": pl.col("active_ticks") >= 0,
}


def table(config: Config) -> Table:
    metrics = Metrics(config.clients.metrics, config.timezone)
    return Table(
        "clients_daily",
        "One row per client and day on which it was seen.",
        columns=daily_columns(config) | metrics.columns("the client's sessionized hits of that day"),
        rules=DAILY_RULES
        | {
            "second_seen_date is set from the second day on": pl.col("second_seen_date").is_null()
            == (pl.col("first_seen_date") == pl.col("submission_date")),
            "active_hours_sum is active_ticks over 720": (
                pl.col("active_hours_sum") * TICKS_PER_HOUR
            ).is_close(pl.col("active_ticks")),
        },
        key=("client_id",),
        group="usage",
        compute=lambda day: _paid_first(_compute(day)),
        reads=[PRICED, WALK, HELD, "user_history"],
        settings=["clients"],
        fields=summary_fields(config) | metrics.fields,
        per_client=True,
    )


def _paid_first(rows: pl.DataFrame) -> pl.DataFrame:
    """Puts the rows with `revenue` together, so that a reader of those can skip the rest of their file."""
    return pl.concat([rows.drop_nulls("revenue"), rows.filter(pl.col("revenue").is_null())])


def _compute(day: Day) -> pl.DataFrame:
    """Every part has one row per client, in the order of their numbers."""
    config, raw, walk = day.config, day.get(PRICED), day.get(WALK)
    totals = (
        walk.visits.with_columns(pl.col("client").set_sorted())
        .group_by("client", maintain_order=True)
        .agg(
            pl.sum("hits"),
            pl.sum("opens").cast(pl.Int64).alias("sessions_started"),
            pl.sum("pageviews").alias("total_uri_count"),
            sum_or_null("active_ms").alias("_active_ms"),
            sum_or_null("revenue"),
        )
    )
    metrics = Metrics(config.clients.metrics, config.timezone)
    ticks = (pl.col("_active_ms") + (TICK_MS - 1)) // TICK_MS
    return totals.with_columns(
        *day.rows("user_history").select(*CLIENT_COLUMNS, *SEEN_COLUMNS),
        *summarize(walk.steps, raw, day.get(HELD), config, "profile_creation_date"),
        *metrics.collect(raw, walk.steps["row"], walk.steps["client"]),
    ).with_columns(
        *metrics.reduce(),
        active_ticks=ticks,
        active_hours_sum=quotient(ticks, TICKS_PER_HOUR),
        revenue=pl.col("revenue").cast(pl.Float64),
        profile_age_in_days=(pl.lit(day.date) - pl.col("profile_creation_date"))
        .dt.total_days()
        .cast(pl.Int32),
    )

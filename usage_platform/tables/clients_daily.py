"""`clients_daily`: one row for each client and day on which it was seen."""

import polars as pl

from usage_platform.config import Config, rules
from usage_platform.tables.metrics import Metrics
from usage_platform.tables.ordering import DELIVERED
from usage_platform.tables.table import Columns, Day, Table, dimension_columns, optional, required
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
            "revenue": optional(pl.Float64, "Revenue. Null if no hit reports any."),
        }
        | SEEN_COLUMNS
        | {
            "profile_creation_date": optional(pl.Date, "The latest creation date reported that day."),
            "profile_age_in_days": optional(pl.Int32, "Days from that date to the day seen."),
        }
        | dimension_columns(config, "the day's commonest value, the latest on a tie", is_category=True)
        | {
            f"used_{name}": optional(pl.Boolean, f"Whether a hit of that day met the condition `{name}`.")
            for name in config.clients.usage
        }
    )


DAILY_RULES = SEEN_RULES | {
    "has a hit, and no more pageviews or sessions than hits": (pl.col("hits") >= 1)
    & pl.col("total_uri_count").is_between(0, "hits")
    & pl.col("sessions_started").is_between(0, "hits"),
    "active_ticks is not negative": pl.col("active_ticks") >= 0,
}


def table(config: Config) -> Table:
    metrics = Metrics(config.clients.metrics, config.timezone)
    of_hits = [*rules.dimensions(config).values(), *rules.usage(config).values()]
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
        compute=_compute,
        reads=[DELIVERED, WALK, "user_history"],
        settings=["clients"],
        fields=rules.fields_in(of_hits) | metrics.fields,
        per_client=True,
    )


def _compute(day: Day) -> pl.DataFrame:
    """Every part has one row per client, in the order of their numbers."""
    config, raw, walk = day.config, day.get(DELIVERED), day.get(WALK)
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
    usage = {f"used_{name}": condition for name, condition in rules.usage(config).items()}
    metrics = Metrics(config.clients.metrics, config.timezone)
    ticks = (pl.col("_active_ms") + (TICK_MS - 1)) // TICK_MS
    return totals.with_columns(
        *day.rows("user_history").select(*CLIENT_COLUMNS, *SEEN_COLUMNS),
        *_highest(walk.steps, raw.select("profile_creation_date", **usage)),
        *(_commonest(walk.steps, _votes(values)) for values in raw.select(**rules.dimensions(config))),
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


def _highest(steps: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
    """Each client's maximum of each column."""
    in_order = values[steps["row"]].with_columns(_client=steps["client"].set_sorted())
    return in_order.group_by("_client", maintain_order=True).max().drop("_client")


def _votes(values: pl.Series) -> pl.Series:
    """The values that count: `??` is how geolocation spells an unknown country."""
    if values.name == "country" and (is_unknown := values == "??").any():
        return values.set(is_unknown.fill_null(False), None)
    return values.cast(pl.String)


def _commonest(steps: pl.DataFrame, values: pl.Series) -> pl.Series:
    """Each client's commonest value that is not null, the latest on a tie."""
    is_first = steps["is_clients_first"]
    if values.null_count() == len(values):
        return values.clear(int(is_first.sum()))
    in_order = values.gather(steps["row"])
    firsts = in_order.filter(is_first)
    changes = in_order.ne_missing(in_order.shift()) & ~is_first
    if not changes.any():
        return firsts
    # Few clients change a value within a day, and only they need a vote.
    undecided = steps["client"].filter(changes).unique()
    winners = (
        pl.DataFrame({"client": steps["client"], "value": in_order})
        .with_row_index("place")
        .filter(pl.col("client").is_in(undecided.implode()), pl.col("value").is_not_null())
        .group_by("client", "value")
        .agg(score=pl.len().cast(pl.Int64) * (1 << 32) + pl.max("place"))
        .sort("score")
        .unique("client", keep="last")
    )
    places = steps["client"].filter(is_first).search_sorted(winners["client"])
    return firsts.scatter(places, winners["value"])

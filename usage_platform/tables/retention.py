"""`retention`: each cohort's week, reported on the day that completes it."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from usage_platform.config import Config
from usage_platform.core.days import DAY, days_between
from usage_platform.tables import bits28
from usage_platform.tables.cohorts import newcomers, wilson_interval
from usage_platform.tables.table import Adjustment, Day, Step, Table, optional, required

_COHORT = ["kind", "anchor_date"]
_COUNTS = ["total_clients", "n_week_clients"]

_COLUMNS = {
    "submission_date": required(pl.Date, "The week's last day."),
    "kind": required(pl.String, "`new` or `existing` users."),
    "anchor_date": required(pl.Date, "The cohort's day 0: its first day, or its baseline week's start."),
    "period": required(pl.Int32, "Week n, which is days 7n to 7n+6 after the anchor."),
    "dimension": required(pl.String, "One of `retention.by`, or `all` for the total."),
    "value": optional(pl.String, "The dimension's value at the anchor. Null for the total."),
    "total_clients": required(pl.Int64, "Clients in the cohort."),
    "n_week_clients": required(pl.Int64, "Those of them seen in that week."),
    "retention": required(pl.Float64, "Their share."),
    "ci_low": required(pl.Float64, "The lower end of its 95% Wilson interval."),
    "ci_high": required(pl.Float64, "The upper end."),
    "is_warm_up": required(pl.Boolean, "The cohort may hold old clients that only look new."),
}
_RULES = {
    "kind is new or existing": pl.col("kind").is_in(["new", "existing"]),
    "the week ends on submission_date": (pl.col("period") >= 1)
    & ((pl.col("submission_date") - pl.col("anchor_date")).dt.total_days() == pl.col("period") * 7 + 6),
    "no more return than there were": (pl.col("total_clients") >= 1)
    & pl.col("n_week_clients").is_between(0, "total_clients"),
    "the interval holds the rate": pl.col("retention").is_between("ci_low", "ci_high")
    & (pl.col("ci_low") >= 0)
    & (pl.col("ci_high") <= 1),
    "each cohort's value stands once": pl.struct(
        "submission_date", "kind", "anchor_date", "dimension", "value"
    ).is_unique(),
}


def table(config: Config) -> Table:
    # Shards' tallies add up, so only the last sum needs all clients.
    tallies = Step(
        "tallies",
        compute=_tally,
        reads=["clients_last_seen"],
        looks_back={"clients_daily": 7 * config.retention.weeks + 6},
        per_client=True,
    )
    return Table(
        "retention",
        "One row per cohort, week and dimension value, on the day that completes the week.",
        columns=_COLUMNS,
        rules=_RULES,
        group="usage",
        compute=lambda day: _report(day.date, day.get(tallies), day.config),
        reads=[tallies],
        settings=["retention", "week_start"],
        adjust=_adjust,
        preview=_preview,
    )


def _tally(today: Day) -> pl.DataFrame:
    """Counts the cohorts whose week ends on the day, by all dimensions at once."""
    day, first_day, config = today.date, today.first_day, today.config
    last_seen = today.rows("clients_last_seen")
    by = [_working_name(name) for name in config.retention.by]

    def daily(days: Sequence[date]) -> pl.LazyFrame:
        return today.earlier("clients_daily", days).with_columns(
            pl.col(name).alias(_working_name(name)) for name in config.retention.by
        )

    anchors = [day - DAY * (7 * week + 6) for week in range(1, config.retention.weeks + 1)]
    anchors = [anchor for anchor in anchors if anchor >= first_day]
    could_return = (pl.col("days_seen_bits") & bits28.ages(0, 6) != 0) & (
        pl.col("first_seen_date") <= day - DAY * 7
    )
    returned = last_seen.select(pl.col("client_id").filter(could_return)).with_columns(_is_back=True)

    joining_days = days_between(anchors[-1], day - DAY * 7) if anchors else []
    is_due = pl.any_horizontal(False, *(pl.col("anchor_date") == anchor for anchor in anchors))
    joined = newcomers(daily(joining_days), first_day, today.first_real_day)
    cohorts = [joined.filter(is_due).with_columns(kind=pl.lit("new"))]
    if (day + DAY).weekday() == config.first_weekday:
        for start in (anchor for anchor in anchors if anchor >= today.first_real_day):
            week = daily(days_between(start, start + DAY * 6)).unique("client_id", keep="last")
            cohorts.append(week.with_columns(kind=pl.lit("existing"), anchor_date=start, is_warm_up=False))
    members = pl.concat(
        (cohort.select("kind", "anchor_date", "is_warm_up", "client_id", *by) for cohort in cohorts),
        parallel=False,
    )
    return (
        members.join(returned.lazy(), on="client_id", how="left", build_side="force_right")
        .group_by("kind", "anchor_date", *by)
        .agg(
            pl.any("is_warm_up"),
            total_clients=pl.len().cast(pl.Int64),
            n_week_clients=pl.count("_is_back").cast(pl.Int64),
        )
        .with_columns(pl.col(name).cast(pl.String) for name in by)
        .collect()
    )


def _working_name(dimension: str) -> str:
    """A name that no other column has: a dimension may well be called `kind`."""
    return f"by:{dimension}"


def _report(day: date, tallies: pl.DataFrame, config: Config) -> pl.DataFrame:
    flagged = tallies.with_columns(pl.col("is_warm_up").any().over(_COHORT))
    values = {"all": pl.lit(None, pl.String)} | {
        name: pl.col(_working_name(name)) for name in config.retention.by
    }
    cells = (
        flagged.select(*_COHORT, *_COUNTS, "is_warm_up", dimension=pl.lit(name), value=value)
        for name, value in values.items()
    )
    return _sum_up(day, pl.concat(cells))


def _adjust(change: Adjustment) -> pl.DataFrame:
    def warming(rows: pl.DataFrame) -> set[date]:
        return set(rows.filter("is_warm_up")["anchor_date"])

    def has_others(anchor: date) -> bool:
        # A client that only looks new has no creation date, so it joins on its anchor.
        joined = newcomers(change.others("clients_daily", anchor), change.first_day, change.first_real_day)
        return joined.select(pl.any("is_warm_up")).collect().item()  # type: ignore[no-any-return]

    doubtful = warming(change.before) - warming(change.after)
    anchors = (warming(change.stored) - doubtful) | warming(change.after) | set(filter(has_others, doubtful))
    is_warm_up = (pl.col("kind") == "new") & pl.any_horizontal(
        False, *(pl.col("anchor_date") == a for a in anchors)
    )
    cells = pl.concat([change.stored, change.after, change.before.with_columns(-pl.col(_COUNTS))])
    return _sum_up(change.day, cells.select(*_COHORT, *_COUNTS, "dimension", "value", is_warm_up=is_warm_up))


def _sum_up(day: date, cells: pl.DataFrame) -> pl.DataFrame:
    successes, trials = pl.col("n_week_clients"), pl.col("total_clients")
    low, high = wilson_interval(successes, trials)
    return (
        cells.group_by(*_COHORT, "is_warm_up", "dimension", "value")
        .sum()
        .filter(trials != 0)
        .with_columns(
            submission_date=pl.lit(day),
            period=((pl.lit(day) - pl.col("anchor_date")).dt.total_days() // 7).cast(pl.Int32),
            retention=successes / trials,
            ci_low=low,
            ci_high=high,
        )
        .sort(*_COHORT, "dimension", "value")
    )


def _preview(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.filter(dimension="all").select(
        "kind",
        pl.col("anchor_date").cast(pl.String),
        "period",
        "total_clients",
        pl.col("retention").round(3),
        "is_warm_up",
    )

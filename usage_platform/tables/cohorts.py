"""The cohort rules that the `retention` table and the analyses share."""

from datetime import date

import polars as pl

from usage_platform.core.days import DAY

WARM_UP_DAYS = 28
# A client created longer than this before its first day is no new user.
MAX_CREATION_LAG_DAYS = 6
Z_95 = 1.959963984540054


def wilson_interval(successes: pl.Expr, trials: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    rate, spread = successes / trials, Z_95**2 / trials
    centre = (rate + spread / 2) / (1 + spread)
    half = Z_95 * (rate * (1 - rate) / trials + spread / (4 * trials)).sqrt() / (1 + spread)
    # Rounding must not push an end past the rate at 0 and 1.
    return (centre - half).clip(0, rate), (centre + half).clip(rate, 1)


def may_be_old(first_real_day: date) -> pl.Expr:
    """Whether a client's first row lies in the warm-up, and has no creation date that proves it new."""
    first_seen = pl.col("first_seen_date")
    is_proven_new = pl.col("profile_creation_date").is_between(pl.lit(first_real_day), first_seen)
    return ~is_proven_new.fill_null(False) & (first_seen < first_real_day + DAY * WARM_UP_DAYS)


def newcomers(daily: pl.LazyFrame, first_day: date, first_real_day: date) -> pl.LazyFrame:
    """The first `clients_daily` row of each client that joins a new-user cohort.

    Adds `anchor_date`, and `is_warm_up` for a client that may only look new. The days from
    `first_day` until `first_real_day` are stray, and change nothing for the clients that come after them.
    """
    first_seen, created = pl.col("first_seen_date"), pl.col("profile_creation_date")
    is_dated = (created <= first_seen).fill_null(False)
    anchor = pl.when(is_dated).then(created).otherwise(first_seen)
    return daily.filter(
        first_seen == pl.col("submission_date"),
        anchor >= pl.when(first_seen < first_real_day).then(first_day).otherwise(first_real_day),
        anchor.to_physical() >= first_seen.to_physical() - MAX_CREATION_LAG_DAYS,
    ).with_columns(
        anchor_date=anchor, is_warm_up=~is_dated & (first_seen < first_real_day + DAY * WARM_UP_DAYS)
    )

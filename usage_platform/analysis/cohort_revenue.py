"""Revenue by cohort: what users pay in each period after their first day."""

from datetime import date
from typing import Unpack

import polars as pl

from usage_platform.analysis.answer import DECIMALS, Answer, Result, money
from usage_platform.analysis.cohort_members import CohortOptions, Cohorts
from usage_platform.analysis.cohort_retention import WARM_UP_NOTE, nothing_to_measure, observed_windows
from usage_platform.analysis.history import Settings
from usage_platform.analysis.periods import CohortSize, Periods, Unit, periods_from_zero
from usage_platform.analysis.scope import Scope, Selection, open_scope
from usage_platform.analysis.users import USER

_TABLES = ("clients_daily", "passive_daily")
_REVENUE, _ANCHOR = pl.col("revenue"), pl.col("anchor_date")


def revenue(
    *,
    cohorts: Unit = "month",
    unit: Unit = "month",
    periods: int | None = None,
    config: Settings = None,
    **selection: Unpack[Selection],
) -> Result:
    """One row per cohort and period: its `total` users, the `payers`, their revenue, and all so far per user.

    A cohort is the users whose first day lies in one day, week or month. A user counts in a period only
    once it is over for that user. Periods run from 0 to `periods`, by default to the last that is over.
    """
    with open_scope(config, selection) as scope:
        return answer(scope, cohorts, unit, periods).for_python()


def answer(
    scope: Scope, split: Unit = "month", unit: Unit = "month", last_period: int | None = None
) -> Answer:
    history, given, keys = scope.history, scope.selection, scope.slicing.keys
    size = CohortSize(split, history.config.first_weekday)
    periods = periods_from_zero(unit, last_period, days=(history.last_day - scope.first).days)
    options = CohortOptions(
        anchor="first-seen",
        level=scope.level,
        start=scope.first,
        end=scope.last,
        where=given.get("where"),
        sample=given.get("sample"),
    )
    cohorts = Cohorts(history, given.get("by") or (), options)
    (cohort,) = cohorts
    windows = observed_windows(cohorts.anchor_days(cohort), 0, cohorts, periods)
    sizes = cohort.members.group_by("anchor_date", *keys).agg(pl.any("is_warm_up"), total=pl.len())
    cells = sizes.join(windows.select("anchor_date", "period"), on="anchor_date")
    if cells.is_empty():
        raise nothing_to_measure(sizes["anchor_date"].unique(), cohorts, periods)

    amounts = _amounts(scope, cohort.members.select(USER, "anchor_date", *keys), periods)
    paid = (
        amounts.drop_nulls("period")
        .group_by(USER, "anchor_date", *keys, "period")
        .agg(_REVENUE.sum().round(DECIMALS))
        .group_by("anchor_date", *keys, "period")
        .agg(_REVENUE.sum(), payers=(_REVENUE > 0).sum())
    )
    frame = (
        cells.join(paid, on=["anchor_date", *keys, "period"], how="left", nulls_equal=True)
        .sort("period")
        .with_columns(size.start, so_far=_REVENUE.fill_null(0).cum_sum().over("anchor_date", *keys))
        .group_by("cohort", *keys, "period")
        .agg(pl.sum("total", "payers", "revenue", "so_far"), pl.any("is_warm_up"))
        .join(size.count_days(windows, "period"), on=["cohort", "period"])
        .sort("cohort", *keys, "period", nulls_last=True)
        .select(
            "cohort",
            *keys,
            "period",
            pl.col("period").replace_strict({n: periods.label(n) for n in periods.spans}).alias("span"),
            pl.col("total", "payers").cast(pl.Int64),
            _REVENUE.round(DECIMALS),
            (pl.col("so_far").round(DECIMALS) / pl.col("total")).alias("cumulative_per_user"),
            "is_warm_up",
            *CohortSize.COLUMNS,
        )
    )
    notes = [
        "Payers paid more than was refunded in the period. cumulative_per_user follows the row's own users."
    ]
    notes += [WARM_UP_NOTE] if frame["is_warm_up"].any() else []
    notes += [CohortSize.NOTE] if frame["is_partial"].any() else []
    warm_up = pl.when("is_warm_up").then(pl.lit(", warm-up")).otherwise(pl.lit(""))
    return scope.answer(
        "revenue",
        frame,
        f"Revenue{f' in {history.currency}' if history.currency else ''} up to {history.last_day} "
        f"of {scope.noun} by the {split} of their first day",
        notes=notes,
        left_out=_left_out(scope, amounts, windows),
        labels={"cohort": size.label + warm_up},
        hidden=["period", "is_warm_up", *CohortSize.COLUMNS],
    )


def _amounts(scope: Scope, members: pl.DataFrame, periods: Periods) -> pl.DataFrame:
    """The users' revenue by day, with the `anchor_date` and `period` of those that have one."""
    starts = periods.windows(members["anchor_date"]).sort("first")
    daily = (scope.users.daily(date.min, date.max, ["revenue"], table) for table in _TABLES)
    found = pl.concat(rows.select(USER, "submission_date", "revenue").drop_nulls() for rows in daily)
    dated = (
        found.join(members.lazy(), on=USER, how="left", build_side="force_left")
        .sort("submission_date")
        .collect()
    )
    placed = dated.join_asof(
        starts, left_on="submission_date", right_on="first", by="anchor_date", check_sortedness=False
    )
    return placed.with_columns(period=pl.when(pl.col("submission_date") <= pl.col("last")).then("period"))


def _left_out(scope: Scope, amounts: pl.DataFrame, windows: pl.DataFrame) -> list[str]:
    """Says where all the revenue is that no row holds."""
    history, day = scope.history, pl.col("submission_date")
    whole = sum(
        history.daily(date.min, date.max, ["revenue"], table).select(_REVENUE.sum()).collect().item()
        for table in _TABLES
    )
    lacking = amounts.join(windows, on=["anchor_date", "period"], how="anti")
    causes = {
        "in periods that are not over": pl.col("period").is_not_null(),
        "in later periods": pl.col("period").is_null() & (day >= _ANCHOR),
        "from before its user's first active day": day < _ANCHOR,
        f"of {scope.noun} in none of these cohorts, such as those never active": _ANCHOR.is_null(),
    }
    sums = {cause: lacking.filter(test)["revenue"].sum() for cause, test in causes.items()}
    sums["of no account"] = whole - amounts["revenue"].sum()
    return [
        f"Left out: {money(float(amount), history.currency)} {cause}."
        for cause, amount in sums.items()
        if round(amount, 2)
    ]

"""Revenue by cohort: what users pay in each period after their first day."""

from datetime import date
from typing import Unpack

import polars as pl

from usage_platform.analysis.answer import DECIMALS, Answer, Result, money
from usage_platform.analysis.cohort_members import CohortOptions, Cohorts
from usage_platform.analysis.cohort_retention import WARM_UP_NOTE, nothing_to_measure, observed_windows
from usage_platform.analysis.history import Settings
from usage_platform.analysis.levels import younger_clients
from usage_platform.analysis.periods import CohortSize, Periods, Unit, periods_from_zero
from usage_platform.analysis.scope import Scope, Selection, open_scope
from usage_platform.analysis.users import CLIENT, USER, as_user
from usage_platform.core.days import DAY

_TABLES = ("clients_daily", "passive_daily")
_REVENUE, _ANCHOR, _DAY = pl.col("revenue"), pl.col("anchor_date"), pl.col("submission_date")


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
    sizes, payments = _of_everyone(scope) or _of_members(scope, cohorts)
    windows = observed_windows(cohorts.anchor_days(sizes["anchor_date"]), 0, cohorts, periods)
    cells = sizes.join(windows.select("anchor_date", "period"), on="anchor_date")
    if cells.is_empty():
        raise nothing_to_measure(sizes["anchor_date"].unique(), cohorts, periods)

    amounts = _placed(payments, periods, history.last_day)
    paid = (
        amounts.lazy()
        .filter("is_over")
        .group_by(USER, "anchor_date", *keys, "period")
        .agg(_REVENUE.sum())
        .with_columns(_REVENUE.round(DECIMALS))
        .group_by("anchor_date", *keys, "period")
        .agg(_REVENUE.sum(), payers=(_REVENUE > 0).sum())
        .collect()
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
        left_out=_left_out(scope, amounts),
        labels={"cohort": size.label + warm_up},
        hidden=["period", "is_warm_up", *CohortSize.COLUMNS],
    )


def _of_members(scope: Scope, cohorts: Cohorts) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The users by anchor day and group, and all daily revenue, with the anchor and group of its user."""
    (cohort,), keys = cohorts, scope.slicing.keys
    sizes = cohort.members.group_by("anchor_date", *keys).agg(pl.any("is_warm_up"), total=pl.len())
    members = cohort.members.lazy().select(USER, "anchor_date", *keys)
    payments = pl.concat(_payments(scope, table) for table in _TABLES)
    return sizes, payments.join(members, on=USER, how="left", build_side="force_left").collect()


def _of_everyone(scope: Scope) -> tuple[pl.DataFrame, pl.DataFrame] | None:
    """The same for all clients or people in one group, from the ids of only those who pay or are linked.

    None where it takes everyone's.
    """
    history, first_seen = scope.history, pl.col("first_seen_date")
    arrivals = {day: history.arrivals(day) for day in history.days}
    is_recorded = history.has_table("profile_moves", history.days) and all(
        arrivals[day] and history.state.days[day].first_real_day == history.first_real_day for day in arrivals
    )
    if not (is_recorded and scope.slicing.is_plain and scope.level != "account"):
        return None
    clients = pl.DataFrame(
        [
            (day, arrivals[day]["new"], arrivals[day]["may be old"])
            for day in history.between(scope.first, scope.last)
        ],
        ["first_seen_date", "total", "doubtful"],
        orient="row",
    )
    paid = history.daily(date.min, date.max, ["revenue", "first_seen_date"]).drop_nulls("revenue")
    paid = paid.select(as_user("client_id").alias(CLIENT), _DAY, _REVENUE, first_seen)
    linked = younger_clients(history)
    active, younger = pl.collect_all([paid, linked if scope.level == "profile" else linked.clear()])

    clients = clients.join(
        younger.group_by(first_seen).len("younger"), on="first_seen_date", how="left"
    ).fill_null(0)
    # A doubtful newcomer puts its day in the warm-up. Only ids can tell whether all are younger clients.
    if clients.select(pl.col("doubtful").is_between(1, "younger").any()).item():
        return None
    total = (pl.col("total") - pl.col("younger")).alias("total")
    sizes = clients.select(total, anchor_date=first_seen, is_warm_up=pl.col("doubtful") > 0)

    payments = (
        active.lazy()
        .join(younger.lazy().drop("first_seen_date"), on=CLIENT, how="left")
        .select(
            pl.coalesce(USER, CLIENT),
            _DAY,
            _REVENUE,
            anchor_date=pl.coalesce("profile_first_seen_date", first_seen),
        )
    )
    if any(history.state.days[day].rows["passive_daily"] for day in history.days):
        anchors = scope.users.first_seen().rename({"first_seen_date": "anchor_date"})
        payments = pl.concat([payments, _payments(scope, "passive_daily").join(anchors, on=USER, how="left")])
    in_range = pl.when(_ANCHOR.is_between(scope.first, scope.last)).then(_ANCHOR)
    return sizes.filter(pl.col("total") > 0), payments.with_columns(in_range).collect()


def _payments(scope: Scope, table: str) -> pl.LazyFrame:
    rows = scope.users.daily(date.min, date.max, ["revenue"], table)
    return rows.select(USER, "submission_date", "revenue").drop_nulls()


def _placed(payments: pl.DataFrame, periods: Periods, last_day: date) -> pl.DataFrame:
    """Adds the `period` of the payments that lie in one, and whether it `is_over`."""
    period, running = (periods.units_between(_ANCHOR, day) for day in (_DAY, pl.lit(last_day + DAY)))
    placed = payments.lazy().with_columns(
        period=pl.when(period.is_between(0, max(periods.spans))).then(period)
    )
    return placed.with_columns(is_over=(pl.col("period") < running).fill_null(False)).collect()


def _left_out(scope: Scope, amounts: pl.DataFrame) -> list[str]:
    """Says where all the revenue is that no row holds."""
    history, lacking = scope.history, amounts.filter(~pl.col("is_over"))
    causes = {
        "in periods that are not over": pl.col("period").is_not_null(),
        "in later periods": pl.col("period").is_null() & (_DAY >= _ANCHOR),
        "from before its user's first active day": _DAY < _ANCHOR,
        f"of {scope.noun} in none of these cohorts, such as those never active": _ANCHOR.is_null(),
    }
    sums = {cause: lacking.filter(test)["revenue"].sum() for cause, test in causes.items()}
    if scope.level == "account":
        daily = (history.daily(date.min, date.max, ["revenue"], table) for table in _TABLES)
        whole = sum(rows.select(_REVENUE.sum()).collect().item() for rows in daily)
        sums["of no account"] = whole - amounts["revenue"].sum()
    return [
        f"Left out: {money(float(amount), history.currency)} {cause}."
        for cause, amount in sums.items()
        if round(amount, 2)
    ]

"""Cohort retention: how many of a cohort's members come back in each period."""

from collections.abc import Iterable
from datetime import date
from typing import Unpack

import polars as pl

from usage_platform.analysis.answer import RATE, Answer, NothingToMeasureError, Result
from usage_platform.analysis.attributes import Attributes
from usage_platform.analysis.cohort_members import IS_NEW, Cohort, CohortOptions, Cohorts
from usage_platform.analysis.history import History, Settings, read_history
from usage_platform.analysis.levels import NOUNS
from usage_platform.analysis.options import Names
from usage_platform.analysis.periods import Brackets, CohortSize, Mode, Periods, Unit, make_periods
from usage_platform.analysis.users import USER
from usage_platform.core.days import DAY
from usage_platform.core.errors import UsageError
from usage_platform.tables.cohorts import WARM_UP_DAYS, wilson_interval

MEMBER = "#member"
WARM_UP_NOTE = (
    f"Warm-up cohorts lie in the tables' first {WARM_UP_DAYS} days, when old users without a creation date "
    "look new."
)
_KINDS = {"new": "New-user", "existing": "Existing-user", "new and existing": "New-user and existing-user"}
KIND_LABEL = pl.col("kind") + pl.when("is_warm_up").then(pl.lit(", warm-up")).otherwise(pl.lit(""))


def retention(
    *,
    unit: Unit = "week",
    periods: int | None = None,
    brackets: Brackets | None = None,
    mode: Mode = "exact",
    by: Names = (),
    cohorts: Unit | None = None,
    config: Settings = None,
    **options: Unpack[CohortOptions],
) -> Result:
    """One row per group and period: `total` users, how many were `retained`, the rate and its interval.

    A user counts in a period only once it is over for that user. All anchor days are pooled, unless
    `cohorts` splits them by day, week or month. `CohortOptions` chooses the users; by default they
    are new clients, anchored at their creation.
    """
    with read_history(config) as history:
        return answer(history, options, unit, periods, brackets, mode, by, cohorts).for_python()


def answer(
    history: History,
    options: CohortOptions,
    unit: Unit = "week",
    count: int | None = None,
    brackets: Brackets | None = None,
    mode: Mode = "exact",
    by: Names = (),
    split: Unit | None = None,
) -> Answer:
    if count is not None and brackets is not None:
        raise UsageError("give a number of periods or brackets, not both.")
    cohorts = Cohorts(history, by, options)
    is_baseline = cohorts.anchor == "baseline"
    if is_baseline and split not in (None, "week"):
        raise UsageError("baseline weeks share their users, so each is a cohort of its own, by week.")
    split = "week" if is_baseline else split
    size = CohortSize(split, history.config.first_weekday) if split else None
    if count is None:
        count = {"day": 28, "month": 6}.get(unit, history.config.retention.weeks)
    periods = make_periods(unit, mode, count, brackets, is_baseline)
    tallies, anchors = [], set()
    for cohort in cohorts:
        anchors |= set(cohort.members["anchor_date"].unique())
        tallies.append(tally(cohort, cohorts, periods))
    if not any(each.height for each in tallies):
        raise nothing_to_measure(anchors, cohorts, periods)

    keys = ["is_warm_up", *(["cohort"] if size else []), *cohorts.slicing.keys, "period"]
    counts = pl.concat(tallies).with_columns([size.start] if size else [])
    counts = counts.group_by(keys).agg(pl.sum("total", "retained", IS_NEW))
    can_be_part = size is not None and split != "day" and not is_baseline
    if size and can_be_part:
        counts = counts.join(
            _pooled_days(cohort, cohorts, periods, size), on=["is_warm_up", "cohort", "period"]
        )
    labels = {number: periods.label(number) for number in periods.spans}
    frame = counts.sort(keys, nulls_last=True).select(
        kind(),
        *keys[1:],
        pl.col("period").replace_strict(labels).alias("span"),
        *rates(),
        "is_warm_up",
        *(CohortSize.COLUMNS if can_be_part else ()),
    )
    notes = list(cohorts.notes)
    if frame["is_warm_up"].any():
        notes.append(WARM_UP_NOTE)
    if can_be_part and frame["is_partial"].any():
        notes.append(CohortSize.NOTE)
    left_out = cohorts.users.left_out
    measured = set(frame["period"])
    if lacking := [label for number, label in labels.items() if number not in measured]:
        named = ", ".join(lacking) if len(lacking) <= 3 else f"{lacking[0]} and {len(lacking) - 1:,} more"
        cause = (
            "Not over yet, or before the tables begin,"
            if min(anchors) < history.first_day
            else "Not over yet"
        )
        left_out.append(f"{cause} for any cohort: {named}.")
    return Answer(
        "retention",
        cohorts.slicing.named(frame),
        title(frame, cohorts),
        (min(anchors), history.last_day),
        cohorts.level,
        cohorts.slicing.names(frame),
        notes,
        left_out,
        history.warnings,
        figures={"retention": RATE},
        labels={"kind": KIND_LABEL} | ({"cohort": size.label} if size and can_be_part else {}),
        hidden=["period", "is_warm_up", *(CohortSize.COLUMNS if can_be_part else ())],
    )


def _pooled_days(cohort: Cohort, cohorts: Cohorts, periods: Periods, size: CohortSize) -> pl.DataFrame:
    """How many of its anchor days each row holds. A day without members counts, in warm-up or not."""
    flags = cohort.members.group_by("anchor_date").agg(pl.any("is_warm_up"))
    days = observed_windows(
        cohorts.anchor_days(cohort.members["anchor_date"]), cohort.open_days, cohorts, periods
    )
    days = days.join(flags, on="anchor_date", how="left")
    both = (
        days.filter(pl.col("is_warm_up").ne_missing(not flag)).with_columns(is_warm_up=flag)
        for flag in (False, True)
    )
    return size.count_days(pl.concat(both), "is_warm_up", "period")


def kind() -> pl.Expr:
    new = pl.col(IS_NEW)
    return (
        pl.when(new == 0)
        .then(pl.lit("existing"))
        .when(new == pl.col("total"))
        .then(pl.lit("new"))
        .otherwise(pl.lit("new and existing"))
        .alias("kind")
    )


def rates() -> list[pl.Expr]:
    total, retained = pl.col("total").cast(pl.Int64), pl.col("retained").cast(pl.Int64)
    low, high = wilson_interval(retained, total)
    return [
        total,
        retained,
        (retained / total).alias("retention"),
        low.alias("ci_low"),
        high.alias("ci_high"),
    ]


def title(frame: pl.DataFrame, cohorts: Cohorts) -> str:
    kinds = _KINDS[frame["kind"][0] if frame["kind"].n_unique() == 1 else "new and existing"]
    return (
        f"{kinds} retention of {NOUNS[cohorts.level]}, from {cohorts.anchor_words}, "
        f"with hits up to {cohorts.history.last_day}{cohorts.slicing.restriction}"
    )


def observed_windows(anchors: pl.Series, open_days: int, cohorts: Cohorts, periods: Periods) -> pl.DataFrame:
    """The periods that lie wholly within the tables, of the cohorts that have all their members."""
    history = cohorts.history
    return periods.windows(anchors).filter(
        pl.col("first") >= history.first_day,
        pl.col("last") <= history.last_day,
        pl.col("anchor_date") <= history.last_day - DAY * open_days,
    )


def returns(members: pl.DataFrame, windows: pl.DataFrame, cohorts: Cohorts, periods: Periods) -> pl.DataFrame:
    """The `period`s in which each member came back. `MEMBER` is its row in `members`."""
    calendar = periods.calendar(windows, cohorts.history.last_day)
    first, last = calendar.select(first=pl.min("submission_date"), last=pl.max("submission_date")).row(0)
    if columns := cohorts.is_back.meta.root_names():
        seen = Attributes(cohorts.users, columns).active_days(first, last).filter(cohorts.is_back).lazy()
    elif cohorts.anchor in ("creation", "first-seen") and cohorts.level == "client":
        # Most rows come too soon after their anchor to be a return.
        gap = windows.select((pl.col("first") - pl.col("anchor_date")).min()).item()
        day, created = pl.col("submission_date") - gap, pl.col("profile_creation_date")
        seen = cohorts.users.daily(first, last, ["first_seen_date", "profile_creation_date"])
        seen = seen.filter((pl.col("first_seen_date") <= day) | (created <= day))
    else:
        seen = cohorts.users.daily(first, last)
    visits = seen.join(members.lazy().select(USER, "anchor_date").with_row_index(MEMBER), on=USER)
    visits = visits.select(MEMBER, "anchor_date", "submission_date")
    if periods.mode == "on-or-after":
        visits = visits.group_by(MEMBER, "anchor_date").max()
    counted = visits.join(calendar.lazy(), on=["anchor_date", "submission_date"])
    return counted.select(MEMBER, "period").unique().collect()


def nothing_to_measure(anchors: Iterable[date], cohorts: Cohorts, periods: Periods) -> UsageError:
    history = cohorts.history
    windows = periods.windows(pl.Series(list(anchors), dtype=pl.Date))
    if windows.is_empty():
        needs = "the first day of a whole week" if cohorts.anchor == "baseline" else "a day"
        return NothingToMeasureError(
            f"the cohort is empty: no user meets the conditions on {needs} in the range. {history.coverage} "
            "Widen the range of dates or the sample, or loosen the conditions."
        )
    ahead = windows.filter(pl.col("first") >= history.first_day).sort("last", "period")
    if ahead.is_empty():
        return NothingToMeasureError(
            f"the periods begin before the first hits. {history.coverage} Choose later periods."
        )
    anchor, period, last = ahead.select("anchor_date", "period", "last").row(0)
    cause = (
        f"{periods.label(period)} of its oldest users, anchored on {anchor}, ends on {last}"
        if last > history.last_day
        else f"clients created on {anchor} may still turn up for six days"
    )
    return NothingToMeasureError(
        f"the cohort is too young to measure: {cause}. {history.coverage} "
        "Choose an earlier cohort or a shorter period: the units are day, week and month."
    )


def tally(cohort: Cohort, cohorts: Cohorts, periods: Periods) -> pl.DataFrame:
    """Counts by anchor day, group and period."""
    windows = observed_windows(cohort.members["anchor_date"], cohort.open_days, cohorts, periods)
    members = cohort.members.filter(pl.col("anchor_date").is_in(windows["anchor_date"].implode()))
    keys = ["anchor_date", "is_warm_up", *cohorts.slicing.keys]
    totals = members.lazy().group_by(keys).agg(pl.sum(IS_NEW), total=pl.len()).collect()
    cells = totals.join(windows.select("anchor_date", "period"), on="anchor_date")
    if cells.is_empty():
        return cells.with_columns(retained="total")
    back = returns(members, windows, cohorts, periods)
    counts = members.select(keys)[back[MEMBER]].with_columns(back["period"]).group_by(*keys, "period")
    joined = cells.join(counts.len("retained"), on=[*keys, "period"], how="left", nulls_equal=True)
    return joined.with_columns(pl.col("retained").fill_null(0))

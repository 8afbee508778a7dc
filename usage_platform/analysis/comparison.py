"""Compares the retention of groups, as it is and among users of like usage."""

from typing import Unpack

import polars as pl

from usage_platform.analysis import cohort_retention as retained
from usage_platform.analysis.answer import RATE, Answer, Figure, Result
from usage_platform.analysis.cohort_members import (
    IS_NEW,
    USAGE_FROM,
    USAGE_TO,
    Cohort,
    CohortOptions,
    Cohorts,
)
from usage_platform.analysis.cohort_retention import MEMBER
from usage_platform.analysis.history import History, Settings, read_history
from usage_platform.analysis.options import require_choice
from usage_platform.analysis.periods import Mode, Periods, Unit, make_periods
from usage_platform.analysis.users import USER
from usage_platform.core.errors import UsageError
from usage_platform.tables.cohorts import Z_95

Period = int | tuple[int, int] | str

MAX_GROUPS = 1000
_USAGE = ("active_ticks", "pageviews", "days_seen")
# Within each number of days seen, users are cut by these in turn, into so many parts.
_CUTS = {"pageviews": 5, "active_ticks": 2}
_USAGE_WORDS = {
    "baseline": "the baseline week",
    "event": "the 7 days before the anchor",
    "enrolment": "the 7 days before enrolment",
}
_FIGURES = {
    "retention": RATE,
    "difference": Figure("{:+.1%}", "difference_low", "difference_high"),
    "stratified_difference": Figure("{:+.1%}", "stratified_low", "stratified_high"),
}
_ASSOCIATION = (
    "This is an association, and says nothing about cause: the groups may differ in other ways than usage."
)
_EXPERIMENT = "If the branches were assigned at random, the plain difference estimates their effect."


def compare(
    group: str,
    *,
    against: str | bool | None = None,
    unit: Unit = "week",
    period: Period | None = None,
    mode: Mode = "exact",
    strata: bool = False,
    config: Settings = None,
    **options: Unpack[CohortOptions],
) -> Result:
    """One row per value of `group`, a column or a condition: its retention in one period, and its usage.

    `difference` is the gap to the group `against`, and `stratified_difference` the same among users of
    like usage. With `strata`, there is a row for each stratum of usage and group instead.
    """
    with read_history(config) as history:
        return answer(history, options, group, against, unit, period, mode, strata).for_python()


def answer(
    history: History,
    options: CohortOptions,
    group: str,
    against: str | bool | None = None,
    unit: Unit = "week",
    period: Period | None = None,
    mode: Mode = "exact",
    shows_strata: bool = False,
) -> Answer:
    cohorts = Cohorts(history, group, options)
    if len(cohorts.slicing.keys) != 1:
        raise UsageError(f"compare by one column or condition, not by `{group}`.")
    brackets = None if period is None else [period]
    periods = make_periods(unit, mode, 1, brackets, cohorts.anchor == "baseline")
    members = _stratified(_outcomes(cohorts, periods))
    (name,), (number,) = cohorts.slicing.groups, periods.spans
    reference = _reference(members["group"], name, against)
    within = differences(members, reference, "stratum")
    if shows_strata:
        frame = within.sort("stratum", "is_reference", "group", descending=[False, True, False])
    else:
        frame = differences(members, reference).join(pooled(within), on="group", how="left", nulls_equal=True)
        frame = frame.sort("is_reference", "total", "group", descending=[True, True, False])
    is_experiment = cohorts.anchor == "enrolment" and name == "branch"
    frame = frame.select(
        "kind",
        pl.lit(periods.label(number)).alias("span"),
        pl.exclude("kind", "^.*_reference_.*$"),
        is_warm_up=members["is_warm_up"].any(),
        evidence=pl.lit("experiment" if is_experiment else "association"),
    )
    notes = [
        f"Differences are from `{name}` = {reference or 'NULL'}. Usage is the mean per {cohorts.level} in "
        f"{_USAGE_WORDS.get(cohorts.anchor, 'the first day seen')}.",
        _EXPERIMENT if is_experiment else _ASSOCIATION,
        *cohorts.notes,
    ]
    return Answer(
        "comparison",
        frame,
        f"{retained.title(frame, cohorts)}: {periods.label(number)}",
        (members.select(pl.min("anchor_date")).item(), history.last_day),
        cohorts.level,
        ["group"],
        notes,
        cohorts.users.left_out,
        warnings=history.warnings,
        figures={name: figure for name, figure in _FIGURES.items() if name in frame},
        labels={"kind": retained.KIND_LABEL},
        hidden=["span", "is_reference", "evidence", "is_warm_up"],
    )


def _cohort(cohorts: Cohorts, periods: Periods) -> Cohort:
    """Intervals need each user once, so of baseline weeks only the latest that can be measured counts."""
    if cohorts.anchor != "baseline":
        return next(iter(cohorts))
    windows = periods.windows(pl.Series(cohorts.week_starts, dtype=pl.Date))
    start = windows.filter(pl.col("last") <= cohorts.history.last_day).select(pl.max("anchor_date")).item()
    if start is None:
        raise retained.nothing_to_measure(cohorts.week_starts, cohorts, periods)
    cohorts.notes.append(f"The baseline week begins on {start}.")
    return cohorts.baseline(start)


def _outcomes(cohorts: Cohorts, periods: Periods) -> pl.DataFrame:
    """The members whose period is over, with their `group`, their usage, and whether they came back."""
    cohort = _cohort(cohorts, periods)
    windows = retained.observed_windows(cohort.members["anchor_date"], cohort.open_days, cohorts, periods)
    if windows.is_empty():
        raise retained.nothing_to_measure(cohort.members["anchor_date"].unique(), cohorts, periods)
    members = cohort.members.filter(pl.col("anchor_date").is_in(windows["anchor_date"].implode()))
    if members["is_warm_up"].all():
        cohorts.notes.append(f"Only warm-up cohorts are old enough. {retained.WARM_UP_NOTE}")
    elif members["is_warm_up"].any():
        cohorts.notes.append(f"Warm-up cohorts are left out. {retained.WARM_UP_NOTE}")
        members = members.filter(~pl.col("is_warm_up"))
    back = retained.returns(members, windows, cohorts, periods)[MEMBER]
    members = members.with_row_index(MEMBER).with_columns(
        group=pl.col(cohorts.slicing.keys[0]).cast(pl.String), is_back=pl.col(MEMBER).is_in(back.implode())
    )
    return _with_usage(members, cohorts)


def _with_usage(members: pl.DataFrame, cohorts: Cohorts) -> pl.DataFrame:
    first, last = members.select(pl.min(USAGE_FROM), pl.max(USAGE_TO)).row(0)
    if first < cohorts.history.first_day:
        cohorts.notes.append(
            f"Usage before {cohorts.history.first_day} is not in the tables, and counts as 0."
        )
    usage = (
        cohorts.users.daily(first, last, ["active_ticks", "total_uri_count"])
        .join(members.lazy().select(USER, MEMBER, USAGE_FROM, USAGE_TO), on=USER)
        .filter(pl.col("submission_date").is_between(USAGE_FROM, USAGE_TO))
        .group_by(MEMBER)
        .agg(
            pl.sum("active_ticks"),
            pageviews=pl.sum("total_uri_count"),
            days_seen=pl.n_unique("submission_date"),
        )
        .collect()
    )
    return members.drop(USER).join(usage, on=MEMBER, how="left").with_columns(pl.col(_USAGE).fill_null(0))


def _stratified(members: pl.DataFrame) -> pl.DataFrame:
    """Numbers the strata from the lightest usage. Users of equal usage share one."""
    kinds = members.group_by(_USAGE).len().with_columns(stratum=pl.col("days_seen").cast(pl.Int64))
    for name, parts in _CUTS.items():
        values = kinds.group_by("stratum", name).agg(pl.sum("len").cast(pl.Int64)).sort(name)
        # A value goes by its middle, so that one which most users share does not swallow its neighbours.
        middle = (2 * pl.col("len").cum_sum() - pl.col("len")) * parts // (2 * pl.col("len").sum())
        cut = values.select("stratum", name, part=middle.over("stratum"))
        kinds = kinds.join(cut, on=["stratum", name])
        kinds = kinds.with_columns(stratum=pl.col("stratum") * parts + pl.col("part")).drop("part")
    return members.join(kinds.select(*_USAGE, pl.col("stratum").rank("dense").cast(pl.Int32)), on=_USAGE)


def _reference(groups: pl.Series, name: str, against: str | bool | None) -> str:
    """The group asked for, else the control, else those without the trait, else the largest."""
    sizes = groups.value_counts().sort("count", "group", descending=[True, False])
    values: list[str] = sizes["group"].drop_nulls().to_list()
    if not values or not 2 <= sizes.height <= MAX_GROUPS:
        raise UsageError(
            f"`{name}` has {sizes.height:,} distinct values in this cohort, and a comparison takes 2 to "
            f'{MAX_GROUPS:,}. Compare by another column, or by a condition such as "hits >= 5".'
        )
    if against is None:
        return next((value for value in values if value.lower() in ("control", "false")), values[0])
    wanted = str(against).lower() if isinstance(against, bool) else str(against)
    require_choice("group", wanted, values)
    return wanted


def differences(members: pl.DataFrame, reference: str, *within: str) -> pl.DataFrame:
    """Each group's rate, and its gap to the reference with Newcombe's interval."""
    groups = (
        members.group_by(*within, "group")
        .agg(pl.sum(IS_NEW), pl.mean(*_USAGE), total=pl.len(), retained=pl.sum("is_back"))
        .select(
            retained.kind(),
            *within,
            "group",
            pl.col("group").eq_missing(reference).alias("is_reference"),
            *retained.rates(),
            *_USAGE,
        )
    )

    def base(name: str) -> pl.Expr:
        value = pl.col(name).filter("is_reference").first()
        return pl.when(~pl.col("is_reference")).then(value.over(within) if within else value)

    rate, low, high = pl.col("retention"), pl.col("ci_low"), pl.col("ci_high")
    gap = rate - base("retention")
    return groups.with_columns(
        difference=gap,
        difference_low=gap - ((rate - low) ** 2 + (base("ci_high") - base("retention")) ** 2).sqrt(),
        difference_high=gap + ((high - rate) ** 2 + (base("retention") - base("ci_low")) ** 2).sqrt(),
        of_reference_total=base("total"),
        of_reference_retained=base("retained"),
    )


def pooled(strata: pl.DataFrame) -> pl.DataFrame:
    """The strata's differences under Mantel-Haenszel weights. Sato's variance holds for small strata too."""
    size, back, base_size, base_back = (
        pl.col(name).cast(pl.Float64)
        for name in ("total", "retained", "of_reference_total", "of_reference_retained")
    )
    both = size + base_size
    weight = (size * base_size / both).sum()
    gap = ((back * base_size - base_back * size) / both).sum() / weight
    p = (size**2 * base_back - base_size**2 * back + size * base_size * (base_size - size) / 2) / both**2
    q = (back * (base_size - base_back) + base_back * (size - back)) / (2 * both)
    variance = (gap * p.sum() + q.sum()) / weight**2
    # Where every stratum's outcome is unanimous the variance is 0, which is no certainty.
    half = pl.when(variance > 1e-15).then(Z_95 * variance.sqrt())
    return (
        strata.drop_nulls("difference")
        .group_by("group")
        .agg(
            stratified_difference=gap,
            stratified_low=(gap - half).clip(-1, 1),
            stratified_high=(gap + half).clip(-1, 1),
        )
    )

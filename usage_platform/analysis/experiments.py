"""Experiments: how the branches differ in some metrics, with intervals."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl

from usage_platform.analysis.answer import Answer, Figure, NothingToMeasureError, Result
from usage_platform.analysis.effects import MIN_USERS_TO_ADJUST, Effect, Floats, effects, mismatch_chance
from usage_platform.analysis.exposure import expose
from usage_platform.analysis.history import Settings
from usage_platform.analysis.levels import counted
from usage_platform.analysis.numbering import Integers
from usage_platform.analysis.options import require_choice
from usage_platform.analysis.outcomes import DAYS_ACTIVE, Outcome, days_active, from_hits, parse_metric
from usage_platform.analysis.scope import Scope, Selection, open_scope
from usage_platform.analysis.steps import parse_window, require_met
from usage_platform.analysis.users import Enrolment
from usage_platform.core.days import DAY, start_of
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import TIMESTAMP

# The planned sizes: by branch, or text such as `control=90,new=10`, or `90,10` in the order of the rows.
Split = str | Mapping[str, float]

MAX_BRANCHES = 100
# Sound experiments are many, so the test of their sizes must seldom cry wolf.
MISMATCH_CHANCE = 0.001
_CONTROLS = ("control", "baseline", "holdout", "default", "original", "off", "false")
_FIGURES = dict.fromkeys(Effect._fields, pl.Float64) | {"total": pl.Int64}
_ENROLLED_AT, _ANCHOR = pl.col("enrolled_at"), pl.col("anchor_date")


def experiment(
    metrics: str | Sequence[str],
    *,
    enrolment: Path | str | pl.DataFrame | None = None,
    exposure: str | None = None,
    branch: str | None = None,
    window: str | timedelta = "14d",
    split: Split | None = None,
    against: str | None = None,
    adjust: bool = True,
    config: Settings = None,
    **selection: Unpack[Selection],
) -> Result:
    """One row per metric, group and branch: its users, their mean, and the difference from the control.

    Users come from an `enrolment`, or from the hits that meet `exposure`, whose field `branch` names their
    branch. A metric is a step, `revenue`, `days_active` or a name in `clients.metrics`. With `adjust`,
    differences are corrected for what users did before.
    """
    with open_scope(config, selection) as scope:
        return answer(
            scope,
            metrics,
            enrolment=enrolment,
            exposure=exposure,
            branch=branch,
            window=window,
            split=split,
            against=against,
            adjust=adjust,
        ).for_python()


def answer(
    scope: Scope,
    names: str | Sequence[str],
    *,
    enrolment: Path | str | pl.DataFrame | None = None,
    exposure: str | None = None,
    branch: str | None = None,
    window: str | timedelta = "14d",
    split: Split | None = None,
    against: str | None = None,
    adjust: bool = True,
) -> Answer:
    history, length, keys = scope.history, parse_window(window), scope.slicing.keys
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    if not names:
        raise UsageError(
            "give at least one metric: a step, revenue, days_active or a name in clients.metrics."
        )
    metrics = {name: parse_metric(name, history.config) for name in names if name != DAYS_ACTIVE}
    enrolled = _enrolled(scope, enrolment, exposure, branch)
    scope.users = enrolled.users
    chosen, left_out = _chosen(scope, enrolled.members)
    sizes = _sizes(chosen, against, left_out)
    shares = _planned(split, list(sizes))

    chosen = chosen.with_columns(_closes_at(scope, chosen, length, has_dates=enrolment is not None))
    members, unmeasured = _measurable(scope, chosen, window, needs_hits=bool(metrics))
    # The test of the sizes loads scipy, which takes as long as measuring.
    with ThreadPoolExecutor(2) as pool:
        of_hits = pool.submit(from_hits, scope.users, members, metrics, length * adjust) if metrics else None
        days = partial(days_active, scope.users, members, length, during=DAYS_ACTIVE in names, before=adjust)
        of_days = pool.submit(days) if adjust or DAYS_ACTIVE in names else None
        warnings = list(_warnings(scope, chosen, sizes, shares))
        groups = _groups(members, keys, list(sizes))
    outcomes = (of_hits.result() if of_hits else {}) | ({DAYS_ACTIVE: of_days.result()} if of_days else {})
    for name, metric in metrics.items():
        if metric.step and not outcomes[name].during.any():
            others = ", ".join(["revenue", DAYS_ACTIVE, *history.config.clients.metrics])
            require_met(metric.step, history, hint=f"Other metrics are: {others}.")

    def compare(name: str) -> pl.DataFrame:
        earlier = [outcomes[each].before for each in dict.fromkeys([name, DAYS_ACTIVE]) if adjust]
        is_share = name in metrics and metrics[name].is_share
        return pl.concat(
            _compare(outcomes[name], earlier, rows, branches, list(sizes), is_share).select(
                pl.lit(name).alias("metric"), *group, pl.all()
            )
            for group, rows, branches in groups
        )

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        tables = list(pool.map(compare, names))
    notes = [f"Differences are from `{next(iter(sizes))}`, with 95% intervals."]
    if adjust:
        notes.append(
            f"Among {MIN_USERS_TO_ADJUST} users or more they are adjusted for usage before enrolment. "
            "Means are not."
        )
    return scope.answer(
        "experiment",
        pl.concat(tables),
        f"Experiment, over {window} from enrolment, on the {scope.noun} enrolled",
        notes=[*notes, *enrolled.notes, *scope.hindsight("enrolment")],
        left_out=[*left_out, *unmeasured, *scope.users.left_out],
        warnings=warnings,
        figures={"lift": Figure("{:+.1%}")},
        labels=_labels(),
        hidden=["is_share", "difference_low", "difference_high"],
    )


def _enrolled(
    scope: Scope, file: Path | str | pl.DataFrame | None, exposure: str | None, branch: str | None
) -> Enrolment:
    if file is not None and exposure is None and branch is None:
        # It loads the readers.
        from usage_platform.analysis.enrolment import enrol

        return enrol(file, scope.users, allows_two_branches=True)
    if file is None and exposure is not None and branch is not None:
        scope.history.require_hits(scope.first, scope.last)
        return expose(scope, exposure, branch)
    raise UsageError(
        "say who is in the experiment: either --enrolment FILE, or both --exposure STEP and --branch FIELD."
    )


def _chosen(scope: Scope, members: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The members that the scope takes, and what to say of some that it does not."""
    named = members.drop_nulls("branch")
    if named.is_empty():
        raise UsageError("the enrolment names no branch. Add a column `branch`.")
    dated = named.filter(_ANCHOR.is_between(scope.first, scope.last))
    if dated.is_empty():
        first, last = named.select(first=_ANCHOR.min(), last=_ANCHOR.max()).row(0)
        raise NothingToMeasureError(
            f"the {scope.noun} were enrolled from {first} to {last}, none from {scope.first} to {scope.last}."
        )
    chosen = scope.select(dated, "anchor_date", "enrolled_at")
    if chosen.is_empty():
        raise NothingToMeasureError(
            f"none of the {dated.height:,} enrolled {scope.noun} meets the condition and the sample."
        )
    causes = {
        "without a branch": members.height - named.height,
        f"enrolled before {scope.first} or after {scope.last}": named.height - dated.height,
    }
    return chosen, _left_out(scope, causes)


def _left_out(scope: Scope, causes: Mapping[str, int]) -> list[str]:
    return [f"Left out: {counted(count, scope.level)} {cause}." for cause, count in causes.items() if count]


def _sizes(members: pl.DataFrame, against: str | None, left_out: list[str]) -> dict[str, int]:
    """The members of each branch, by name, but the one to compare with first."""
    sizes: dict[str, int] = dict(members["branch"].value_counts().sort("branch").rows())
    if not 2 <= len(sizes) <= MAX_BRANCHES:
        found = f"only `{min(sizes)}`" if len(sizes) == 1 else f"{len(sizes):,}"
        error = NothingToMeasureError if len(sizes) == 1 else UsageError
        cause = f"an experiment takes 2 to {MAX_BRANCHES} branches, and these users have {found}."
        raise error(" ".join([cause, *left_out]))
    if against is None:
        controls = (name for word in _CONTROLS for name in sizes if name.lower() == word)
        against = next(controls, min(sizes))
    require_choice("branch", against, sizes)
    return {against: 0} | sizes


def _warnings(
    scope: Scope, members: pl.DataFrame, sizes: dict[str, int], shares: Mapping[str, float]
) -> Iterator[str]:
    counts = [sizes.get(name, 0) for name in shares]
    if (chance := mismatch_chance(counts, list(shares.values()))) < MISMATCH_CHANCE:
        found = ", ".join(
            f"`{name}` has {count / sum(counts):.1%} for a planned {share / sum(shares.values()):.1%}"
            for (name, share), count in zip(shares.items(), counts, strict=True)
        )
        yield (
            f"Sample-ratio mismatch: {found} (p = {chance:.1g}). Unless --split should say otherwise, the "
            "assignment or its tracking is broken, and the differences cannot be trusted."
        )
    if torn := members["is_in_two"].sum():
        who = scope.noun.capitalize()
        yield f"{who} in two branches or more count in their first: {torn:,} of {members.height:,}."


def _planned(split: Split | None, branches: list[str]) -> Mapping[str, float]:
    """The planned share of each branch. It may name one that nobody is in."""
    if split is None:
        return dict.fromkeys(branches, 1.0)
    shares = split
    if isinstance(shares, str):
        entries = [each.rpartition("=") for each in re.split("," if "=" in shares else "[,/:]", shares)]
        is_named = "=" in shares
        try:
            numbers = [float(number.strip().removesuffix("%")) for *_, number in entries]
            shares = dict(
                zip([name.strip() for name, *_ in entries] if is_named else branches, numbers, strict=True)
            )
        except ValueError:
            shares = {}
    if not shares.keys() >= set(branches) or not all(0 < share < np.inf for share in shares.values()):
        example = ",".join(f"{name}={round(100 / len(branches))}" for name in branches)
        raise UsageError(f"`{split}` is no split. Give each branch a share above 0, as in {example}.")
    return shares


def _closes_at(scope: Scope, members: pl.DataFrame, window: timedelta, has_dates: bool) -> pl.Expr:
    """The last moment of each window. From a date without a time, it is so many calendar days."""
    closes = _ENROLLED_AT + window
    if has_dates:
        zone, days = scope.history.config.timezone, members["anchor_date"].unique()
        rest = window % DAY - timedelta.resolution
        midnight, end = (
            _ANCHOR.replace_strict(
                days, [start_of(day + shift, zone) for day in days], return_dtype=TIMESTAMP
            )
            for shift in (timedelta(), DAY * window.days)
        )
        closes = pl.when(midnight == _ENROLLED_AT).then(end + rest).otherwise(closes)
    return closes.alias("closes_at")


def _measurable(
    scope: Scope, chosen: pl.DataFrame, window: str | timedelta, needs_hits: bool
) -> tuple[pl.DataFrame, list[str]]:
    """The members whose whole window the tables hold. Also what to say of the others."""
    history = scope.history
    over = chosen.filter(pl.col("closes_at") < history.end)
    if over.is_empty():
        first = chosen.select(_ANCHOR.min()).item()
        raise NothingToMeasureError(
            f"the window of {window} is not over for any of the {chosen.height:,} {scope.noun}. The first "
            f"was enrolled on {first}. {history.coverage} Choose a shorter window."
        )
    if needs_hits:
        history.require_hits(*over.select(first=_ANCHOR.min(), last=_ANCHOR.max()).row(0))
    members = over.filter(history.state.expiry.before <= _ANCHOR) if needs_hits else over
    causes = {
        "whose window is not over": chosen.height - over.height,
        "whose hits have expired": over.height - members.height,
    }
    return members, _left_out(scope, causes)


def _groups(
    members: pl.DataFrame, keys: list[str], branches: list[str]
) -> list[tuple[list[pl.Expr], Integers, Integers]]:
    """For each group in order: its keys, its members' rows, and the numbers of their branches."""
    rows = members.select(*keys, pl.col("branch").cast(pl.Enum(branches)).to_physical().cast(pl.Int64))
    rows = rows.with_row_index("row")
    parts = rows.sort(keys, nulls_last=True).partition_by(keys) if keys else [rows]
    return [
        ([pl.lit(part[key]).first() for key in keys], part["row"].to_numpy(), part["branch"].to_numpy())
        for part in parts
    ]


def _compare(
    outcome: Outcome,
    earlier: list[Floats],
    rows: Integers,
    branches: Integers,
    names: list[str],
    is_share: bool,
) -> pl.DataFrame:
    has_value = np.isfinite(outcome.during[rows])
    rows, branches = rows[has_value], branches[has_value]
    found = effects(outcome.during[rows], branches, len(names), [each[rows] for each in earlier], is_share)
    base = pl.first("mean")
    return pl.DataFrame(list(map(tuple, found)), _FIGURES, orient="row").select(
        pl.Series("branch", names),
        pl.all(),
        lift=pl.when(base != 0).then(pl.col("difference") / base.abs()),
        is_share=is_share,
    )


def _labels() -> dict[str, pl.Expr]:
    """Shares are read as percentages, and other means as numbers."""

    def written(share: str, number: str, *columns: str) -> pl.Expr:
        def write(row: dict[str, float | None]) -> str:
            return Figure(share if row["is_share"] else number).write(*(row[name] for name in columns))

        return pl.struct("is_share", *columns).map_elements(write, pl.String)

    return {
        "mean": written("{:.1%}", "{:,.3f}", "mean"),
        "difference": written("{:+.1%}", "{:+,.3f}", "difference", "difference_low", "difference_high"),
    }

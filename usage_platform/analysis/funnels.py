"""Funnels: how many users take some steps in order, within a window."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Unpack

import polars as pl

from usage_platform.analysis.answer import RATE, Answer, Figure, NothingToMeasureError, Result
from usage_platform.analysis.funnel_hits import StepReader
from usage_platform.analysis.history import Settings
from usage_platform.analysis.levels import counted
from usage_platform.analysis.overlap import begun
from usage_platform.analysis.scope import Scope, Selection, open_scope
from usage_platform.analysis.steps import Step, parse_step, parse_window, require_met
from usage_platform.core.errors import UsageError
from usage_platform.tables.cohorts import wilson_interval

MAX_STEPS = 20
_DEPTH, _IS_WAITING = pl.col("#depth"), pl.col("#is_waiting")
_HAS_BEGUN = (_DEPTH > 0) | _IS_WAITING
_NOTE = (
    "A user counts once, with the attempt that got furthest, and of several the earliest. "
    "Conversion is from the first step, and the median time from the step before."
)


def funnel(
    steps: Sequence[str],
    *,
    window: str | timedelta = "7d",
    config: Settings = None,
    **selection: Unpack[Selection],
) -> Result:
    """One row per group and step: the `users` that got so far, their share, and the median time it took.

    A step is an event's name or a condition on hits. All must lie within `window` from the first, which
    may be `session`. `start` and `end` bound the first step, and `by` and `where` read a user as its first
    attempt begins.
    """
    with open_scope(config, selection) as scope:
        return answer(scope, steps, window).for_python()


def answer(scope: Scope, texts: Sequence[str], window: str | timedelta = "7d") -> Answer:
    history, texts = scope.history, [texts] if isinstance(texts, str) else texts
    if not 2 <= len(texts) <= MAX_STEPS:
        raise UsageError(f"a funnel has 2 to {MAX_STEPS} steps, not {len(texts)}.")
    steps = [parse_step(text, history.config) for text in texts]
    length = None if str(window).strip().lower() == "session" else parse_window(window)
    history.require_hits(scope.first, scope.last)
    everyone = _search(scope, steps, length)
    within = "one session" if length is None else str(window)
    entrants = everyone.select(_HAS_BEGUN.sum()).item()
    if not entrants:
        raise NothingToMeasureError(
            f"hits meet `{texts[0]}`, but none of {scope.noun}{' in a session' if length is None else ''} "
            f"from {scope.first} to {scope.last}."
        )
    attempts = _chosen(scope, everyone)
    counted_in, waiting = attempts.select((_DEPTH > 0).sum(), (_IS_WAITING & (_DEPTH == 0)).sum()).row(0)
    if waiting and not counted_in:
        raise NothingToMeasureError(
            f"no attempt's window of {within} is over yet, for any of the {waiting:,} {scope.noun} "
            f"that began one. {history.coverage} Choose a shorter window or an earlier range."
        )
    if not counted_in:
        raise NothingToMeasureError(
            f"none of the {entrants:,} {scope.noun} with the first step meets the condition and the sample."
        )
    whole = f", and so {counted(waiting, scope.level)} with no other" if waiting else ""
    lacking = (
        [f"Left out: attempts whose window is not over{whole}."] if everyone["#is_waiting"].any() else []
    )
    return scope.answer(
        "funnel",
        _count(attempts, texts, scope.slicing.keys),
        f"Funnel of {scope.noun} within {within}",
        notes=[_NOTE, *scope.hindsight("their first attempt")],
        left_out=[*lacking, *scope.users.left_out],
        figures={"conversion": RATE, "step_conversion": Figure("{:.1%}")},
    )


def _search(scope: Scope, steps: Sequence[Step], window: timedelta | None) -> pl.DataFrame:
    """`Search.attempts` within a time, or else within a session."""
    reader = StepReader(scope, steps)
    with begun(reader.within_time(window) if window else reader.within_sessions(), most=3) as batches:
        # numpy loads while the first hits are read.
        from usage_platform.analysis.funnel_search import Search

        search = Search(scope, len(steps))
        if window:
            search.within_time(batches, window)
        else:
            search.within_sessions(batches)
    for place, step in enumerate(steps):
        if not search.met >> place & 1:
            require_met(step, scope.history)
    return search.attempts()


def _chosen(scope: Scope, attempts: pl.DataFrame) -> pl.DataFrame:
    """The users that meet `where` and `sample` as they begin their first attempt, with their groups."""
    if scope.slicing.is_plain:
        return attempts
    day = pl.col("entry").dt.convert_time_zone(scope.history.config.timezone).dt.date()
    return scope.select(attempts.filter(_HAS_BEGUN).with_columns(anchor_date=day), "anchor_date", "entry")


def _count(attempts: pl.DataFrame, names: Sequence[str], keys: list[str]) -> pl.DataFrame:
    steps = range(1, len(names) + 1)
    reached = [(step <= _DEPTH).sum().cast(pl.Int64) for step in steps]
    gaps = [(pl.col(str(step)) - pl.col(str(step - 1))).filter(step <= _DEPTH).median() for step in steps[1:]]
    # polars divides inexactly by a column that it knows to be constant, so `entered` is a list too.
    by_step = {
        "step": [pl.lit(step, pl.Int32) for step in steps],
        "name": [pl.lit(name) for name in names],
        "users": reached,
        "entered": reached[:1] * len(names),
        "before": [reached[0], *reached[:-1]],
        "median_seconds": [pl.lit(None, pl.Float64), *(gap / 1e6 for gap in gaps)],
    }
    lists = {name: pl.concat_list(values) for name, values in by_step.items()}
    rows = attempts.lazy().group_by(keys).agg(**lists) if keys else attempts.lazy().select(**lists)
    users, entered, before = pl.col("users"), pl.col("entered"), pl.col("before")
    low, high = wilson_interval(users, entered)
    counts = rows.explode(*lists).filter(entered > 0)
    is_later = pl.col("step") > 1
    return (
        counts.sort(*keys, "step", nulls_last=True)
        .select(
            *(*keys, "step", "name", "users"),
            conversion=users / entered,
            step_conversion=pl.when(is_later & (before > 0)).then(users / before),
            ci_low=pl.when(is_later).then(low),
            ci_high=pl.when(is_later).then(high),
            median_seconds="median_seconds",
        )
        .collect(engine="in-memory")
    )

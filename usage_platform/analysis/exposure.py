"""Enrols users in an experiment by a hit that names their branch."""

import re
from datetime import date

import polars as pl

from usage_platform.analysis.answer import NothingToMeasureError
from usage_platform.analysis.enrolment import Enrolment
from usage_platform.analysis.history import BATCH_ROWS
from usage_platform.analysis.scope import Scope
from usage_platform.analysis.steps import parse_step, require_met
from usage_platform.analysis.users import USER
from usage_platform.config.rules import HIT_COLUMNS, fields_in
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import slug
from usage_platform.sql.conditions import compile_text

_BRANCH, _ENROLLED_AT = pl.col("branch"), pl.col("enrolled_at")
# What trackers send while a flag has not loaded. Unlike an id, a branch may well be `0` or `none`.
_NO_BRANCH = ["", "undefined", "null", "(not set)"]


def expose(scope: Scope, text: str, field: str) -> Enrolment:
    """Each user's first exposure in the tables, so that nothing before it can owe to the experiment."""
    history, step = scope.history, parse_step(text, scope.history.config)
    branch = _branch(field, scope)
    # Numbers are grouped faster than text, and keep none of the hits in memory.
    names = pl.Categorical(pl.Categories.random())
    firsts, unnamed = [], 0
    for batch in history.batches(date.min, scope.last, rows=4 * BATCH_ROWS):
        hits = scope.users.hits(*batch, {"tstamp", *fields_in([branch])}, keep=step.test)
        found = hits.select(
            USER, enrolled_at="tstamp", branch=branch.replace(_NO_BRANCH, None).cast(names)
        ).collect()
        unnamed += found["branch"].null_count()
        firsts.append(found.drop_nulls().group_by(USER, "branch").agg(_ENROLLED_AT.min()))
        # Merging at each doubling bounds the memory, and costs a fixed share of the time.
        if sum(map(len, firsts)) > 2 * len(firsts[0]) + BATCH_ROWS:
            firsts = [pl.concat(firsts).group_by(USER, "branch").min()]
    pairs = pl.concat(firsts)
    if pairs.is_empty():
        require_met(step, history)
        raise NothingToMeasureError(
            f"none of the {unnamed:,} hits that meet `{text}` has a value in `{field}`."
            if unnamed
            else f"hits meet `{text}`, but none of {scope.noun} up to {scope.last}."
        )
    # Codes in the order of the names settle a tie between two branches.
    ordered = pl.Enum(pairs["branch"].unique().cast(pl.String).sort())
    coded = pairs.with_columns(code=_BRANCH.cast(ordered).to_physical())
    rank = _ENROLLED_AT.to_physical().cast(pl.Int128) * (1 << 32) + pl.col("code")
    members = coded.group_by(USER).agg(
        _ENROLLED_AT.min(), rank=rank.min(), is_in_two=pl.min("code") < pl.max("code")
    )
    members = members.select(
        USER,
        _ENROLLED_AT.dt.convert_time_zone(history.config.timezone).dt.date().alias("anchor_date"),
        _ENROLLED_AT,
        pl.lit(ordered.categories).gather((pl.col("rank") % (1 << 32)).cast(pl.UInt32)).alias("branch"),
        "is_in_two",
    )
    notes = [f"Exposures without a value in `{field}` enrol nobody: {unnamed:,}."] if unnamed else []
    return Enrolment(members, scope.users, notes)


def _branch(field: str, scope: Scope) -> pl.Expr:
    """A hit's field or an expression over them. A property may go by the name that it was sent with."""
    if field not in HIT_COLUMNS and re.fullmatch(r"[\w$ /-]+", field):
        field = f"properties.{slug(field)}"
    try:
        return compile_text(field, HIT_COLUMNS, scope.history.config.timezone)
    except UsageError as error:
        raise UsageError(f"in the branch's field: {error}") from None

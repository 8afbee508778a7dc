"""Enrols users in an experiment by a hit that names their branch."""

import re
from datetime import date
from itertools import starmap

import numpy as np
import polars as pl

from usage_platform.analysis.answer import NothingToMeasureError
from usage_platform.analysis.attempts import NEVER
from usage_platform.analysis.numbering import Numbering
from usage_platform.analysis.overlap import ahead
from usage_platform.analysis.scope import Scope
from usage_platform.analysis.steps import parse_step, require_met
from usage_platform.analysis.users import USER, Enrolment
from usage_platform.config.rules import HIT_COLUMNS, fields_in
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import TIMESTAMP, slug
from usage_platform.sql.conditions import compile_text

_BRANCH, _ENROLLED_AT = pl.col("branch"), pl.col("enrolled_at")
# What trackers send while a flag has not loaded. Unlike an id, a branch may well be `0` or `none`.
_NO_BRANCH = ["", "undefined", "null", "(not set)"]


def expose(scope: Scope, text: str, field: str) -> Enrolment:
    """Each user's first exposure in the tables, so that nothing before it can owe to the experiment."""
    history, step = scope.history, parse_step(text, scope.history.config)
    branch, users = _branch(field, scope), scope.users
    fields = {"tstamp", *step.fields, *users.hit_fields, *fields_in([branch])}
    exposures, unnamed = _Exposures(users.numbering()), 0

    def read(first: date, last: date) -> pl.DataFrame:
        hits = users.keyed(history.hits(first, last, fields, step.test))
        return hits.select(USER, "tstamp", branch=branch.cast(exposures.names)).collect()

    for found in ahead(starmap(read, history.batches(date.min, scope.last))):
        named = found.filter(~_BRANCH.is_in(_NO_BRANCH))
        unnamed += found.height - named.height
        exposures.add(named)
    members = exposures.firsts()
    if members.is_empty():
        require_met(step, history)
        raise NothingToMeasureError(
            f"none of the {unnamed:,} hits that meet `{text}` has a value in `{field}`."
            if unnamed
            else f"hits meet `{text}`, but none of {scope.noun} up to {scope.last}."
        )
    members = members.with_columns(
        anchor_date=_ENROLLED_AT.dt.convert_time_zone(history.config.timezone).dt.date()
    )
    notes = [f"Exposures without a value in `{field}` enrol nobody: {unnamed:,}."] if unnamed else []
    return Enrolment(members, scope.users, notes)


class _Exposures:
    """Each user's first exposure, by its number. Of two at one instant, the lower branch counts."""

    def __init__(self, numbering: Numbering) -> None:
        self._numbering, self.names = numbering, pl.Categorical(pl.Categories.random())
        self._moments = np.full(numbering.most, NEVER)
        self._branches = np.zeros(numbering.most, np.uint32)
        self._is_in_two = np.zeros(numbering.most, bool)
        # Categories are forgotten once no column has them.
        self._known = pl.Series(dtype=self.names)

    def add(self, hits: pl.DataFrame) -> None:
        """Takes exposures that are later than all before."""
        users = self._numbering.number(hits[USER].to_numpy())
        moments, codes = (hits[name].to_physical().to_numpy() for name in ("tstamp", "branch"))
        np.minimum.at(self._moments, users, moments)
        firsts = np.flatnonzero(self._moments.take(users) == moments)
        owners, branches = users.take(firsts), codes.take(firsts)
        self._branches[owners] = branches
        if (is_beaten := self._branches.take(owners) != branches).any():
            tied = firsts[np.isin(owners, owners[is_beaten])]
            lowest = hits[tied].group_by(user=pl.Series(users[tied])).agg(_BRANCH.min().to_physical())
            self._branches[lowest["user"].to_numpy()] = lowest["branch"].to_numpy()
        self._is_in_two[users.compress(self._branches.take(users) != codes)] = True

    def firsts(self) -> pl.DataFrame:
        """`USER`, `enrolled_at`, `branch` and `is_in_two`."""
        users = np.flatnonzero(self._moments != NEVER)
        return pl.DataFrame(
            {
                USER: self._numbering.owners.take(users),
                "enrolled_at": pl.Series(self._moments.take(users)).cast(TIMESTAMP),
                "branch": pl.Series(self._branches.take(users)).cat.to(self.names),
                "is_in_two": self._is_in_two.take(users),
            }
        )


def _branch(field: str, scope: Scope) -> pl.Expr:
    """A hit's field or an expression over them. A property may go by the name that it was sent with."""
    if field not in HIT_COLUMNS and re.fullmatch(r"[\w$ /-]+", field):
        field = f"properties.{slug(field)}"
    try:
        return compile_text(field, HIT_COLUMNS, scope.history.config.timezone)
    except UsageError as error:
        raise UsageError(f"in the branch's field: {error}") from None

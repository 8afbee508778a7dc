"""Who is in a cohort, from which day on, and what was true of them then."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Literal, TypedDict, get_args

import polars as pl

from usage_platform.analysis.attributes import Attributes
from usage_platform.analysis.history import Day, History
from usage_platform.analysis.levels import NOUNS, Level, users_at
from usage_platform.analysis.options import Names, Sample, make_slicing, require_choice
from usage_platform.analysis.steps import parse_step, require_met
from usage_platform.analysis.users import USER, Users, usage_test
from usage_platform.core.days import DAY
from usage_platform.core.errors import UsageError
from usage_platform.tables.cohorts import MAX_CREATION_LAG_DAYS, WARM_UP_DAYS, may_be_old, newcomers

Anchor = Literal["creation", "first-seen", "baseline"]

IS_NEW = "#is_new"
# The days whose usage describes a member.
USAGE_FROM, USAGE_TO = "#usage_from", "#usage_to"
_ANCHOR = pl.col("anchor_date")
_FIRST_SEEN, _CREATED = pl.col("first_seen_date"), pl.col("profile_creation_date")
_WORDS = {
    "creation": "profile creation",
    "first-seen": "the first day seen",
    "baseline": "a baseline week's first day",
    "event": "the first hit that meets the condition",
    "enrolment": "enrolment",
}


class CohortOptions(TypedDict, total=False):
    """Give at most one of `anchor`, `event` and `enrolment`."""

    anchor: Anchor | None
    # An event's name, or a condition on hits in BigQuery SQL.
    event: str | None
    # A file or frame with `client_id` or `ids.<key>`, `date`, and optionally `branch`.
    enrolment: Path | str | pl.DataFrame | None
    # The first and last anchor day, both included.
    start: Day | None
    end: Day | None
    # A condition on the user at the anchor, in BigQuery SQL.
    where: str | None
    sample: Sample | None
    # What a member must do to count as back: `seen`, or another pattern of `clients_last_seen`.
    usage: str
    # Defaults to `analysis.level`.
    level: Level | None


@dataclass(frozen=True)
class Cohort:
    """`members` has `USER`, `anchor_date`, `is_warm_up`, `IS_NEW`, the usage days and the groups' keys."""

    members: pl.DataFrame
    # For how many days after its anchor a cohort may still gain members.
    open_days: int = 0


class Cohorts:
    def __init__(self, history: History, by: Names, options: CohortOptions) -> None:
        for name in options:
            require_choice("option", name, CohortOptions.__annotations__)
        self.history, self._options = history, options
        self.anchor = _anchor(options)
        self.level = options.get("level") or history.config.analysis.level
        require_choice("level", self.level, get_args(Level))
        self.is_back, usage_words = usage_test(options.get("usage", "seen"), history.config)
        extra = ["user_kind", *(["branch"] if self.anchor == "enrolment" else [])]
        self.slicing = make_slicing(history.config, by, options.get("where"), options.get("sample"), extra)
        own = {*extra, "anchor_date", "is_warm_up"}
        if clash := own & self.slicing.columns & history.config.dimensions.keys():
            raise UsageError(
                f"`{min(clash)}` is both one of your dimensions and a column of every cohort. Rename it in "
                f"clients.dimensions, as in {{name: my_{min(clash)}, sql: ...}}, and `redo` the days."
            )
        self._columns = self.slicing.columns - set(extra)
        self.start = history.day(options.get("start"), date.min)
        self.end = history.day(options.get("end"), date.max)
        if self.start > self.end:
            raise UsageError(f"the range of cohorts runs backwards, from {self.start} to {self.end}.")
        self._last = min(self.end, history.last_day)
        self.notes: list[str] = []
        if self.is_back.meta.root_names():
            self.notes.append(f"A user is back on a day on which it {usage_words}.")

    @property
    def anchor_words(self) -> str:
        return _WORDS[self.anchor]

    @property
    def week_starts(self) -> list[date]:
        """The first days of the baseline weeks in the range that the tables cover whole."""
        days = self.history.between(
            max(self.start, self.history.first_real_day), min(self.end, self.history.last_day - DAY * 6)
        )
        return [day for day in days if day.weekday() == self.history.config.first_weekday]

    @cached_property
    def users(self) -> Users:
        return users_at(self.level, self.history)

    @cached_property
    def _attributes(self) -> Attributes:
        return Attributes(self.users, self._columns)

    def __iter__(self) -> Iterator[Cohort]:
        """A user is in each part at most once."""
        if self.anchor == "baseline":
            yield from map(self.baseline, self.week_starts)
        elif self.anchor == "event":
            yield self._described(self._first_events())
        elif self.anchor == "enrolment":
            yield self._described(self._enrolled())
        else:
            yield self._newcomers()

    def baseline(self, start: date) -> Cohort:
        columns = self._attributes.daily
        rows = self.users.daily(start, start + DAY * 6, columns).collect()
        members = self.users.condense(rows, columns).with_columns(anchor_date=start, is_warm_up=False)
        members = self._attributes.complete(members, "anchor_date", days=7)
        return Cohort(self._selected(members, pl.lit(False), _ANCHOR, _ANCHOR + DAY * 6))

    def _newcomers(self) -> Cohort:
        first_day = self.history.first_real_day
        columns = {*self._attributes.daily, *self._columns & {"sample_id"}, "profile_creation_date"}
        rows = self.users.first_days(self.start, self._last + DAY * MAX_CREATION_LAG_DAYS, columns)
        if self.anchor == "creation":
            rows = newcomers(rows, self.history.first_day, first_day)
        else:
            rows = rows.with_columns(anchor_date=_FIRST_SEEN, is_warm_up=may_be_old(first_day))
        members = self._attributes.complete(rows.drop("client_id").collect(), "submission_date")
        comes_late = (members["anchor_date"] < members["first_seen_date"]).any()
        warm_up_days = members["anchor_date"].filter(members["is_warm_up"]).unique()
        members = members.with_columns(is_warm_up=_ANCHOR.is_in(warm_up_days.implode()))
        selected = self._selected(members, pl.lit(True), _FIRST_SEEN, _FIRST_SEEN)
        return Cohort(selected, MAX_CREATION_LAG_DAYS if comes_late else 0)

    def _first_events(self) -> pl.DataFrame:
        history = self.history
        step = parse_step(self._options.get("event") or "", history.config)
        history.require_hits(history.first_day, self._last)
        hits = self.users.hits(date.min, self._last, keep=step.test)
        firsts = hits.group_by(USER).agg(anchor_date=pl.min("submission_date")).collect()
        if firsts.is_empty():
            require_met(step, history)
        return firsts

    def _enrolled(self) -> pl.DataFrame:
        from usage_platform.analysis.enrolment import enrol

        given = self._options.get("enrolment")
        assert given is not None
        enrolled = enrol(given, self.users)
        self.users = enrolled.users
        self.notes += enrolled.notes
        if torn := enrolled.members["is_in_two"].sum():
            who = NOUNS[self.level].capitalize()
            self.notes.append(f"{who} enrolled in several branches count in their first: {torn:,}.")
        return enrolled.members.select(USER, "anchor_date", "branch")

    def _described(self, anchors: pl.DataFrame) -> Cohort:
        anchors = anchors.filter(_ANCHOR.is_between(self.start, self.end))
        members = self._attributes.add(anchors, "anchor_date").with_columns(is_warm_up=False)
        earlier = anchors.lazy().join(self.users.first_seen(), on=USER).filter(_FIRST_SEEN < _ANCHOR)
        is_new = ~pl.col(USER).is_in(earlier.collect()[USER].implode())
        members = self._selected(members, is_new, _ANCHOR - DAY * 7, _ANCHOR - DAY)
        if members.filter(IS_NEW, self.history.first_real_day + DAY * WARM_UP_DAYS > _ANCHOR).height:
            self.notes.append(
                "A user is new if not seen before the anchor, so old users can look new in the tables' "
                f"first {WARM_UP_DAYS} days."
            )
        return Cohort(members)

    def anchor_days(self, anchors: pl.Series) -> pl.Series:
        """The days in the range on which the tables could have given a cohort members, and its own."""
        is_new = self.anchor in ("creation", "first-seen")
        first = self.history.first_real_day if is_new else self.history.first_day
        days = pl.Series(self.history.between(max(self.start, first), self.end), dtype=pl.Date)
        return pl.concat([anchors.unique(), days]).unique()

    def _selected(self, rows: pl.DataFrame, is_new: pl.Expr, first: pl.Expr, last: pl.Expr) -> pl.DataFrame:
        rows = rows.filter(_ANCHOR.is_between(self.start, self.end)).with_columns(is_new.alias(IS_NEW))
        rows = self._attributes.add_lasting(rows)
        if "user_kind" in self.slicing.columns and "user_kind" not in rows:
            rows = rows.with_columns(
                user_kind=pl.when(IS_NEW).then(pl.lit("new")).otherwise(pl.lit("existing"))
            )
        return rows.filter(self.slicing.keep).select(
            USER,
            "anchor_date",
            "is_warm_up",
            IS_NEW,
            first.alias(USAGE_FROM),
            last.alias(USAGE_TO),
            *self.slicing.keyed,
        )


def _anchor(options: CohortOptions) -> str:
    given = [name for name in ("anchor", "event", "enrolment") if options.get(name) is not None]
    if len(given) > 1:
        raise UsageError(f"{' and '.join(given)} each set the anchor. Give one of them.")
    if given and given != ["anchor"]:
        return given[0]
    anchor = options.get("anchor") or "creation"
    require_choice("anchor", anchor, get_args(Anchor))
    return anchor

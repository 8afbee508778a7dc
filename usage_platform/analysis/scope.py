"""Which users and days an analysis covers, and how its users are split."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypedDict, get_args

import polars as pl

from usage_platform.analysis.answer import Answer
from usage_platform.analysis.attributes import Attributes
from usage_platform.analysis.history import Day, History, Settings, read_history
from usage_platform.analysis.levels import NOUNS, Level, users_at
from usage_platform.analysis.options import Names, Sample, Slicing, make_slicing, require_choice
from usage_platform.analysis.users import USER, Users


class Selection(TypedDict, total=False):
    """The options that the analyses share."""

    # Columns or conditions to split the users by.
    by: Names
    # A condition on the user, in BigQuery SQL.
    where: str | None
    sample: Sample | None
    # Defaults to people.
    level: Level | None
    # The first and last day, both included.
    start: Day | None
    end: Day | None


class Scope:
    def __init__(self, history: History, selection: Selection) -> None:
        for name in selection:
            require_choice("option", name, Selection.__annotations__)
        self.history, self.selection = history, selection
        self.level = selection.get("level") or "profile"
        require_choice("level", self.level, get_args(Level))
        self.noun = NOUNS[self.level]
        self.first, self.last = history.span(selection.get("start"), selection.get("end"))
        self._own_columns: list[str] = []

    def allow(self, *columns: str) -> None:
        """Lets `by` and `where` use these text columns, which the analysis gives to `select` itself."""
        self._own_columns += columns

    @cached_property
    def users(self) -> Users:
        return users_at(self.level, self.history)

    @cached_property
    def slicing(self) -> Slicing:
        given = self.selection
        by, where, sample = given.get("by") or (), given.get("where"), given.get("sample")
        return make_slicing(self.history.config, by, where, sample, self._own_columns)

    @cached_property
    def _attributes(self) -> Attributes:
        return Attributes(self.users, self.slicing.columns - set(self._own_columns))

    def describe(self, rows: pl.DataFrame, day: str) -> pl.DataFrame:
        """Adds the columns that `by`, `where` and `sample` take, for each `USER` on its `day`."""
        return self._attributes.add(rows, day)

    def select(self, rows: pl.DataFrame, day: str, moment: str | None = None) -> pl.DataFrame:
        """The rows whose `USER` met `where` and `sample` on its `day`, with the keys of its groups.

        Given a `moment` of that day, nothing that a user reports after it counts.
        """
        if self.slicing.is_plain:
            return rows
        # A user's column may have the name of one of the rows'.
        users = rows.select(USER, day, *self.slicing.columns & set(self._own_columns))
        if moment is None:
            users = self.describe(users, day)
        else:
            users = self._attributes.add_at(users.with_columns(rows[moment].alias("#moment")), day, "#moment")
        verdicts = users.with_columns(*self.slicing.keyed, self.slicing.keep.alias("#is_kept"))
        return rows.with_columns(verdicts.select(self.slicing.keys)).filter(verdicts["#is_kept"])

    def hindsight(self, moment: str) -> list[str]:
        """A caution if users are chosen or split by what they may have done after the moment, on its day."""
        names = ", ".join(
            f"`{name}`" for name in sorted(self._attributes.daily - self.history.config.dimensions.keys())
        )
        text = (
            f"Users are chosen or split by {names} as at the end of the day of {moment}. If what followed "
            "that day changed it, the groups reflect the outcome. The `first_*` columns cannot change."
        )
        return [text] if names else []

    def answer(self, kind: str, frame: pl.DataFrame, title: str, **parts: Any) -> Answer:
        """Names the groups in `frame`, and adds the days and the store's warnings to the `parts` given."""
        warnings = [*parts.pop("warnings", ()), *self.history.warnings]
        return Answer(
            kind,
            self.slicing.named(frame),
            f"{title}, {self.first} to {self.last}{self.slicing.restriction}",
            (self.first, self.last),
            self.level,
            self.slicing.names(frame),
            warnings=warnings,
            currency=self.history.currency,
            **parts,
        )


@contextmanager
def open_scope(config: Settings, selection: Selection) -> Iterator[Scope]:
    with read_history(config) as history:
        yield Scope(history, selection)

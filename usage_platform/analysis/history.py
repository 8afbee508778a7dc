"""The days of a store that an analysis may trust."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

import polars as pl

from usage_platform.config import Config, load_config
from usage_platform.core.dates import resolve_day
from usage_platform.core.days import days_between, describe_days
from usage_platform.core.errors import StoreError, UsageError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.hit import DIMENSIONS, flatten
from usage_platform.core.names import unknown
from usage_platform.pipeline.notices import Reach, find_notices, lacking_hits
from usage_platform.pipeline.plan import make_plan
from usage_platform.pipeline.records import days_under_other_settings, dimension_marks
from usage_platform.store import open_store

# The settings, the path of their file, or None for what `load_config()` finds.
Settings = Config | Path | str | None
# A date, or text such as `2026-01-31` or `today -4 weeks`.
Day = date | str


@dataclass(frozen=True)
class Answer:
    frame: pl.DataFrame
    title: str
    # How to read the figures.
    notes: Sequence[str]
    # What is amiss with the store.
    warnings: Sequence[str]

    def for_python(self) -> pl.DataFrame:
        for text in self.warnings:
            warnings.warn(text, stacklevel=3)
        return self.frame


class History:
    """The built days up to the first stale one."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.store = open_store(config)
        self.state = self.store.state.read()
        plan = make_plan(self.store, self.state)
        if not plan.fresh:
            what = "Every day is stale" if self.state.days else "Nothing is built yet"
            raise StoreError(f"{what} in this project's tables. `usage-platform run` builds them.")
        self.days = plan.fresh
        self.first_day, self.last_day = self.days[0], self.days[-1]
        self.first_real_day, self.currency = plan.first_real_day, plan.currency
        self.warnings = find_notices(self.store, self.state, plan, Reach.ANSWERS)
        self.is_up_to_date = not (plan.stale or days_under_other_settings(self.store.catalog, self.state))

    def day(self, given: Day | None, default: date) -> date:
        if isinstance(given, str):
            return resolve_day(given, self.config.timezone)
        return given.date() if isinstance(given, datetime) else given or default

    def between(self, first: date, last: date) -> list[date]:
        return days_between(max(first, self.first_day), min(last, self.last_day))

    def daily(
        self, first: date, last: date, columns: Collection[str] = (), table: str = "clients_daily"
    ) -> pl.LazyFrame:
        """A table of clients in the order of its days: `submission_date`, `client_id` and these columns."""
        days = self.between(first, last)
        for column in columns:
            if lacking := self._days_without(column, days):
                before = self.state.expiry.before
                mend = (
                    f"The days before {before} have expired and are final, so start later."
                    if lacking[0] < before
                    else f"`usage-platform redo {lacking[0]}` rebuilds them."
                )
                raise UsageError(
                    f"the tables of {describe_days(lacking)} were built without `{column}` as it is set now. "
                    + mend
                )
        return self.store.tables.scan(table, days, sorted({"submission_date", "client_id", *columns}))

    def hits(self, last: date, fields: Collection[str]) -> pl.LazyFrame:
        """The sessionized and passive hits up to a day, but for repeats of an order.

        They are flat, with `submission_date`, `client_id` and these fields.
        """
        days = self.between(self.first_day, last)
        if (warning := lacking_hits([day for day in days if day < self.state.expiry.before])) and (
            warning not in self.warnings
        ):
            self.warnings.append(warning)
        days = [day for day in days if day >= self.state.expiry.before]
        if warning and not days:
            raise UsageError(warning)
        wanted = sorted({"submission_date", "client_id", *fields})
        groups = sorted({"session", "system", "is_repeat", *(name.partition(".")[0] for name in wanted)})
        try:
            hits = flatten(self.store.tables.scan("hits_all", days, groups))
        except pl.exceptions.ColumnNotFoundError:
            hits = flatten(self.store.tables.scan("hits_all", days[-1:]))
        present = hits.collect_schema().names()
        if missing := [name for name in wanted if name not in present]:
            choices = flatten(self.store.tables.scan("hits_all", days)).collect_schema().names()
            raise UsageError(
                f"no hit up to {min(last, self.last_day)} has this field: "
                f"{unknown('column', missing[0], choices)}"
            )
        # Days of store format 1 have neither of the two flags.
        is_counted = pl.col("system.is_counted").fill_null(pl.col("session.number").is_not_null())
        return hits.filter(is_counted, pl.col("is_repeat").ne_missing(True)).select(wanted)

    def require_unchanged(self) -> None:
        now = self.store.state.read().days
        if any(now.get(day) != self.state.days[day] for day in self.days):
            raise StoreError("A run rebuilt some days while they were read. Try again.")

    def _days_without(self, column: str, days: list[date]) -> list[date]:
        """Days from before a condition or dimension was set would read as if no client had it."""
        records = {day: self.state.days[day] for day in days}
        for name, condition in self.config.clients.usage.items():
            if column == f"used_{name}":
                return [day for day in days if records[day].usage.get(name) != fingerprint(condition)]
        if column in DIMENSIONS or column not in self.config.dimensions:
            return []
        mark = dimension_marks(self.config)[column]
        other = set(days_under_other_settings(self.store.catalog, self.state))
        return [day for day in days if day in other and mark not in records[day].dimensions]


@contextmanager
def read_history(config: Settings) -> Iterator[History]:
    """Readers take no lock. A run marks days before it replaces them, so a second look tells if one did."""
    history = History(config if isinstance(config, Config) else load_config(config))
    try:
        yield history
    except (pl.exceptions.ComputeError, FileNotFoundError) as error:
        history.require_unchanged()
        raise StoreError(
            f"cannot read a table: {str(error).splitlines()[0]}. "
            "If a file is damaged, `usage-platform redo` rebuilds its day."
        ) from error
    history.require_unchanged()

"""The days of a store that an analysis may trust."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from threading import RLock

import polars as pl

from usage_platform.analysis.answer import NothingToMeasureError
from usage_platform.config import Config
from usage_platform.config.consistency import check_custom_where
from usage_platform.config.loading import read_config
from usage_platform.core.dates import resolve_day
from usage_platform.core.days import DAY, days_between, describe_days, start_of
from usage_platform.core.errors import StoreError, UsageError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.hit import DIMENSIONS, is_open_field
from usage_platform.core.names import unknown
from usage_platform.pipeline.notices import Reach, find_notices, lacking_hits
from usage_platform.pipeline.plan import make_plan
from usage_platform.pipeline.records import days_under_other_settings, dimension_marks
from usage_platform.store import open_store
from usage_platform.tables.clients_last_seen import ARRIVED

# A date, or text such as `2026-01-31` or `today -4 weeks`.
Day = date | str

BATCH_ROWS = 2_000_000


class History:
    """The built days up to the first stale one."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.store = open_store(config)
        self.state = self.store.state.read()
        self.plan = plan = make_plan(self.store, self.state)
        if not plan.fresh:
            what = "Every day is stale" if self.state.days else "Nothing is built yet"
            raise StoreError(f"{what} in this project's tables. `usage-platform run` builds them.")
        self.days = plan.fresh
        self.first_day, self.last_day = self.days[0], self.days[-1]
        self.first_real_day, self.currency = plan.first_real_day, plan.currency
        self.warnings = find_notices(self.store, self.state, plan, Reach.ANSWERS)
        # The moment at which the last day ends.
        self.end = start_of(self.last_day + DAY, config.timezone)
        # What was costly to find, for the next analysis of these days, and the lock for finding it.
        self.found: dict[str, object] = {}
        self.finding = RLock()
        self.is_up_to_date = not (plan.stale or days_under_other_settings(self.store.catalog, self.state))
        # Settings that the days were built with are sound.
        if not self.is_up_to_date:
            check_custom_where(config)

    def day(self, given: Day | None, default: date) -> date:
        if isinstance(given, str):
            return resolve_day(given, self.config.timezone)
        return given.date() if isinstance(given, datetime) else given or default

    def between(self, first: date, last: date) -> list[date]:
        return days_between(max(first, self.first_day), min(last, self.last_day))

    def span(self, start: Day | None, end: Day | None) -> tuple[date, date]:
        """The first and last built day of a range that a user gave."""
        first, last = self.day(start, date.min), self.day(end, date.max)
        if first > last:
            raise UsageError(f"the range of days runs backwards, from {first} to {last}.")
        if first > self.last_day or last < self.first_day:
            side = f"on or after {first}" if first > self.last_day else f"on or before {last}"
            raise NothingToMeasureError(f"no built day lies {side}. {self.coverage}")
        return max(first, self.first_day), min(last, self.last_day)

    @property
    def coverage(self) -> str:
        return f"The tables cover {self.first_day} to {self.last_day}."

    def batches(
        self, first: date, last: date, table: str = "hits", rows: int | None = None
    ) -> list[tuple[date, date]]:
        """Cuts a range into runs of days with about so many rows of a table, to be read one at a time."""
        runs: list[tuple[date, date]] = []
        room = 0
        for day in self.between(first, last):
            size = self.state.days[day].rows.get(table, 0)
            if runs and size <= room:
                runs[-1] = (runs[-1][0], day)
            else:
                runs.append((day, day))
                room = rows or BATCH_ROWS
            room -= size
        return runs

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
        wanted, declared = (
            sorted({"submission_date", "client_id", *columns}),
            self.store.catalog[table].dtypes,
        )
        if self.is_up_to_date:
            # The declared types spare a look at every file.
            filled = days if any(self.state.days[day].rows.get(table) for day in days) else []
            return self.store.tables.scan_columns(table, filled, {name: declared[name] for name in wanted})
        return self.store.tables.scan(table, days, wanted)

    def sessions(self, first: date, last: date, columns: Collection[str] = ()) -> pl.LazyFrame:
        """The sessions that start on these days: `client_id`, `start_tstamp` and these columns."""
        declared = self.store.catalog["sessions"].dtypes
        dtypes = {name: declared[name] for name in sorted({"client_id", "start_tstamp", *columns})}
        return self.store.tables.scan_columns("sessions", self.between(first, last), dtypes)

    def hits(
        self,
        first: date,
        last: date,
        fields: Collection[str] = (),
        keep: pl.Expr | None = None,
        *,
        with_repeats: bool = False,
    ) -> pl.LazyFrame:
        """The sessionized and passive hits of these days, by default without the repeats of an order.

        They are flat, with `submission_date`, `client_id` and these fields, which `keep` filters by.
        Expired days give a warning.
        """
        self.require_fields(fields)
        wanted = sorted({"submission_date", "client_id", *fields})
        if not with_repeats and (runs := self.event_times(first, last, fields, keep)) is not None:
            hits = runs.explode("tstamps").rename({"tstamps": "tstamp"}).select(wanted)
            return hits if keep is None else hits.filter(keep)
        declared, days = self.store.catalog["hits"].dtypes, self._unexpired(first, last)
        is_counted = pl.col("system.is_counted")
        # Days of store format 1 have no passive hits, and neither of the two flags.
        if not self.has_table("passive_daily", days):
            is_counted = is_counted.fill_null(pl.col("session.number").is_not_null())
        read = {*wanted, *is_counted.meta.root_names(), "is_repeat"}
        dtypes = {name: declared.get(name, pl.String()) for name in sorted(read)}
        hits = self.store.tables.scan_columns("hits_all", days, dtypes)
        hits = hits.filter(is_counted).with_columns(pl.col("is_repeat").fill_null(False))
        hits = (hits if with_repeats else hits.filter(~pl.col("is_repeat"))).select(wanted)
        return hits if keep is None else hits.filter(keep)

    def event_times(
        self, first: date, last: date, fields: Collection[str], keep: pl.Expr | None = None
    ) -> pl.LazyFrame | None:
        """The same hits in runs, each with a list of `tstamps`. None if those lack a day or a field.

        `keep` applies only if it reads no time.
        """
        dtypes, days = self.store.catalog["event_times"].dtypes, self._unexpired(first, last)
        if not (self.has_table("event_times", days) and {"tstamp", *dtypes}.issuperset(fields)):
            return None
        if keep is not None and "tstamp" not in keep.meta.root_names():
            return self.store.tables.scan_rare("event_times", days, dtypes, keep)
        return self.store.tables.scan_columns("event_times", days, dtypes)

    def arrivals(self, day: date) -> dict[str, int]:
        """How a day's clients came, as its build counted them. Empty for an expired day, or of format 1."""
        record = self.state.days[day]
        return {} if day < self.state.expiry.before else record.counts_of(ARRIVED)

    def has_table(self, table: str, days: Collection[date]) -> bool:
        """Whether all these days were built with a table, which those of store format 1 may lack."""
        return all(table in self.state.days[day].rows for day in days)

    def _unexpired(self, first: date, last: date) -> list[date]:
        """The days that still have their hits. Any other gives a warning."""
        days, before = self.between(first, last), self.state.expiry.before
        if days and days[0] < before:
            warning = lacking_hits(self.between(date.min, before - DAY))
            self.warnings += [warning] if warning and warning not in self.warnings else []
        return [day for day in days if day >= before]

    def require_hits(self, first: date, last: date) -> None:
        """Raises if the hits of all these days have expired."""
        if last < self.state.expiry.before:
            raise NothingToMeasureError(lacking_hits(self.between(first, last)))

    def require_fields(self, fields: Collection[str]) -> None:
        """Raises for an id or a property that no hit has, which would read as null on all."""
        for name in sorted(filter(is_open_field, fields)):
            if not self.has_field(name):
                raise UsageError(f"no hit has this field: {unknown('column', name, self._stored_fields)}")

    def has_field(self, name: str) -> bool:
        """Whether some hit has this id or property."""
        return name in self._recorded_fields or name in self._stored_fields

    @cached_property
    def _recorded_fields(self) -> set[str]:
        return {name for day in self.days for name in self.state.days[day].new_fields or ()}

    @cached_property
    def _stored_fields(self) -> Collection[str]:
        """Slower to find than the recorded ones, which lack those of store format 1."""
        return self.store.tables.column_types("hits_all", self.days).keys()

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


# The settings, the path of their file, None for what `load_config()` finds, or days that are open already.
Settings = Config | Path | str | History | None


@contextmanager
def read_history(config: Settings) -> Iterator[History]:
    """Readers take no lock. A run marks days before it replaces them, so a second look tells if one did."""
    if isinstance(config, History):
        yield config
        return
    history = History(config if isinstance(config, Config) else read_config(config))
    try:
        yield history
    except NothingToMeasureError as error:
        # Expired or stale days may be the real cause.
        causes = (warning for warning in history.warnings if warning not in str(error))
        raise NothingToMeasureError(" ".join([str(error), *causes])) from None
    except (pl.exceptions.ComputeError, FileNotFoundError) as error:
        history.require_unchanged()
        raise StoreError(
            f"cannot read a table: {str(error).splitlines()[0]}. "
            "If a file is damaged, `usage-platform redo` rebuilds its day."
        ) from error
    history.require_unchanged()

"""Runs the catalog's steps again for a few clients, wherever something that a step takes has changed.

Two versions of the clients stand side by side. The old one has its tables from the store, and the new one
has them with the patches found so far. A step is computed in either only when its result is asked for.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cache
from typing import Any

import polars as pl

from usage_platform.core.days import DAY, days_between
from usage_platform.core.hit import is_open_field, with_fields
from usage_platform.pipeline.context import BuildContext
from usage_platform.pipeline.day_pass import StepDay
from usage_platform.pipeline.touched import Scope, as_changed, as_delivered
from usage_platform.store.patches import CLIENT, FILE, ClientRows, Patch, is_among
from usage_platform.tables.ordering import DELIVERED, detached
from usage_platform.tables.table import Step, Table

# It says who wrote a row, so it is no reason to write the row again.
_RUN_ID = "system.run_id"


class StoredRows:
    """The clients' stored rows, each day of which is read once."""

    def __init__(self, reader: ClientRows, last_day: date) -> None:
        self.reader, self._last_day = reader, last_day
        self._read: dict[Table, set[date]] = defaultdict(set)
        self._rows: dict[Table, dict[date, pl.DataFrame]] = defaultdict(dict)

    def get(self, table: Table, days: Sequence[date]) -> dict[date, pl.DataFrame]:
        """The rows of those of the days that have any."""
        read, rows = self._read[table], self._rows[table]
        if missing := [day for day in days if day not in read]:
            # Whoever looks for hits on many days in a row will go on doing so.
            ahead = max(self.reader.days_ahead, len(read) // 2 if table.is_large else 0)
            later = days_between(missing[-1] + DAY, min(missing[-1] + DAY * ahead, self._last_day))
            missing += [day for day in later if day not in read]
            found = detached(self.reader.read(table, missing))
            by_day = found.partition_by(str(table.day_column), as_dict=True)
            rows |= {day: each for (day,), each in by_day.items()}
            read.update(missing)
        return {day: rows[day] for day in days if day in rows}

    def of_day(self, table: Table, day: date) -> pl.DataFrame:
        rows = self.get(table, [day])
        return rows[day] if rows else pl.DataFrame(schema=table.dtypes)


class Replay:
    """Call `run_pass`, and then `run_follower` for each follower that is per client, parents first."""

    def __init__(
        self,
        context: BuildContext,
        scope: Scope,
        reader: ClientRows,
        on_patch: Callable[[Table, date, Patch], None],
    ) -> None:
        self.context, self.catalog, self.scope, self._on_patch = context, context.catalog, scope, on_patch
        self.stored = StoredRows(reader, scope.days[-1])
        # Each of these holds only the days that differ, in order.
        self.patches: dict[Table, dict[date, Patch]] = defaultdict(dict)
        # Of a table that sums over clients: its rows from these clients alone, before and after.
        self.shares: dict[Table, dict[date, tuple[pl.DataFrame, pl.DataFrame]]] = defaultdict(dict)
        self.gained_rows: dict[date, Counter[str]] = defaultdict(Counter)
        # Every count that the new version has, and those that only the old one has and that it takes away.
        self.gained_counts: dict[date, Counter[str]] = defaultdict(Counter)
        self.kept_counts: dict[date, set[str]] = defaultdict(set)
        # All the clients' rows, on the days that have a patch.
        self.corrected: dict[Table, dict[date, pl.DataFrame]] = defaultdict(dict)
        self.needs_hits = cache(self._needs_hits)

    def run_pass(self) -> None:
        tables = [step for step in self.catalog.day_pass if isinstance(step, Table)]
        drafts: dict[Table, pl.DataFrame] = {}
        for day in self.scope.days:
            today = _Today(self, day)
            for table in tables:
                is_due = today.is_due(table)
                if table.revise and day > self.context.first_day and (is_due or table in drafts):
                    stored = None if table in drafts else self.stored.of_day(table, day - DAY)
                    so_far = drafts.pop(table) if stored is None else table.conform(stored)
                    self._settle(table, day - DAY, table.revise(today.new.day(table), so_far))
                if is_due:
                    rows = today.new.result(table)
                    if table.revise:
                        drafts[table] = rows
                    else:
                        self._compare(table, today, rows)
        for table, rows in drafts.items():
            self._settle(table, self.scope.days[-1], rows)

    def run_follower(self, table: Table) -> None:
        for day in [*self.context.before(self.scope.days[0], 1), *self.scope.days]:
            if (today := _Today(self, day)).is_due(table):
                self._compare(table, today, today.new.result(table))

    def differs(self, table: Table, first: date, last: date) -> bool:
        """Whether a table has changed on a day from `first` to `last`."""
        days = list(self.patches.get(table, ()))
        place = bisect_left(days, first)
        return place < len(days) and days[place] <= last

    def _needs_hits(self, step: Step[Any]) -> bool:
        """Whether a step of the pass has a result only for the clients with hits on its day."""
        return step not in self.catalog.followers and any(
            parent.is_large or (not isinstance(parent, Table) and self.needs_hits(parent))
            for parent in self.catalog.reads(step)
        )

    def _compare(self, table: Table, today: "_Today", rows: pl.DataFrame) -> None:
        day = today.date
        if table.adjust:
            if not (before := today.old.result(table)).equals(rows):
                self.shares[table][day] = before, rows
            return
        is_stored = table.name not in self.context.unwritten
        before = self.stored.of_day(table, day) if is_stored else today.old.result(table)
        self._settle(table, day, rows, before)
        if table.counts and (rows.height or before.height or day in self.scope.changes):
            counts = table.counts(today.new.day(table), rows)
            self.kept_counts[day] |= counts.keys()
            self.gained_counts[day].update(counts)
            self.gained_counts[day].subtract(table.counts(today.old.day(table), table.conform(before)))

    def _settle(
        self, table: Table, day: date, rows: pl.DataFrame, before: pl.DataFrame | None = None
    ) -> None:
        """Makes a patch for the clients whose rows are not the stored ones."""
        before = self.stored.of_day(table, day) if before is None else before
        rows = detached(table.conform(rows).cast({pl.Categorical: pl.String}))
        clients = _differing_clients(before.drop(FILE, strict=False), rows)
        is_wider = (
            table.is_open
            and day in self.scope.changes
            and table.name not in self.context.unwritten
            and not self.stored.reader.columns(table, day).issuperset(rows.columns)
        )
        if clients.is_empty() and not is_wider:
            return
        replaced = before.filter(is_among(clients))
        holders = replaced[FILE].unique().to_list() if FILE in replaced.columns else []
        self.patches[table][day] = Patch(clients, rows.filter(is_among(clients)), holders)
        self._on_patch(table, day, self.patches[table][day])
        self.corrected[table][day] = rows
        self.gained_rows[day][table.name] += rows.height - before.height


class _Today:
    """One day in both versions."""

    def __init__(self, replay: Replay, day: date) -> None:
        self.replay, self.date = replay, day
        self.old, self.new = _Version(self, is_new=False), _Version(self, is_new=True)
        self._is_affected: dict[Step[Any], bool] = {DELIVERED: day in replay.scope.changes}

    def is_affected(self, step: Step[Any]) -> bool:
        """Whether anything that a step takes has changed."""
        if step not in self._is_affected:
            replay, day = self.replay, self.date
            self._is_affected[step] = any(
                replay.differs(parent, day, day) if isinstance(parent, Table) else self.is_affected(parent)
                for parent in replay.catalog.reads(step)
            ) or any(
                replay.differs(
                    replay.catalog[name], date.fromordinal(max(day.toordinal() - days, 1)), day - DAY
                )
                for name, days in step.looks_back.items()
            )
        return self._is_affected[step]

    def is_due(self, table: Table) -> bool:
        replay = self.replay
        return self.is_affected(table) and (
            not replay.needs_hits(table)
            or self.date in replay.scope.changes
            or bool(replay.stored.get(replay.catalog["hits"], [self.date]))
        )


class _Version:
    def __init__(self, today: _Today, *, is_new: bool) -> None:
        self._today, self.replay, self._is_new = today, today.replay, is_new
        self._results: dict[Step[Any], Any] = {}

    def day(self, step: Step[Any]) -> "_ReplayedDay":
        return _ReplayedDay(step, self, self._today.date)

    def result(self, step: Step[Any]) -> Any:
        if self._is_new and not self._today.is_affected(step):
            return self._today.old.result(step)
        if step not in self._results:
            value = self._delivered() if step is DELIVERED else step.compute(self.day(step))
            self._results[step] = step.conform(value.lazy().collect()) if isinstance(step, Table) else value
        return self._results[step]

    def rows(self, table: Table, days: Sequence[date]) -> list[pl.DataFrame]:
        """A table's days as they are stored, or as they will be."""
        corrected: Mapping[date, pl.DataFrame] = self.replay.corrected[table] if self._is_new else {}
        stored = self.replay.stored.get(table, [day for day in days if day not in corrected])
        frames = (corrected.get(day, stored.get(day)) for day in days)
        return [frame for frame in frames if frame is not None]

    def _delivered(self) -> pl.DataFrame:
        replay, day = self.replay, self._today.date
        if self._is_new:
            rows = as_changed(self._today.old.result(DELIVERED), replay.scope.changes[day])
        else:
            # Where the hits are as they were, so is the trash.
            names = ("hits", "trash") if day in replay.scope.changes else ("hits",)
            rows = as_delivered(replay.stored.of_day(replay.catalog[name], day) for name in names)
        return with_fields(rows, replay.catalog.hit_fields).rechunk()


class _ReplayedDay(StepDay):
    def __init__(self, step: Step[Any], version: _Version, day: date) -> None:
        super().__init__(step, version.replay.context, day)
        self._version = version

    def _result(self, step: Step[Any]) -> Any:
        # Beside the hits, a table's rows must be in the order in which they were computed.
        is_computed = not isinstance(step, Table) or self._version.replay.needs_hits(self._step)
        return self._version.result(step) if is_computed else None

    def _stored(self, table: Table, days: Sequence[date], *, is_history: bool = False) -> pl.LazyFrame:
        is_follower, dtypes = self._step in self._context.catalog.followers, dict(table.dtypes)
        if table.is_open and isinstance(self._step, Table):
            dtypes |= dict.fromkeys(filter(is_open_field, sorted(self._step.fields)), pl.String())
        rows = pl.concat([pl.DataFrame(schema=dtypes), *self._version.rows(table, days)], how="diagonal")
        if is_follower:
            return rows.select(dtypes.keys()).lazy()
        rows = table.conform(rows.rechunk())
        return (rows.select(table.carried) if table.carried and self.date not in days else rows).lazy()


def _differing_clients(before: pl.DataFrame, after: pl.DataFrame) -> pl.Series:
    if before.is_empty() or after.is_empty():
        return pl.concat([each.select(CLIENT) for each in (before, after)]).to_series().unique()
    rows = pl.concat([before.cast({pl.Categorical: pl.String}), after], how="diagonal").drop(
        _RUN_ID, strict=False
    )
    marked = rows.select(CLIENT, gained=pl.when(pl.int_range(pl.len()) < before.height).then(-1).otherwise(1))
    differing = marked.with_columns(content=rows.hash_rows()).filter(pl.sum("gained").over("content") != 0)
    return differing["client_id"].unique()

"""Stages a correction: the rows that differ, the sums over all clients, and the days' records."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from itertools import groupby

import polars as pl

from usage_platform.core import rare
from usage_platform.core.days import DAY
from usage_platform.core.errors import AuditError
from usage_platform.core.hit import flatten, nest
from usage_platform.core.paths import AnyPath
from usage_platform.pipeline import followers, records, shards
from usage_platform.pipeline.audit import audit
from usage_platform.pipeline.day_cache import Files, Written
from usage_platform.pipeline.day_pass import DayResults
from usage_platform.pipeline.plan import Plan, source_settings
from usage_platform.pipeline.replay import Replay
from usage_platform.pipeline.staging import Staged, build_context
from usage_platform.pipeline.touched import Scope, find_scope
from usage_platform.store import Store
from usage_platform.store.day_records import DayRecord
from usage_platform.store.files import ALL_SAMPLES, part_name, scan_files, write_file
from usage_platform.store.patches import Patch, is_among, patched_days, write_patched
from usage_platform.store.state import State
from usage_platform.tables.table import Adjustment, Table


class _Damaged(Exception):
    """The stored days are not what their records say."""


_SIGNS_OF_DAMAGE = (_Damaged, pl.exceptions.ComputeError, pl.exceptions.PanicException)


def stage_correction(store: Store, state: State, plan: Plan, run_id: str) -> tuple[Scope, Staged] | None:
    """Corrects the first stale days. None if rebuilding them is cheaper, or the only way."""
    try:
        scope = find_scope(store, state, plan)
        return (scope, _Correction(store, state, plan, run_id, scope).stage()) if scope else None
    except _SIGNS_OF_DAMAGE:
        # A rebuild reads none of the stale days' tables, and explains a fault of the archive.
        store.clear_staging()
        return None


class _Correction:
    def __init__(self, store: Store, state: State, plan: Plan, run_id: str, scope: Scope) -> None:
        self._store, self._state, self._plan, self._scope = store, state, plan, scope
        self._catalog, self._staged = store.catalog, Staged()
        self._context = replace(
            build_context(store, plan, run_id),
            last_day=scope.days[-1],
            usage_since=records.usage_since(store.config, state, scope.days[0]),
        )
        self._days = [*self._context.before(scope.days[0], 1), *scope.days]
        self._records = {day: state.days[day].model_copy(deep=True) for day in self._days}
        # The tables' days that are written whole.
        self._whole = Written()

    def stage(self) -> Staged:
        replay = self._replay()
        for table in self._catalog.daily:
            self._check_patches(table, replay)
            for day in replay.shares.get(table, ()):
                self._adjust(table, day, replay)
        for table in self._catalog.followers:
            if not self._is_replayed(table):
                self._rebuild_follower(table)
        for table in self._catalog.daily:
            if days := self._whole.files.get(table.name):
                self._staged.folders[table.name] = {day: self._folder(table, day) for day in days}
        self._staged.records = self._finish_records(replay)
        return self._staged

    def _replay(self) -> Replay:
        """Finds the patches, which takes one core, and meanwhile writes the files that they change."""
        writes: list[Future[list[str]]] = []

        def write(table: Table, day: date, patch: Patch) -> None:
            if table.name not in self._context.unwritten and (files := reader.files(table, day)):
                folder, is_read_often = self._folder(table, day), self._catalog.is_read_often(table.name)
                writes.append(
                    threads.submit(write_patched, files, patch, folder, is_read_often=is_read_often)
                )

        threads = ThreadPoolExecutor(pl.thread_pool_size())
        try:
            with self._store.tables.client_rows(self._scope.clients) as reader:
                replay = Replay(self._context, self._scope, reader, write)
                replay.run_pass()
                for table in self._catalog.followers:
                    if self._is_replayed(table):
                        replay.run_follower(table)
            for each in writes:
                each.result()
        finally:
            threads.shutdown(cancel_futures=True)
        return replay

    def _is_replayed(self, follower: Table) -> bool:
        """Whether it, and all that it takes, can be had for some clients alone."""
        return follower.per_client and all(
            self._is_replayed(parent) if parent in self._catalog.followers else not parent.adjust
            for parent in self._parents(follower)
            if parent is not follower
        )

    def _parents(self, table: Table) -> list[Table]:
        return [step for step in self._catalog.inputs(table) if isinstance(step, Table)]

    def _folder(self, table: Table, day: date) -> AnyPath:
        return self._context.folder / table.name / str(day)

    def _check_patches(self, table: Table, replay: Replay) -> None:
        if not (patches := replay.patches.get(table)):
            return
        audit(table, table.conform(pl.concat((patch.rows for patch in patches.values()), how="diagonal")))
        if table.name in self._context.unwritten:
            self._staged.unwritten[table.name] = list(patches)
            return
        self._require_sound(table, list(patches))
        folders = {day: self._folder(table, day) for day in patches}
        self._staged.patches[table.name], self._staged.folders[table.name] = patches, folders

    def _require_sound(self, table: Table, days: Sequence[date]) -> None:
        if not self._store.tables.are_as_recorded(table.name, {day: self._state.days[day] for day in days}):
            raise _Damaged

    def _adjust(self, table: Table, day: date, replay: Replay) -> None:
        def others(name: str, of_day: date) -> pl.LazyFrame:
            return self._scan(self._catalog[name], of_day).filter(~is_among(self._scope.clients))

        assert table.adjust
        self._require_sound(table, [day])
        stored = self._scan(table, day).collect()
        change = Adjustment(
            day,
            self._context.first_day,
            self._context.first_real_day,
            stored,
            *replay.shares[table][day],
            others,
        )
        rows = table.conform(table.adjust(change))
        try:
            audit(table, rows)
        except AuditError:
            raise _Damaged from None
        write_file(rows, file := self._folder(table, day) / part_name(ALL_SAMPLES))
        self._whole.update(Written({table.name: {day: [str(file)]}}, {(table.name, day): rows.height}))

    def _scan(self, table: Table, day: date) -> pl.LazyFrame:
        empty, files = pl.DataFrame(schema=table.dtypes), self._stored(table, [day]).get(day)
        return flatten(scan_files(files, nest(empty).schema)) if files else empty.lazy()

    def _stored(self, table: Table, days: Sequence[date]) -> dict[date, list[str]]:
        tables = self._store.tables
        return tables.files(tables.stored_name(table.name), days) if days else {}

    def _rebuild_follower(self, table: Table) -> None:
        """Builds a table across clients from whole days, for those that take a day that has changed."""
        changed = {
            parent: {*self._staged.patches.get(parent.name, ()), *self._whole.files.get(parent.name, ())}
            for parent in self._parents(table)
        }
        due: list[date] = []
        changed[table] = set()
        for day in self._days:
            if any(not changed[parent].isdisjoint(self._taken(table, parent, [day])) for parent in changed):
                due.append(day)
                changed[table].add(day)

        def count(results: DayResults) -> None:
            self._records[results.day].counts |= results.counts

        for days in _runs(due):
            files: Files = {
                parent.name: self._corrected(parent, self._taken(table, parent, days), table, days[0])
                for parent in self._parents(table)
            }
            samples = shards.choose_shards(self._store.config.engine, max(map(self._plan.rows, days)))
            self._whole.update(
                followers.run_days(self._context, table.name, days, files, samples, shards.in_turn, count)
            )

    def _taken(self, table: Table, parent: Table, days: Sequence[date]) -> list[date]:
        """The days of a parent that consecutive days of a table take."""
        earlier = self._context.before(days[0], table.looks_back.get(parent.name, 0))
        if parent is table:
            return earlier
        return [*earlier, *(days if parent.name in table.reads else days[:-1])]

    def _corrected(
        self, table: Table, days: Sequence[date], reader: Table, first: date
    ) -> dict[date, list[str]]:
        whole = self._whole.files.get(table.name, {})
        patches = {day: each for day, each in self._staged.patches.get(table.name, {}).items() if day in days}
        staged = {day: sorted(map(str, self._folder(table, day).glob("*.parquet"))) for day in patches}
        whole = whole | {day: files for day, files in staged.items() if files}
        stored = self._stored(table, [day for day in days if day not in whole])
        # A store that keeps no files has staged none.
        unstaged = {day: replace(patch, holders=None) for day, patch in patches.items() if day not in whole}
        folder = self._context.folder / f"{table.name}.for.{reader.name}" / str(first)
        return patched_days(table, stored, unstaged, folder) | whole

    def _finish_records(self, replay: Replay) -> dict[date, DayRecord]:
        made, state = self._records, self._state
        for (name, day), rows in self._whole.rows.items():
            made[day].rows[name] = rows
        known = {
            name for day, each in state.days.items() if day < self._days[0] for name in each.new_fields or ()
        }
        for day, record in made.items():
            for name, rows in replay.gained_rows[day].items():
                record.rows[name] += rows
            for name, count in replay.gained_counts[day].items():
                record.counts[name] = record.counts.get(name, 0) + count
                if not record.counts[name] and name not in replay.kept_counts[day]:
                    del record.counts[name]
            fields = set(record.new_fields or ())
            if change := self._scope.changes.get(day):
                record.inputs, record.is_rewritten = self._plan.inputs.get(day, {}), False
                sources = (state.deliveries[key].source for key in record.inputs)
                record.source_settings = sorted(set(map(source_settings, sources)))
                fields |= rare.filled_fields(change.rows)
            record.new_fields, known = sorted(fields - known), known | fields
            if change or any(day in days for days in self._staged.folders.values()):
                record.run_id = self._context.run_id
            try:
                records.check_balances(self._catalog, day, record)
            except AuditError:
                raise _Damaged from None
        return made


def _runs(days: Sequence[date]) -> Iterator[list[date]]:
    """Splits ascending days into runs of consecutive ones."""
    for _, run in groupby(enumerate(days), lambda each: each[1] - DAY * each[0]):
        yield [day for _, day in run]

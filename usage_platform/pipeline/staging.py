"""Computes, checks and stages days: first the day's pass, then the tables that follow from its files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import polars as pl

from usage_platform.core.days import DAY, days_between
from usage_platform.core.errors import ConfigError
from usage_platform.core.paths import AnyPath
from usage_platform.pipeline import day_cache, followers, overlap, records, shards
from usage_platform.pipeline.context import BuildContext
from usage_platform.pipeline.day_cache import DayCache, Files, Written
from usage_platform.pipeline.day_pass import DayPass, DayResults
from usage_platform.pipeline.plan import Plan
from usage_platform.pipeline.rates import read_rates
from usage_platform.pipeline.raw import pieces_of, read_day
from usage_platform.pipeline.writer import BackgroundWriter
from usage_platform.store import Store
from usage_platform.store.day_records import DayRecord
from usage_platform.store.patches import Patch
from usage_platform.store.pieces import Piece
from usage_platform.store.state import State
from usage_platform.tables.table import Table


@dataclass
class Staged:
    """Checked days that wait to be published."""

    # By table and day. A table can have more days than the stretch: the day before, or all if it is new.
    folders: dict[str, dict[date, AnyPath]] = field(default_factory=dict)
    # The tables of which only some clients' rows are replaced. Their `folders` hold what the store needs.
    patches: dict[str, dict[date, Patch]] = field(default_factory=dict)
    # The days that change in a table which the store holds elsewhere.
    unwritten: dict[str, list[date]] = field(default_factory=dict)
    # Of every day that changes, or is fresh again.
    records: dict[date, DayRecord] = field(default_factory=dict)

    def days_of(self, table: str) -> list[date]:
        return sorted([*self.folders.get(table, {}), *self.unwritten.get(table, [])])


def build_context(store: Store, plan: Plan, run_id: str) -> BuildContext:
    catalog = store.catalog
    unwritten = {table.name for table in catalog.daily} - {catalog[n].name for n in store.tables.stored}
    return BuildContext(
        catalog,
        run_id,
        store.root / "staging" / run_id,
        plan.days[0],
        plan.days[-1],
        first_real_day=plan.first_real_day,
        currency=plan.currency,
        rates=read_rates(store.config),
        usage_since={},
        unwritten=frozenset(unwritten),
    )


class Staging:
    """Stages one build. Call `run_pass` if there are days to build, and then `finish`."""

    def __init__(self, store: Store, state: State, plan: Plan, run_id: str, mapper: shards.Mapper) -> None:
        self._store, self._state, self._plan, self._mapper = store, state, plan, mapper
        self._catalog, self._context = store.catalog, build_context(store, plan, run_id)
        self._written = Written()
        # The `ids.*` and `properties.*` of each day of the pass.
        self._fields: dict[date, set[str]] = {}
        self._counts: dict[date, Counter[str]] = defaultdict(Counter)

    def run_pass(self, days: Sequence[date], on_day: Callable[[date], None]) -> None:
        """Runs the day's pass over consecutive days. Every day before them must be fresh."""
        config, catalog = self._store.config, self._catalog
        records.require_same_types(config, self._state, days[0])
        usage_since = records.usage_since(config, self._state, days[0])
        context = replace(self._context, last_day=days[-1], usage_since=usage_since)
        files = {
            table.name: self._stored(table, context.before(days[0], look_back))
            for table in catalog.daily
            if (look_back := catalog.look_back(table.name, catalog.day_pass))
        }
        with BackgroundWriter() as writer:
            cache = DayCache(context, files, writer)
            if len(days) > 2:
                self._preload(cache, files)
            for results in self._compute(context, cache, days):
                self._fields[results.day], self._counts[results.day] = results.fields, results.counts
                on_day(results.day)
        self._written = cache.written

    def discard(self, is_unwanted: Callable[[Table, date], bool]) -> None:
        """Leaves days of the pass unpublished, so that the stored ones stay."""
        for name, day in list(self._written.rows):
            if is_unwanted(self._catalog[name], day):
                del self._written.rows[name, day]
                self._written.files.get(name, {}).pop(day, None)
        built = {day for _, day in self._written.rows}
        self._fields = {day: fields for day, fields in self._fields.items() if day in built}

    def finish(self) -> Staged:
        for table in self._catalog.followers:
            self._run_follower(table)
        staged = Staged()
        for table in self._catalog.daily:
            if days := self._written.files.get(table.name):
                staged.folders[table.name] = {
                    d: self._context.folder / table.name / str(d) for d in sorted(days)
                }
        staged.unwritten = {name: sorted(self._fields) for name in self._context.unwritten}
        staged.records = self._records()
        return staged

    def _compute(self, context: BuildContext, cache: DayCache, days: Sequence[date]) -> Iterator[DayResults]:
        state, engine = self._state, self._store.config.engine

        def pieces(day: date) -> list[Piece]:
            return pieces_of(self._store, state, day, self._plan.inputs.get(day, {}))

        def read(day: date) -> pl.DataFrame:
            return read_day(pieces(day), day, state.key)

        samples = self._shards(days)
        if len(samples) == 1 and engine.type == "local":
            carried_rows = self._carried_rows(days[0] - DAY)
            yield from overlap.run_days(context, cache, days, read, carried_rows)
            return
        day_pass = DayPass(context, cache)
        for day in days:
            task = shards.ShardedDay(context, day, pieces(day), state.key, samples, cache.files_per_client())
            results, written = task.run(self._mapper)
            cache.add(written)
            yield day_pass.across_clients(results)

    def _shards(self, days: Sequence[date]) -> list[range]:
        # The largest frame is a day's hits, or what is carried over, which takes about half as much a row.
        hits = (shards.weighed_rows(self._store, self._state, self._plan, day) for day in days)
        rows = max(*hits, self._carried_rows(days[0] - DAY) // 2)
        return shards.choose_shards(self._store.config.engine, rows)

    def _carried_rows(self, day: date) -> int:
        record = self._state.days.get(day)
        return max(record.rows.get(name, 0) for name in self._catalog.carried_over) if record else 0

    def _stored(self, table: Table, days: Sequence[date]) -> dict[date, list[str]]:
        tables = self._store.tables
        return tables.files(tables.stored_name(table.name), days) if days else {}

    def _preload(self, cache: DayCache, files: Files) -> None:
        for name, of_days in files.items():
            days = days_between(min(of_days), max(of_days)) if of_days else []
            rows = sum(self._state.days[day].rows.get(name, 0) for day in days)
            if len(days) > 1 and rows <= day_cache.MEMORY_ROWS:
                cache.preload(self._catalog[name], days)

    def _run_follower(self, table: Table) -> None:
        """Builds it for the days on which a parent changes, and for all from the first outdated one."""
        parents = [each for each in self._catalog.inputs(table) if isinstance(each, Table)]
        due = [day for parent in parents for day in self._written.files.get(parent.name, ())]
        if table.name in self._plan.outdated:
            due += [self._plan.outdated[table.name], self._plan.fresh[-1]]
        if not due:
            return
        days, files = days_between(max(min(due), self._first_open_day(table, parents)), max(due)), {}
        if table.name in self._plan.outdated:
            self._require_expired_types(table)
        for parent in parents:
            staged = self._written.files.get(parent.name, {})
            earlier = self._context.before(days[0], table.looks_back.get(parent.name, 0))
            needed = earlier if parent is table else [*earlier, *days]
            files[parent.name] = self._stored(parent, [day for day in needed if day not in staged]) | staged

        def count(results: DayResults) -> None:
            self._counts[results.day].update(results.counts)

        self._written.update(
            followers.run_days(
                self._context, table.name, days, files, self._shards(days), self._mapper, count
            )
        )

    def _first_open_day(self, table: Table, parents: Sequence[Table]) -> date:
        """Expired days are final. The last one follows a revised parent if it can be built as it was."""
        before = self._state.expiry.before
        if not self._plan.expired or any(each.expires for each in (table, *parents)):
            return before
        built = self._state.days[before - DAY].fingerprints
        is_same = built.get(table.name) == self._catalog.fingerprint(table.name, built)
        return before - DAY if is_same else before

    def _require_expired_types(self, table: Table) -> None:
        days = [day for day in self._plan.expired if table.name in self._state.days[day].rows]
        stored = self._store.tables.column_types(table.name, days) if days else {}
        for name, dtype in table.dtypes.items():
            if stored.get(name, dtype) != dtype:
                raise ConfigError(
                    f"The column `{name}` of `{table.name}` is {stored[name]} on the expired days, which are "
                    f"final, and is now declared as {dtype}. Give it another name."
                )

    def _records(self) -> dict[date, DayRecord]:
        state, catalog = self._state, self._catalog
        run_id, rates = self._context.run_id, self._context.rates
        changed = records.new_records(catalog, state, self._plan, run_id, rates, self._fields)
        for day in sorted({day for _, day in self._written.rows}):
            record = changed[day] = changed.get(day) or state.days[day].model_copy(deep=True)
            record.counts |= self._counts[day]
            if before := state.days.get(day):
                # A table that is not written stays as it is stored, and `forget` must still find it.
                record.rows = {n: rows for n, rows in before.rows.items() if n not in self._plan.retired}
                # One that is not declared does not follow its parents, and is outdated if it comes back.
                known = before.fingerprints | record.fingerprints
                record.fingerprints = {name: each for name, each in known.items() if name in catalog.tables}
            for table in catalog.daily:
                if (rows := self._written.rows.get((table.name, day))) is None:
                    continue
                record.rows[table.name] = rows
                if table.revise and day not in self._fields:
                    # The day before the pass is written anew, with today's columns.
                    record.column_types |= records.column_types(catalog.config)
                if table.name in catalog.user_tables:
                    record.fingerprints[table.name] = catalog.fingerprint(table.name, record.fingerprints)
            if day in self._fields:
                records.check_balances(catalog, day, record)
        return changed

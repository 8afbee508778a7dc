"""Runs the catalog's steps for one day, for all clients or for one shard of them."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, cast

import polars as pl

from usage_platform.core import rare
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import with_fields
from usage_platform.pipeline.context import BuildContext
from usage_platform.pipeline.day_cache import DayCache
from usage_platform.pipeline.rates import rates_on
from usage_platform.tables.catalog import Catalog
from usage_platform.tables.ordering import DELIVERED
from usage_platform.tables.table import Day, Step, Table, Value


@dataclass
class DayResults:
    """What a day's steps have made so far."""

    day: date
    # By step, for as long as a later step reads them.
    values: dict[str, Any] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    # The `ids.*` and `properties.*` that any of the day's hits has.
    fields: set[str] = field(default_factory=set)

    @classmethod
    def join(cls, shards: Sequence["DayResults"]) -> "DayResults":
        first = shards[0]
        joint = cls(first.day, {name: pl.concat(s.values[name] for s in shards) for name in first.values})
        for shard in shards:
            joint.counts.update(shard.counts)
            joint.fields |= shard.fields
        return joint


class DayPass:
    """The steps in three phases: those that need the hits, the others per client, and those across clients.

    The first phase looks back at no table of the later ones, so they may run beside the next day's first.
    """

    def __init__(self, context: BuildContext, cache: DayCache) -> None:
        self._context, self._cache = context, cache
        self._over_hits, self._per_client, self._across = phases = _phases(context.catalog)
        steps = [step for phase in phases for step in phase]
        self._last_reader = {parent.name: step for step in steps for parent in context.catalog.reads(step)}
        self.large_tables = [step for step in steps if isinstance(step, Table) and step.is_large]

    def over_hits(self, day: date, raw: pl.DataFrame) -> DayResults:
        results = DayResults(day, fields=rare.filled_fields(raw))
        results.values[DELIVERED.name] = with_fields(raw, self._context.catalog.hit_fields)
        return self._run(self._over_hits, results)

    def per_client(self, results: DayResults) -> DayResults:
        return self._run(self._per_client, results)

    def across_clients(self, results: DayResults) -> DayResults:
        return self._run(self._across, results)

    def _run(self, steps: Sequence[Step[Any]], results: DayResults) -> DayResults:
        for step in steps:
            run_step(step, self._context, self._cache, results)
            for name in [name for name in results.values if self._last_reader.get(name, step) is step]:
                del results.values[name]
        return results


def run_step(step: Step[Any], context: BuildContext, cache: DayCache, results: DayResults) -> None:
    """Computes a step into `results`. A table is also checked and staged."""
    day = _CachedDay(step, context, cache, results)
    if not isinstance(step, Table):
        results.values[step.name] = step.compute(day)
        return
    if step.is_large:
        # So that two days of it are not in memory at once.
        cache.wait(step)
    if step.revise:
        for previous in context.before(day.date, 1):
            so_far = cache.scan(step, [previous]).collect()
            cache.put(step, previous, step.conform(step.revise(day, so_far)))
    rows = step.compute(day)
    results.values[step.name] = rows = step.conform(
        rows if isinstance(rows, pl.DataFrame) else rows.collect()
    )
    if step.revise and day.date != context.last_day:
        cache.put_draft(step, day.date, rows)
    else:
        cache.put(step, day.date, rows, results.fields)
    # First, while the day before is still in memory.
    if step.counts:
        results.counts.update(step.counts(day, rows))
    cache.remember(step, day.date, rows)


def _phases(catalog: Catalog) -> tuple[list[Step[Any]], list[Step[Any]], list[Step[Any]]]:
    steps = [step for step in catalog.day_pass if step is not DELIVERED]
    early = [step for step in steps if any(parent.is_large for parent in catalog.reads(step))]
    for step in early:
        early += [parent for parent in catalog.inputs(step) if parent not in early]
    for step in steps:
        if (step.per_client or step in early) and not all(
            s.per_client for s in (step, *catalog.inputs(step))
        ):
            raise TypeError(f"{step.name} runs on shards, so it and all that it reads must be per_client.")
    read = {parent for step in steps for parent in catalog.reads(step)}
    return (
        # A copy of the hits is made last, when the most has been let go and the day before is written.
        sorted(
            (step for step in steps if step in early), key=lambda step: step.is_large and step not in read
        ),
        [step for step in steps if step not in early and step.per_client],
        [step for step in steps if not step.per_client],
    )


class StepDay(Day):
    """Serves a step what it declares, from wherever a subclass has it."""

    def __init__(self, step: Step[Any], context: BuildContext, day: date) -> None:
        self._step, self._context = step, context
        self.date, self.config, self.first_day = day, context.catalog.config, context.first_day
        self.run_id, self.usage_since = context.run_id, context.usage_since
        self.first_real_day, self.currency = context.first_real_day, context.currency

    @abstractmethod
    def _result(self, step: Step[Any]) -> Any:
        """The day's result of a step. None for a table that has to be read."""

    @abstractmethod
    def _stored(self, table: Table, days: Sequence[date], *, is_history: bool = False) -> pl.LazyFrame:
        """Consecutive days of a table. A step's whole look-back `is_history`, and may come condensed."""

    @property
    def rates(self) -> dict[str, float]:
        return rates_on(self._context.rates, self.date)

    def get(self, step: Step[Value]) -> Value:
        self._require(step in self._step.reads, step.name, "reads")
        return cast(Value, self._result(step))

    def rows(self, table: str) -> pl.DataFrame:
        self._require(table in self._step.reads, table, "reads")
        rows: pl.DataFrame | None = self._result(self._context.catalog[table])
        return self.scan(table).collect() if rows is None else rows

    def scan(self, table: str) -> pl.LazyFrame:
        self._require(table in self._step.reads, table, "reads")
        rows: pl.DataFrame | None = self._result(self._context.catalog[table])
        return self._stored(self._context.catalog[table], [self.date]) if rows is None else rows.lazy()

    def earlier(self, table: str, days: Sequence[date] | None = None) -> pl.LazyFrame:
        self._require(table in self._step.looks_back, table, "looks_back")
        declared = self._context.before(self.date, self._step.looks_back[table])
        if days is None:
            return self._stored(self._context.catalog[table], declared, is_history=True)
        self._require(set(days) <= set(declared), f"other days of {table}", "looks_back")
        return self._stored(self._context.catalog[table], days)

    def _require(self, is_declared: bool, what: str, option: str) -> None:
        if not is_declared:
            raise UsageError(f"`{self._step.name}` takes {what}, which its `{option}` does not list. Add it.")


class _CachedDay(StepDay):
    def __init__(self, step: Step[Any], context: BuildContext, cache: DayCache, results: DayResults) -> None:
        super().__init__(step, context, results.day)
        self._cache, self._values = cache, results.values

    def _result(self, step: Step[Any]) -> Any:
        return self._values.get(step.name)

    def _stored(self, table: Table, days: Sequence[date], *, is_history: bool = False) -> pl.LazyFrame:
        return self._cache.history(table, days) if is_history else self._cache.scan(table, days)

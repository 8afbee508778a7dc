"""Runs unsharded days so that one overlaps the next, since no single step keeps all cores busy."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import pairwise

import polars as pl

from usage_platform.pipeline.context import BuildContext
from usage_platform.pipeline.day_cache import DayCache
from usage_platform.pipeline.day_pass import DayPass, DayResults
from usage_platform.store.manifest import weight_of

# A day's hits and the rows that it takes over from the day before. With more, two days would not fit in 3 GB.
OVERLAP_ROWS = 1_500_000
# A hit among many properties counts as up to so many: writing it takes a column for each.
_MOST_WEIGHT = 2


def run_days(
    context: BuildContext,
    cache: DayCache,
    days: Sequence[date],
    read: Callable[[date], pl.DataFrame],
    carried_rows: int,
) -> Iterator[DayResults]:
    """Yields each day once it is computed. `carried_rows` are those of the day before the first."""
    day_pass = DayPass(context, cache)

    with ThreadPoolExecutor(max_workers=1) as beside:
        results = day_pass.over_hits(days[0], read(days[0]))
        for previous, day in pairwise(days):
            weight = min(weight_of(len(results.fields)), _MOST_WEIGHT)
            per_client = beside.submit(day_pass.per_client, results)
            for table in day_pass.large_tables:
                if cache.rows[table.name, previous] * weight + carried_rows > OVERLAP_ROWS:
                    cache.wait(table)
            # In a list, so that the pass is the only one to hold them.
            raw = [read(day)]
            # Reading keeps all cores busy by itself, and the steps over the hits do not.
            finishing = beside.submit(lambda done: day_pass.across_clients(done.result()), per_client)
            results = day_pass.over_hits(day, raw.pop())
            finished = finishing.result()
            carried_rows = max(cache.rows.get((name, previous), 0) for name in context.catalog.carried_over)
            yield finished
    yield day_pass.across_clients(day_pass.per_client(results))

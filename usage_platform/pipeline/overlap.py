"""Runs unsharded days so that one overlaps the next, since no single step keeps all cores busy."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import pairwise

import polars as pl

from usage_platform.pipeline.context import BuildContext
from usage_platform.pipeline.day_cache import DayCache
from usage_platform.pipeline.day_pass import DayPass, DayResults

# A day's hits and the rows that it takes over from the day before. With more, two days would not fit in 3 GB.
OVERLAP_ROWS = 1_500_000
# Hits parsed from text share no strings, and take so much more room that fewer clients fit beside them.
CARRIED_BESIDE_TEXT = 1_200_000


def run_days(
    context: BuildContext,
    cache: DayCache,
    days: Sequence[date],
    read: Callable[[date], pl.DataFrame],
    is_text: Callable[[date], bool],
    carried_rows: int,
) -> Iterator[DayResults]:
    """Yields each day once it is computed. `carried_rows` are those of the day before the first."""
    day_pass = DayPass(context, cache)

    def finish(results: DayResults) -> DayResults:
        return day_pass.across_clients(day_pass.per_client(results))

    def make_room(day: date) -> bool:
        """Waits until the day's hits are written, if it must be finished with no hits in memory."""
        if is_alone := carried_rows > CARRIED_BESIDE_TEXT and is_text(day):
            for table in day_pass.large_tables:
                cache.wait(table)
        return is_alone

    with ThreadPoolExecutor(max_workers=1) as beside:
        results = day_pass.over_hits(days[0], read(days[0]))
        for previous, day in pairwise(days):
            is_alone = make_room(previous)
            finishing = beside.submit(finish, results)
            for table in day_pass.large_tables:
                if cache.rows[table.name, previous] + carried_rows > OVERLAP_ROWS:
                    cache.wait(table)
            if is_alone:
                finishing.result()
            results = day_pass.over_hits(day, read(day))
            finished = finishing.result()
            carried_rows = max(cache.rows.get((name, previous), 0) for name in context.catalog.carried_over)
            yield finished
    make_room(days[-1])
    yield finish(results)

"""Builds a table that is outside the day's pass, such as a user's, from the files of its parents."""

from collections.abc import Callable, Sequence
from datetime import date
from functools import partial

from usage_platform.pipeline.context import BuildContext
from usage_platform.pipeline.day_cache import DayCache, Files, Written
from usage_platform.pipeline.day_pass import DayResults, run_step
from usage_platform.pipeline.shards import Mapper
from usage_platform.pipeline.writer import BackgroundWriter
from usage_platform.store.files import ALL_SAMPLES

# So that the tasks of a long history stay short, and a cluster still has several days' work per round trip.
_DAYS_PER_TASK = 7


def run_days(
    context: BuildContext,
    name: str,
    days: Sequence[date],
    files: Files,
    shards: Sequence[range],
    mapper: Mapper,
    on_day: Callable[[DayResults], None],
) -> Written:
    """Checks and stages the table's days. `files` holds all that they take, but for those days."""
    written, is_sharded = Written(), context.catalog[name].per_client
    for start in range(0, len(days), _DAYS_PER_TASK):
        known = files | {name: files.get(name, {}) | written.files.get(name, {})}
        task = partial(_build, context, name, days[start : start + _DAYS_PER_TASK], known)
        parts = mapper(task, shards) if is_sharded else [task(ALL_SAMPLES)]
        written.update(Written.join([part for part, _ in parts]))
        for results in zip(*(results for _, results in parts), strict=True):
            on_day(DayResults.join(results))
    return written


def _build(
    context: BuildContext, name: str, days: Sequence[date], files: Files, samples: range
) -> tuple[Written, list[DayResults]]:
    table, results = context.catalog[name], [DayResults(day) for day in days]
    with BackgroundWriter() as writer:
        cache = DayCache(context, files, writer, samples, follower=table)
        for of_day in results:
            run_step(table, context, cache, of_day)
            of_day.values.clear()
    return cache.written, results

"""Counts `retention` of expired days again, from the clients that are left in their tables."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from usage_platform.core.days import DAY, days_between
from usage_platform.store import Store
from usage_platform.store.state import State


def recount_retention(store: Store, state: State, days: Sequence[date]) -> dict[date, pl.DataFrame]:
    """The rows of each day that was built by today's rules and settings. No other can be counted again."""
    # They load pandera.
    from usage_platform.pipeline.context import BuildContext
    from usage_platform.pipeline.day_cache import DayCache
    from usage_platform.pipeline.day_pass import DayResults, run_step
    from usage_platform.pipeline.writer import BackgroundWriter

    catalog, table, first_day = store.catalog, store.catalog["retention"], state.expired_days[0]
    todays = catalog.fingerprint(table.name)
    days = [day for day in days if state.days[day].fingerprints.get(table.name) == todays]
    if not days:
        return {}
    earliest = max(days[0] - DAY * catalog.look_back("clients_daily", catalog.day_pass), first_day)
    files = {
        "clients_daily": store.tables.files("clients_daily", days_between(earliest, days[-1])),
        "clients_last_seen": store.tables.files("clients_last_seen", days),
    }
    context = BuildContext(
        catalog,
        "recount",
        store.root / "staging",
        first_day,
        days[-1],
        first_real_day=state.expiry.first_real_day or first_day,
        currency=None,
        rates=[],
        usage_since={},
        unwritten=frozenset([table.name]),
    )
    counted = {}
    with BackgroundWriter() as writer:
        cache = DayCache(context, files, writer)
        for day in days:
            results = DayResults(day)
            for step in (*catalog.reads(table), table):
                run_step(step, context, cache, results)
            counted[day] = results.values[table.name]
    return counted

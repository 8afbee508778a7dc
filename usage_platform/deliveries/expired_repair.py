"""What `verify --repair` can do for expired days, whose tables it may neither drop nor rebuild."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date

import polars as pl

from usage_platform.core.days import days_between, describe_days
from usage_platform.core.errors import StoreError
from usage_platform.deliveries.expired_people import replace_days
from usage_platform.deliveries.expiry import make_final
from usage_platform.pipeline import records
from usage_platform.pipeline.plan import inputs_by_day, make_plan
from usage_platform.store import Store
from usage_platform.store.state import State
from usage_platform.tables.clients_last_seen import count_active


def infer_expiry(store: Store, state: State, days: Collection[date]) -> Iterator[str]:
    """Makes final the first of these stored days, if they have users and their hits are held nowhere."""
    days = sorted(day for day in days if day >= state.expiry.before)
    archived = min((day for day in inputs_by_day(state) if days and day >= days[0]), default=date.max)
    days = [day for day in days if day < archived]
    hits, users = (
        store.tables.count_rows(name, days) if days else {} for name in ("hits_all", "clients_daily")
    )
    first_with_hits = min((day for day in days if hits[day]), default=date.max)
    if not (used := [day for day in days if users[day] and day < first_with_hits]):
        return
    final = days_between(state.expiry.before if state.expired_days else days[0], used[-1])
    state.timezone = state.timezone or store.config.timezone
    unknown: dict[date, set[str]] = {day: set() for day in final if day not in state.days}
    made = records.new_records(store.catalog, state, make_plan(store, state), "repair", [], unknown)
    for name in (table.name for table in store.catalog.daily if not table.expires):
        for day, rows in store.tables.count_rows(name, made).items():
            made[day].rows |= {} if rows is None else {name: rows}
    for day, record in made.items():
        record.fingerprints, record.new_fields, record.first_real_day = {}, None, None
        record.counts = count_active(
            store.tables.scan("clients_last_seen", [day], ["days_since_seen"]).collect()
        )
    state.days |= made
    state.unrecorded -= set(final)
    make_final(store, state, final, state.days[final[-1]].first_real_day)
    yield f"Kept the tables of {describe_days(final)} as final, since their hits have expired or are lost."


def take_as_found(store: Store, state: State, damaged: Mapping[str, list[date]]) -> Iterator[str]:
    """Records the `damaged` days of each table as they are now. Refuses those that cannot be read."""
    found = {name: store.tables.count_rows(name, days) for name, days in damaged.items()}
    for name, counts in found.items():
        uncounted = [day for day, rows in counts.items() if rows is None]
        if unreadable := [day for day, files in store.tables.files(name, uncounted).items() if files]:
            raise StoreError(
                f"{name} cannot be read for {describe_days(unreadable)}. Those hits have expired, so "
                "nothing can rebuild it. Put it back from a backup, or delete those days of it to go on "
                "without them."
            )
    for name, counts in found.items():
        table, seals = store.catalog[name], store.tables.seals(name, counts)
        short = [day for day, rows in counts.items() if (rows or 0) < state.days[day].rows[name]]
        for day, rows in counts.items():
            state.days[day].rows[name] = rows or 0
            state.days[day].seals |= {name: seals[day]} if day in seals else {}
        state.expiry.lost[name] = (state.expiry.lost.get(name, set()) - counts.keys()) | set(short)
        state.mark_stale(state.expiry.before)
        # A copy from a backup may hold people who were forgotten since.
        state.is_erasing, state.erasing = bool(state.forgotten), []
        empty = pl.DataFrame(schema=table.dtypes)
        replace_days(store, state, table, {day: empty for day, rows in counts.items() if rows is None})
        if short:
            yield (
                f"Lost: rows of {name}, for {describe_days(short)}. Those hits have expired. If you have a "
                "backup of that table, put those days back and repair again."
            )
        if others := [day for day in counts if day not in short]:
            yield f"Took {name} as it is, for the expired {describe_days(others)}."

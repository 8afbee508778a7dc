"""`verify`: holds the state against every file of the archive and the tables."""

from collections.abc import Callable, Collection, Iterator
from datetime import date

from usage_platform.core.days import describe_days
from usage_platform.core.errors import DamagedStoreError
from usage_platform.store import Store
from usage_platform.store.files import count_rows
from usage_platform.store.seals import seal_of
from usage_platform.store.state import State


def verify(store: Store, notify: Callable[[str], None]) -> list[str]:
    """Reads the whole store, and returns each fault with what `verify --repair` would do about it."""
    try:
        if store.state.read().deliveries:
            with store.state.lock(notify):
                return find_faults(store, store.state.read())
        return find_faults(store, store.state.read())
    except DamagedStoreError as error:
        return [f"{error.cause} The repair makes the state anew from the archive."]


def find_faults(store: Store, state: State) -> list[str]:
    return [*_faults_of_archive(store, state), *_faults_of_tables(store, state)]


def unreadable_parts(store: Store, state: State) -> dict[str, list[str]]:
    """By delivery, the parts whose file is missing, is another one or cannot be read to its end."""
    lost = store.archive.take_inventory(state).lost
    for key, delivery in state.deliveries.items():
        for name, part in delivery.parts.items():
            file = store.archive.part_file(delivery, name)
            if name not in lost.get(key, ()) and (
                (part.seal and part.seal != seal_of([file])) or count_rows([str(file)]) != part.rows
            ):
                lost[key].append(name)
    return dict(lost)


def damaged_days(store: Store, state: State, tables: Collection[str] | None = None) -> dict[str, list[date]]:
    """By table, the recorded days that are not what was published."""
    damaged = {}
    for name in store.tables.stored if tables is None else tables:
        table = store.catalog[name].name
        records = {
            day: each for day, each in sorted(state.days.items()) if table in each.rows and not each.is_stale
        }
        rows, seals = store.tables.count_rows(name, records), store.tables.seals(name, records)
        damaged[table] = [
            day
            for day, record in records.items()
            if rows[day] != record.rows[table] or seals.get(day) != record.seals.get(table, seals.get(day))
        ]
    return {table: days for table, days in damaged.items() if days}


def holds_expired_hits(store: Store, state: State) -> bool:
    names = (name for name in store.tables.stored if state.expired_days and store.catalog[name].expires)
    return any(any(store.tables.count_rows(name, state.expired_days).values()) for name in names)


def is_rejected_damaged(store: Store, state: State) -> bool:
    recorded = state.rejections
    is_other = recorded.seal is not None and recorded.seal != store.tables.seal_of_rejected()
    return is_other or count_rows(store.tables.rejected_files()) != sum(recorded.counts.values())


def _faults_of_archive(store: Store, state: State) -> Iterator[str]:
    archive = store.archive
    # A store of format 1 gets its manifest from the first writer.
    if not archive.is_described(state) and state.revision:
        yield f"The manifest of {archive.folder} is missing, damaged or old. The repair writes it anew."
    for file in archive.take_inventory(state).unknown:
        yield f"The state does not list {archive.folder / file}. The repair takes its rows back."
    for key, parts in unreadable_parts(store, state).items():
        delivery = state.deliveries[key]
        for part in parts:
            yield (
                f"{archive.part_file(delivery, part)} is missing or damaged. It held "
                f"{delivery.parts[part].rows:,} of the rows of {delivery.name}. The repair takes them from "
                "that file if it is still there, and else from the tables."
            )
    if state.is_erasing:
        yield "A `forget` is not finished. The repair finishes it."


def _faults_of_tables(store: Store, state: State) -> Iterator[str]:
    for table, days in damaged_days(store, state).items():
        if final := [day for day in days if day < state.expiry.before]:
            yield (
                f"{table} is missing, damaged or another copy: {describe_days(final)}. Those hits have "
                "expired, so put it back from a backup first. The repair takes what it finds, and counts the "
                "rest as lost."
            )
        if days := days[len(final) :]:
            yield f"{table} is missing or damaged: {describe_days(days)}. The repair rebuilds it."
    if holds_expired_hits(store, state):
        yield "The tables still hold hits of expired days. The repair deletes them."
    if is_rejected_damaged(store, state):
        yield "rejected is missing or damaged. The repair rebuilds it."
    if days := sorted(store.tables.stored_days() - state.days.keys() - state.unrecorded):
        yield f"The state does not list stored days: {describe_days(days)}. The repair rebuilds them."

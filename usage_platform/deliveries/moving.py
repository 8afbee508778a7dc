"""`migrate`: copies a store into an empty one, of either kind."""

from collections.abc import Callable, Sequence
from datetime import date

import polars as pl

from usage_platform.core.errors import DamagedStoreError, StoreError, UsageError
from usage_platform.core.hit import flatten, is_open_field, with_fields
from usage_platform.core.paths import AnyPath, copy_file
from usage_platform.deliveries.erasure import finish_erasure
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.deliveries.verification import find_faults
from usage_platform.pipeline.plan import make_plan, require_same_timezone
from usage_platform.pipeline.raw import scan_raw_hits
from usage_platform.pipeline.stretch import age_hits
from usage_platform.store import Store
from usage_platform.store.files import ALL_SAMPLES, part_name, scan_files, write_file
from usage_platform.store.state import Rejections, State

# Bounds the disk that a table's days take on their way.
_DAYS_AT_ONCE = 80


def migrate(old: Store, new: Store, notify: Callable[[str], None]) -> State:
    """Copies the archive, the state and the built days, and verifies the copy. Can be run again."""
    if str(new.root) == str(old.root):
        raise UsageError(
            f"Both settings have the store.path {old.root}. Give the new store a folder of its own."
        )
    _require_empty(new, old.state.read())
    # The store's own lock would also bring the old store up to date.
    with old.state.lock(notify), new.state.lock(notify):
        state = old.state.read()
        require_same_timezone(new.config, state)
        _require_empty(new, state)
        notify(f"Verifying {old.root}")
        if faults := find_faults(old, state):
            raise DamagedStoreError(faults[0])
        days = make_plan(old, state).fresh
        new.state.write(State(secret=state.secret, is_copying=True))
        new.tables.prepare()
        notify("Copying the archive")
        for delivery in state.deliveries.values():
            for part in delivery.parts:
                copy_file(old.archive.part_file(delivery, part), new.archive.part_file(delivery, part))
        state = _copy_tables(old, new, state, days, notify)
        new.commit(state)
        finish_erasure(new, state)
        judge_rejections(new, state)
        age_hits(new)
        new.clear_staging()
        notify(f"Verifying {new.root}")
        if faults := find_faults(new, state := new.state.read()):
            raise StoreError(f"The copy is not sound, so keep using the old store. {faults[0]}")
    return state


def _require_empty(new: Store, old: State) -> None:
    state = new.state.read()
    is_resumed = state.is_copying and state.secret == old.secret
    is_used = state.deliveries or state.forgotten or state.withdrawn or state.is_copying
    if not is_resumed and (is_used or new.archive.take_inventory(state).unknown):
        raise UsageError(f"The store of {new.config.file} is not empty. Name a new folder and dataset there.")


def _copy_tables(
    old: Store, new: Store, state: State, days: list[date], notify: Callable[[str], None]
) -> State:
    """Copies these days, and returns the state that describes the copy."""
    records = {day: state.days[day].model_copy(deep=True, update={"seals": {}}) for day in days}
    fields = _fields_by_day(old, days)
    for name in new.tables.stored:
        table = new.catalog[name].name
        built = [day for day in days if table in records[day].rows]
        notify(f"Copying {table}")
        for start in range(0, len(built), _DAYS_AT_ONCE):
            chosen = built[start : start + _DAYS_AT_ONCE]
            new.tables.publish(table, _stage(old, new, name, chosen, fields))
            for day, seal in new.tables.seals(name, chosen).items():
                records[day].seals[table] = seal
            new.clear_staging()
    left_out = state.user_tables - new.catalog.user_tables.keys()
    for record in records.values():
        record.rows = {table: rows for table, rows in record.rows.items() if table not in left_out}
        record.fingerprints = {
            table: each for table, each in record.fingerprints.items() if table not in left_out
        }
    changes: dict[str, object] = {
        "days": records,
        "unrecorded": set(),
        "aged_before": None,
        "rejections": Rejections(),
    }
    return state.model_copy(update=changes | {"user_tables": state.user_tables - left_out})


def _fields_by_day(store: Store, days: list[date]) -> dict[date, set[str]]:
    """The `ids` and `properties` that a build would give each day. BigQuery gives it those of all days."""
    fields = {day: set(filter(is_open_field, store.catalog.hit_fields)) for day in days}
    for name in ("hits_all", "trash"):
        rows = flatten(store.tables.scan(name, days))
        names = list(filter(is_open_field, rows.collect_schema()))
        for counts in rows.group_by("submission_date").agg(pl.col(names).count()).collect().to_dicts():
            fields[counts["submission_date"]].update(each for each in names if counts[each])
    return fields


def _stage(
    old: Store, new: Store, name: str, days: Sequence[date], fields: dict[date, set[str]]
) -> dict[date, AnyPath]:
    table = new.catalog[name]
    is_stored = name != "raw_hits" or old.tables.copies_raw_hits
    files = old.tables.files(name, days) if is_stored else {}
    folders = {day: new.root / "staging" / "migrate" / table.name / str(day) for day in days}
    for day, folder in folders.items():
        if day in files:
            rows = flatten(scan_files(files[day]))
        else:
            rows = pl.LazyFrame(schema=table.dtypes) if is_stored else flatten(scan_raw_hits(old, [day]))
        if table.is_open:
            own = [each for each in rows.collect_schema() if not is_open_field(each)]
            rows = with_fields(rows, fields[day]).select(*own, *sorted(fields[day]))
        write_file(rows, folder / part_name(ALL_SAMPLES))
    return folders

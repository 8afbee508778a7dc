"""`store.keep_raw`: deletes old days' hits, and makes those days final.

One commit makes the days final and takes their rows out of the archive. Their tables of hits go after it,
and the next writer finishes that after a crash.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import date, datetime

from usage_platform.core.days import DAY
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.deliveries.rewriting import all_pieces
from usage_platform.deliveries.verification import damaged_days
from usage_platform.pipeline.expiring import agreed_period, find_due, newly_expiring
from usage_platform.pipeline.plan import WRONG_CLOCK_GAP_DAYS, make_plan
from usage_platform.sources.reading import UNDATED
from usage_platform.store import Store
from usage_platform.store.day_records import EXPIRED
from usage_platform.store.state import State


def expire(store: Store, *, is_confirmed: bool = False, now: datetime | None = None) -> list[date]:
    """Expires what is due, and returns those days. Needs the lock.

    Only `is_confirmed` applies a first or a shorter period. A due day with a damaged table is made stale
    instead, and then nothing expires.
    """
    state = store.state.read()
    expiry = state.expiry
    if not (store.config.store.keep_raw or expiry.period or expiry.is_unfinished or is_confirmed):
        return []
    plan, period = make_plan(store, state, now), agreed_period(store, state, now)
    due = find_due(store, state, plan, period, now)
    if is_confirmed and (wanted := find_due(store, state, plan, store.config.store.keep_raw, now)) != due:
        period, due = store.config.store.keep_raw, wanted
    if due.days and (damaged := _first_damaged(store, state, due.days)):
        # The hits are all that can mend it.
        state.mark_stale(damaged)
        store.state.write(state)
        return []
    released = plan.undeclared if is_confirmed else []
    overdue = newly_expiring(store, state) if is_confirmed else []
    if due or released or overdue or period != expiry.period:
        expiry.period, expiry.is_unfinished = period, expiry.is_unfinished or bool(due or overdue)
        _unrecord(state, state.expired_days, overdue)
        if due.days:
            make_final(store, state, due.days, plan.first_real_day)
        for key, part in due.rejected:
            _drop_part(store, state, key, part)
        drop_expired_rows(store, state)
        _unrecord(state, state.days, released)
        store.commit(state)
    finish_expiry(store, state)
    return due.days


def make_final(store: Store, state: State, days: list[date], first_real_day: date | None) -> None:
    """Records that these built days, which follow the expired ones, have lost their hits."""
    expiry = state.expiry
    if expiry.first_day is None:
        expiry.first_day = days[0]
        gap = min(WRONG_CLOCK_GAP_DAYS - 1, days[0].toordinal() - 1)
        expiry.since = store.config.first_day or days[0] - DAY * gap
    expiry.before, expiry.is_unfinished = days[-1] + DAY, True
    expiry.first_real_day = first_real_day or expiry.first_real_day
    for record in (state.days[day] for day in days):
        record.inputs, record.is_stale = {EXPIRED: sum(record.inputs.values())}, False
    _unrecord(state, days, store.catalog.expiring)


def drop_expired_rows(store: Store, state: State) -> None:
    """Counts the archived rows of expired days as expired. The caller's commit deletes them."""
    if state.expiry.first_day is None:
        return
    for key, delivery in state.deliveries.items():
        for part in [part for part in delivery.parts if state.expiry.covers(part)]:
            _drop_part(store, state, key, part)


def finish_expiry(store: Store, state: State) -> None:
    """Deletes what is left of the expired hits outside the archive. Needs the lock."""
    if not state.expiry.is_unfinished:
        return
    # A day that still records a table expired before that table was set to.
    days_by_tables = defaultdict(list)
    for day in state.expired_days:
        days_by_tables[tuple(n for n in store.catalog.expiring if n not in state.days[day].rows)].append(day)
    for tables, days in days_by_tables.items():
        store.tables.drop(days, tables)
    for file in store.archive.damaged_folder.glob("*.parquet.damaged"):
        part = file.name.removesuffix(".parquet.damaged")[-len("2000-01-01") :]
        if not part.endswith(UNDATED) and state.expiry.covers(part):
            file.unlink()
    judge_rejections(store, state)
    store.clear_staging()
    state.expiry.is_unfinished = False
    store.commit(state)


def _unrecord(state: State, days: Iterable[date], tables: Collection[str]) -> None:
    """Takes the tables out of the days' records, so that nothing misses their rows."""
    for day in days:
        for table in tables:
            state.days[day].rows.pop(table, None)
            state.days[day].seals.pop(table, None)


def _first_damaged(store: Store, state: State, days: list[date]) -> date | None:
    """The first of the days on which a table that stays is not as it was published."""
    lasting = [table.name for table in store.catalog.daily if not table.expires]
    found = damaged_days(
        store, state.model_copy(update={"days": {day: state.days[day] for day in days}}), lasting
    )
    return min((each[0] for each in found.values()), default=None)


def _drop_part(store: Store, state: State, key: str, part: str) -> None:
    delivery = state.deliveries[key]
    # If the file grows, this tells where its new rows begin. Another machine may hold the part.
    with suppress(FileNotFoundError):
        last_rows = [piece.last_row_number() for piece in all_pieces(store, key, delivery, part)]
        delivery.last_expired_row = max(delivery.last_expired_row, *last_rows, 0)
    delivery.expired += delivery.parts.pop(part).rows

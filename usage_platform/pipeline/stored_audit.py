"""Holds stored days against their records and their tables' rules."""

from collections.abc import Iterator, Sequence
from datetime import date

import polars as pl

from usage_platform.core.errors import AuditError
from usage_platform.core.hit import RARE
from usage_platform.pipeline.audit import audit
from usage_platform.pipeline.records import days_under_older_rules, days_under_other_settings
from usage_platform.store import Store
from usage_platform.store.files import read_file
from usage_platform.store.state import State
from usage_platform.tables.table import Table

IS_READABLE = "the day's files can be read"
IS_WHOLE = "the day has the rows that were published"
# A pandera pass has a fixed cost, so small days are checked together.
_BATCH_ROWS = 500_000


def find_damage(store: Store, state: State, days: Sequence[date]) -> Iterator[AuditError]:
    """Every fault of these built days, at most one for a table and day, and the balances that it upsets."""
    # Their columns and rules were others, so only their rows are counted.
    outdated = {
        *days_under_other_settings(store.catalog, state),
        *days_under_older_rules(store.catalog, state),
    }
    counted: dict[date, dict[str, int]] = {day: {} for day in days}
    for name in store.tables.stored:
        table, files = store.catalog[name], store.tables.files(name, days)
        batch: dict[tuple[date, str], pl.DataFrame] = {}
        for day in (day for day in days if table.name in state.days[day].rows):
            rows = 0
            for file in files.get(day, []):
                try:
                    frame = read_file(file).drop(RARE, strict=False)
                except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
                    yield AuditError(table.name, day, IS_READABLE)
                    break
                rows += frame.height
                if day not in outdated:
                    batch[day, file] = frame
                if sum(map(len, batch.values())) >= _BATCH_ROWS:
                    yield from _broken_rules(table, batch)
                    batch = {}
            else:
                if rows != (published := state.days[day].rows[table.name]):
                    yield AuditError(
                        table.name, day, IS_WHOLE, [{"stored": str(rows), "published": str(published)}]
                    )
            counted[day][table.name] = rows
        yield from _broken_rules(table, batch)
    for day in days:
        totals = {**state.days[day].totals, **counted[day]}
        for table in store.catalog.daily:
            for balance in () if table.expires and day < state.expiry.before else table.balances:
                left, right = (
                    sum(totals.get(name, 0) for name in side) for side in (balance.left, balance.right)
                )
                if left != right:
                    figures = {name: str(totals.get(name, 0)) for name in (*balance.left, *balance.right)}
                    yield AuditError(table.name, day, balance.rule, [figures])


def _broken_rules(table: Table, batch: dict[tuple[date, str], pl.DataFrame]) -> Iterator[AuditError]:
    if batch and _first_fault(table, list(batch.values())):
        for (day, _), frame in batch.items():
            if fault := _first_fault(table, [frame]):
                yield AuditError(table.name, day, fault.rule, fault.sample)


def _first_fault(table: Table, frames: Sequence[pl.DataFrame]) -> AuditError | None:
    try:
        audit(table, pl.concat(map(table.conform, frames), how="diagonal"))
    except AuditError as error:
        return error
    except pl.exceptions.PolarsError:
        return AuditError(table.name, None, "the day has the table's columns")
    return None

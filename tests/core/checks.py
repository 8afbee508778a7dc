"""What must hold for a project's tables, whatever happened to it."""

from collections import Counter

import polars as pl

from tests import reference
from tests.support import DAY_ONE, assert_same_tables, at
from usage_platform.deliveries.verification import verify
from usage_platform.pipeline.status import make_ledger

ATTRIBUTION = ("source", "medium", "channel_group")


def assert_rows(name, frame, expected):
    """The same rows in any order. A column that a row lacks is null in it."""

    def plain(value):
        if isinstance(value, float):
            return round(value, 7) + 0.0
        return tuple(value) if isinstance(value, list) else value

    def counted(rows):
        return Counter(
            tuple(sorted((column, plain(value)) for column, value in row.items() if value is not None))
            for row in rows
        )

    got, wanted = counted(frame.to_dicts()), counted(expected)
    extra, missing = list(got - wanted), list(wanted - got)
    if extra and missing:
        nearest = min(missing, key=lambda row: len(set(row) ^ set(extra[0])))
        raise AssertionError(
            f"{name} has {set(extra[0]) - set(nearest)} for {set(nearest) - set(extra[0])} in {extra[0]}"
        )
    assert not extra, f"{name} has {len(extra)} rows too many"
    assert not missing, f"{name} lacks {len(missing)} rows"


def assert_like_reference(project, files, rules, without=()):
    for name, expected in reference.tables(files, rules).items():
        frame = project.table(name).drop(
            "system.run_id", "system.reason", *ATTRIBUTION, *without, strict=False
        )
        assert_rows(name, frame, [row | dict.fromkeys(without) for row in expected])


def assert_same_store(project, clean):
    """Every stored table, and all that the days' records count, are as in a store that was built once."""
    assert_same_tables(project, clean, project.store.tables.stored)
    records = [
        {
            day: record.model_dump(include={"rows", "counts", "new_fields", "fingerprints", "is_rewritten"})
            for day, record in each.store.state.read().days.items()
        }
        for each in (project, clean)
    ]
    assert records[0] == records[1]
    assert verify(project.store, print) == []


def ledger_of(project):
    """The ledger, once it is seen to add up and to agree with the tables."""
    plan = project.plan()
    ledger = make_ledger(project.store.state.read(), plan)

    def length(table):
        return project.store.tables.scan(table, plan.fresh).select(pl.len()).collect().item()

    assert (ledger.hits, ledger.trash, ledger.rejected) == tuple(
        map(length, ("hits_all", "trash", "rejected"))
    )
    assert min(ledger.too_late, ledger.unfinished, ledger.unbuilt) >= 0
    assert (
        ledger.taken_in
        == ledger.hits
        + ledger.trash
        + ledger.rejected
        + ledger.erased
        + ledger.expired
        + ledger.waiting
        + ledger.replaced
        + ledger.lost
    )
    return ledger


def rows(project, table, *columns):
    """Sorted, with days as their numbers in the tests' calendar. Of one column, its values."""
    number = (pl.col(pl.Date) - DAY_ONE.date()).dt.total_days() + 1
    frame = project.table(table).select(columns).with_columns(number).sort(columns)
    return frame.to_series().to_list() if len(columns) == 1 else frame.rows()


def day(number):
    return at(number).date()


def contents(folder):
    """Every file's bytes, by its path within the folder."""
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

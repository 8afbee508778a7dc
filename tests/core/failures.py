"""What the tests of failed and killed runs share."""

import os
import shutil
from contextlib import contextmanager

import pytest

from tests.core.checks import ledger_of
from tests.support import Project
from usage_platform.core.hit import flatten
from usage_platform.deliveries.verification import verify
from usage_platform.store.archive import Inventory
from usage_platform.store.files import scan_files


def in_view(project):
    """What a reader finds, by table and day: the rows in any order, without their run."""
    files = {
        (table, day): parts
        for table in project.store.tables.stored
        for day, parts in project.store.tables.files(table).items()
    }
    if rejected := project.store.tables.rejected_files():
        files["rejected", None] = rejected
    return {
        place: sorted(
            map(repr, flatten(scan_files(parts)).drop("system.run_id", strict=False).collect().rows())
        )
        for place, parts in files.items()
    }


def assert_whole_days(project, before, after):
    """Each day in view is all old or all new."""
    seen = in_view(project)
    torn = [place for place, rows in seen.items() if rows not in (before.get(place), after.get(place))]
    assert torn == []
    return seen


def assert_mended(project, after):
    """For a project that has been run again."""
    assert in_view(project) == after
    ledger_of(project)
    warehouse, state = project.folder / "warehouse", project.store.state.read()
    assert [*warehouse.glob("staging/*"), *warehouse.glob("replaced/*")] == []
    assert project.store.archive.take_inventory(state) == Inventory()
    assert verify(project.store, print) == []


def copy_of(project, folder):
    shutil.copytree(project.folder, folder)
    copy = Project(folder)
    shutil.copy(project.folder / "usage.yaml", folder)
    copy.reload()
    return copy


@contextmanager
def before_each_write(act):
    """Calls `act` before each step by which a store brings a change into view."""

    def preceded(function):
        def call(*arguments, **options):
            act()
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, preceded(getattr(os, name)))
        yield

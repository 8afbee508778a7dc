"""`migrate` moves a store whole, and a store of format 1 too."""

import tarfile

import pytest

from tests.core import stored
from tests.core.checks import contents, ledger_of
from tests.stores.helpers import EVERY_TABLE, ago, people
from tests.support import assert_same_tables, hit
from usage_platform.core.errors import StoreError, UsageError
from usage_platform.deliveries import corrections, forgetting, moving, repair, verification


@pytest.mark.slow
def test_a_store_of_format_1_goes_there_and_back_with_its_forgotten_person(either, local):
    first, there, back = local(**stored.SETTINGS), either(**stored.SETTINGS), local(**stored.SETTINGS)
    with tarfile.open(stored.FOLDER / "format-1.tar.xz") as packed:
        packed.extractall(first.folder, filter="data")
    before = contents(first.folder / "warehouse")
    assert verification.verify(first.store, print) == []
    moving.migrate(first.store, there.store, print)
    moving.migrate(there.store, back.store, print)
    assert contents(first.folder / "warehouse") == before
    for project in (there, back):
        assert project.plan().stale == []
        assert ledger_of(project) == ledger_of(first)
        for name in EVERY_TABLE:
            # BigQuery has the columns of today's tables, which are null on the days of format 1.
            old, new = first.table(name), project.table(name)
            assert sorted(map(repr, new.select(old.columns).rows())) == sorted(map(repr, old.rows())), name
            assert not any(new[column].count() for column in set(new.columns) - set(old.columns)), name
    for project in (there, back, first):
        project.deliver(stored.WITHDRAWN)
        project.run(stored.FORGOTTEN, hit("a", 14, "00:10"))
        assert set(project.table("hits_all")["client_id"]) == {"a", "b", "c"}
    for project in (back, first):
        corrections.reset(project.store, print)
        project.run()
    assert_same_tables(back, first, EVERY_TABLE)


def test_only_an_empty_store_of_its_own_is_filled(local):
    old, used = local(), local()
    for project in (old, used):
        project.run(hit("a"))
    for other, cause in ((used, "not empty"), (old, "a folder of its own")):
        with pytest.raises(UsageError, match=cause):
            moving.migrate(old.store, other.store, print)


def test_a_copy_that_was_cut_short_is_not_used_and_can_be_finished(local, monkeypatch):
    old, new = local(), local()
    old.run(*people(1))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(new.store.tables, "seals", lambda *_: 1 / 0)
        moving.migrate(old.store, new.store, print)
    with pytest.raises(StoreError, match="`migrate` has not finished"):
        new.run(hit("a"))
    moving.migrate(old.store, new.store, print)
    assert_same_tables(old, new, EVERY_TABLE)


@pytest.mark.bigquery
def test_a_changed_store_type_is_told_to_migrate(local, remote):
    old = local()
    old.run(hit("a"))
    with pytest.raises(StoreError, match="migrate --to"):
        remote(store={"path": str(old.store.root)}).run()


@pytest.mark.bigquery
def test_a_dataset_is_repaired_after_losing_its_state_a_part_and_rows(remote, local, client):
    project, clean, gone = remote(), local(), hit("cookie-0017", ago(9))
    project.run(*people(ago(9)), gone, hit("bob", ago(9), "13:00", votes={"cookie-0017": 1}))
    forgetting.forget(project.store, forgetting.find_person(project.store, ["cookie-0017"], []), print)
    project.run()
    assert not [name for name in project.table("hits_all").columns if "0017" in name]
    for file in (project.folder / "inbox").iterdir():
        file.unlink()
    client.query_and_wait(f"DELETE FROM `{project.path('sessions')}` WHERE client_id = 'bob'")
    max(project.store.root.glob("archive/*/2*.parquet"), key=lambda file: file.name).unlink()
    assert len(verification.verify(project.store, print)) == 2
    client.delete_table(project.path("usage_platform_state"))
    with pytest.raises(StoreError, match="verify --repair"):
        project.run()
    repair.repair(project.store, print)
    project.run(gone)
    clean.run(*people(ago(9)), hit("bob", ago(9), "13:00"))
    assert_same_tables(project, clean, ["sessions", "clients_last_seen"])
    assert verification.verify(project.store, print) == []

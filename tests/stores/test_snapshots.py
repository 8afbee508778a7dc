"""The BigQuery store's state, which lies in a table of its own."""

import base64
import hashlib
import zlib

import pytest

from tests.stores.wire import Killed
from usage_platform.core.errors import DamagedStoreError
from usage_platform.store import open_store
from usage_platform.store.bigquery import snapshots
from usage_platform.store.bigquery.lease import read_row
from usage_platform.store.state import SeenFile, State

pytestmark = pytest.mark.bigquery


def write(project, **changes):
    with project.store.state.lock(print):
        project.store.state.write(state := project.store.state.read().model_copy(update=changes))
    return state


def read(project):
    return open_store(project.config).state.read()


def stored(project, client):
    tables = client.list_tables(project.store.state.dataset.id)
    return [table for table in tables if table.table_id.startswith("usage_platform_state_")]


def test_the_row_stays_small_at_10_000_files(remote, client, monkeypatch):
    monkeypatch.setattr(snapshots, "CHUNK_CHARACTERS", 10_000)
    project, digests = remote(), (hashlib.sha256(b"%d" % n).hexdigest() for n in range(10_000))
    files = {f"inbox/{each[24:]}.gz": SeenFile(size=1, modified=1, delivery=each[:24]) for each in digests}
    write(project)
    state = write(project, files=files)
    row = read_row(project.store.state.dataset)
    print("bytes in the row:", size := sum(len(str(value)) for value in row.values()))
    assert size < 300
    assert read(project) == state
    (table,) = stored(project, client)
    assert client.get_table(table).num_rows > 10
    assert table.expires is None


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_killed_write_leaves_one_whole_state_and_the_next_lock_no_other(remote, client, wire, is_committed):
    project = remote()
    write(project, timezone="UTC")
    wire.fail(lambda request: "SET state" in request.sql, Killed(), after=is_committed)
    with pytest.raises(Killed):
        write(project, timezone="CET")
    assert len(stored(project, client)) == 2
    with project.store.state.lock(print):
        assert len(stored(project, client)) == 1
    assert read(project).timezone == ("CET" if is_committed else "UTC")


def test_a_reader_follows_a_writer_and_reports_a_deleted_state(remote, client):
    project = remote()
    write(project, timezone="UTC")
    row = read_row(project.store.state.dataset)
    write(project, timezone="CET")
    assert open_store(project.config).state.snapshots.state_of(row).timezone == "CET"
    client.delete_table(*stored(project, client))
    with pytest.raises(DamagedStoreError, match=r"was deleted.*verify --repair"):
        read(project)


def test_a_state_in_the_row_itself_is_read_and_then_moved_out(remote):
    project, state = remote(), State(timezone="CET")
    with project.store.state.lock(print):
        packed = base64.b64encode(zlib.compress(state.model_dump_json().encode())).decode()
        project.store.state.lease.point_to(packed)
    assert read(project) == state
    write(project)
    assert read_row(project.store.state.dataset)["state"] != packed
    assert read(project) == state

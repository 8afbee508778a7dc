"""Many small files are taken in and kept together, and each is still a delivery of its own."""

import gzip
import json
from datetime import timedelta

import polars as pl
import pytest

from tests.core.checks import day, ledger_of, rows
from tests.core.test_forget import traces
from tests.support import DERIVED, Project, assert_same_tables, hit
from usage_platform.deliveries import batches
from usage_platform.deliveries.corrections import find_deliveries, reset, withdraw
from usage_platform.deliveries.intake import take_in
from usage_platform.deliveries.repair import repair
from usage_platform.deliveries.verification import verify

EVERY_TABLE = (*DERIVED, "trash", "rejected")


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(batches, "LEAST_FILES", 3)


def hits_of(number):
    """Each file has the same hit twice, which counts twice, and which the next file repeats."""
    own = hit(f"client-{number}", 1 + number % 2, login="7")
    return [{**each, "tstamp": each["tstamp"].isoformat()} for each in (own, *[hit("same", login="8")] * 2)]


def write(project, number, kind="ndjson", hits=None):
    hits, file = hits or hits_of(number), project.folder / "inbox" / f"{number}.{kind}"
    if kind in ("csv", "parquet"):
        getattr(pl.DataFrame(hits), f"write_{kind}")(file)
    else:
        lines = "\n".join(map(json.dumps, hits)).encode()
        file.write_bytes(gzip.compress(lines, mtime=0) if kind == "gz" else lines)
    return file


def parts(project):
    return len(list(project.folder.glob("warehouse/archive/*/*.parquet")))


@pytest.mark.parametrize("kind", ["ndjson", "gz", "csv", "parquet"])
def test_files_read_together_give_what_they_give_one_by_one(project, tmp_path, monkeypatch, kind):
    alone = Project(tmp_path / "alone")
    for each in (project, alone):
        for number in range(4):
            write(each, number, kind)
        write(each, 4, kind, [*hits_of(4), hits_of(4)[0] | {"tstamp": "teatime"}])
        write(each, 5, kind, [hits_of(5)[0] | {"tstamp": "never"}] * 10)
        write(each, 6, kind, [hits_of(6)[0] | {"client_id": "7.0"}])
    receipt = project.run()
    monkeypatch.setattr(batches, "LEAST_FILES", 100)
    expected = alone.run()
    assert (receipt.taken, receipt.unreadable) == (expected.taken, expected.unreadable)
    assert_same_tables(project, alone, EVERY_TABLE)
    assert parts(project) <= 4 < parts(alone)
    assert (project.run().taken, project.run().repeated) == ({}, [])


def test_files_that_come_one_by_one_are_packed_without_a_rebuild(project, cli):
    for number in range(2):
        write(project, number)
        project.run()
    write(project, 2, hits=hits_of(3)[:1])
    take_in(project.store, print)
    assert project.plan().stale == [day(2)]
    project.run()
    take_in(project.store, print)
    state = project.store.state.read()
    assert (len(state.deliveries), state.files, parts(project), project.plan().has_work) == (1, {}, 2, False)
    cli("reset", "--yes")
    assert rows(project, "hits", "client_id") == ["client-0", "client-1", "client-3", "same", "same"]
    assert cli("verify").code == 0


@pytest.fixture
def packed(project):
    for number in range(4):
        write(project, number)
    project.run()
    assert len(project.store.state.read().deliveries) == 1
    return project


def test_one_file_of_a_batch_is_listed_and_withdrawn_and_stays_out(packed, cli):
    assert "inbox/2.ndjson  3 rows" in cli("status", "--deliveries").out
    assert cli("withdraw", "2.ndjson", "--yes").code == 0
    (packed.folder / "inbox" / "2.ndjson").rename(packed.folder / "inbox" / "again.ndjson")
    (packed.folder / "inbox" / "3.ndjson").rename(packed.folder / "inbox" / "renamed.ndjson")
    assert len(packed.run().repeated) == 2
    assert rows(packed, "hits", "client_id") == ["client-0", "client-1", "client-3", "same", "same"]
    assert (ledger_of(packed).taken_in, cli("verify").code) == (9, 0)


def test_one_file_of_a_batch_may_grow_or_be_corrected(packed):
    write(packed, 0, hits=[*hits_of(0), *hits_of(8)[:1]])
    write(packed, 1, hits=[each | {"revenue": 5} for each in hits_of(1)])
    packed.run()
    hits = packed.table("hits")
    assert (hits.filter(client_id="client-1")["revenue"].to_list(), "client-8" in hits["client_id"]) == (
        [5],
        True,
    )
    assert ledger_of(packed).replaced == 4


def test_a_person_is_exported_by_file_and_erased_from_a_batch(packed, cli):
    cli("person", "--client", "client-2", "--output", packed.folder.parent / "answer.json")
    (row,) = json.loads((packed.folder.parent / "answer.json").read_text())["delivered"]
    assert (row["file"], row["row_number"]) == ("inbox/2.ndjson", 1)
    cli("forget", "--client", "client-2", "--yes")
    assert traces(packed, "client-2") == []
    withdraw(
        packed.store, list(find_deliveries(packed.config, packed.store.state.read(), ["2.ndjson"])), print
    )
    packed.run()
    assert (ledger_of(packed).taken_in, ledger_of(packed).erased) == (9, 0)


@pytest.mark.parametrize("words", [["run"], ["verify", "--repair"]])
def test_a_lost_part_of_a_batch_comes_back_from_its_files_or_the_tables(packed, cli, words):
    before = ledger_of(packed)
    next(packed.folder.glob(f"warehouse/archive/*/{day(1)}.parquet")).unlink()
    if words != ["run"]:
        (packed.folder / "inbox" / "0.ndjson").unlink()
    assert (cli(*words).code, cli("reset", "--yes").code, ledger_of(packed)) == (0, 0, before)


def write_own(project, number, hits=1):
    """A file whose hits no other has."""
    return write(project, number, hits=[hits_of(number + 100 * each)[0] for each in range(hits)])


def lose(project, pattern):
    """Deletes files of the store, and returns what puts them back."""
    backup = {file: file.read_bytes() for file in project.folder.glob(f"warehouse/{pattern}")}
    for file in backup:
        file.unlink()
    return lambda: put_back(backup)


def put_back(backup):
    for file, content in backup.items():
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content)


def test_a_batch_may_lose_a_changed_file_and_be_merged_in_one_intake(project, monkeypatch):
    for numbers in ((0, 2, 4), (6, 8, 10)):
        for number in numbers:
            write_own(project, number)
        take_in(project.store, print)
    state = project.store.state.read()
    for batch in state.deliveries.values():
        batch.received -= timedelta(days=1)
    project.store.commit(state)
    write_own(project, 10, hits=2)
    take_in(project.store, print)
    state = project.store.state.read()
    assert project.store.archive.take_inventory(state).unknown == []
    assert sorted(each.archived for each in state.deliveries.values()) == [1, 2, 5]


def test_a_backup_from_before_packing_brings_no_row_twice(project):
    for number in range(3):
        backup = {file: file.read_bytes() for file in project.folder.glob("warehouse/archive/*/*.parquet")}
        write_own(project, number)
        take_in(project.store, print)
    take_in(project.store, print)
    put_back(backup)
    take_in(project.store, print)
    assert (len(backup), parts(project), len(project.store.state.read().deliveries)) == (2, 2, 1)


@pytest.mark.parametrize("withdrawn", [[0], [0, 1]])
def test_a_lost_part_from_a_backup_gives_each_file_its_own_rows(project, withdrawn):
    """While the batch lacks their rows, file 4 is given again, 2 changes and 0 is withdrawn."""
    files = [write_own(project, number) for number in (0, 1, 2, 4)]
    take_in(project.store, print)
    bring_back = lose(project, f"archive/*/{day(1)}.parquet")
    for file in files:
        file.unlink()
    repair(project.store, print)
    take_in(project.store, print, [str(write_own(project, 4))])
    assert ledger_of(project).lost == 2
    write(project, 2, hits=hits_of(6)[:1])
    take_in(project.store, print)
    names = [f"{number}.ndjson" for number in withdrawn]
    withdraw(project.store, list(find_deliveries(project.config, project.store.state.read(), names)), print)
    bring_back()
    repair(project.store, print)
    project.run()
    expected = [f"client-{number}" for number in (1, 2, 4, 6) if number not in withdrawn]
    assert rows(project, "hits", "client_id") == expected
    assert (ledger_of(project).taken_in, verify(project.store, print)) == (len(expected), [])


def test_a_file_that_is_given_again_replaces_its_recovered_rows(project):
    files = [write_own(project, number) for number in (0, 2, 4)]
    project.run()
    before = ledger_of(project)
    lose(project, "archive/*/*.parquet")
    for file in files:
        file.unlink()
    repair(project.store, print)
    take_in(project.store, print, [str(write_own(project, 2))])
    project.run()
    assert ledger_of(project) == before


def test_a_batch_is_read_again_with_the_settings_that_it_came_under(project):
    for number in range(3):
        write_own(project, number)
    take_in(project.store, print)
    lose(project, f"archive/*/{day(1)}.parquet")
    project.configure(source={"columns": {"client_id": "visitor"}})
    receipt = take_in(project.store, print)
    assert (len(receipt.restored), receipt.unreadable, ledger_of(project).taken_in) == (3, {}, 3)


def test_a_redo_still_knows_which_table_a_batch_is_of(project):
    project.configure(source={"format": "segment"})
    for number in range(3):
        (project.folder / "inbox" / f"identifies-{number}.csv").write_text(
            f"id,anonymous_id,user_id,timestamp\n{number},a{number},u{number},{day(1)} 12:00:00\n"
        )
    take_in(project.store, print)
    project.configure(source={"format": "segment"}, timezone="Europe/Oslo")
    reset(project.store, print)
    (batch,) = project.store.state.read().deliveries.values()
    assert (batch.reading["table"], batch.reading["day_timezone"]) == ("identifies", "Europe/Oslo")


@pytest.mark.parametrize("kind", ["ndjson", "csv"])
def test_blank_lines_move_no_row_to_another_file(project, kind):
    for number in range(3):
        file = write(project, number, kind, hits_of(number)[:1])
        file.write_bytes(file.read_bytes() + b"\n\n\n")
    take_in(project.store, print)
    state = project.store.state.read()
    withdraw(project.store, list(find_deliveries(project.config, state, [f"1.{kind}"])), print)
    project.run()
    assert (len(state.deliveries), rows(project, "hits", "client_id")) == (1, ["client-0", "client-2"])

"""A damaged store loses nothing more, says so, and is mended by `verify --repair`."""

import os
import random
import shutil
from collections import Counter

import polars as pl
import pytest

from tests.core.checks import contents, day, ledger_of, rows
from tests.core.test_forget import traces
from tests.support import DERIVED, Project, assert_same_tables, hit
from usage_platform.core.hit import flatten
from usage_platform.deliveries import forgetting

pytestmark = pytest.mark.slow
ADA = "cookie-of-ada"
EFFORT = int(os.environ.get("USAGE_PLATFORM_EFFORT", "1"))


def stored(project):
    return contents(project.folder / "warehouse")


def remove_inputs(project):
    for file in (project.folder / "inbox").iterdir():
        file.unlink()


def part(project, name):
    (file,) = project.folder.glob(f"warehouse/archive/*/{name}.parquet")
    return file


def cut_off(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize("damage", ["older", "deleted", "cut off"])
def test_a_lost_state_deletes_nothing_and_the_forgotten_stay_forgotten(project, cli, damage):
    project.run(hit(ADA), hit("b"))
    remove_inputs(project)
    state = project.folder / "warehouse" / "state.json"
    copy = state.read_bytes()
    cli("forget", "--client", ADA, "--yes")
    project.run(hit("c", 2))
    remove_inputs(project)
    state.write_bytes(copy if damage == "older" else copy[:50])
    if damage == "deleted":
        state.unlink()
    before = stored(project)
    for words in (["run"], ["status"], ["verify"], ["reset", "--yes"], ["forget", "--client", "c", "--yes"]):
        result = cli(*words)
        assert (result.code, "verify --repair" in result.out + result.err) == (1, True)
        assert "No hits yet" not in result.out
    assert stored(project) == before
    assert (cli("verify", "--repair").code, cli("verify").code) == (0, 0)
    project.run(hit(ADA, 2))
    assert (rows(project, "hits", "client_id"), traces(project, ADA)) == (["b", "c"], [])


def test_an_archive_without_state_or_manifest_is_taken_back(project, cli):
    project.run(hit("a"), hit("b", 2), {"client_id": "c"})
    remove_inputs(project)
    for name in ("state.json", "archive/manifest.json"):
        (project.folder / "warehouse" / name).unlink()
    assert "no longer known" in cli("verify", "--repair").out
    assert (rows(project, "hits", "client_id"), ledger_of(project).rejected) == (["a", "b"], 1)
    assert cli("verify").code == 0


def test_tables_without_any_archive_give_their_hits_back(project, cli):
    project.run(hit("a"), hit("b", 2))
    remove_inputs(project)
    shutil.rmtree(project.folder / "warehouse" / "archive")
    (project.folder / "warehouse" / "state.json").unlink()
    assert (cli("verify", "--repair").code, cli("reset", "--yes").code) == (0, 0)
    assert rows(project, "hits", "client_id") == ["a", "b"]


def test_a_foreign_file_in_the_archive_stops_the_run_and_stays(project, cli):
    project.run(hit("a"))
    (notes := project.folder / "warehouse" / "archive" / "notes.txt").write_text("mine")
    assert (cli("run").code, "Move it out" in cli("verify", "--repair").err) == (1, True)
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("damage", [os.unlink, cut_off])
def test_a_lost_part_is_named_by_every_command_and_comes_back_from_the_tables(project, cli, tmp_path, damage):
    hits = [hit("a", revenue=5, plan="pro"), hit("b"), hit("b"), hit(None), hit("a", 2), {"client_id": "c"}]
    clean = Project(tmp_path / "clean")
    for each in (project, clean):
        each.deliver(hit("b"), hit("d"))
        each.run(*hits)
    original = (project.folder / "inbox" / "002.ndjson").rename(tmp_path / "original.ndjson")
    folder = part(project, day(2)).parent
    for name in (day(1), "undated"):
        damage(folder / f"{name}.parquet")
    before = stored(project)
    for words in (["run"], ["status"], ["verify"], ["reset", "--yes"], ["withdraw", "001.ndjson", "--yes"]):
        result = cli(*words)
        assert (result.code, "inbox/002.ndjson" in result.out + result.err) == (1, True)
    assert "verify --repair" in cli("query", "SELECT 1").err
    assert stored(project) == before

    assert "Recovered 5 of the rows" in cli("verify", "--repair").out
    assert "(recovered)" in cli("status", "--deliveries").out
    for words in (["verify"], ["reset", "--yes"], ["run", original], ["verify"]):
        assert cli(*words).code == 0
        assert_same_tables(project, clean, [*DERIVED, "trash", "rejected"])
        assert ledger_of(project) == ledger_of(clean)
    assert "(recovered)" not in cli("status", "--deliveries").out


@pytest.mark.parametrize("is_named", [False, True])
def test_running_the_original_mends_the_archive(project, cli, tmp_path, is_named):
    file = project.deliver(hit(ADA), hit("b"))
    project.run()
    cli("forget", "--client", ADA, "--yes")
    part(project, day(1)).unlink()
    assert "Read 1 file again" in cli("run", *[file.rename(tmp_path / "copy")] if is_named else []).out
    assert (cli("verify").code, traces(project, ADA), ledger_of(project).erased) == (0, [], 1)


def test_rows_that_are_held_nowhere_are_named_and_counted(project, cli):
    project.configure(task={"end_date": str(day(2))})
    project.run(hit("a"), hit("b", 2), hit("c", 2))
    remove_inputs(project)
    cut_off(part(project, day(2)))
    assert "Lost: 2 of the rows of inbox/001.ndjson" in cli("verify", "--repair").out
    assert (ledger_of(project).lost, cli("verify").code) == (2, 0)
    assert len(list(project.folder.glob("warehouse/damaged/*"))) == 1


def test_lost_files_that_a_backup_brings_back_are_taken_and_not_deleted(project, cli, tmp_path):
    clean = Project(tmp_path / "clean")
    for each in (project, clean):
        each.configure(task={"end_date": str(day(2))})
        each.run(hit("a"), hit(ADA), hit("b", 2), hit(ADA, 2))
    remove_inputs(project)
    backup = {file: file.read_bytes() for file in (part(project, day(1)), part(project, day(2)))}
    for file in backup:
        file.unlink()
    assert "Lost: 2 of the rows" in cli("verify", "--repair").out
    cli("forget", "--client", ADA, "--yes")
    for file, content in backup.items():
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content)
        assert (cli("run").code, file.exists()) == (1, True)
        assert "Restored 1 of the rows" in cli("verify", "--repair").out
    forgetting.forget(clean.store, forgetting.find_person(clean.store, [ADA], []), print)
    clean.run()
    assert (ledger_of(project), cli("verify").code, traces(project, ADA)) == (ledger_of(clean), 0, [])
    assert "(recovered)" not in cli("status", "--deliveries").out


def test_a_copy_that_holds_only_some_of_the_lost_rows_is_taken_too(project, cli):
    project.configure(task={"end_date": str(day(2))})
    project.run(hit("a"), hit("b", 2), hit(ADA, 2))
    remove_inputs(project)
    state = project.folder / "warehouse" / "state.json"
    copy = state.read_bytes()
    cli("forget", "--client", ADA, "--yes")
    state.write_bytes(copy)
    (state.parent / "archive" / "manifest.json").unlink()
    cli("verify", "--repair")
    project.configure()
    project.run()
    assert (rows(project, "hits", "client_id"), cli("verify").code) == (["a", "b"], 0)


def test_a_store_with_no_delivery_left_gets_its_manifest_back(project, cli):
    project.run(hit("a"))
    cli("withdraw", "001.ndjson", "--yes")
    (project.folder / "warehouse" / "archive" / "manifest.json").unlink()
    assert [cli("verify", *words).code for words in ([], ["--repair"], [])] == [1, 0, 0]


def test_equal_hits_of_two_lost_files_still_count_once(project, cli):
    project.deliver(hit("a"), hit("b"))
    project.run(hit("a"), hit("c"))
    remove_inputs(project)
    for file in project.folder.glob("warehouse/archive/*/*.parquet"):
        file.unlink()
    cli("verify", "--repair")
    assert (rows(project, "hits", "client_id"), rows(project, "trash", "client_id")) == (list("abc"), ["a"])


@pytest.mark.parametrize("table", ["user_history", "clients_last_seen", "rejected"])
def test_a_run_rebuilds_a_cut_off_table(project, cli, table):
    project.run(hit("a"), {"client_id": "b"})
    cut_off(next((project.folder / "warehouse" / table).rglob("*.parquet")))
    assert table in cli("verify").out
    project.run(hit("a", 2))
    assert (rows(project, "sessions", "session_number"), cli("verify").code) == ([1, 2], 0)


def test_the_documented_backup_gives_every_table(project, tmp_path):
    project.run(hit("a"), {"client_id": "b"})
    restored = Project(tmp_path / "restored")
    shutil.copytree(project.folder / "warehouse" / "archive", restored.folder / "warehouse" / "archive")
    shutil.copy(project.folder / "warehouse" / "state.json", restored.folder / "warehouse")
    restored.run()
    assert_same_tables(restored, project, [*DERIVED, "rejected"])


def test_status_shows_a_forget_that_was_cut_short_and_a_run_finishes_it(project, cli, monkeypatch):
    project.run(hit(ADA), hit("b", page__url__raw=f"https://shop.test/?from={ADA}"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(forgetting, "finish_erasure", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        forgetting.forget(project.store, forgetting.find_person(project.store, [ADA], []), print)
    assert "`forget` is not finished" in cli("status").out
    assert (cli("run").code, traces(project, ADA)) == (0, [])


def marks_held(project, *places):
    """The marks of the rows that can be read below these folders of the store."""
    held = set()
    for file in (file for place in places for file in project.folder.glob(f"warehouse/{place}/**/*.parquet")):
        try:
            text = repr(flatten(pl.read_parquet(file)).rows())
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            continue
        held |= {word.partition("!")[0] for word in text.split("mark!")[1:]}
    return held


@pytest.mark.parametrize("seed", range(8 * EFFORT))
def test_after_any_damage_and_any_command_no_row_is_gone_and_a_repair_gives_the_clean_tables(
    project, cli, tmp_path, seed
):
    rng, warehouse, files, copies = random.Random(seed), project.folder / "warehouse", {}, []
    project.configure(task={"end_date": str(day(3))}, first_day=str(day(1)))
    unwanted = set()

    def deliver():
        start = sum(map(len, files.values()))
        hits = [
            hit(rng.choice([ADA, "b", "c"]), rng.randint(1, 3), f"12:{number}", mark=f"mark!{number}!")
            | ({"tstamp": "never"} if rng.random() < 0.15 else {})
            for number in range(start, start + 5)
        ]
        files[project.deliver(*hits).name] = hits
        return ["run"]

    def withdraw():
        name = rng.choice(list(files))
        return ["withdraw", name, "--yes"], {each["mark"] for each in files[name]}

    def forget():
        marks = {each["mark"] for hits in files.values() for each in hits if each["client_id"] == ADA}
        return ["forget", "--client", ADA, "--yes"], marks

    def act(step):
        words, marks = step() if step in (withdraw, forget) else (step(), set())
        if cli(*words).code == 0:
            unwanted.update(mark.split("!")[1] for mark in marks)
            return words[0]
        return None

    done = []
    for step in (deliver, deliver, *rng.choices([deliver, withdraw, forget], k=2)):
        done.append(act(step))
        remove_inputs(project)
        copies.append(contents(warehouse))
    # One of the two copies of the tombstones and withdrawals has to survive.
    spared = rng.choice(["state.json", "manifest.json"])
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["archive", "archive", "hits", ".json", ""])
        pool = rng.choice(copies) if rng.random() < 0.4 else None
        names = [
            name for name in sorted(pool or contents(warehouse)) if kind in str(name) and name.name != spared
        ]
        if names and (name := rng.choice(names)) and pool:
            (warehouse / name).parent.mkdir(parents=True, exist_ok=True)
            (warehouse / name).write_bytes(pool[name])
        elif names:
            rng.choice([os.unlink, cut_off])(warehouse / name)

    everywhere = ("archive", "hits", "trash", "rejected")
    held = marks_held(project, *everywhere)
    others = [lambda words=words: words for words in (["run"], ["status"], ["reset", "-y"], ["redo", day(1)])]
    delivered = Counter(files.keys())
    done.append(act(rng.choice([deliver, withdraw, forget, *others])))
    if "forget" in done:
        unwanted |= {mark.split("!")[1] for mark in forget()[1]}
    assert held - unwanted <= marks_held(project, *everywhere)

    repair = cli("verify", "--repair")
    assert (repair.code, cli("run").code, cli("verify").out) == (0, 0, "The store is sound.\n")
    new = {each["mark"].split("!")[1] for name in files.keys() - delivered for each in files[name]}
    clean = Project(tmp_path / "clean", task={"end_date": str(day(3))}, first_day=str(day(1)))
    wanted = [each for hits in files.values() for each in hits if each["mark"].split("!")[1] not in unwanted]
    kept = [each for each in wanted if each["mark"].split("!")[1] in held | new]
    clean.run(*kept)
    assert_same_tables(project, clean)
    assert marks_held(project, "archive") == marks_held(clean, "archive")
    assert (ledger_of(project).rejected, ledger_of(project).lost) == (
        ledger_of(clean).rejected,
        len(wanted) - len(kept),
    )
    assert ("Lost: " in repair.out) == (len(kept) < len(wanted))

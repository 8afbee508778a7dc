"""`run`, `status`, `redo`, `reset` and `withdraw`, as users call them."""

import json
import os
from datetime import UTC, datetime

import pytest

from tests.core.checks import contents, day, ledger_of, rows
from tests.support import Project, assert_same_tables, hit
from usage_platform.deliveries.intake import take_in

NO_XX = [{"type": "filter", "field": "country", "values": ["XX"]}]
TWO_SOURCES = [
    {"path": "inbox", "site_id": "web"},
    {"path": "app", "site_id": "app", "columns": {"client_id": "device"}},
]


def write(project, name, text):
    file = project.folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def stored(project):
    return contents(project.folder / "warehouse")


def test_run_sums_up_where_every_row_went(project, real_cli):
    project.configure(transforms=NO_XX, load={"site_id": "shop"})
    own = {"site_id": "shop"}
    project.deliver(
        hit("a", **own),
        hit("b", **own, country="XX"),
        hit("c", **own, user_agent__is_crawler=True),
        hit("d"),
        hit(None),
        {"client_id": "e", "tstamp": "teatime"},
    )
    result = real_cli("run")
    assert result.code == 0
    for words in (
        "1 file with 6 rows",
        "with 1 session.",
        "3 hits",
        "1 in no session: crawler",
        "1 in no session: other site",
        "2 trash",
        "1 filter on country",
        "1 no usable client_id",
        "1 rejected",
    ):
        assert words in result.out
    before = stored(project)
    assert "No day needed building." in real_cli("run").out
    assert stored(project) == before


def test_an_empty_project_says_what_to_do(project, cli):
    assert "No hits yet" in cli("status").out
    assert not (project.folder / "warehouse").exists()
    result = cli("run")
    assert (result.code, "No hits yet" in result.err) == (0, True)


@pytest.mark.parametrize(
    "words",
    [
        ["redo", "yesterday"],
        ["redo", "yesterday", "--dry-run"],
        ["reset", "--yes"],
        ["forget", "--client", "a", "--yes"],
        ["status", "--ids", "--deliveries"],
    ],
)
def test_every_command_works_before_the_first_hit(cli, words):
    assert cli(*words).code == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "nowhere.csv"], "nowhere.csv does not exist"),
        (["run", "--config", "other.yaml"], "other.yaml"),
        (["redo", "teatime"], "teatime"),
        (["withdraw", "nothing.csv", "--yes"], "status --deliveries"),
        (["forget", "--yes"], "--client"),
        (["forget", "--id", "email", "--yes"], "KEY=VALUE"),
        (["forget", "--id", "email=null", "--yes"], "placeholder"),
        (["forget", "--client", "", "--yes"], "placeholder"),
    ],
)
def test_a_wrong_call_exits_with_2(cli, words, cause):
    result = cli(*words)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_a_bad_file_that_is_named_leaves_the_store_as_it_was(project, cli):
    project.run(hit("a"))
    before = stored(project)
    result = cli("run", project.deliver(hit("b")), write(project, "bad.csv", "when,who\n2026-03-02,b\n"))
    assert (result.code, result.out) == (1, "")
    assert "bad.csv" in result.err
    assert "source.columns" in result.err
    assert stored(project) == before


@pytest.mark.parametrize("mend", ["settings", "file", "delete"])
def test_a_bad_file_in_the_inbox_holds_back_no_other_and_is_reported_until_mended(project, cli, mend):
    bad = write(project, "inbox/0.csv", "tstamp,who\n2026-03-02,b\n")
    project.deliver(hit("a"))
    for _ in range(2):
        result = cli("run")
        assert (result.code, "inbox/0.csv" in result.err) == (1, True)
    assert rows(project, "hits", "client_id") == ["a"]
    assert "inbox/0.csv" in cli("status").out
    if mend == "settings":
        project.configure(source={"path": "inbox", "columns": {"client_id": "who"}})
    elif mend == "file":
        bad.write_text("tstamp,client_id\n2026-03-02,b\n")
    else:
        bad.unlink()
    assert cli("run").code == 0
    assert rows(project, "hits", "client_id") == (["a"] if mend == "delete" else ["a", "b"])


def test_a_file_that_is_still_written_waits(project):
    file = project.deliver(hit("a"))
    assert take_in(project.store, print, settle_seconds=60).still_written == ["inbox/001.ndjson"]
    os.utime(file, (0, 0))
    assert take_in(project.store, print, settle_seconds=60).taken == {"inbox/001.ndjson": 1}


def test_the_project_folder_can_be_named_and_moved(project, cli):
    project.deliver(hit("a"))
    for _ in range(2):
        assert cli("run", ".").code == 0
    moved = Project(project.folder.rename(project.folder.with_name("moved [1] é")))
    assert list(moved.run(hit("a"), hit("b")).taken) == ["inbox/001.ndjson"]
    assert rows(moved, "hits", "client_id") == ["a", "b"]


def test_a_folder_of_other_files_is_never_made_a_store(project, cli):
    own = write(project, "warehouse/archive/2025/notes.txt", "mine")
    result = cli("run")
    assert (result.code, "store.path" in result.err, own.read_text()) == (1, True, "mine")


@pytest.mark.parametrize(
    ("state", "mend"), [("{", "verify --repair"), (json.dumps({"format_version": 99}), "Upgrade")]
)
def test_a_state_that_cannot_be_read_stops_a_run_before_it_deletes(project, cli, state, mend):
    project.run(hit("a"))
    write(project, "warehouse/state.json", state)
    before = stored(project)
    result = cli("run")
    assert (result.code, mend in result.err, stored(project)) == (1, True, before)


def test_status_shows_built_stale_and_waiting_days(project, cli):
    project.configure(task={"end_date": str(day(3))})
    project.run(hit("a", 1))
    project.deliver(hit("a", 2), hit("a", 3), {"client_id": "a", "tstamp": datetime(2099, 1, 1, tzinfo=UTC)})
    take_in(project.store, print)
    lines = cli("status", "--deliveries").out.splitlines()
    assert [line.split() for line in lines[:3]] == [
        ["Built:", str(day(1))],
        ["Stale:", str(day(2))],
        ["Waiting:", str(day(3))],
    ]
    assert "inbox/002.ndjson  3 rows" in lines[-1]


def test_status_names_the_ids_over_their_limits(project, cli):
    project.configure(load={"stitching": [{"key": "email", "max_clients": 2, "max_values": 1}]})
    project.run(
        *(hit(client, ids__email="shared") for client in "abc"), *(hit("kiosk", ids__email=e) for e in "xy")
    )
    listed = cli("status", "--ids").out.split("limits:\n")[1]
    assert [line.split()[:2] for line in listed.splitlines()] == [
        ["client_id", "kiosk"],
        ["ids.email", "shared"],
    ]


def test_a_dry_run_counts_by_filter_and_writes_nothing(project, cli):
    project.run(hit("a", 1, country="XX"), hit("a", 2, country="XX"), hit("b", 2))
    project.configure(transforms=[*NO_XX, {"type": "filter", "field": "properties.plan", "values": ["test"]}])
    before = stored(project)
    shown = cli("redo", day(2), "--dry-run").out
    assert f"Of 2 hits from {day(2)} on, a redo would trash 1" in shown
    assert "1 filter on country" in shown
    assert "0 filter on properties.plan" in shown
    assert stored(project) == before


@pytest.mark.parametrize(
    ("block", "trashed"), [({"type": "redo", "start_date": str(day(2))}, [2]), ({"type": "reset"}, [1, 2])]
)
def test_a_deduplicate_block_acts_in_run(project, cli, block, trashed):
    project.run(hit("a", 1, country="XX"), hit("a", 2, country="XX"), hit("b", 2))
    project.configure(transforms=NO_XX, deduplicate=block)
    assert not project.plan().has_work
    assert cli("run").code == 0
    assert rows(project, "trash", "submission_date") == trashed


@pytest.mark.parametrize("words", [["redo", day(1)], ["reset", "--yes"]])
def test_a_rebuild_applies_todays_source_settings_to_the_archive(project, cli, words):
    write(project, "inbox/a.csv", "tstamp,client_id,device\n2026-03-02 22:00:00,cookie,phone\nteatime,x,y\n")
    project.run()
    (project.folder / "inbox" / "a.csv").unlink()
    project.configure(
        source={"path": "inbox", "timezone": "America/New_York", "columns": {"client_id": "device"}}
    )
    assert "other settings" in cli("run").err
    assert "other settings" not in cli(*words).err
    assert rows(project, "hits", "submission_date", "client_id") == [(2, "phone")]
    assert rows(project, "rejected", "row_number") == [3]
    project.configure()
    cli(*words)
    assert rows(project, "hits", "submission_date", "client_id") == [(1, "cookie")]


def test_a_redo_that_moves_hits_to_before_its_day_loses_none(project, cli):
    write(project, "inbox/a.csv", "tstamp,sent,client_id\n2026-03-02,2026-03-03,a\n2026-03-03,2026-03-02,b\n")
    project.run()
    project.configure(source={"path": "inbox", "columns": {"tstamp": "sent"}})
    cli("redo", day(2))
    assert rows(project, "hits", "client_id") == ["a", "b"]


@pytest.mark.parametrize("words", [["reset"], ["withdraw", "001.ndjson"], ["forget", "--client", "a"]])
def test_what_removes_data_asks_first(project, cli, words):
    project.run(hit("a"))
    before = stored(project)
    for answer in ("", "n\n"):
        result = cli(*words, answer=answer)
        assert (result.code, result.out, "Go on?" in result.err) == (1, "", True)
    assert stored(project) == before
    assert cli(*words, answer="y\n").code == 0


@pytest.mark.parametrize("wrong_day", [0, 1, 2])
def test_withdraw_leaves_the_tables_as_if_the_file_had_never_come(project, cli, tmp_path, wrong_day):
    clean = Project(tmp_path / "clean")
    project.configure(task={"start_date": "today"})
    for each in (project, clean):
        each.deliver(hit("a", 1, "00:05"), hit("a", 1, "23:55"))
    wrong = project.deliver(hit("a", wrong_day, "00:00"), hit("a", wrong_day, "23:59"), {"client_id": "a"})
    project.run()
    clean.run()
    assert cli("withdraw", wrong, "--yes").code == 0
    assert_same_tables(project, clean)
    assert ledger_of(project) == ledger_of(clean)


def test_a_withdrawn_file_comes_back_only_when_it_is_named(project, cli):
    file = project.deliver(hit("a"))
    project.run()
    cli("withdraw", file, "--yes")
    project.run(hit("a"))
    cli("run", "inbox")
    assert project.table("hits").is_empty()
    cli("run", file)
    assert rows(project, "hits", "client_id") == ["a"]


def test_withdraw_asks_which_when_a_name_was_delivered_twice(project, cli):
    for client in ("a", "bb"):
        write(project, "inbox/day.csv", f"tstamp,client_id\n2026-03-02,{client}\n")
        project.run()
    refusal = cli("withdraw", "inbox/day.csv", "--yes")
    assert refusal.code == 2
    cli("withdraw", refusal.err.splitlines()[1].split()[0], "--yes")
    assert rows(project, "hits", "client_id") == ["bb"]


@pytest.mark.parametrize("folder", ["app", "inbox/app"])
@pytest.mark.parametrize("words", [["run"], ["run", "."]])
def test_each_file_is_read_by_its_own_source(project, cli, folder, words):
    project.configure(source=[TWO_SOURCES[0], TWO_SOURCES[1] | {"path": folder}])
    project.deliver(hit("cookie"))
    write(project, f"{folder}/a.csv", "tstamp,client_id,device\n2026-03-02,other,phone\n")
    assert cli(*words).code == 0
    assert rows(project, "hits", "site_id", "client_id") == [("app", "phone"), ("web", "cookie")]


def test_a_file_of_none_of_several_sources_is_refused(project, cli):
    project.configure(source=TWO_SOURCES)
    result = cli("run", write(project, "stray.csv", "tstamp,client_id\n2026-03-02,a\n"))
    assert (result.code, "stray.csv" in result.err) == (2, True)


def test_bigquery_names_without_a_store_type_write_locally_and_say_so(project, cli):
    project.configure(load={"dataset_id": "analytics"})
    assert "Writing locally" in cli("run").err

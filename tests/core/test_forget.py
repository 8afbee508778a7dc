"""After `forget`, no byte of a person's ids is left, and nothing brings them back."""

import io
import json

import polars as pl
import pytest

from tests.core.checks import contents, day, ledger_of, rows
from tests.support import Project, assert_same_tables, hit
from usage_platform.core.errors import StoreError
from usage_platform.deliveries import corrections, forgetting
from usage_platform.deliveries.intake import take_in
from usage_platform.deliveries.tombstones import tombstone
from usage_platform.store import pieces

LAPTOP, PHONE, EMAIL = "laptop-of-ada", "phone-of-ada", "ada@example.test"
SETTINGS = {
    "load": {"stitching": [{"key": "email", "max_clients": 2}], "ids": ["email"], "table_id_longterm": "old"},
    "transforms": [{"type": "filter", "field": "country", "values": ["XX"]}],
    "task": {"start_date": "today", "end_date": str(day(3))},
    "first_day": str(day(1)),
}
OTHERS = [hit("bob", 1, ids__email="bob@example.test"), hit("bob", 2)]
HERS = [
    hit(LAPTOP, 1, "23:50", ids__email=EMAIL),
    hit(PHONE, 2, ids__email=EMAIL),
    hit(PHONE, 2, country="XX"),
    hit(None, 2, ids__email=EMAIL),
    hit(LAPTOP, 0),
    hit(LAPTOP, 5),
    {"client_id": PHONE, "tstamp": "teatime"},
]


def traces(project, *secrets):
    """The files that hold one of the secrets, as bytes or once decompressed. The inbox is the user's."""
    found = []
    for file, content in contents(project.folder).items():
        if file.suffix == ".parquet":
            frame = pl.read_parquet(io.BytesIO(content))
            content += repr((frame.schema, frame.rows())).encode()
        if file.parts[0] != "inbox" and any(secret.encode() in content for secret in secrets):
            found.append(str(file))
    return found


@pytest.fixture
def filled(project):
    project.configure(**SETTINGS)
    with project.deliver(*HERS, *OTHERS).open("a") as file:
        file.write(f'{{"client_id": "{LAPTOP}", "tstamp": "2026-03-\n')
    return project


def test_no_byte_is_left_in_the_store_or_in_dagsters_home(filled, real_cli):
    emails = [EMAIL, *(f"alias{n}-of-ada" for n in range(5))]
    filled.deliver(*(hit(LAPTOP, 1, ids__user_id="login-of-ada", ids__email=each) for each in emails))
    (filled.folder / "inbox" / "bad.csv").write_text(f"{LAPTOP},{EMAIL}\n{PHONE},{EMAIL}\n")
    assert real_cli("run").code == 1
    assert traces(filled, LAPTOP)
    assert (filled.folder / ".dagster").is_dir()
    result = real_cli("forget", "--id", f"email={EMAIL}", "--yes")
    assert (result.code, LAPTOP in result.err, PHONE in result.err) == (0, True, True)
    assert traces(filled, "-of-ada", EMAIL) == []
    real_cli("run")
    assert traces(filled, "-of-ada", EMAIL) == []


def test_one_client_leads_to_the_whole_person_and_the_rest_stay(filled, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 2)
    filled.run()
    filled.run(hit(PHONE, 1))
    assert ledger_of(filled).too_late == 1
    assert cli("forget", "--client", PHONE, "--yes").code == 0
    assert traces(filled, LAPTOP, PHONE, EMAIL) == []
    clean = Project(tmp_path / "clean", **SETTINGS)
    clean.run(*OTHERS)
    assert_same_tables(filled, clean)
    assert ledger_of(filled).erased == len(HERS) + 2


def test_nothing_brings_a_person_back(filled, cli):
    filled.run()
    cli("forget", "--client", PHONE, "--yes")
    filled.deliver(*HERS, hit("new-cookie", 2, ids__email=EMAIL))
    for words in (
        ["run"],
        ["redo", day(1)],
        ["withdraw", "001.ndjson", "--yes"],
        ["run", "inbox/001.ndjson"],
        ["reset", "--yes"],
    ):
        assert cli(*words).code == 0
        assert traces(filled, LAPTOP, PHONE, EMAIL) == []
        ledger_of(filled)
    assert rows(filled, "hits_all", "client_id") == ["bob", "bob"]


def test_a_parquet_file_that_was_archived_whole_is_rewritten(project, cli):
    pl.DataFrame([hit(LAPTOP), hit("bob")]).write_parquet(project.folder / "inbox" / "day.parquet")
    project.run()
    cli("forget", "--client", LAPTOP, "--yes")
    assert traces(project, LAPTOP) == []
    assert rows(project, "raw_hits", "client_id") == ["bob"]


def test_forgetting_the_only_person_empties_the_tables(project, cli):
    project.run(hit(LAPTOP, 1), hit(LAPTOP, 2))
    cli("forget", "--client", LAPTOP, "--yes")
    assert traces(project, LAPTOP) == []
    assert cli("reset", "--yes").code == 0
    assert (ledger_of(project).erased, project.plan().days) == (2, [])


def test_a_value_that_many_share_takes_nobody_else_along(project):
    project.configure(**SETTINGS)
    project.run(*(hit(client, ids__email="office@example.test") for client in "abc"))
    person = forgetting.find_person(project.store, ["a"], [])
    assert (person.clients, person.ids, forgetting.count_rows(project.store, person)) == (["a"], [], (1, 0))


def test_a_client_that_only_older_source_settings_knew_is_not_reported_as_erased(project, cli):
    project.run(hit(LAPTOP, 1, device="d1"), hit("bob", 2, device="d2"))
    project.configure(source={"path": "inbox", "columns": {"client_id": "device"}})
    cli("redo", day(2))
    refusal = cli("forget", "--client", LAPTOP, "--yes")
    assert (refusal.code, f"redo {day(1)}" in refusal.err) == (2, True)
    cli("forget", "--client", "d1", "--yes")
    assert traces(project, LAPTOP) == []


def test_a_column_that_became_an_id_later_is_searched_too(project, cli):
    project.run(hit("a", login="user-one"), hit("b", login="user-two"))
    project.configure(source={"columns": {"ids.user_id": "login"}})
    refusal = cli("forget", "--id", "user_id=user-one", "--yes")
    assert (refusal.code, f"redo {day(1)}" in refusal.err) == (2, True)
    cli("redo", day(1))
    assert cli("forget", "--id", "user_id=user-one", "--yes").code == 0
    assert traces(project, "user-one") == []


def test_a_delivery_that_no_redo_can_read_anew_does_not_block_forget(project, cli):
    project.run(hit(LAPTOP), hit("bob"))
    project.configure(source={"columns": {"client_id": "cookie"}})
    cli("redo", day(1))
    assert cli("forget", "--client", LAPTOP, "--yes").code == 0
    assert traces(project, LAPTOP) == []


def test_a_mistyped_key_is_refused(project, cli):
    project.run(hit("a", ids__user_id="user-one"))
    refusal = cli("forget", "--id", "userid=user-one", "--yes")
    assert (refusal.code, "The keys are: user_id." in refusal.err) == (2, True)


def test_a_short_id_takes_no_rejected_row_of_another_client_along(project, cli):
    project.run(hit("a", ids__user_id="42"), hit("b"), {"client_id": "b", "tstamp": "teatime", "revenue": 42})
    cli("forget", "--id", "user_id=42", "--yes")
    assert (ledger_of(project).erased, ledger_of(project).rejected) == (1, 1)


def store_tombstone(project, value):
    state = project.store.state.read()
    state.forgotten.add(tombstone(state, "ids.login", value))
    project.store.state.write(state)


def logged_in(client, login):
    return {**hit(client), "ids": [{"key": "login", "value": login}]}


def test_a_tombstone_of_the_first_release_holds_for_an_id_with_a_backslash(project):
    project.run(hit("bob"))
    store_tombstone(project, "CORP\tom")
    project.run(logged_in("tom", "CORP\\tom"), logged_in("ada", "CORP\\ada"))
    assert sorted(project.table("hits")["client_id"]) == ["ada", "bob"]


def test_reset_erases_hits_whose_forgotten_id_only_a_newer_reader_finds(project):
    project.run(hit("bob"), logged_in(LAPTOP, EMAIL))
    store_tombstone(project, EMAIL)
    corrections.reset(project.store, print)
    project.run()
    assert project.table("hits")["client_id"].to_list() == ["bob"]
    assert traces(project, LAPTOP, EMAIL) == []


@pytest.fixture
def deliver_too_wide(project, monkeypatch):
    monkeypatch.setattr("usage_platform.sources.limits.COLUMNS", 10)
    cell = json.dumps({f"k{n}": 1 for n in range(30)})
    return lambda: project.deliver({**hit("a"), "context": cell})


def test_a_file_too_wide_to_search_is_refused_and_holds_back_no_other(project, deliver_too_wide):
    project.run(hit("bob"))
    store_tombstone(project, EMAIL)
    wide, good = deliver_too_wide(), project.deliver(hit("carl"))
    receipt = take_in(project.store, print)
    assert receipt.taken == {f"inbox/{good.name}": 1}
    assert "over 10 columns" in receipt.unreadable[f"inbox/{wide.name}"]
    assert len(project.store.state.read().deliveries) == 2


def test_forget_names_an_archived_file_that_is_too_wide_to_search(project, deliver_too_wide):
    wide = deliver_too_wide()
    take_in(project.store, print)
    with pytest.raises(StoreError, match=rf"{wide.name}: it has over 10 columns.*withdraw \w+"):
        forgetting.find_person(project.store, ["a"], [])

"""The parsed copy that the archive keeps of lines never outlives them, or their settings."""

import polars as pl
import pytest

from tests.core.checks import day
from tests.core.test_forget import traces
from tests.support import hit
from usage_platform.deliveries import corrections, forgetting
from usage_platform.pipeline.raw import pieces_of
from usage_platform.sources import digests
from usage_platform.sources.json import parsed_copy, parsing


@pytest.fixture
def copied(project, monkeypatch):
    monkeypatch.setattr(parsing, "MANY_LINES", 1)
    monkeypatch.setattr(parsed_copy, "LEAST_LINES", 1)
    project.configure(source={"format": "segment"})
    calls = [{"anonymousId": name, "device": f"{name}-phone"} for name in ("ada-lovelace", "bob")]
    project.run(
        *({"timestamp": hit("")["tstamp"], "context": {"own": each["device"]}, **each} for each in calls)
    )
    (part,) = project.folder.glob("warehouse/archive/*/*.parquet")
    assert "_parsed.anonymousId" in pl.read_parquet_schema(part)
    return project


def test_forget_leaves_no_trace_in_the_copy(copied):
    forgetting.forget(copied.store, forgetting.find_person(copied.store, ["ada-lovelace"], []), print)
    copied.run()
    assert traces(copied, "ada-lovelace") == []
    assert copied.table("hits")["client_id"].to_list() == ["bob"]


def test_new_settings_read_what_the_copy_left_out(copied):
    copied.configure(source={"format": "segment", "columns": {"client_id": "context.own"}})
    corrections.redo(copied.store, day(1), print)
    copied.run()
    assert sorted(copied.table("hits")["client_id"]) == ["ada-lovelace-phone", "bob-phone"]


def test_a_logs_copy_gives_the_hits_of_its_lines_and_is_forgotten_with_them(project, monkeypatch):
    monkeypatch.setattr(parsed_copy, "LEAST_LINES", 1)
    project.configure(source={"format": "access_log"})
    time = day(1).strftime("%d/%b/%Y:12:00:00 +0000")
    lines = [
        f'203.0.113.{number} - {user} [{time}] "GET /{number} HTTP/1.1" 200 - "-" "Mozilla/5.0 (X11)"\n'
        for number, user in enumerate(("ada-lovelace", "bob", "-"))
    ]
    (project.folder / "inbox").mkdir(exist_ok=True)
    (project.folder / "inbox" / "access.log").write_text("".join(lines) + "cut off\n")
    project.run()
    state = project.store.state.read()
    (piece,) = pieces_of(project.store, state, day(1), state.deliveries)
    assert ("_parsed.address" in piece.read_parsed(), piece.read().columns) == (True, ["_row", "_log"])
    assert piece.hits(b"").equals(piece.hits(b"", piece.read()))

    forgetting.forget(
        project.store, forgetting.find_person(project.store, [], [("user_id", "ada-lovelace")]), print
    )
    project.run()
    assert (traces(project, "ada-lovelace"), project.table("hits").height) == ([], 2)


@pytest.mark.parametrize("hashes_otherwise", [False, True])
def test_copies_are_told_without_the_lines_while_polars_hashes_alike(project, monkeypatch, hashes_otherwise):
    monkeypatch.setattr(parsed_copy, "LEAST_LINES", 1)
    project.configure(source={"format": "ga4"})
    event = {"event_timestamp": hit("")["tstamp"], "event_name": "view_item", "user_pseudo_id": "a"}
    project.run(*({**event, "items": [item]} for item in "aab"))
    assert project.table("hits").height == 2
    if hashes_otherwise:
        real = pl.Series.hash
        monkeypatch.setattr(pl.Series, "hash", lambda values: real(values, 1))
    state = project.store.state.read()
    (piece,) = pieces_of(project.store, state, day(1), state.deliveries)
    assert ("_json" in piece.read_parsed(), piece.read().columns) == (hashes_otherwise, ["_row", "_json"])
    assert digests(piece.read_parsed(), piece.reading).equals(digests(piece.read(), piece.reading))

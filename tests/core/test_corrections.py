"""A correction gives a rebuild's tables, and writes only what differs."""

from pathlib import Path

import polars as pl
import pytest

from tests.core import own_tables
from tests.core.checks import assert_same_store, day, rows
from tests.core.paths import CORRECTION, REBUILD, forced
from tests.core.test_forget import traces
from tests.support import Project, hit
from usage_platform.core.errors import AuditError
from usage_platform.deliveries import corrections, forgetting
from usage_platform.orchestration import launch
from usage_platform.store import files as stored_files

STITCHED = {"load": {"stitching": [{"key": "email", "max_clients": 3}], "ids": ["email"]}}
CROWD = [hit(f"crowd{n}", 1 + n % 3, f"0{n % 10}:00") for n in range(30)]


def files_of(project):
    """Each table file's identity on the disk, which a rewrite changes."""
    warehouse = project.folder / "warehouse"
    return {
        file.relative_to(warehouse).parts: (file.stat().st_ino, file.stat().st_mtime_ns)
        for file in warehouse.glob("*/2*/*.parquet")
        if file.parts[-3] != "archive"
    }


def rewritten(project, before):
    return sorted(place for place, mark in files_of(project).items() if before.get(place) != mark)


def withdraw(project, file):
    found = corrections.find_deliveries(project.config, project.store.state.read(), [str(file)])
    corrections.withdraw(project.store, found, print)
    project.run()


def built_once(folder, settings, *files):
    clean = Project(folder, **settings)
    for file in files:
        clean.deliver(*file)
    clean.run()
    return clean


def test_the_plan_corrects_few_clients_and_rebuilds_for_many(project, tmp_path):
    few, many = [hit("late", 1)], [hit(f"crowd{n}", 2, "20:00") for n in range(25)]
    both = [hit("later", 1), *(hit(f"crowd{n}", 3, "21:00") for n in range(25)), hit("new", 4)]
    project.run(*CROWD)
    for hits, expected in ((few, [CORRECTION]), (many, [REBUILD]), (both, [CORRECTION, REBUILD])):
        with forced() as taken:
            project.run(*hits)
        assert taken == expected
    assert_same_store(project, built_once(tmp_path / "clean", {}, CROWD, few, many, both))


def test_a_row_that_is_sent_again_changes_only_trash(project):
    project.run(*CROWD, hit("loyal", 1), hit("loyal", 2))
    before = files_of(project)
    project.run(hit("loyal", 1))
    assert rewritten(project, before) == [("trash", str(day(1)), "part-00-99.parquet")]
    assert rows(project, "trash", "system.reason") == ["duplicate"]


def test_of_a_large_day_only_the_files_with_the_clients_rows_are_written(project, monkeypatch):
    monkeypatch.setattr(stored_files, "FILE_ROWS", 3)
    project.run(*CROWD)
    before = files_of(project)
    project.run(hit("crowd1", 2, "01:10"))
    changed = [place[:2] for place in rewritten(project, before)]
    tables = ["clients_daily", "clients_last_seen", "event_times", "hits", "sessions", "user_history"]
    assert changed == sorted([*((name, str(day(2))) for name in tables), ("clients_last_seen", str(day(3)))])
    assert len([place for place in before if place[:2] == ("clients_last_seen", str(day(3)))]) == 10


def test_a_large_day_keeps_its_paid_hits_in_a_file_of_their_own(project, monkeypatch):
    monkeypatch.setattr(stored_files, "FILE_ROWS", 4)
    project.run(
        *(hit(f"c{n}", event="purchase", revenue=5) if n % 5 == 0 else hit(f"c{n}") for n in range(11))
    )
    files = sorted(project.folder.rglob("event_times/*/*.parquet"))
    assert [pl.read_parquet(file)["revenue"].to_list() for file in files] == [[5] * 3, [None] * 4, [None] * 4]


@pytest.mark.slow
def test_profiles_merge_and_split_and_users_tables_follow(project, tmp_path):
    settings = STITCHED | {"tables": [own_tables.__file__]}
    people = [
        hit("a", 1, ids__email="one@x"),
        hit("b", 2, "23:55", ids__email="two@x"),
        hit("c", 3, ids__email="two@x"),
        hit("b", 4, plan="paid"),
    ]
    project.configure(**settings)
    project.run(*people)
    late = [
        [hit("a", 2, ids__email="two@x", novel="1"), hit("b", 3, "00:05")],
        [hit("d", 1, ids__email="two@x")],
    ]

    def profiles():
        return project.table("profiles").unique("client_id", keep="last")["profile_id"].n_unique()

    with forced(CORRECTION) as taken:
        project.run(*late[0])
        assert profiles() == 1
        crowding = project.deliver(*late[1])
        project.run()
        assert profiles() == 4
        withdraw(project, crowding)
    assert (taken, profiles()) == ([CORRECTION] * 3, 1)
    assert_same_store(project, built_once(tmp_path / "clean", settings, people, late[0]))


@pytest.mark.slow
def test_retention_cells_come_and_go_and_so_does_warm_up(project, tmp_path):
    born = {"profile_creation_date": day(1)}
    hits = [hit("dated", 1, **born), hit("dated", 9, **born), hit("other", 15)]
    project.run(*hits)

    def cohort():
        cells = project.table("retention").filter(kind="new", dimension="all")
        return cells.select("total_clients", "n_week_clients", "is_warm_up").rows()

    with forced(CORRECTION) as taken:
        first, second = project.deliver(hit("x", 1), hit("x", 8)), project.deliver(hit("y", 1, country="NO"))
        project.run()
        assert cohort() == [(3, 2, True)]
        withdraw(project, first)
        assert cohort() == [(2, 1, True)]
        withdraw(project, second)
        assert cohort() == [(1, 1, False)]
    assert taken == [CORRECTION] * 3
    assert_same_store(project, built_once(tmp_path / "clean", {}, hits))


def test_forget_corrects_and_leaves_no_trace(project, tmp_path):
    project.configure(**STITCHED)
    others = [*CROWD, hit("bob", 2, ids__email="home@x"), hit("cy", 1, ids__email="cy@x")]
    project.run(*others, hit("laptop-of-ada", 1, ids__email="home@x"), hit("laptop-of-ada", 3))
    with forced() as taken:
        person = forgetting.find_person(project.store, ["laptop-of-ada"], [], everyone=True)
        forgetting.forget(project.store, person, print)
        project.run()
    assert (taken, traces(project, "laptop-of-ada")) == ([CORRECTION], [])
    assert_same_store(project, built_once(tmp_path / "clean", STITCHED, others))


def test_equal_rows_count_anew_when_only_their_files_change(project, tmp_path):
    project.run(hit("b", 2))
    one = project.deliver(hit("a"), hit("a"), hit("b"))
    project.run()
    found = corrections.find_deliveries(project.config, project.store.state.read(), [str(one)])
    corrections.withdraw(project.store, found, print)
    project.deliver(hit("a"), hit("b"))
    with forced(CORRECTION) as taken:
        project.run(hit("a"))
    assert (taken, rows(project, "trash", "client_id")) == ([CORRECTION], ["a"])


def test_a_patch_that_breaks_a_rule_stops_the_whole_correction(project):
    rule = 'rules={"is small": pl.col("n") < 2},\n    per_client=True,'
    code = Path(own_tables.__file__).read_text().replace("per_client=True,", rule, 1)
    (project.folder / "mine.py").write_text(code)
    project.configure(tables=["mine.py"])
    project.run(hit("a"))
    before = files_of(project)
    with forced(CORRECTION), pytest.raises(AuditError, match="is small"):
        project.run(hit("a", 1, "13:00"))
    assert (files_of(project), project.plan().sound) == (before, [day(1)])


def other_settings(project):
    project.configure(sessions={"timeout_minutes": 5})


def other_rates(project):
    (project.folder / "rates.csv").write_text("date,currency,rate\n2026-01-01,EUR,2\n")


def older_rules(project):
    state = project.store.state.read()
    state.days[day(1)].fingerprints["sessions"] = "1-old"
    project.store.state.write(state)


def a_cut_file(project):
    (project.folder / "warehouse" / "sessions" / str(day(1)) / "part-00-99.parquet").write_bytes(b"PAR1")


def an_overwritten_file(project):
    file = project.folder / "warehouse" / "sessions" / str(day(1)) / "part-00-99.parquet"
    file.write_bytes(bytes(file.stat().st_size))


@pytest.mark.parametrize("spoil", [other_settings, other_rates, older_rules, a_cut_file, an_overwritten_file])
def test_a_day_that_a_correction_cannot_trust_is_rebuilt(project, spoil):
    (project.folder / "rates.csv").write_text("date,currency,rate\n2026-01-01,EUR,1.5\n")
    project.configure(revenue={"currency": "USD", "rates": "rates.csv"})
    project.run(*CROWD[::3])
    spoil(project)
    with forced() as taken:
        project.run(hit("late", 1))
    assert (taken, project.table("sessions").height) == ([REBUILD], 11)


def test_dagster_logs_only_the_days_that_changed(project, real_cli):
    import dagster as dg

    project.run(*CROWD)
    project.deliver(CROWD[0], hit("late", 3))
    result = real_cli("run")
    with launch.open_instance(project.config) as instance:
        logged = {
            name: sorted(instance.get_materialized_partitions(dg.AssetKey(name)))
            for name in ("raw_hits", "trash", "hits", "clients_last_seen", "retention")
        }
    first, third = str(day(1)), str(day(3))
    assert logged == {
        "raw_hits": [first, third],
        "trash": [first],
        "hits": [third],
        "clients_last_seen": [third],
        "retention": [],
    }
    assert result.code == 0
    assert not [file for file in traces(project, "crowd0") if file.startswith(".dagster")]

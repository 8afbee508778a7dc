"""`store.keep_raw`: what goes, what stays, and what is final."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.core.checks import contents, day, ledger_of, rows
from tests.core.failures import assert_mended, before_each_write, copy_of, in_view
from tests.core.test_expiry_any_order import LASTING, text_of
from tests.support import Project, assert_same_tables, at, hit
from usage_platform.analysis.history import History
from usage_platform.core.errors import ConfigError, StoreError, UsageError
from usage_platform.deliveries import access, corrections, forgetting
from usage_platform.deliveries.batches import LEAST_FILES
from usage_platform.deliveries.expiry import expire
from usage_platform.deliveries.moving import migrate
from usage_platform.deliveries.repair import repair
from usage_platform.deliveries.verification import verify
from usage_platform.orchestration.sensing import find_work
from usage_platform.pipeline.notices import Reach, find_notices

STITCHING = {"stitching": [{"key": "user_id"}], "ids": ["user_id", "email"]}
ANN = {"ids__user_id": "ann-4711"}
HITS = [
    hit("phone-of-ann", 1, ids__email="ann@x.test", ip_address__raw="10.9.8.7", **ANN),
    hit("phone-of-ann", 1, "12:01", ids__email="ann@work.test", **ANN),
    hit("family-tablet", 2, **ANN),
    hit("family-tablet", 2, "18:00", ids__user_id="bob-0815"),
    hit("old", 1, page__url__raw="https://x.test/?friend=ann%40x.test"),
    hit("old", 2, "23:50"),
    hit(None, 2),
    hit("old", 3, "00:05"),
]
OWN_TABLE = """
import polars as pl
from usage_platform.tables.table import Table, required

counted = Table(
    "counted",
    "Hits by client.",
    columns={{
        "submission_date": required(pl.Date, "The day."),
        "client_id": required(pl.String, "The client."),
        "number": required(pl.{dtype}, "Its hits."),
    }},
    compute=lambda day: day.scan("hits")
    .group_by("submission_date", "client_id")
    .agg(number=(pl.len() * {factor}).cast(pl.{dtype})),
    reads=["hits"],
)
"""


def keeping(first_day):
    """The settings under which this day of the tests' calendar is the first that keeps its hits."""
    return {"keep_raw": f"{(datetime.now(UTC).date() - day(first_day)).days} days"}


def configure(project, first_kept=3, **settings):
    project.configure(**{"load": STITCHING, "store": keeping(first_kept)} | settings)


def let_expire(project, **options):
    with project.store.lock(print):
        return expire(project.store, **{"is_confirmed": True} | options)


def notices(project, reach=Reach.RUN):
    return "\n".join(find_notices(project.store, project.store.state.read(), project.plan(), reach))


def forget(project, *clients, **ids):
    person = forgetting.find_person(project.store, clients, list(ids.items()))
    forgetting.forget(project.store, person, print)
    project.run()
    return person


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("built"))
    configure(project)
    project.run(*HITS)
    return project


@pytest.fixture
def project(built, tmp_path):
    copy = copy_of(built, tmp_path / "project")
    next(copy._numbers)
    return copy


@pytest.fixture
def expired(project):
    assert let_expire(project) == [day(1), day(2)]
    return project


def test_the_first_expiry_and_a_shorter_period_need_yes(project, cli):
    configure(project, 2)
    before = contents(project.folder / "warehouse")
    result = cli("run")
    assert "will delete for good the 3 hits of 2026-03-02" in result.err
    assert "run --yes" in result.err
    assert contents(project.folder / "warehouse") == before

    assert "Deleted the 3 hits of 2026-03-02" in cli("run", "--yes").out
    configure(project, 3)
    assert "will delete for good the 4 hits of 2026-03-03" in cli("run").err
    assert set(rows(project, "hits_all", "submission_date")) == {2, 3}
    cli("run", "--yes")
    status = cli("status").out
    assert "Expired: 2 days, 2026-03-02 to 2026-03-03" in status
    assert "7 expired" in status


def test_a_confirmed_period_goes_on_by_itself_until_it_is_taken_away(project):
    def reasons(now):
        return find_work(project.store, project.store.state.read(), project.plan(), now, 0).reasons

    now = datetime.now(UTC)
    tomorrow = now + (at(2) - at(1))
    configure(project, 2)
    assert (reasons(now), let_expire(project, is_confirmed=False)) == ([], [])
    let_expire(project)
    assert (reasons(now), reasons(tomorrow)) == ([], ["apply store.keep_raw"])
    assert let_expire(project, is_confirmed=False, now=tomorrow) == [day(2)]

    project.configure(load=STITCHING)
    assert let_expire(project, now=at(4000)) == []
    configure(project, 2)
    assert let_expire(project, is_confirmed=False, now=at(4000)) == []


@pytest.mark.slow
def test_a_dagster_run_expires_only_what_is_confirmed(project, real_cli):
    from usage_platform import runner

    project.deliver(hit("old", 4))
    corrections.redo(project.store, day(3), print)
    assert runner.catch_up(project.store, runner.Progress()).expired == []
    configure(project, 9)
    let_expire(project)
    assert "Deleted the 1 hit of 2026-03-05" in real_cli("run").out
    assert rows(project, "sessions", "client_id", "session_number")[-2] == ("old", 3)


def test_hits_go_and_the_rest_stays(expired, built):
    assert_same_tables(expired, built, LASTING)
    assert [expired.table(name).height for name in ("raw_hits", "hits_all", "trash")] == [1, 1, 0]
    assert "10.9.8.7" in text_of(built.folder / "warehouse")
    assert "10.9.8.7" not in text_of(expired.folder / "warehouse")
    assert verify(expired.store, print) == []
    assert notices(expired, Reach.STATUS).count("\n") == 0


def test_old_users_stay_old_and_a_late_hit_is_counted_as_expired(expired):
    expired.run(hit("phone-of-ann", 4), hit("late", 2, ip_address__raw="10.1.1.1"), hit("earlier", -5))
    assert ("phone-of-ann", 4, 1) in rows(
        expired, "clients_daily", "client_id", "submission_date", "first_seen_date"
    )
    assert ("phone-of-ann", 2) in rows(expired, "sessions", "client_id", "session_number")
    assert (ledger_of(expired).expired, expired.plan().first_day) == (9, day(1))
    assert "10.1.1.1" not in text_of(expired.folder / "warehouse")


def test_unbuilt_and_damaged_days_are_built_before_they_expire(project, built, cli):
    file = next((project.folder / "warehouse" / "clients_daily" / str(day(1))).iterdir())
    file.write_bytes(bytes(file.stat().st_size))
    assert "Deleted the 7 hits" in cli("run", "--yes").out
    assert_same_tables(project, built, LASTING)

    configure(project, 9)
    project.deliver(hit("new", 4))
    corrections.redo(project.store, day(3), print)
    assert let_expire(project) == []
    cli("run", "--yes")
    assert (rows(project, "clients_daily", "submission_date")[-1], ledger_of(project).expired) == (4, 9)


def test_redo_reset_and_withdraw_start_after_expired_days(expired, built):
    configure(expired, sessions={"timeout_minutes": 1000})
    assert "redo 2026-03-04" in notices(expired)
    for change in (
        lambda: corrections.redo(expired.store, day(1), print),
        lambda: corrections.reset(expired.store, print),
    ):
        change()
        assert expired.plan().stale == [day(3)]
        expired.run()
        assert_same_tables(expired, built, LASTING)
    assert (notices(expired), expired.build([day(1)])) == ("", [])
    corrections.withdraw(expired.store, list(expired.store.state.read().deliveries), print)
    expired.run()
    assert rows(expired, "clients_daily", "submission_date") == [1, 1, 2, 2]
    assert verify(expired.store, print) == []


def test_a_redo_moves_no_hit_to_an_expired_day(project):
    project.run({"client_id": "a", "tstamp": "2026-03-04 03:00:00"})
    let_expire(project)
    configure(project, source={"timezone": "Asia/Tokyo"})
    said = []
    corrections.redo(project.store, day(3), said.append)
    project.run()
    assert "would move hits to the expired days" in said[0]
    assert rows(project, "hits_all", "client_id") == ["a", "old"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"timezone": "Asia/Tokyo"}, "are final, and begin at midnight in UTC"),
        ({"first_day": "2026-03-03"}, "Change first_day back"),
    ],
)
def test_settings_that_would_change_expired_days_are_refused(expired, cli, settings, words):
    before = in_view(expired)
    configure(expired, **settings)
    for command in (["run"], ["reset", "--yes"]):
        assert words in cli(*command).err
    assert in_view(expired) == before


def test_the_currency_of_expired_days_is_final(tmp_path):
    project = Project(tmp_path, store=keeping(2))
    project.run(hit("a", 1, revenue=1, currency="EUR"))
    let_expire(project)
    project.run(*(hit(client, 2, revenue=1, currency="USD") for client in "abc"))
    assert project.plan().currency == "EUR"
    project.configure(revenue={"currency": "USD"})
    with pytest.raises(ConfigError, match="Set it to EUR"):
        project.plan()


def test_rejected_rows_go_by_the_day_they_were_taken_in(expired):
    expired.run({"client_id": "a", "tstamp": "some day"}, hit("a", -9000), hit("a", 90_000))
    assert let_expire(expired) == []
    assert ledger_of(expired).rejected == 3
    let_expire(expired, now=at(4000))
    ledger = ledger_of(expired)
    assert (ledger.rejected, ledger.expired, ledger.taken_in) == (0, 11, 11)
    assert "some day" not in text_of(expired.folder / "warehouse")


def test_a_file_that_grows_after_its_rows_expired_adds_only_its_new_ones(project):
    configure(project, 4)
    let_expire(project)
    with (project.folder / "inbox" / "001.ndjson").open("a") as file:
        file.write(json.dumps({"client_id": "old", "tstamp": at(4).isoformat()}) + "\n")
    project.run()
    ledger = ledger_of(project)
    assert (ledger.taken_in, ledger.expired, ledger.hits) == (9, 8, 1)


@pytest.mark.parametrize(
    ("kind", "header", "line"),
    [("ndjson", "", '{{"client_id": "{}", "tstamp": "{}"}}\n'), ("csv", "client_id,tstamp\n", "{},{}\n")],
)
def test_so_does_a_file_of_a_batch(tmp_path, kind, header, line):
    project = Project(tmp_path, store=keeping(2))
    files = [project.folder / "inbox" / f"{number}.{kind}" for number in range(LEAST_FILES)]
    for file in files:
        times = (at(1, time).isoformat() for time in ("12:00", "13:00"))
        file.write_text(header + "".join(line.format(f"c{file.stem}", time) for time in times))
    project.run()
    assert len(project.store.state.read().deliveries) == 1
    let_expire(project)
    with files[3].open("a") as file:
        file.write(line.format("c3", at(2).isoformat()))
    project.run()
    assert (ledger_of(project).expired, ledger_of(project).hits) == (2 * LEAST_FILES, 1)


def test_a_correction_stays_one_when_the_rows_that_showed_it_expire(tmp_path):
    project = Project(tmp_path, store=keeping(2))
    same = [hit("a", 1, f"12:0{minute}") for minute in range(5)]
    file = project.deliver(hit("a", 2, event="wrong"), *same, hit("a", 2, "13:00"))
    project.run()
    project.deliver(hit("a", 2, event="right"), *same).replace(file)
    project.run()
    let_expire(project)
    corrections.reset(project.store, print)
    project.run()
    assert rows(project, "hits_all", "event") == ["pageview", "right"]


def test_forget_and_person_find_someone_who_is_only_on_expired_days(expired):
    person = forgetting.find_person(expired.store, [], [("email", "ann@x.test")])
    assert (person.clients, person.shared_clients) == (["phone-of-ann"], ["family-tablet"])
    assert access.derived_rows(expired.store, person)["sessions"]["client_id"].to_list() == ["phone-of-ann"]

    forget(expired, user_id="ann-4711")
    everything = text_of(expired.folder / "warehouse")
    assert [word for word in ("of-ann", "ann-4711", "ann@", "ann%40") if word in everything] == []
    assert rows(expired, "profiles", "client_id", "profile_id", "ids.user_id") == [
        ("family-tablet", "family-tablet", ["bob-0815"]),
        ("old", "old", []),
    ]
    assert "https://x.test/?friend=" in expired.table("sessions")["entry_url"]
    expired.run(hit("laptop", 4, ids__user_id="bob-0815"), hit("phone-of-ann", 4))
    assert ("laptop", "family-tablet") in rows(expired, "profiles", "client_id", "profile_id")
    assert (ledger_of(expired).erased, verify(expired.store, print)) == (1, [])


@pytest.mark.parametrize("lost", [["state.json"], ["state.json", "archive/manifest.json"]])
def test_a_repair_keeps_expired_days(expired, built, lost):
    for name in lost:
        (expired.folder / "warehouse" / name).unlink()
    repair(expired.store, print)
    expired.run()
    assert_same_tables(expired, built, LASTING)
    assert (list(expired.plan().expired), verify(expired.store, print)) == ([day(1), day(2)], [])


def test_a_lost_table_stops_the_build_and_a_backup_brings_back_nobody_forgotten(expired, built):
    forget(expired, "old")
    warehouse, after = expired.folder / "warehouse", in_view(expired)
    shutil.rmtree(warehouse / "user_history" / str(day(1)))
    assert "put it back from a backup" in verify(expired.store, print)[0]
    with pytest.raises(StoreError, match="old users would count as new"):
        expired.run(hit("new", 3))
    corrections.withdraw(expired.store, list(expired.store.state.read().deliveries)[1:], print)
    assert repair(expired.store, print)[-1].startswith("Lost: rows of user_history")
    assert "user_history has lost rows" in notices(expired, Reach.ANSWERS)

    for table in ("user_history", "hits"):
        place = f"{table}/{day(1)}"
        shutil.copytree(built.folder / "warehouse" / place, warehouse / place, dirs_exist_ok=True)
    repair(expired.store, print)
    expired.run()
    assert (in_view(expired), notices(expired)) == (after, "")


def test_migrate_takes_expired_days_along(expired, tmp_path):
    new = Project(tmp_path / "new", load=STITCHING)
    migrate(expired.store, new.store, print)
    assert_same_tables(new, expired)
    assert (new.plan().has_work, ledger_of(new)) == (False, ledger_of(expired))


def test_a_users_table_keeps_its_expired_days(project, cli):
    def declare(factor, dtype="Int64"):
        (project.folder / "own.py").write_text(OWN_TABLE.format(factor=factor, dtype=dtype))
        configure(project, tables=["own.py"])
        project.run()

    declare(1)
    let_expire(project)
    declare(10)
    forget(project, "phone-of-ann")
    assert rows(project, "counted", "submission_date", "number") == [(1, 1), (2, 1), (2, 2), (3, 10)]
    with pytest.raises(ConfigError, match="Give it another name"):
        declare(10, "String")

    configure(project)
    assert "nothing can rebuild: counted" in cli("run").err
    with pytest.raises(UsageError, match="Declare it again"):
        forget(project, "old")
    assert (project.folder / "warehouse" / "counted").exists()
    cli("run", "--yes")
    assert not (project.folder / "warehouse" / "counted").exists()


def test_a_table_that_is_set_to_expire_later_loses_its_expired_days_once_confirmed(project, cli):
    def declare(options, first_kept):
        text = OWN_TABLE.format(factor=1, dtype="Int64").replace("reads=", f"{options}reads=")
        (project.folder / "own.py").write_text(text)
        configure(project, first_kept, tables=["own.py"])
        project.run()

    def days_left():
        return sorted(set(rows(project, "counted", "submission_date")))

    declare("", 2)
    let_expire(project)
    declare("expires=True, ", 2)
    assert let_expire(project, is_confirmed=False, now=datetime.now(UTC) + timedelta(days=1)) == [day(2)]
    assert (days_left(), project.plan().lost_for_good) == ([1, 3], [])
    assert "days that have expired: counted" in notices(project)
    assert cli("run", "--yes").code == 0
    assert (days_left(), project.plan().lost_for_good) == ([3], [])
    assert "counted" not in notices(project)


def test_forget_reaches_a_day_that_was_rebuilt_and_expired_while_its_table_was_not_declared(project):
    (project.folder / "own.py").write_text(OWN_TABLE.format(factor=1, dtype="Int64"))
    configure(project, 2, tables=["own.py"])
    project.run()
    let_expire(project)
    configure(project, 2)
    project.run(hit("late", 2))
    assert let_expire(project, is_confirmed=False, now=datetime.now(UTC) + timedelta(days=1)) == [day(2)]
    configure(project, 2, tables=["own.py"])
    project.run()
    forget(project, "old")
    assert set(rows(project, "counted", "client_id")) == {"phone-of-ann", "family-tablet"}


def test_expired_days_stay_partitions_in_dagster(expired):
    from usage_platform.definitions import build_definitions

    sessions = build_definitions(expired.config, prefix=None).resolve_assets_def("sessions")
    assert sessions.partitions_def.get_first_partition_key() == str(day(1))


def test_answers_say_which_days_they_lack(expired, cli):
    lacks = "lacks the hits of 2 days, 2026-03-02 to 2026-03-03"
    assert lacks in cli("query", "SELECT COUNT(*) FROM hits_all").err
    assert lacks not in cli("query", "SELECT COUNT(*) FROM sessions").err
    history = History(expired.config)
    assert history.hits(day(1), day(3)).collect().height == 1
    assert [lacks in warning for warning in history.warnings] == [True]
    with pytest.raises(UsageError, match=lacks):
        history.require_hits(day(1), day(2))


@pytest.mark.parametrize("period", ["13", "0 days", "a year", "-1 month", "5000 years"])
def test_a_period_must_be_one(tmp_path, period):
    with pytest.raises(ConfigError, match="no period"):
        Project(tmp_path, store={"keep_raw": period})


@pytest.mark.slow
def test_a_crash_during_an_expiry_or_a_later_forget_is_mended(project, tmp_path):
    def erase(each):
        forgetting.forget(
            each.store, forgetting.find_person(each.store, [], [("user_id", "ann-4711")]), print
        )

    for number, change in enumerate([let_expire, erase]):
        crashed = []

        def keep_copy(crashed=crashed, number=number):
            folder = tmp_path / f"crash-{number}-{len(crashed)}"
            crashed.append(shutil.copytree(project.folder, folder))

        with before_each_write(keep_copy):
            change(project)
        project.run()
        after = in_view(project)
        assert len(crashed) > 5
        # Before its first write, nothing had begun.
        for folder in crashed[1::2]:
            copy = Project(folder)
            configure(copy)
            copy.run()
            let_expire(copy, is_confirmed=False)
            assert_mended(copy, after)

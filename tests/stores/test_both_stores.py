"""What every store promises. Each test runs on the local store and on BigQuery."""

import threading

import polars as pl
import pytest

from tests.core import own_tables
from tests.core.paths import REBUILD, both_paths, forced
from tests.stores.helpers import (
    EVERY_TABLE,
    STITCHED,
    ago,
    assert_same_stores,
    clients_by_day,
    day,
    people,
    staged,
)
from tests.support import hit
from usage_platform.analysis import active_users, query
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import flatten
from usage_platform.deliveries import corrections, forgetting
from usage_platform.deliveries.verification import verify
from usage_platform.store import open_store
from usage_platform.store.state import SeenFile


def profile_rows(number, *clients):
    rows = {"submission_date": [day(number)] * len(clients), "client_id": clients, "profile_id": clients}
    return pl.DataFrame(rows, {"submission_date": pl.Date, "client_id": pl.String, "profile_id": pl.String})


def test_a_new_store_is_empty_and_reading_creates_nothing(either):
    project = either()
    assert project.store.state.read().days == {}
    assert project.store.tables.files("hits") == {}
    assert project.table("sessions").schema == project.store.catalog["sessions"].dtypes
    assert not project.store.root.exists()


def test_publish_replaces_its_days_and_no_others(either):
    project = either()
    first = {day(1): profile_rows(1, "a", "b"), day(2): profile_rows(2, "c"), day(3): profile_rows(3, "d")}
    with project.store.lock(print):
        cost = project.store.tables.publish("profiles", staged(project, "profiles", first))
        again = {day(1): profile_rows(1, "e"), day(3): profile_rows(3)}
        project.store.tables.publish("profiles", staged(project, "profiles", again))
        files = project.store.tables.files("profiles", [day(1), day(3), day(9)])
        assert {each: pl.read_parquet(parts).height for each, parts in files.items()} == {
            day(1): 1,
            day(3): 0,
        }
        assert clients_by_day(project, "profiles") == [(day(1), "e"), (day(2), "c")]
        assert project.store.tables.scan("profiles", columns=["client_id"]).collect().rows() == [
            ("e",),
            ("c",),
        ]
        assert project.store.tables.scan("profiles").head(1).collect().height == 1
        assert project.store.tables.scan("profiles", [day(2)], ["client_id"]).collect().rows() == [("c",)]
        assert project.store.tables.scan("profiles", []).collect().is_empty()
        assert project.store.tables.scan("profiles").select(pl.len()).collect().item() == 2
        assert project.store.tables.scan("profiles").filter(client_id="c").head(1).collect().height == 1
        project.store.tables.drop([day(1)])
        assert day(1) not in project.store.tables.files("profiles", [day(1)])
    assert clients_by_day(project, "profiles") == [(day(2), "c")]
    assert cost.bytes_written > 0


def test_a_large_state_is_read_back_whole(either):
    project = either()
    with project.store.lock(print):
        state = project.store.state.read()
        state.files = {f"it's `{n}`\\.csv": SeenFile(size=n, modified=n / 7) for n in range(30_000)}
        project.store.state.write(state)
    assert open_store(project.config).state.read() == state


def test_a_second_writer_waits_for_the_first(either):
    project, events, waits = either(), [], threading.Event()

    def second():
        with open_store(project.config).lock(lambda note: waits.set()):
            events.append("second")

    thread = threading.Thread(target=second)
    with project.store.lock(print):
        thread.start()
        assert waits.wait(60)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


def test_tables_have_their_declared_types_and_the_views_answer(either):
    project = either(**STITCHED)
    project.run(*people(ago(9)))
    for name, table in project.store.catalog.tables.items():
        assert table.dtypes.items() <= project.table(name).schema.items(), name

    def rows(sql):
        return query(sql, project.config).rows()

    assert rows("SELECT profile_id, client_ids, ids.email FROM profiles_current ORDER BY 1") == [
        ("ann-phone", ["ann-laptop", "ann-phone"], ["ann@example.com"]),
        ("bob", ["bob"], []),
    ]
    assert rows("SELECT COUNT(DISTINCT profile_id), COUNT(*) FROM client_profiles") == [(2, 3)]
    assert rows("SELECT dau, mau FROM active_users ORDER BY submission_date") == [
        (2, 2),
        (2, 3),
        (0, 3),
        (1, 3),
    ]
    assert rows("SELECT COUNT(*), MAX(properties.plan) FROM other.place.hits_all") == [(5, "free")]
    assert rows(
        """SELECT bits28.to_string(bits), mozfun.bits28.days_since_seen(bits), bits28.range(bits, -3, 2),
          bits28.active_in_range(bits, -2, 2), bits28.from_string('101'), bits28.to_dates(bits, day),
          bits28.retention(bits, day).day_0.active_on_metric_date
        FROM (SELECT days_seen_bits AS bits, submission_date AS day FROM clients_last_seen
              WHERE client_id = 'bob' ORDER BY submission_date DESC LIMIT 1)"""
    ) == [("0" * 24 + "1001", 0, 2, False, 5, [day(ago(9)), day(ago(6))], True)]


def test_new_ids_properties_and_usage_need_no_rebuild(either):
    project = either()
    project.run(hit("a", ago(162), zebra="z"), hit("a", ago(160)))
    project.configure(
        clients={"usage": {"bought": "event = 'buy'"}, "dimensions": ["properties.apple"]},
        load={"ids": ["crm"]},
    )
    project.deliver(hit("b", ago(159), event="buy", ids__crm="7", apple="red"))
    before = project.store.state.read().days
    project.run()
    assert all(
        project.store.state.read().days[each].fingerprints == before[each].fingerprints for each in before
    )
    sql = "SELECT client_id, properties.zebra, properties.apple, ids.crm FROM hits_all ORDER BY tstamp"
    expected = [("a", "z", None, None), ("a", None, None, None), ("b", None, "red", "7")]
    assert query(sql, project.config).rows() == expected
    with pytest.raises(UsageError, match="built without `apple`"):
        active_users(by="apple", config=project.config)
    assert project.table("clients_daily").sort("submission_date")["used_bought"].to_list() == [
        None,
        None,
        True,
    ]
    assert query("SELECT ids.crm FROM profiles_current WHERE profile_id = 'b'", project.config).rows() == [
        (["7"],)
    ]


def test_hits_move_as_they_age_and_late_hits_follow_them(either):
    project = either()
    project.run(hit("old", ago(161)), hit("edge", ago(160)), hit("new", ago(159)))
    assert clients_by_day(project, "hits_longterm") == [(day(ago(161)), "old")]
    with project.store.lock(print):
        assert project.store.tables.age_hits(day(ago(159))) == [day(ago(160))]
        assert project.store.tables.age_hits(day(ago(159))) == []
    assert clients_by_day(project, "hits") == [(day(ago(159)), "new")]
    # The state has not heard of this move, as after a crash.
    project.run(hit("late", ago(161)), hit("later", ago(160)))
    everyone = ["late", "old", "edge", "later", "new"]
    assert [client for _, client in clients_by_day(project, "hits_all")] == everyone
    assert [client for _, client in clients_by_day(project, "hits_longterm")][:2] == ["late", "old"]
    spanning = project.store.tables.scan("hits_all", [day(ago(161)), day(ago(159))], ["client_id"]).collect()
    assert sorted(spanning["client_id"]) == ["late", "new", "old"]


@both_paths
def test_late_hits_and_a_publish_that_fails_halfway_end_in_the_clean_tables(either, local, path):
    project, clean, first = either(**STITCHED), local(**STITCHED), ago(162)
    failing = "clients_daily"
    late = [hit("cy", first + 1, ids__email="ann@example.com"), hit("bob", first + 4, "00:05")]
    project.run(*people(first))
    method = "publish" if path == REBUILD else "publish_patches"
    before, publish = clients_by_day(project, failing), getattr(project.store.tables, method)

    def fail(table, *rest):
        if table == failing:
            raise OSError("cut off")
        return publish(table, *rest)

    setattr(project.store.tables, method, fail)
    with forced(path), pytest.raises(OSError, match="cut off"):
        project.run(*late)
    assert clients_by_day(project, failing) == before
    setattr(project.store.tables, method, publish)
    project.run()
    clean.run(*people(first), *late)
    assert_same_stores(project, clean)


@both_paths
@pytest.mark.slow
def test_late_hits_merge_profiles_and_fill_retention_and_a_withdrawal_undoes_it(either, local, path):
    settings = STITCHED | {"retention": {"weeks": 1}, "tables": [own_tables.__file__]}
    project, clean, first = either(**settings), local(**settings), ago(162)
    hits = [*people(first), hit(None, first), hit("bob", first + 13, plan="paid")]
    late = [
        hit("bob", first, "23:55", ids__email="ann@example.com"),
        hit("cy", first, plan="paid"),
        hit("cy", first + 8),
        hit(None, first, "13:00"),
    ]
    for each in (project, clean):
        each.run(*hits)
    files = [each.deliver(*late) for each in (project, clean)]
    tables = [name for name in project.store.tables.stored if name != "raw_hits"]
    with forced(REBUILD):
        clean.run()
    with forced(path) as taken:
        project.run()
    assert_same_stores(project, clean, [*tables, "raw_hits"])
    for each, file, its_path in zip((project, clean), files, (path, REBUILD), strict=True):
        found = corrections.find_deliveries(each.config, each.store.state.read(), [file.name])
        corrections.withdraw(each.store, found, print)
        with forced(its_path) as again:
            each.run()
        assert (taken, again) == ([path], [its_path])
    assert_same_stores(project, clean, [*tables, "raw_hits"])
    assert verify(project.store, print) == []


def test_withdraw_redo_and_reset(either, local):
    project, first = either(), ago(161)
    kept = [hit("a", first, "23:00"), hit("bot", first + 1)]
    project.deliver(*kept)
    wrong = project.deliver(hit("wrong", first - 2), hit("wrong", first + 3))
    project.run()
    found = corrections.find_deliveries(project.config, project.store.state.read(), [wrong.name])
    corrections.withdraw(project.store, found, print)
    transforms = [{"field": "client_id", "values": ["bot"]}]
    project.configure(transforms=transforms)
    corrections.redo(project.store, day(first), print)
    project.run()
    assert clients_by_day(project, "hits_all") == [(day(first), "a")]
    assert clients_by_day(project, "trash") == [(day(first + 1), "bot")]

    clean = local(timezone="Pacific/Kiritimati")
    clean.run(*kept)
    project.configure(timezone="Pacific/Kiritimati")
    corrections.reset(project.store, print)
    assert project.table("hits_all").is_empty()
    project.run()
    assert_same_stores(project, clean)


@both_paths
def test_forget_leaves_nothing_in_the_tables_or_the_folder(either, path):
    project = either(**STITCHED)
    project.run(
        *people(ago(162)), *(hit("cy", ago(n), ids__email="cy@example.com", plan="paid") for n in (162, 161))
    )
    person = forgetting.find_person(project.store, [], [("email", "ann@example.com")])
    forgetting.forget(project.store, person, print)
    with forced(path) as taken:
        project.run()
    assert taken == [path]
    files = list(project.store.root.rglob("*.parquet"))
    frames = [*map(project.table, EVERY_TABLE), *(flatten(pl.read_parquet(str(file))) for file in files)]
    text = "".join(frame.write_json() for frame in frames) + project.store.state.read().model_dump_json()
    assert files
    assert "bob" in text
    assert "ann-" not in text
    assert "ann@" not in text

"""What only the BigQuery store has to get right: requests, failures, the lease and others' tables."""

import shutil
import time
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from tests.stores.conftest import REAL_PROJECT
from tests.stores.helpers import (
    STITCHED,
    ago,
    assert_same_stores,
    clients_by_day,
    day,
    people,
    staged,
)
from tests.support import at, hit
from usage_platform.analysis.sql import query
from usage_platform.core.errors import StoreError, UsageError
from usage_platform.store import open_store

pytestmark = pytest.mark.bigquery


def hits_of(*numbers, client="a"):
    """One hit a day, with few of a hit's columns."""
    rows = {n: {"submission_date": day(n), "tstamp": at(n), "client_id": client} for n in numbers}
    return {day(n): pl.DataFrame([row]) for n, row in rows.items()}


def publish(project, table, days):
    return project.store.tables.publish(table, staged(project, table, days))


def test_a_view_makes_way_for_a_table_of_its_name(remote, client):
    from google.cloud import bigquery

    project = remote()
    dataset = project.store.tables.dataset.id
    client.create_table(bigquery.Table(f"{dataset}.page_views", [bigquery.SchemaField("theirs", "STRING")]))
    project.run(hit("a", ago(3), event="pageview"))
    assert query("SELECT client_id FROM page_views", project.config).item() == "a"
    assert [field.name for field in client.get_table(f"{dataset}.page_views").schema] == ["theirs"]
    assert client.get_table(f"{dataset}.usage_platform_page_views").labels


def test_tables_are_laid_out_and_loaded_as_bigquery_needs(remote, client, wire):
    import pyarrow.parquet as pq

    uploads = []
    wire.before = lambda request: (
        request.call == "load_table_from_file" and uploads.append(pq.read_schema(request.arguments[0].name))
    )
    names = {"table_id": "hits3_1", "table_id_longterm": "old-hits", "table_id_trash": "trash3"}
    names |= {"table_id_user_history": "history", "table_id_profiles": "people"}
    project = remote(load=names | STITCHED["load"])
    project.run(*people(ago(162)))

    layouts = {}
    for name in (*names.values(), "sessions", "rejected"):
        table = client.get_table(f"{project.store.tables.dataset.id}.{name}")
        parts = table.time_partitioning
        layouts[name] = parts and (parts.type_, parts.field, table.clustering_fields[-1], table.num_rows)
    assert layouts == {
        "hits3_1": ("HOUR", "tstamp", "client_id", 1),
        "old-hits": ("DAY", "submission_date", "client_id", 4),
        "trash3": ("DAY", "submission_date", "client_id", 1),
        "history": ("DAY", "submission_date", "client_id", 5),
        "people": ("DAY", "submission_date", "client_id", 3),
        "sessions": ("DAY", "session_date", "client_id", 4),
        "rejected": None,
    }
    fields = {field.name: field for field in client.get_table(project.path("hits")).schema}
    assert fields["page"].fields[0].fields[0].description == "The page's address."
    assert query("SELECT COUNT(*) FROM hits3_1", project.config).item() == 1
    with pytest.raises(UsageError, match=r"the query failed.*nonsense"):
        query("SELECT nonsense FROM hits", project.config)
    assert wire.of("query")[-1].arguments[1].connection_properties[0].value == "UTC"

    # The emulator would let each of the following pass if it were wrong.
    for load, upload in zip(wire.of("load_table_from_file"), uploads, strict=True):
        target, settings = load.arguments[1], load.options["job_config"]
        assert "$" not in target.table_id
        if "staging" in target.table_id:
            assert timedelta(0) < target.expires - datetime.now(UTC) <= timedelta(days=1)
        assert settings.parquet_options.enable_list_inference
        assert [field.name for field in settings.schema] == upload.names
        lists = {field.name for field in upload if "list" in str(field.type).partition("<")[0]}
        assert all(
            each.mode == ("REPEATED" if each.name in lists else "NULLABLE") for each in settings.schema
        )
        assert {str(field.type) for field in upload if not field.type.num_fields} <= {
            *(
                "large_string",
                "string_view",
                "bool",
                "int64",
                "double",
                "date32[day]",
                "timestamp[us, tz=UTC]",
            )
        }
    assert not [each for each in wire.of("delete_table") if "$" in str(each.arguments[0])]
    patched = {each.arguments[0].table_id: each.arguments[0].schema for each in wire.of("update_table")}
    assert [field.name for field in patched["hits3_1"][-2:]] == ["ids", "properties"]
    assert patched["hits3_1"] == patched["old-hits"]
    assert not [sql for sql in wire.sql() if str(day(ago(162))) in sql or "ann-" in sql]

    wire.requests.clear()
    chosen = project.store.tables.scan("hits_all", [day(ago(159))]).select(pl.col("page").struct.field("url"))
    assert chosen.collect().height == 1
    assert [read.table.rpartition("/")[2] for read in wire.reads()] == ["hits3_1", "old-hits"]
    for read in wire.reads():
        assert set(read.read_options.selected_fields) == {"submission_date", "page"}
        assert (
            f"BETWEEN DATE '{day(ago(159))}' AND DATE '{day(ago(159))}'" in read.read_options.row_restriction
        )
    assert "tstamp >= TIMESTAMP" in wire.reads()[0].read_options.row_restriction
    assert not [
        each for each in client.list_tables(project.store.tables.dataset.id) if "staging" in each.table_id
    ]


def test_a_year_takes_few_jobs_each_within_the_partition_quota(remote, wire):
    project = remote()
    with project.store.lock(print):
        wire.requests.clear()
        publish(project, "hits", hits_of(*range(ago(364), ago(-1))))
        assert len(wire.of("load_table_from_file")) == len(wire.sql("INSERT")) == 4
        assert len(project.store.tables.age_hits(day(ago(-1)))) == 161
    for request in wire.of("query"):
        if "BEGIN" in request.sql:
            values = {each.name: each.value for each in request.arguments[1].query_parameters}
            assert values["until"] - values["since"] < timedelta(hours=4000)
            assert int(request.arguments[1].job_timeout_ms) < 1000 * project.config.store.lease_seconds
    assert project.table("hits_longterm")["submission_date"].sort().to_list() == [
        day(n) for n in range(ago(364), ago(-1))
    ]
    assert project.table("hits").is_empty()


def test_failures_keep_the_old_day_and_passing_ones_are_retried(remote, wire):
    from google.api_core import exceptions

    project, recent = remote(), ago(5)
    refused = exceptions.BadRequest("no", errors=[{"reason": "invalid", "message": "Bad file."}])
    denied = exceptions.Forbidden(
        "no", errors=[{"reason": "accessDenied", "message": "Access Denied: Table"}]
    )
    limited = exceptions.Forbidden("no", errors=[{"reason": "rateLimitExceeded"}])
    clash = exceptions.BadRequest("Could not serialize access to table", errors=[{"reason": "invalidQuery"}])

    def is_load(request):
        return request.call == "load_table_from_file"

    def is_write(request):
        return "MERGE" in request.sql

    with project.store.lock(print):
        publish(project, "trash", hits_of(recent, client="old"))
        for test, error, message in (
            (is_load, refused, "Bad file"),
            (is_write, denied, "bigquery.dataEditor"),
        ):
            wire.fail(test, error)
            with pytest.raises(StoreError, match=f"Cannot publish trash: .*{message}"):
                publish(project, "trash", hits_of(recent, client="new"))
        with pytest.raises(StoreError, match="a row of another day"):
            publish(project, "trash", {day(recent): hits_of(recent + 1)[day(recent + 1)]})
        gaps = pl.DataFrame({"submission_date": [day(recent)], "ids.email": [["a", None]]})
        with pytest.raises(StoreError, match="a null in the list"):
            publish(project, "profiles", {day(recent): gaps})
        assert clients_by_day(project, "trash") == [(day(recent), "old")]
        wire.fail(lambda request: request.call == "create_read_session", exceptions.PermissionDenied("no"))
        with pytest.raises(StoreError, match=r"^Cannot read trash: .*readSessionUser"):
            project.table("trash")

        # With `after`, the work was done but its answer lost.
        for number, (test, error, after) in enumerate(
            [
                (is_load, exceptions.InternalServerError("oops"), True),
                (is_write, limited, False),
                (is_write, clash, False),
                (is_write, ConnectionError(), True),
            ]
        ):
            left = wire.fail(test, error, after=after)
            publish(project, "trash", hits_of(recent, client=str(number)))
            assert not left
            assert clients_by_day(project, "trash") == [(day(recent), str(number))]


def test_no_hit_is_lost_or_doubled_when_a_move_is_cut_short(remote, wire, monkeypatch):
    from tests.stores.wire import Killed
    from usage_platform.store.bigquery import spans

    project, numbers = remote(), (ago(12), ago(10), ago(8))
    everything = [(day(n), "a") for n in numbers]

    def through_the_view():
        return query("SELECT submission_date, client_id FROM hits_all ORDER BY 1", project.config).rows()

    with project.store.lock(print):
        publish(project, "hits", hits_of(*numbers))
        with monkeypatch.context() as patch:
            patch.setattr(spans, "delete", lambda table: "SELECT ERROR('cut short')")
            with pytest.raises(StoreError, match="cut short"):
                project.store.tables.age_hits(day(ago(9)))
        assert through_the_view() == everything
        wire.fail(lambda request: "BEGIN" in request.sql, Killed(), after=True)
        with pytest.raises(Killed):
            project.store.tables.age_hits(day(ago(9)))
        assert through_the_view() == everything

        # A reader that has seen `hits` before a move finds the same day again in `hits_longterm`.
        moves = []
        wire.before = lambda request: (
            request.call == "create_read_session"
            and request.options["read_session"].table.endswith("longterm")
            and moves.append(project.store.tables.age_hits(day(ago(9))))
        )
        assert clients_by_day(project, "hits_all") == everything
        assert moves == [[day(ago(10))]]


def test_a_daily_run_reads_nothing_back_and_a_fresh_container_carries_on(remote, local, wire):
    project, clean, first = remote(**STITCHED), local(**STITCHED), ago(30)
    days = [
        people(first),
        [hit("bob", first + 4, "00:10"), hit("cy", first + 4, "23:59", ids__email="ann@example.com")],
        [hit("cy", first + 5, "00:01"), hit("di", first + 5, ids__email="di@example.com")],
        [hit("di", first + 20), hit("ed", first + 20, ids__email="di@example.com")],
    ]
    project.run(*days[0])
    wire.requests.clear()
    project.run(*days[1])
    assert wire.reads() == []
    # The figures of docs/bigquery.md.
    assert len(wire.of("query")) <= 39
    assert len(wire.of("load_table_from_file")) <= 17

    fresh = remote(beside=project, **STITCHED)
    fresh.deliver(*days[2]).rename(fresh.folder / "inbox" / "more.ndjson")
    fresh.run()
    # One read for each table that a day looks back at.
    assert len(wire.reads()) == 10
    # The first folder's mirror is now out of date.
    project.run(*days[3])
    clean.run(*(each for hits in days for each in hits))
    assert_same_stores(project, clean)
    assert len(list((project.store.root / "mirror" / "clients_last_seen").iterdir())) == 8


def test_a_crash_leaves_no_outdated_day_in_the_mirror(remote, wire):
    from tests.stores.wire import Killed

    project = remote()
    with project.store.lock(print):
        publish(project, "user_history", {day(1): hits_of(1, client="old")[day(1)].drop("tstamp")})
        wire.fail(lambda request: "MERGE" in request.sql, Killed(), after=True)
        with pytest.raises(Killed):
            publish(project, "user_history", {day(1): hits_of(1, client="new")[day(1)].drop("tstamp")})
    with project.store.lock(print):
        (files,) = project.store.tables.files("user_history", [day(1)]).values()
        assert pl.read_parquet(files).select("client_id", "sample_id").schema["sample_id"] == pl.Int32
        assert pl.read_parquet(files)["client_id"].to_list() == ["new"]


def test_a_lease_outlives_its_term_only_while_its_holder_runs(remote, client, monkeypatch):
    from usage_platform.store.bigquery.lease import Lease

    project = remote()
    with project.store.lock(print):
        publish(project, "trash", hits_of(1, client="old"))
    project.configure(store={"lease_seconds": (term := 60 if REAL_PROJECT else 6)})
    other, notes = remote(beside=project).store, []

    def give_up(note):
        raise TimeoutError(note)

    with project.store.lock(print):
        time.sleep(term + 1)
        with pytest.raises(TimeoutError, match="Another run is writing"), other.lock(give_up):
            pass

    # As in a container that was frozen or killed.
    monkeypatch.setattr(Lease, "_keep", lambda self, done: None)
    with project.store.lock(print), other.lock(notes.append):
        state = project.store.state.read()
        for write in (
            lambda: publish(project, "trash", hits_of(1, client="new")),
            lambda: project.store.state.write(state.model_copy(update={"timezone": "CET"})),
            lambda: project.store.tables.drop([day(1)]),
            lambda: project.store.clear_staging(),
        ):
            with pytest.raises(StoreError, match="another run took it"):
                write()
    assert len(notes) == 1
    assert project.store.state.read() == state
    assert clients_by_day(project, "trash") == [(day(1), "old")]


@pytest.mark.parametrize("name", ["hits", "usage_platform_state"])
def test_a_table_of_others_is_left_alone(remote, client, name):
    project = remote()
    client.query_and_wait(f"CREATE TABLE `{project.path(name)}` AS SELECT 1 AS theirs")
    with pytest.raises(StoreError, match=rf"{name} exists and was not made by usage-platform.*source\.table"):
        project.run(hit("a"))
    assert [table.table_id for table in client.list_tables(project.store.tables.dataset.id)] == [name]
    assert [dict(row) for row in client.list_rows(project.path(name))] == [{"theirs": 1}]


def test_a_missing_or_expiring_dataset_is_told_its_mend(remote, client):
    project = remote()
    with pytest.raises(StoreError, match="does not exist yet"):
        query("SELECT * FROM hits", project.config)
    dataset = client.get_dataset(project.store.tables.dataset.id)
    dataset.default_partition_expiration_ms = 60 * 86_400_000
    client.update_dataset(dataset, ["default_partition_expiration_ms"])
    with pytest.raises(StoreError, match="Remove the dataset's default expiration"):
        project.run(hit("a"))
    client.delete_dataset(dataset)
    for use in (project.run, project.store.state.read):
        with pytest.raises(StoreError, match="bq mk --dataset"):
            use()


def test_changes_made_behind_the_stores_back_are_repaired_or_refused(remote, local, client):
    project, first = remote(), ago(9)
    project.run(hit("a", first))
    client.delete_table(project.path("clients_daily"))
    assert project.plan().stale == [day(first)]
    project.run()
    assert clients_by_day(project, "clients_daily") == [(day(first), "a")]

    client.query_and_wait(f"DELETE FROM `{project.path('user_history')}` WHERE TRUE")
    shutil.rmtree(project.store.root / "mirror")
    with pytest.raises(StoreError, match=f"has 0 rows on .* redo {day(first)}"):
        project.run(hit("a", first + 1))

    project.configure(load={"table_id": "renamed"})
    with pytest.raises(StoreError, match="the settings call it renamed"):
        project.run()
    project.configure()
    client.delete_table(project.path("usage_platform_state"))
    with pytest.raises(StoreError, match="but no usage_platform_state"):
        project.run()

    # Another store's run would delete the archive, since its state does not list it.
    on_disk = local()
    on_disk.run(hit("a"))
    for owner in (project, on_disk):
        archived = set(owner.store.root.rglob("archive/*/*"))
        config = remote(store={"path": str(owner.store.root)}).config
        with pytest.raises(StoreError, match="belongs to another store"), open_store(config).lock(print):
            pass
        assert set(owner.store.root.rglob("archive/*/*")) == archived != set()


@pytest.mark.parametrize(
    "sql", ["SELECT x::string FROM t", "SELECT list_sum([x]) FROM t", "SELECT x AS y, y + 1 FROM t"]
)
def test_the_analyzer_refuses_what_the_emulator_lets_pass(sql):
    from google.cloud.bigquery import SchemaField
    from zetasql.core.exceptions import ZetaSQLError

    from tests.stores.googlesql import analyze

    tables = {"t": [SchemaField("x", "INTEGER")]}
    analyze("SELECT x FROM t WHERE x = @x", {"x": "INT64"}, tables)
    with pytest.raises(ZetaSQLError):
        analyze(sql, {}, tables)

"""`source.table`: hits from BigQuery."""

from datetime import UTC, datetime

import pytest

from tests.stores.helpers import ago, clients_by_day, day
from tests.support import at
from usage_platform.core.errors import InputError
from usage_platform.deliveries.arrivals import find_arrivals
from usage_platform.orchestration.sensing import REREAD_PAUSE, find_work

pytestmark = pytest.mark.bigquery


@pytest.fixture
def raw(client, new_dataset):
    """Runs a statement, in which `raw.` is a collector's dataset."""

    def run(sql):
        client.query_and_wait(sql.replace("raw.", f"{run.id}."))

    run.id = f"{client.project}.{new_dataset()}"
    return run


def values(*rows):
    return ", ".join(f"('{name}', {f'TIMESTAMP {str(when)!r}' if when else 'NULL'})" for name, when in rows)


def reading(make, raw, table, **settings):
    source = {"table": f"{raw.id}.{table}"} | settings.pop("source", {})
    return make(source=source, load={"project_id": raw.id.split(".")[0]}, **settings)


def news(project):
    return [
        each.name.rpartition(".")[2] for each in find_arrivals(project.config, project.store.state.read())
    ]


def test_a_changed_partition_replaces_its_delivery(either, raw, wire):
    raw(
        "CREATE TABLE `raw.hits` (client_id STRING, tstamp TIMESTAMP) "
        "PARTITION BY TIMESTAMP_TRUNC(tstamp, HOUR)"
    )
    first = ago(3)
    rows = [
        ("early", at(first - 5)),
        ("a", at(first, "00:00")),
        ("b", at(first, "23:59")),
        ("c", at(first + 1)),
    ]
    raw(f"INSERT `raw.hits` VALUES {values(*rows, ('timeless', None), ('today', at(ago(0), '00:00')))}")
    project = reading(either, raw, "hits", first_day=day(first))
    assert news(project) == [f"hits${day(first):%Y%m%d}", f"hits${day(first + 1):%Y%m%d}", "hits$__NULL__"]
    assert wire.reads() == []
    assert all("INFORMATION_SCHEMA" in sql for sql in wire.sql())
    project.run()
    assert news(project) == []

    raw("UPDATE `raw.hits` SET client_id = 'd' WHERE client_id = 'c'")
    wire.requests.clear()
    assert list(project.run().taken.values()) == [1]
    assert len([read for read in wire.reads() if raw.id.split(".")[1] in read.table]) == 1
    assert clients_by_day(project, "hits_all") == [
        (day(first), "a"),
        (day(first), "b"),
        (day(first + 1), "d"),
    ]
    assert project.table("rejected").height == 1


@pytest.mark.parametrize(
    ("column", "partitioning", "deliveries"),
    [
        ("DATE(tstamp)", "", 1),
        ("DATE(tstamp)", "PARTITION BY part", 3),
        ("DATETIME(tstamp)", "PARTITION BY DATETIME_TRUNC(part, MONTH)", 3),
        ("tstamp", "PARTITION BY TIMESTAMP_TRUNC(part, YEAR)", 2),
        # It tells nothing of a hit's day, so `first_day` rules out none of its partitions.
        ("DATE '2001-01-01'", "PARTITION BY part", 1),
    ],
)
def test_every_row_is_in_exactly_one_delivery(local, raw, column, partitioning, deliveries):
    rows = values(("a", at(30, "23:59")), ("b", at(31, "00:00")), ("c", "1901-01-01 00:00:00+00"))
    rows = f"UNNEST(ARRAY<STRUCT<client_id STRING, tstamp TIMESTAMP>>[{rows}])"
    raw(f"CREATE TABLE `raw.hits` {partitioning} AS SELECT client_id, tstamp, {column} AS part FROM {rows}")
    project = reading(local, raw, "hits", first_day=day(30))
    taken = project.run().taken
    assert (len(taken), sum(taken.values())) == (deliveries, 3)
    assert clients_by_day(project, "hits_all") == [(day(30), "a"), (day(31), "b")]
    raw("INSERT `raw.hits` SELECT 'd', tstamp, part FROM `raw.hits` WHERE client_id = 'b'")
    assert len(news(project)) == 1
    state, now = project.store.state.read(), datetime.now(UTC)
    for moment, reasons in ((now, []), (now + REREAD_PAUSE, ["take in new deliveries (1)"])):
        assert find_work(project.store, state, project.plan(), moment, 0).reasons == reasons


def ga4_shard(raw, kind, number, client):
    raw(
        f"""CREATE TABLE `raw.events_{kind}{day(number):%Y%m%d}` AS SELECT
        {int(at(number).timestamp() * 1e6)} AS event_timestamp, 'page_view' AS event_name,
        '{client}' AS user_pseudo_id, STRUCT('Germany' AS country) AS geo, {not kind} AS is_active_user,
        [STRUCT('page_location' AS key, STRUCT('https://example.com/' AS string_value) AS value)]
          AS event_params"""
    )


def test_a_ga4_export_is_read_by_shard_and_a_final_table_hides_the_days_others(local, raw):
    for kind, number in (("", -9), ("", 1), ("", 2), ("intraday_", 2), ("fresh_", 3)):
        ga4_shard(raw, kind, number, f"{kind}c{number}")
    raw(f"CREATE TABLE `raw.events_{day(4):%Y%m%d}` (event_timestamp INT64, user_pseudo_id STRING)")
    project = reading(local, raw, "events_*", source={"format": "ga4"}, first_day=day(1))
    assert list(project.run().taken.values()) == [1, 1, 0]
    assert news(project) == []
    hits = project.table("hits_all").select("client_id", "event", "page.url.raw").sort("client_id")
    assert hits.rows() == [(name, "pageview", "https://example.com/") for name in ("c1", "c2")]


def test_intraday_tables_are_read_until_a_final_one_replaces_them(local, raw):
    for number in (1, 2):
        ga4_shard(raw, "intraday_", number, "streamed")
    project = reading(local, raw, "events_*", source={"format": "ga4"})
    project.run()
    assert clients_by_day(project, "clients_daily") == [(day(1), "streamed"), (day(2), "streamed")]
    ga4_shard(raw, "", 2, "final")
    project.run()
    assert clients_by_day(project, "hits_all") == [(day(1), "streamed"), (day(2), "final")]


def test_every_type_of_column_becomes_a_property(local, raw):
    raw(
        f"""CREATE TABLE `raw.hits` AS SELECT 7 AS client_id, DATETIME '{day(1)} 12:00:00' AS tstamp,
        NUMERIC '1.25' AS revenue, BIGNUMERIC '2' AS big, JSON '{{"a":1}}' AS extra,
        TIME '01:02:03' AS clock"""
    )
    project = reading(local, raw, "hits")
    project.run()
    (row,) = project.table("hits_all").to_dicts()
    assert (row["client_id"], row["tstamp"], row["revenue"]) == ("7", at(1), 1.25)
    assert (float(row["properties.big"]), row["properties.extra"]) == (2, '{"a":1}')
    assert row["properties.clock"].startswith("01:02:03")


def test_a_wrong_table_is_told_its_mend(local, raw, wire):
    raw("CREATE TABLE `raw.nameless` AS SELECT CURRENT_TIMESTAMP() AS tstamp")
    raw("CREATE VIEW `raw.seen` AS SELECT * FROM `raw.nameless`")
    mends = {"seen": "is a view", "absent": r"Check .*source\.table", "events_*": "such as events_20260131"}
    for table, mend in mends.items():
        with pytest.raises(InputError, match=mend):
            reading(local, raw, table).run()
    assert wire.reads() == []
    (problem,) = reading(local, raw, "nameless").run().unreadable.values()
    assert "client_id" in problem


def test_streamed_and_ingestion_time_rows_which_the_emulator_lacks(local, raw, wire, monkeypatch):
    """The metadata is made up after Google's reference, and the test looks at the request."""
    from google.cloud import bigquery

    from tests.stores.googlesql import analyze
    from usage_platform.store.bigquery.source import SourceTable

    project = reading(local, raw, "hits")
    source = SourceTable(project.config.sources[0], project.config)
    table = bigquery.Table(f"{raw.id}.hits", [bigquery.SchemaField("tstamp", "TIMESTAMP")])
    described = table.to_api_repr() | {"type": "TABLE", "numRows": "0"}
    monkeypatch.setattr(
        source.connection.client, "get_table", lambda path: bigquery.Table.from_api_repr(described)
    )
    before = source.versions()
    described["streamingBuffer"] = {"estimatedRows": "5", "oldestEntryTime": "1772445600000"}
    assert source.versions() != before

    described["timePartitioning"] = {"type": "DAY"}
    listed = (
        "SELECT * FROM UNNEST(['20260302', '__UNPARTITIONED__', '__STREAMING_UNPARTITIONED__']) partition_id"
    )
    run, conditions = source.connection.run, []
    monkeypatch.setattr(source.connection, "run", lambda sql, parameters: run(listed))
    monkeypatch.setattr(source.connection, "read", lambda *request: conditions.append(request[2]) or iter(()))
    (name,) = source.versions()
    assert source.download(name, project.folder) == []
    assert conditions == [
        "`_PARTITIONTIME` >= TIMESTAMP '2026-03-02 00:00:00+00:00' "
        "AND `_PARTITIONTIME` < TIMESTAMP '2026-03-03 00:00:00+00:00'"
    ]
    analyze(
        f"SELECT 1 FROM t WHERE {conditions[0]}",
        {},
        {"t": [bigquery.SchemaField("_PARTITIONTIME", "TIMESTAMP")]},
    )

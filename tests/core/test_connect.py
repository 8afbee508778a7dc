"""The file of `connect`, opened with plain DuckDB."""

import shutil
import subprocess
from datetime import date

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.stores import emulator
from tests.support import Project, hit
from usage_platform.analysis import query
from usage_platform.analysis.statement import table_names
from usage_platform.core.hit import flatten
from usage_platform.sql.macros import MACROS
from usage_platform.tables.views import VIEWS

SETTINGS = {
    "timezone": "Asia/Tokyo",
    "load": {"stitching": [{"key": "user_id"}], "ids": ["user_id"], "table_id": "hits3"},
    "accounts": {"key": "account_id"},
}
PAGE = {"event": "pageview", "page__url__raw": "https://example.com/a"}
CALLS = [
    "active_in_range(days_seen_bits, -6, 7)",
    "days_since_seen(days_seen_bits << 3)",
    "from_string('1011')",
    "range(days_seen_bits + 12, -3, 2)",
    "retention(days_seen_bits + 8192, submission_date)",
    "to_dates(days_seen_bits + 4, submission_date)",
    "to_string(days_seen_bits)",
]
RESULTS = ", ".join(f"bits28.{call} AS result_{number}" for number, call in enumerate(CALLS))
BITS28 = f"SELECT {RESULTS} FROM clients_last_seen ORDER BY submission_date, client_id"


@pytest.fixture
def project(tmp_path):
    # Neither a quote, a glob character nor a hive-style name in the path may matter.
    project = Project(tmp_path / "it's [a] country=XX", **SETTINGS)
    project.run(hit("a", 1, ids__user_id="ann", **PAGE), hit("a", 1, "12:05", **PAGE), hit("b", 1))
    return project


@pytest.fixture
def file(project, cli):
    assert cli("connect").code == 0
    return project.folder / "usage.duckdb"


def opened(file):
    """Read-only, in a session whose time zone is not the project's."""
    connection = duckdb.connect(file, read_only=True)
    connection.execute("SET TimeZone = 'America/Los_Angeles'")
    return connection


def comparable(rows):
    """Flat and sorted, without the columns that no row fills, which a table has only once a day has them."""
    rows = flatten(rows).with_columns(pl.selectors.datetime().dt.convert_time_zone("UTC"))
    filled = sorted(column.name for column in rows if column.null_count() < rows.height)
    return rows.select(filled).sort(pl.all()) if filled else pl.DataFrame()


def assert_same(found, expected):
    assert_frame_equal(comparable(found), comparable(expected), check_dtypes=False)


def assert_as_query(connection, project, names):
    for name in names:
        assert_same(connection.sql(f"FROM {name}").pl(), query(f"SELECT * FROM {name}", project.config))


def test_an_open_file_gives_querys_answers_while_days_are_built(project, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = [name for name in table_names(project.store.catalog) if name != "raw_hits"]
    with opened(file) as connection:
        assert connection.sql("SELECT dau FROM active_users").fetchall() == [(2,)]
        assert connection.sql("SELECT reason FROM rejected").fetchall() == []
        project.run(
            hit("c", 1, "13:00", **PAGE),
            hit("b", 2, ids__user_id="ann", ids__account_id="acme", revenue=2.5, **PAGE),
            hit("c", 2, event="pageview", properties__name="Home"),
            hit("null", 2),
            {"client_id": "d", "tstamp": "never"},
        )
        assert connection.sql("SELECT dau FROM active_users ORDER BY submission_date").fetchall() == [
            (3,),
            (2,),
        ]
        assert connection.sql("SELECT max(properties.name) FROM hits3").fetchall() == [("Home",)]
        assert_as_query(connection, project, tables)


def test_bits28_gives_querys_answers(project, file):
    assert [call.partition("(")[0] for call in CALLS] == list(MACROS)
    with opened(file) as connection:
        assert connection.sql(BITS28).pl().to_dicts() == query(BITS28, project.config).to_dicts()


@pytest.mark.slow
def test_it_keeps_nothing_of_a_forgotten_person_and_follows_expiry(project, cli):
    project.run(hit("c", 2, ids__user_id="carol4711", properties__seen_by_carol4711="1"), hit("b", 2))
    assert cli("connect").code == 0
    file = project.folder / "usage.duckdb"
    with opened(file) as connection:
        assert "carol4711" in str(connection.sql("FROM hits_all").pl().schema)
        assert cli("forget", "--id", "user_id=carol4711", "--yes").code == 0
        assert "carol4711" not in str(connection.sql("FROM hits_all").pl().to_dicts())
        project.configure(**SETTINGS, store={"keep_raw": "30 days"})
        assert cli("run", "--yes").code == 0
        assert connection.sql("SELECT count(client_id) FROM hits_all").fetchall() == [(0,)]
        assert connection.sql("SELECT count(*) FROM sessions").fetchall() == [(3,)]
    assert b"carol4711" not in file.read_bytes()
    assert cli("verify").code == 0


def test_run_rewrites_it_for_new_settings_beside_a_tool_that_has_it_open(project, file, cli):
    with opened(file) as earlier:
        load = SETTINGS["load"] | {"ids": ["user_id", "email"]}
        project.configure(**SETTINGS | {"load": load}, clients={"dimensions": ["properties.plan"]})
        project.deliver(hit("b", 2, ids__email="bo@example.com", properties__plan="pro"))
        assert cli("run").code == 0
        assert earlier.sql("SELECT max(plan) FROM sessions").fetchall() == [("pro",)]
    with opened(file) as connection:
        assert_as_query(connection, project, VIEWS)
    written = file.stat().st_ino
    assert cli("run").code == 0
    assert file.stat().st_ino == written


@pytest.mark.slow
def test_a_run_in_dagster_rewrites_it_too(project, file):
    from usage_platform.definitions import build_definitions

    project.configure(**SETTINGS | {"load": {"table_id": "events"}})
    project.deliver(hit("b", 2))
    definitions = build_definitions(project.config, prefix=None, settle_seconds=0)
    assert definitions.resolve_job_def("update").execute_in_process(partition_key="2026-03-02").success
    with opened(file) as connection:
        assert connection.sql("SELECT min(submission_date) FROM events").fetchall() == [(date(2026, 3, 2),)]


@pytest.mark.slow
def test_a_copy_of_the_project_leaves_the_originals_file_alone(project, file, cli, tmp_path):
    before = file.read_bytes()
    copy = shutil.copytree(project.folder, tmp_path / "copy")
    assert cli("run", "--config", copy / "usage.yaml").code == 0
    assert file.read_bytes() == before
    assert cli("connect", copy / "usage.duckdb", "--config", copy / "usage.yaml").code == 0
    shutil.rmtree(project.folder / "warehouse")
    with opened(copy / "usage.duckdb") as connection:
        assert connection.sql("SELECT count(*) FROM hits").fetchall() == [(3,)]


@pytest.mark.slow
def test_what_a_user_has_put_in_the_file_is_never_overwritten(project, file, cli):
    with duckdb.connect(file) as connection:
        connection.execute("CREATE TABLE mine AS SELECT 1 AS one")
    before = file.read_bytes()
    project.configure(**SETTINGS, clients={"dimensions": ["properties.plan"]})
    ran, connected = cli("run"), cli("connect")
    assert (ran.code, connected.code) == (0, 2)
    assert "usage.duckdb does not follow today's settings" in ran.err
    assert "holds what `connect` did not write" in connected.err
    assert file.read_bytes() == before


def test_refusals_name_their_cause(project, cli):
    remote = {"store": {"type": "bigquery"}, "load": {"dataset_id": "usage"}}
    for name, settings, cause in [
        ("usage.yaml", {}, "did not write"),
        ("warehouse/usage.duckdb", {}, "lies in the store. Give connect a file outside"),
        ("inbox/usage.duckdb", {}, "would take inbox/usage.duckdb for hits"),
        ("usage.duckdb", {"store": {"path": "unbuilt"}}, "nothing is built"),
        ("usage.duckdb", remote, "the dataset usage"),
    ]:
        (project.folder / "other.yaml").write_text(str(settings))
        refused = cli("connect", name, "--config", "other.yaml")
        assert refused.code == 2
        assert cause in refused.err


@pytest.mark.bigquery
def test_the_older_duckdb_of_the_emulator_reads_it(project, file):
    project.run(hit("c", 2, properties__plan="pro"))
    selects = {"bits28": BITS28} | {view: f"SELECT * FROM {view}" for view in VIEWS}
    copies = ";".join(f"COPY ({sql}) TO '{name}.parquet'" for name, sql in selects.items())
    code = "import duckdb, sys; duckdb.connect(sys.argv[1], read_only=True).execute(sys.argv[2])"
    subprocess.run([emulator.PYTHON, "-c", code, file, copies], check=True)
    for name, sql in selects.items():
        assert_same(pl.read_parquet(f"{name}.parquet"), query(sql, project.config))

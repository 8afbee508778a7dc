import csv
import io
import json
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.support import SHARED, Project, at, hit, needs_shared_data
from usage_platform.analysis.sql import query
from usage_platform.analysis.statement import check_query, table_names
from usage_platform.cli import make_app
from usage_platform.cli.output import write_frame
from usage_platform.config import Config, parse_config
from usage_platform.core.errors import StoreError, UsageError
from usage_platform.tables.catalog import Catalog

LOAD = {"table_id": "hits3_1", "stitching": [{"key": "email"}], "ids": ["email", "order"]}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    # Neither a glob character nor a hive-style name in the path may matter.
    project = Project(tmp_path_factory.mktemp("query") / "it's [a] country=XX", load=LOAD)
    project.run(
        hit("a", 1, ids__email="ann@example.com", country="NL", page__url__raw="https://example.com/a_b"),
        hit("b", 1, country="DE", page__url__raw="https://example.com/axb"),
    )
    project.run(
        hit("b", 2, ids__email="ann@example.com", ids__order="7", properties__plan="pro", country="DE"),
        hit("c", 9, revenue=2.5),
    )
    return project


@pytest.fixture
def empty(tmp_path):
    return parse_config({"load": LOAD}, tmp_path)


def rows(sql, project):
    return query(sql, project.config).rows()


def command(project, *arguments, **options):
    file = str(project.config.file)
    return CliRunner().invoke(make_app(), ["query", "--config", file, *arguments], **options)


@pytest.mark.parametrize(
    "table",
    ["hits", "HITS", "hits3_1", "`my-project.data.hits3_1`", "my-project.data.hits", "hits_all", "raw_hits"],
)
def test_a_table_answers_to_each_of_its_names(project, table):
    assert rows(f"SELECT COUNT(*), COUNT(ids.email), MAX(properties.plan) FROM {table}", project) == [
        (4, 2, "pro")
    ]


def test_fields_that_only_later_days_have_are_null_before(project):
    sql = "SELECT hits3_1.client_id, ids.`order`, country FROM data.hits3_1 ORDER BY tstamp, 1"
    assert rows(sql, project) == [("a", None, "NL"), ("b", None, "DE"), ("b", "7", "DE"), ("c", None, None)]


def test_a_with_clause_hides_a_table_only_where_bigquery_would(project):
    sql = """WITH hits AS (SELECT * FROM hits WHERE country = 'DE')
             SELECT (SELECT COUNT(*) FROM Hits), (SELECT COUNT(*) FROM data.hits)"""
    assert rows(sql, project) == [(2, 4)]


def test_client_profiles_holds_each_clients_latest_profile(project):
    assert rows("SELECT * FROM client_profiles ORDER BY 1", project) == [("a", "a"), ("b", "a"), ("c", "c")]


def test_profiles_current_gathers_a_persons_clients_and_ids(project):
    assert rows("SELECT * FROM profiles_current ORDER BY 1", project) == [
        ("a", 2, ["a", "b"], {"email": ["ann@example.com"], "order": ["7"]}),
        ("c", 1, ["c"], {"email": [], "order": []}),
    ]
    assert rows("SELECT profile_id, one FROM profiles_current p, p.ids.email one", project) == [
        ("a", "ann@example.com")
    ]


def test_active_users_counts_the_last_1_7_and_28_days(project):
    found = {day: counts for day, *counts in rows("SELECT * FROM active_users", project)}
    assert [found[at(day).date()] for day in (1, 2, 7, 8, 9)] == [
        [2, 2, 2],
        [1, 2, 2],
        [0, 2, 2],
        [0, 1, 2],
        [1, 1, 3],
    ]


@pytest.mark.parametrize("table", table_names(Catalog(Config())))
def test_an_empty_table_has_its_columns(project, empty, table):
    found = query(f"SELECT * FROM {table}", empty)
    built = query(f"SELECT * FROM {table} LIMIT 0", project.config)
    assert found.is_empty()
    assert found.width > 1
    assert set(built.columns) - set(found.columns) <= {"ids", "properties"}
    assert not (empty.directory / "warehouse").exists()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("DATE_SUB(DATE '2026-03-02', INTERVAL 1 WEEK)", date(2026, 2, 23)),
        ("DATE_ADD('2026-01-31', INTERVAL 1 MONTH)", date(2026, 2, 28)),
        ("DATE_ADD(MIN(submission_date), INTERVAL COUNT(*) DAY)", date(2026, 3, 6)),
        ("MIN(submission_date) + 1", date(2026, 3, 3)),
        ("DATE_TRUNC(MAX(submission_date), MONTH)", date(2026, 3, 1)),
        ("DATE_TRUNC(MAX(submission_date), WEEK)", date(2026, 3, 8)),
        ("DATE_TRUNC(MAX(submission_date), WEEK(MONDAY))", date(2026, 3, 9)),
        ("DATE_DIFF(MAX(submission_date), MIN(submission_date), DAY)", 8),
        ("TIMESTAMP_TRUNC(MIN(tstamp), DAY)", at(1, "00:00")),
        ("DATE(MIN(tstamp), 'Pacific/Auckland')", date(2026, 3, 3)),
        ("EXTRACT(DAYOFWEEK FROM MIN(submission_date))", 2),
        (r"COUNTIF(page.url.raw LIKE '%a\\_b')", 1),
        (r"COUNTIF(page.url.raw NOT LIKE r'%a\_b')", 1),
        (r"COUNTIF(page.url.raw LIKE ANY (r'%a\_b', 'x'))", 1),
        ("COUNTIF(ids.email = NULL)", 0),
        ("COUNTIF(revenue > 1) OVER ()", 1),
        ("MAX(NET.HOST(page.url.raw))", "example.com"),
        ("SUM(session.number) * 1000000000", 5_000_000_000),
        ("BIT_COUNT(-1) * 100", 6400),
        ("1 << 40", 2**40),
        ("[6 & 1 << 2, (6 & 1) << 2, 1 | 6 ^ 2 & 1 << 1 | 8, 1 + 1 << 2]", [4, 0, 13, 8]),
        ("(SELECT MIN(submission_date - days_since_seen) FROM clients_last_seen)", date(2026, 3, 2)),
        ("SUBSTR('abc', 0, 2) || CAST(10.0 AS STRING)", "ab10"),
        ("SAFE.PARSE_DATE('%Y', 'x')", None),
        ("ARRAY_AGG(country IGNORE NULLS ORDER BY tstamp DESC LIMIT 1)", ["DE"]),
        ("ARRAY_AGG(DISTINCT client_id ORDER BY client_id LIMIT 2)[OFFSET(1)]", "b"),
        ("(SELECT SUM((SELECT COUNT(one) FROM p.client_ids one)) FROM profiles_current p)", 3),
        ("0.1 + 0.2", 0.1 + 0.2),
        ("7 / 2", 3.5),
        ("SAFE_DIVIDE(1, 0)", None),
        ("CAST('0.123456' AS NUMERIC)", Decimal("0.123456")),
        ("CAST(2.5 AS INT64)", 3),
        ("CAST(SUM(SUM(1.25)) OVER () AS INT64)", 5),
        ("SAFE_CAST('2.5' AS INT64)", None),
        ("CAST('9007199254740993' AS INT64)", 2**53 + 1),
        ("REGEXP_EXTRACT('abc', r'\\d')", None),
        ("STRUCT(SUM(1) AS n)", {"n": 4}),
        ("[EXTRACT(WEEK FROM DATE '2027-01-02'), EXTRACT(WEEK FROM DATE '2027-01-03')]", [0, 1]),
        ("[EXTRACT(WEEK(MONDAY) FROM DATE '2027-01-03'), EXTRACT(ISOWEEK FROM DATE '2027-01-03')]", [0, 53]),
        ("EXTRACT(WEEK(SUNDAY) FROM MIN(tstamp))", 9),
        ("EXTRACT(DATE FROM MIN(tstamp) AT TIME ZONE 'Pacific/Auckland')", date(2026, 3, 3)),
        ("EXTRACT(MILLISECOND FROM TIMESTAMP '2026-03-02 10:00:03.5')", 500),
        ("EXTRACT(MICROSECOND FROM TIMESTAMP '2026-03-02 10:00:03.5')", 500_000),
        ("[UNIX_SECONDS('1970-01-01 00:00:01.9'), UNIX_MILLIS('1969-12-31 23:59:59.9999')]", [1, -1]),
        (
            "[['a', 'b'][SAFE_OFFSET(-2)], ['a', 'b'][SAFE_ORDINAL(2)], ['a'][SAFE_OFFSET(1)]]",
            [None, "b", None],
        ),
        ("[STRUCT(1 AS n)][OFFSET(0)].n", 1),
        ("SUBSTR('abc', -5, 2) || SUBSTR('abc', -1)", "abc"),
        (r"TRIM(' \ta\n') || LTRIM('\tb ') || RTRIM('c\r') || TRIM('xdx', 'x')", "ab cd"),
    ],
)
def test_answers_are_bigquerys(project, sql, expected):
    (found,) = rows(f"SELECT {sql} FROM hits LIMIT 1", project)[0]
    assert (found, type(found)) == (expected, type(expected))


def test_the_table_retention_does_not_hide_its_column_retention(empty):
    sql = "SELECT AVG(retention) FROM retention"
    assert (
        check_query(sql, Catalog(empty)).tree.sql("bigquery").endswith("FROM retention AS `retention_rows`")
    )
    assert query(sql, empty).rows() == [(None,)]
    assert query("SELECT retention.period, retention.* FROM retention", empty).is_empty()


def test_a_result_is_not_written_where_it_would_be_taken_for_hits(project):
    file = project.folder / "inbox" / "export.parquet"
    assert "for hits" in str(command(project, "SELECT * FROM hits", "-o", str(file)).exception)
    assert not file.exists()


def test_the_command_warns_of_stale_days(tmp_path):
    project = Project(tmp_path)
    project.run(hit("a", 1), hit("a", 2))
    assert command(project, "SELECT 1").stderr == ""
    state = project.store.state.read()
    state.mark_stale(at(2).date())
    project.store.state.write(state)
    assert "Stale or not built: 2026-03-03" in command(project, "SELECT 1").stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_an_error_and_no_traceback():
    with pytest.raises(UsageError, match="No space left"):
        write_frame(pl.DataFrame({"n": range(100_000)}), "parquet", Path("/dev/full"))


@pytest.mark.parametrize(
    "claim",
    [
        "FORMAT_TIMESTAMP('%F %H', noon, 'Asia/Tokyo') = '2026-03-28 21'",
        "FORMAT_TIMESTAMP('%F %H', noon) = '2026-03-28 13'",
        "PARSE_TIMESTAMP('%F %H', '2026-03-28 21', 'Asia/Tokyo') = noon",
        "PARSE_TIMESTAMP('%F %H %z', '2026-03-28 21 +0900', 'UTC') = noon",
        "DATETIME(PARSE_TIMESTAMP('%F %H', '2026-03-28 13'), 'UTC') = '2026-03-28 12:00:00'",
        "TIMESTAMP_MILLIS(UNIX_MILLIS(noon)) = noon AND TIMESTAMP_MICROS(UNIX_MICROS(noon)) = noon",
        "TIMESTAMP_ADD(noon, INTERVAL 1 DAY) = '2026-03-29 12:00:00+00'",
        "TIMESTAMP_SUB(TIMESTAMP '2026-03-30 12:00:00+00', INTERVAL 1 + 1 DAY) = noon",
        "CURRENT_DATETIME() = DATETIME(CURRENT_TIMESTAMP(), 'Europe/Amsterdam')",
        "CURRENT_TIME('Asia/Tokyo') = TIME(CURRENT_TIMESTAMP(), 'Asia/Tokyo')",
    ],
)
def test_time_zones_hold_on_the_eve_of_summer_time(tmp_path, claim):
    config = parse_config({"timezone": "Europe/Amsterdam"}, tmp_path)
    assert query(f"SELECT {claim} FROM (SELECT TIMESTAMP '2026-03-28 12:00:00+00' AS noon)", config).item()


def test_columns_are_named_as_in_bigquery(project):
    sql = "SELECT 1, page.url.raw, 2 AS x, bits28.retention(1, '2026-03-02').day_0.metric_date, 3 FROM hits"
    assert query(sql, project.config).columns == ["f0_", "raw", "x", "metric_date", "f1_"]


@pytest.mark.parametrize("timezone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_days_begin_in_the_projects_timezone(tmp_path, timezone):
    zone = ZoneInfo(timezone)
    before = datetime.now(zone).date()
    sql = "SELECT CURRENT_DATE, CURRENT_DATE(), TIMESTAMP '2026-03-02 00:00:00'"
    bare, called, midnight = query(sql, parse_config({"timezone": timezone}, tmp_path)).row(0)
    assert before <= bare == called <= datetime.now(zone).date()
    assert midnight == datetime(2026, 3, 2, tzinfo=zone)
    assert midnight.utcoffset() == timedelta(0)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("bits28.to_string(5 + (1 << 30))", "0" * 25 + "101"),
        ("mozfun.bits28.from_string(bits28.to_string(MAX(days_seen_bits)))", 384),
        ("`mozfun.bits28.days_since_seen`(12)", 2),
        ("`mozfun`.bits28.range(0x1F0, -6, 4)", 0b1110),
        ("bits28.range(1 << 30, -30, 2)", 2),
        ("bits28.active_in_range(NULL, -6, 7)", None),
        ("bits28.to_dates(5, MIN(submission_date))", [date(2026, 2, 28), date(2026, 3, 2)]),
        ("bits28.retention(1 << 6, DATE '2026-03-30').day_27.active_in_week_3", True),
        ("bits28.retention(1 << 7, DATE '2026-03-30').day_27.active_in_week_3", False),
        ("COUNTIF(bits28.days_since_seen(days_seen_bits) != days_since_seen)", 0),
        ("COUNTIF(bits28.from_string(bits28.to_string(days_seen_bits)) != days_seen_bits)", 0),
    ],
)
def test_bits28(project, sql, expected):
    assert rows(f"SELECT {sql} FROM clients_last_seen LIMIT 1", project) == [(expected,)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT bits28.retention(0x2001, DATE '2026-03-14').day_13.*",
        "SELECT r.day_13.* FROM (SELECT bits28.retention(0x2001, DATE '2026-03-14') AS r)",
    ],
)
def test_a_retention_group_unfolds_into_columns(empty, sql):
    assert query(sql, empty).row(0, named=True) == {
        "metric_date": date(2026, 3, 1),
        "active_on_metric_date": True,
        "active_in_week_0": True,
        "active_in_week_0_after_metric_date": False,
        "active_in_week_1": True,
    }


@needs_shared_data
def test_bits28_gives_mozillas_answers(empty):
    def shown(found, expected):
        if isinstance(expected, dict):
            return {key: shown(found[key], value) for key, value in expected.items()}
        return json.loads(json.dumps(found, default=str))

    cases = json.loads((SHARED / "mozilla" / "bits28_vectors.json").read_text())
    cases = [case for case in cases if case["function"].startswith("bits28.")]
    calls = [f"{case['function']}({', '.join(map(json.dumps, case['args']))})" for case in cases]
    found = query(f"SELECT {', '.join(calls)}", empty).row(0)
    assert len(cases) > 30
    assert [shown(one, case["expected"]) for one, case in zip(found, cases, strict=True)] == [
        case["expected"] for case in cases
    ]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM session", "unknown table `session`. Did you mean `sessions`.*active_users"),
        ("SELECT contry FROM sessions", "unknown column `contry`. Did you mean `country`.*entry_url"),
        ("SELECT s.contry FROM sessions s", "unknown column `contry`. Did you mean `country`"),
        ("SELECT page.uri FROM hits", "unknown column `uri`.*page.url.raw"),
        ("SELECT pag.url.raw FROM hits", "unknown column `pag.*page.url.raw"),
        ("SELECT * EXCEPT (contry) FROM hits", "unknown column `contry`"),
        ("SELECT 1 FROM hits JOIN sessions USING (client)", "unknown column `client`"),
        ("SELECT country, COUNT(*) FROM hits", "GROUP BY"),
        ("SELECT nonsense(1)", "`NONSENSE` is unknown"),
        ("SELECT MIN(submission_date) + COUNT(*) FROM hits", "DATE_ADD"),
        ("SELECT 1 / 0", "(?i)division by zero"),
        ("SELECT SPLIT('a,b')[OFFSET(2)]", "out of bounds. Use SAFE_OFFSET"),
        ("SELECT DATE_ADD(DATE '9999-12-31', INTERVAL 1 DAY)", "years 1 to 9999"),
        ("SELECT FORMAT_TIMESTAMP('%H %z', tstamp) FROM hits", "without %z"),
        ("SELECT CAST('infinity' AS DATE)", "years 1 to 9999"),
        ("SELECT bits28.since(1)", "unknown function `bits28.since`.*bits28.days_since_seen"),
        ("SELECT bits28.range(1)", r"bits28.range\(bits, start_offset, n_bits\)"),
        ("SELECT bits28.range(1, 1, 1)", "offset of 0 or less"),
        ("SELECT bits28.active_in_range(1, -2, 4)", "end on or before day 0"),
        ("SELECT bits28.from_string('12')", "1 to 28 binary digits"),
        ("SELECT * FROM hits WHERE", "cannot read the SQL near"),
        ("SELECT 'open", "never closed"),
        ("-- nothing", "not 0 statements"),
        ("SELECT " + "(" * 2000 + "1" + ")" * 2000, "nested too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_a_wrong_query_is_told_its_cause(project, sql, message):
    with pytest.raises(UsageError, match=message):
        query(sql, project.config)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM hits WHERE TRUE",
        "DROP TABLE hits",
        "CREATE TABLE copy AS SELECT * FROM hits",
        "SELECT * INTO copy FROM hits",
        "WITH gone AS (DELETE FROM hits WHERE TRUE) SELECT 1",
        "SELECT 1; DELETE FROM hits WHERE TRUE",
        "COPY hits TO 'out.csv'",
        "EXPORT DATA OPTIONS (uri = 'out.csv', format = 'CSV') AS SELECT 1",
        "SELECT * FROM read_text('usage.yaml')",
        "SELECT * FROM `usage.yaml`",
        "SELECT * FROM hits, LATERAL read_text('usage.yaml')",
    ],
)
def test_a_query_only_reads_our_tables(project, monkeypatch, sql):
    def snapshot():
        return {file: file.stat().st_mtime_ns for file in project.folder.rglob("*")}

    monkeypatch.chdir(project.folder)
    before = snapshot()
    with pytest.raises(UsageError):
        query(sql, project.config)
    assert snapshot() == before


def test_a_damaged_file_fails_only_the_queries_that_name_its_table(tmp_path):
    project = Project(tmp_path)
    project.run(hit("a"))
    (file,) = (tmp_path / "warehouse" / "sessions").rglob("*.parquet")
    file.write_text("not Parquet")
    assert rows("SELECT COUNT(*) FROM hits", project) == [(1,)]
    with pytest.raises(StoreError, match=r"sessions.*redo"):
        query("SELECT * FROM sessions", project.config)


def test_the_command_prints_a_table(project):
    result = command(project, "-", input="SELECT country, COUNT(*) AS hits FROM hits GROUP BY 1 ORDER BY 1")
    assert result.stdout.splitlines() == [
        "country  hits",
        "-------  ----",
        "NULL        1",
        "DE          2",
        "NL          1",
    ]


def test_the_format_follows_the_ending_of_the_output(project, tmp_path):
    result = command(
        project, "SELECT * FROM profiles_current ORDER BY 1", "-o", str(tmp_path / "out.parquet")
    )
    assert result.stdout == ""
    assert pl.read_parquet(tmp_path / "out.parquet")["client_ids"].to_list() == [["a", "b"], ["c"]]


def test_the_output_may_not_lie_in_the_store(project):
    result = command(project, "SELECT 1", "--output", f"{project.config.store.path}/state.json")
    assert "lies in the store" in str(result.exception)
    assert project.store.state.read().days


def test_the_command_says_when_nothing_is_built(tmp_path):
    result = command(Project(tmp_path), "SELECT COUNT(*) AS n FROM hits", "--format", "csv")
    assert (result.stdout, "Nothing is built" in result.stderr) == ("n\n0\n", True)


NESTED = pl.DataFrame(
    {
        "page": [{"url": {"raw": "=1"}, "keys": [b"\xff"]}, None],
        "days": [[date(2026, 3, 2)], None],
        "at": [datetime(2026, 3, 2, 12, tzinfo=UTC), None],
    }
)


def printed(frame, format, capsys):
    write_frame(frame, format, None)
    return capsys.readouterr().out


def test_nested_values_work_in_every_format(capsys):
    assert list(csv.reader(io.StringIO(printed(NESTED, "csv", capsys)))) == [
        ["page.url.raw", "page.keys", "days", "at"],
        ["'=1", '["/w=="]', '["2026-03-02"]', "2026-03-02T12:00:00+00:00"],
        ["", "", "", ""],
    ]
    assert json.loads(printed(NESTED, "json", capsys)) == [
        {
            "page": {"url": {"raw": "=1"}, "keys": ["/w=="]},
            "days": ["2026-03-02"],
            "at": "2026-03-02T12:00:00+00:00",
        },
        {"page": None, "days": None, "at": None},
    ]
    assert printed(NESTED, "table", capsys).splitlines()[2].split()[:3] == [
        "=1",
        '["/w=="]',
        '["2026-03-02"]',
    ]


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_every_type_of_result_can_be_written(empty, capsys, format):
    sql = """SELECT DATETIME '2026-03-02 12:00:00', TIME '12:00:00', INTERVAL 1 DAY, NULL, GENERATE_UUID(),
             NUMERIC '1.5', MD5('a'), JSON '{"a": 1}', CAST('nan' AS FLOAT64), [STRUCT(1 AS a)], 'end'"""
    text = printed(query(sql, empty), format, capsys)
    assert [part in text for part in ("2026-03-02", "DMF1ucDxtqgxw5niaXcmYQ==", "end")] == [True] * 3


def test_a_result_without_rows_keeps_its_header(capsys):
    assert printed(NESTED.clear(), "csv", capsys) == "page.url.raw,page.keys,days,at\n"
    assert json.loads(printed(NESTED.clear(), "json", capsys)) == []
    assert len(printed(NESTED.clear(), "table", capsys).splitlines()) == 2


def test_csv_cells_are_never_formulas(capsys):
    risky = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "  =1", "\uff1d1"]
    frame = pl.DataFrame({"=name": [*risky, "-1.5", "a=b"]}).with_columns(number=-3)
    found = list(csv.reader(io.StringIO(printed(frame, "csv", capsys))))
    assert [row[0] for row in found] == ["'=name", *(f"'{cell}" for cell in risky), "-1.5", "a=b"]
    assert found[1][1] == "-3"


def test_control_characters_are_spelled_out(capsys, monkeypatch):
    text = "a\x1b[2Jb\x9b\u202e\nc"
    frame = pl.DataFrame({"text": [text]})
    assert printed(frame, "table", capsys).splitlines()[2] == r"a\x1b[2Jb\x9b\u202e\nc"
    as_json = printed(frame, "json", capsys)
    assert (as_json.isascii(), json.loads(as_json)) == (True, [{"text": text}])
    assert text in printed(frame, "csv", capsys)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert r"a\x1b[2Jb\x9b\u202e" in printed(frame, "csv", capsys)
    with pytest.raises(UsageError, match="--output"):
        write_frame(frame, "parquet", None)


def test_a_table_shows_every_digit_of_a_large_float(capsys):
    frame = pl.DataFrame({"amount": [0.1 + 0.2, 123456789012.25]})
    assert printed(frame, "table", capsys).split()[2:] == ["0.3", "123456789012.25"]


def test_a_table_too_long_to_read_is_refused():
    with pytest.raises(UsageError, match=r"100,001 rows.*--format csv"):
        write_frame(pl.select(pl.int_range(100_001)), "table", None)


def test_the_manuals_example_runs(project):
    page = (Path(__file__).parents[1] / "docs" / "query.md").read_text().partition("## Bit patterns")[2]
    (sql,) = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert rows(sql, project) == [(at(8).date(), 0.5), (at(9).date(), 0.0)]

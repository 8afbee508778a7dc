"""Metrics and computed dimensions, and the names that they may have."""

import re
from pathlib import Path

import pytest

import usage_platform.tables
from tests.core.checks import day, rows
from tests.support import Project, assert_same_tables, hit
from usage_platform.analysis import retention
from usage_platform.config import parse_config
from usage_platform.core.errors import ConfigError, UsageError
from usage_platform.tables.catalog import Catalog

N = "SAFE_CAST(properties.n AS INT64)"
# Each with its value over the hits whose n is 4, null and 1, and over one whose n is null.
METRICS = {
    "every": ("COUNT(*)", 3, 1),
    "filled": ("COUNT(properties.n)", 2, 0),
    "events": ("COUNT(DISTINCT event)", 2, 1),
    "large": (f"COUNTIF({N} > 1)", 1, 0),
    "total": (f"SUM({N})", 5, None),
    "mean": (f"AVG({N})", 2.5, None),
    "least": ("MIN(properties.n)", "1", None),
    "most": (f"MAX({N})", 4, None),
    "any_large": (f"LOGICAL_OR({N} > 1)", True, None),
    "all_large": (f"LOGICAL_AND({N} > 1)", False, None),
    "share": ("COALESCE(COUNTIF(event = 'search') / COUNT(properties.n), -1)", 0.5, -1),
    "huge": ("SUM(4611686018427387904)", None, 2**62),
}
SQL = {name: sql for name, (sql, _, _) in METRICS.items()}
OF_THREE, OF_ONE = (tuple(each[place] for each in METRICS.values()) for place in (1, 2))


@pytest.mark.parametrize("in_one_run", [True, False])
def test_metrics_cover_a_session_across_midnight_and_a_client_s_day(project, in_one_run):
    project.configure(sessions={"metrics": SQL}, clients={"metrics": SQL})

    def three(client, *times):
        fields = [{"properties__n": "4"}, {"event": "search"}, {"properties__n": "1"}]
        return [hit(client, *time, **more) for time, more in zip(times, fields, strict=True)]

    night = three("a", (1, "23:50"), (1, "23:55"), (2, "00:05"))
    project.deliver(*night[:2], *three("b", (1, "10:00"), (1, "10:01"), (1, "10:02")), hit("c", 1, "23:59"))
    if not in_one_run:
        project.run()
    project.run(night[2], hit("d", 2, user_agent__is_crawler=True))
    assert rows(project, "sessions", "client_id", *SQL) == [
        ("a", *OF_THREE),
        ("b", *OF_THREE),
        ("c", *OF_ONE),
    ]
    daily = rows(project, "clients_daily", "client_id", "submission_date", *SQL)
    assert daily[2:] == [("b", 1, *OF_THREE), ("c", 1, *OF_ONE)]
    assert [row[:3] for row in daily[:2]] == [("a", 1, 2), ("a", 2, 1)]


def test_a_new_metric_is_null_where_it_would_miss_hits_and_keeps_its_type(project, cli):
    project.run(hit("a", 1, "23:50"))
    project.configure(sessions={"metrics": {"every": "COUNT(*)"}})
    project.run(hit("a", 2, "00:05"), hit("b", 2))
    assert rows(project, "sessions", "client_id", "every") == [("a", None), ("b", 1)]
    assert f"redo {day(1)}" in cli("status").out

    project.configure(sessions={"metrics": {"every": "MIN(event)"}})
    with pytest.raises(ConfigError, match=f"`every` is INT64 .* `usage-platform redo {day(1)}`"):
        project.run(hit("b", 3))
    assert cli("redo", day(1)).code == 0
    assert rows(project, "sessions", "client_id", "every") == [
        ("a", "pageview"),
        ("b", "pageview"),
        ("b", "pageview"),
    ]


def test_a_computed_dimension_is_one_like_any_other(project):
    section = {"name": "Section", "sql": "REGEXP_EXTRACT(page.url.raw, '//[^/]+/([^/?]+)')"}
    project.configure(clients={"dimensions": [section, {"name": "paid", "sql": "revenue > 0"}]})
    project.run(hit("a", 1, page__url__raw="https://x.test/docs/a?b", revenue=2), hit("b", 1))
    for table in ("sessions", "clients_daily", "clients_last_seen"):
        assert rows(project, table, "client_id", "section", "paid") == [
            ("a", "docs", "true"),
            ("b", None, None),
        ]


def test_a_quotient_is_exact_to_the_last_bit_however_many_rows_a_shard_has(project):
    project.configure(clients={"metrics": {"third": "MAX(revenue) / 3"}})
    project.run(hit("a", revenue=5), hit("b", revenue=7))
    assert rows(project, "clients_daily", "third") == [5 / 3, 7 / 3]


def test_a_metric_of_revenue_is_in_the_project_s_currency(project):
    metrics = {"metrics": {"money": "SUM(revenue)"}}
    project.configure(sessions=metrics, clients=metrics, revenue={"currency": "USD", "rates": {"EUR": 2}})
    project.run(hit("a", 1, "10:00", revenue=3, currency="EUR"), hit("a", 1, "10:01", revenue=1))
    for table in ("sessions", "clients_daily"):
        assert rows(project, table, "revenue", "money") == [(7, 7)]


def test_retention_splits_by_a_dimension_of_any_name_or_refuses_one_that_cohorts_have(project):
    project.configure(clients={"dimensions": ["properties.kind", "properties.user_kind"]})
    project.run(hit("a", 1, properties__kind="x", properties__user_kind="y"), hit("a", 16))
    assert set(retention(by="kind", config=project.config)["by_kind"]) == {"x"}
    with pytest.raises(UsageError, match="`user_kind` is both one of your dimensions"):
        retention(by="user_kind", config=project.config)


def test_a_field_that_no_hit_has_is_reported_with_the_nearest(project, cli):
    project.configure(clients={"dimensions": ["properties.pln"], "metrics": {"n": "COUNT(properties.plan)"}})
    project.deliver(hit("a", 1, properties__plan="free", properties__colour="red"))
    for result in (cli("run"), cli("status")):
        (line,) = (line for line in (result.out + result.err).splitlines() if "no hit since" in line)
        assert line.startswith("The dimension `pln` takes `properties.pln`")
        assert line.endswith("Did you mean `properties.plan`?")
    project.run(hit("a", 2, properties__pln="x"))
    assert "no hit since" not in cli("status").out


@pytest.mark.slow
def test_no_name_that_the_settings_accept_clashes_with_a_working_column(tmp_path):
    code = "".join(file.read_text() for file in Path(usage_platform.tables.__file__).parent.glob("*.py"))
    words = {*re.findall(r'"([a-z][a-z0-9_]*)"', code), *re.findall(r"\b([a-z][a-z0-9_]*)=(?!=)", code)}
    words |= {"hits_tail", "client_id_right", "len", "literal", "index", "count"}
    plain = Project(tmp_path / "plain", retention={"by": "os"})
    tables = ("sessions", "clients_daily", "clients_last_seen")
    taken = {"all", "profile_id", *(name for table in tables for name in plain.store.catalog[table].columns)}
    names = sorted(words - taken)
    assert {"kind", "active_ms", "last_tstamp", "client", "row"} < set(names)
    hits = [hit("a", 1, "23:50", active_seconds=3), hit("a", 2, "00:05"), hit("a", 14)]
    plain.run(*hits)
    dimensions = [{"name": name, "sql": "event"} for name in names]
    metrics = {"metrics": dict.fromkeys(names, "MIN(event)")}
    for number, settings in enumerate(
        [
            {"clients": {"dimensions": dimensions}, "retention": {"by": names}},
            {"clients": metrics, "sessions": metrics},
        ]
    ):
        project = Project(tmp_path / str(number), **settings)
        project.run(*hits)
        assert_same_tables(project, plain, ["user_history", "profiles"])
        for table in tables[:2]:
            assert project.table(table).drop(names).equals(plain.table(table))
            assert {value for row in project.table(table).select(names).rows() for value in row} == {
                "pageview"
            }
        total = project.table("retention").filter(dimension="all")
        assert total.equals(plain.table("retention").filter(dimension="all"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"sessions": {"metrics": {"n": "revenue"}}},
            "sessions.metrics.n: `revenue` stands outside an aggregate",
        ),
        ({"sessions": {"metrics": {"n": "1"}}}, "needs an aggregate"),
        ({"sessions": {"metrics": {"n": "SUM(properties.n)"}}}, "`properties.n` is STRING"),
        ({"sessions": {"metrics": {"n": "SUM(COUNT(*))"}}}, "cannot hold another"),
        ({"sessions": {"metrics": {"n": "ARRAY_AGG(event)"}}}, "The aggregates are COUNT"),
        ({"sessions": {"metrics": {"n": "SUM(revenu)"}}}, "Did you mean `revenue`?"),
        ({"sessions": {"metrics": {"_n": "COUNT(*)"}}}, "Use a letter, then"),
        ({"clients": {"metrics": {"hits": "COUNT(*)"}}}, "already have a column `hits`"),
        (
            {"clients": {"metrics": {"n": "COUNT(*)"}, "dimensions": "properties.n"}},
            "already have a column `n`",
        ),
        ({"clients": {"dimensions": {"name": "os", "sql": "event"}}}, "already have a column `os`"),
        ({"clients": {"dimensions": {"name": "n", "sql": "'x'"}}}, "takes no field"),
        ({"clients": {"dimensions": {"name": "n"}}}, "clients.dimensions[1].sql: this key is missing"),
        ({"clients": {"dimensions": {"name": "n", "sqll": "event"}}}, "Did you mean `sql`?"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_wrong_column_is_refused_with_its_mend(tmp_path, settings, message):
    with pytest.raises(ConfigError) as refusal:
        Catalog(parse_config(settings, tmp_path))
    assert message in str(refusal.value)

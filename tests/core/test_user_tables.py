"""Tables that a project declares itself: those of examples/own_tables, and broken ones."""

import random
import shutil
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

from tests.core.checks import assert_rows, contents, day, rows
from tests.core.scenarios import deal, draw_hits, draw_settings
from tests.reference import DAY
from tests.support import DERIVED, Project, assert_same_tables, hit
from usage_platform.analysis import query
from usage_platform.core.errors import AuditError, ConfigError, UserTableError
from usage_platform.deliveries.intake import take_in
from usage_platform.pipeline import plan
from usage_platform.pipeline.audit import audit

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_tables" / "my_tables.py"
OWN = ("client_events", "streaks", "channels_daily")
HEAD = "import polars as pl\nfrom usage_platform.tables import *\n"
SOUND = {
    "columns": '{"n": required(pl.Int64, "Hits.")}',
    "reads": '["hits"]',
    "compute": 'lambda day: day.scan("hits").select(n=pl.len())',
}


def declare(project, name="mine", more="", **changes):
    options = ", ".join(f"{key}={value}" for key, value in (SOUND | changes).items())
    (project.folder / "mine.py").write_text(f'{HEAD}T = Table("{name}", "Mine.", {options})\n{more}')
    project.configure(tables=["mine.py"])


def assert_follow_from_their_parents(project):
    events = Counter(project.table("hits_all").select("submission_date", "client_id", "event").rows())
    columns = ("submission_date", "client_id", "event", "hits")
    expected = [dict(zip(columns, (*key, hits), strict=True)) for key, hits in events.items()]
    assert_rows("client_events", project.table("client_events").select(columns), expected)
    streaks = {}
    for when, client in sorted({key[:2] for key in events}):
        streaks[when, client] = streaks.get((when - DAY, client), 0) + 1
    assert {(when, client): days for when, client, days in project.table("streaks").rows()} == streaks
    hits = Counter()
    for when, channel, number in (
        project.table("sessions").select("session_date", "channel_group", "hits").rows()
    ):
        hits[when, channel] += number
    assert {(when, channel): n for when, channel, _, n in project.table("channels_daily").rows()} == hits


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_any_order_and_any_shards_give_the_same_own_tables_and_metrics(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    settings, rules = draw_settings(rng)
    metrics = {
        "clicks": "COUNTIF(event = 'click')",
        "mean": "AVG(revenue) / 3",
        "urls": "COUNT(DISTINCT page.url.raw)",
    }
    settings["sessions"]["metrics"] = settings["clients"]["metrics"] = metrics
    settings["clients"]["dimensions"].append(
        {"name": "section", "sql": "REGEXP_EXTRACT(page.url.raw, 't/(.+)')"}
    )
    files = deal(rng, draw_hits(rng, rules, 2 + seed), 2 + seed)
    clean, project = (
        Project(tmp_path / "clean", **settings, tables=[str(EXAMPLE)]),
        Project(tmp_path / "dealt"),
    )
    for file in files:
        clean.deliver(*file)
    clean.run()
    assert_follow_from_their_parents(clean)

    monkeypatch.setattr(plan, "STRETCH_DAYS", 2)
    for number, file in enumerate(files):
        tables = [str(EXAMPLE)] if number else []
        project.configure(**settings, tables=tables, engine={"shards": [2, 3, None][(number + seed) % 3]})
        project.run(*file)
    project.build([rng.choice(project.plan().days[:-1])])
    assert_same_tables(project, clean, (*DERIVED, *OWN))
    assert not project.plan().has_work


def test_a_new_or_changed_table_is_built_alone_and_a_removed_one_is_deleted(project, cli):
    project.run(hit("a", 1), hit("b", 1), hit("a", 3))
    warehouse = project.folder / "warehouse"

    def times():
        files = warehouse.glob("*/*/*.parquet")
        return {file: file.stat().st_mtime_ns for file in files if file.parts[-3] != "mine"}

    before = times()
    declare(project)
    assert "mine" in cli("status").out
    project.run()
    assert query("SELECT n FROM mine ORDER BY submission_date", project.config)["n"].to_list() == [2, 0, 1]
    declare(
        project,
        columns='{"n": required(pl.String, "Hits.")}',
        compute='lambda day: pl.DataFrame({"n": ["x"]})',
    )
    project.run()
    assert rows(project, "mine", "submission_date", "n") == [(1, "x"), (2, "x"), (3, "x")]
    assert times() == before

    (warehouse / "mine" / "notes.txt").touch()
    project.configure()
    project.run()
    assert [file.name for file in (warehouse / "mine").iterdir()] == ["notes.txt"]
    assert times() == before
    declare(project)
    assert project.plan().outdated == {"mine": day(1)}


@pytest.mark.slow
def test_a_table_of_sessions_sees_what_the_next_day_adds_and_forget_reaches_it(project, cli):
    project.configure(tables=[str(EXAMPLE)])
    project.run(hit("ada", 1, "23:50"), hit("b", 1))
    assert rows(project, "channels_daily", "submission_date", "hits") == [(1, 2)]
    project.run(hit("ada", 2, "00:05"), hit("b", 2))
    assert rows(project, "channels_daily", "submission_date", "hits") == [(1, 3), (2, 1)]
    assert cli("forget", "--client", "ada", "--yes").code == 0
    assert rows(project, "streaks", "client_id", "days") == [("b", 1), ("b", 2)]
    assert rows(project, "channels_daily", "submission_date", "hits") == [(1, 1), (2, 1)]


def test_a_day_that_is_built_again_before_a_stale_one_keeps_the_record_of_every_table(project):
    project.configure(tables=[str(EXAMPLE)])
    project.run(hit("a", 1), hit("a", 2), hit("a", 3))
    before = project.store.state.read().days[day(2)]
    project.deliver(hit("b", 3))
    take_in(project.store, print)
    assert project.build([day(2)]) == [day(2)]
    after = project.store.state.read().days[day(2)]
    assert (after.rows, after.fingerprints) == (before.rows, before.fingerprints)


def test_a_table_that_was_removed_as_a_new_day_came_is_built_whole_when_it_comes_back(project):
    declare(project)
    project.run(hit("a", 1))
    project.configure()
    project.run(hit("a", 2))
    declare(project)
    assert (project.plan().stale, project.plan().outdated) == ([], {"mine": day(1)})


def test_a_table_is_outdated_by_the_settings_that_it_lists(project):
    declare(project, settings='["source"]')
    project.run(hit("a", 1))
    project.configure(tables=["mine.py"], source={"rewritten": "keep"})
    assert project.plan().outdated == {"mine": day(1)}


def test_the_sample_of_a_broken_rule_shows_no_number_that_may_be_an_id(project):
    declare(
        project,
        compute='lambda day: day.scan("hits").select(n=pl.col("client_id").cast(pl.Int64))',
        rules='{"is small": pl.col("n") < 5}',
    )
    with pytest.raises(AuditError) as refusal:
        project.run(hit("4711", 1))
    assert refusal.value.sample == [{"submission_date": str(day(1))}]

    project.configure(clients={"metrics": {"login": "MAX(SAFE_CAST(client_id AS INT64))"}})
    project.run()
    table = project.store.catalog["clients_daily"]
    with pytest.raises(AuditError) as refusal:
        audit(table, table.conform(project.table(table.name)).with_columns(pl.col("hits") * 0))
    (sample,) = refusal.value.sample
    assert (sample["hits"], "4711" in sample.values()) == ("0", False)


def test_a_crash_while_a_changed_table_is_published_is_repaired_even_if_the_change_is_undone(
    project, monkeypatch
):
    declare(project)
    project.run(hit("a", 1), hit("a", 2))
    declare(project, compute='lambda day: pl.DataFrame({"n": [7]})')
    publish = project.store.tables.publish
    monkeypatch.setattr(project.store.tables, "publish", lambda *given: (publish(*given), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        project.run()
    declare(project)
    project.run()
    assert rows(project, "mine", "n") == [1, 1]


def test_the_example_builds_through_dagster_which_shows_its_tables(project, real_cli):
    from usage_platform.definitions import build_definitions

    project.run(hit("a", 1, event="search", properties__items="2", page__url__raw="https://x.test/docs/a"))
    shutil.copytree(EXAMPLE.parent, project.folder, dirs_exist_ok=True)
    result = real_cli("run")
    assert result.code == 0, result.err
    assert "as new or changed: client_events, " in result.out
    assert real_cli("query", "SELECT most_items FROM client_events", "--format", "csv").out.split() == [
        "most_items",
        "2",
    ]
    graph = build_definitions(project.folder / "usage.yaml", prefix=None).resolve_asset_graph()
    (streaks,) = (node for node in graph.asset_nodes if node.key.path == ["streaks"])
    assert [key.path for key in streaks.parent_keys] == [["client_events"]]
    assert "schema" in {key.name for key in streaks.check_keys}
    assert "in a row" in streaks.metadata["dagster/column_schema"].columns[-1].description


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "sessions"}, "the name `sessions` is taken"),
        ({"name": "archive"}, "the name `archive` is taken"),
        ({"name": "intake"}, "the name `intake` is taken"),
        ({"name": "class"}, "the name `class` is taken"),
        ({"name": "output"}, "the name `output` is taken"),
        ({"name": "hits_schema"}, "the name `hits_schema` is taken"),
        ({"settings": '["sessions.timeout_minuts"]'}, "Did you mean `sessions.timeout_minutes`?"),
        ({"name": "../up"}, "is no table name"),
        ({"reads": '["hit"]'}, "Did you mean `hits`?"),
        ({"reads": '"hits"'}, "needs a list of names as reads"),
        ({"reads": '["hits", "mine"]'}, "read in a circle"),
        ({"reads": "[]"}, "reads no other table"),
        ({"key": '("m",)'}, "unknown column `m`"),
        ({"per_client": "True"}, "needs a String column `client_id`"),
        ({"columns": '{"n": pl.Int64}'}, "needs required(type, description)"),
        ({"columns": '{"n": required(pl.UInt8, "")}'}, "has `n` as UInt8"),
        ({"more": "1 / 0"}, "ZeroDivisionError on line 4"),
        ({"more": "def"}, "SyntaxError on line 4"),
        ({"more": "del T"}, "declares no table"),
    ],
    ids=str,
)
def test_a_wrong_declaration_is_told_with_its_place(project, changes, message):
    with pytest.raises(ConfigError, match=r"usage.yaml, line 2: tables\[1\]: mine.py: ") as refusal:
        declare(project, **changes)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"compute": 'lambda day: day.scan("sessions")'}, "`reads` does not list"),
        ({"compute": 'lambda day: day.scan("hits").select(m=pl.len())'}, "lack the column `n`"),
        ({"compute": 'lambda day: day.scan("hits").select(n="properties.x")'}, "in `fields`"),
        ({"compute": 'lambda day: day.scan("hits").select(n="client_id")'}, "`n` is String"),
        ({"compute": 'lambda day: day.scan("hits").select(n=pl.col("client_id").cast(int))'}, "Error"),
        ({"compute": "lambda day: None"}, "returned NoneType"),
        ({"rules": '{"is large": pl.col("n") > 5}'}, 'breaks the rule "is large"'),
    ],
    ids=str,
)
def test_wrong_rows_publish_nothing_and_quote_no_id(project, changes, message):
    declare(project, **changes)
    with pytest.raises((UserTableError, AuditError), match=f"^mine of {day(1)}") as refusal:
        project.run(hit("ada-cookie", 1))
    assert message in str(refusal.value)
    assert "ada-cookie" not in str(refusal.value)
    assert refusal.value.__context__ is None
    assert contents(project.folder / "warehouse" / "hits") == {}

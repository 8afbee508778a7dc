"""A project's own tables and metrics, on the local store and on BigQuery."""

from tests.core.checks import rows
from tests.core.test_user_tables import EXAMPLE, assert_follow_from_their_parents, declare
from tests.support import hit
from usage_platform.analysis import query


def test_tables_added_to_a_built_store_go_on_day_by_day(either):
    settings = {"sessions": {"metrics": {"events": "COUNT(DISTINCT event)", "last": "MAX(tstamp)"}}}
    project = either(**settings)
    project.run(hit("a", 1), hit("a", 2, "23:50", properties__items="3"), hit("b", 2))
    project.configure(**settings, tables=[str(EXAMPLE)], engine={"shards": 2})
    project.run()
    project.run(hit("a", 3, "00:05", event="search"))
    assert_follow_from_their_parents(project)
    assert rows(project, "sessions", "client_id", "events") == [("a", 1), ("a", 2), ("b", 1)]
    assert query("SELECT MAX(most_items) FROM client_events", project.config).item() == 3


def test_a_table_changes_its_columns_and_is_removed(either):
    project = either()
    declare(project)
    project.run(hit("a", 1), hit("a", 2))
    declare(
        project, columns='{"n": required(pl.String, "")}', compute='lambda day: pl.DataFrame({"n": ["x"]})'
    )
    project.run()
    assert project.table("mine")["n"].to_list() == ["x", "x"]
    tables = project.store.tables
    project.configure()
    project.run()
    assert tables.scan("mine").collect().is_empty()

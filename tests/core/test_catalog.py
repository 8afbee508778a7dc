"""What follows from the tables' declarations."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from tests.core.checks import day, rows
from tests.support import hit
from usage_platform.config import Config, parse_config
from usage_platform.tables import ALL_DAYS, Table, catalog, required, sessions
from usage_platform.tables.catalog import Catalog


def test_the_asset_graph():
    built_in = Catalog(Config())
    parents = {table.name: set(built_in.parents(table.name)) for table in built_in.assets}
    assert (parents["raw_hits"], parents["hits"], parents["trash"]) == (set(), {"raw_hits"}, {"raw_hits"})
    assert parents["sessions"] == parents["profiles"] - {"passive_daily"} == {"hits", "user_history"}
    assert parents["retention"] == {"clients_daily", "clients_last_seen"}


def test_a_setting_changes_the_fingerprints_of_the_tables_that_depend_on_it(tmp_path):
    def changed(**settings):
        plain, other = Catalog(Config()), Catalog(parse_config(settings, tmp_path))
        return {name for name in plain.tables if plain.fingerprint(name) != other.fingerprint(name)}

    assert changed(engine={"shards": 2}) == set()
    assert changed(retention={"weeks": 2}) == {"retention"}
    assert changed(clients={"usage": {"x": "TRUE"}}) >= {"clients_daily", "clients_last_seen", "retention"}
    assert changed(sessions={"timeout_minutes": 5}) >= {"hits", "sessions", "retention"}
    assert "raw_hits" not in changed(sessions={"timeout_minutes": 5})


def test_every_setting_of_the_sections_that_shape_tables_is_some_step_s():
    declared = {key for step in Catalog(Config()).day_pass for key in step.settings}
    for section in ("extract", "sessions", "clients", "retention"):
        for key in type(getattr(Config(), section)).model_fields:
            assert {section, f"{section}.{key}"} & declared, key


def test_status_names_the_days_of_an_older_version_and_redo_updates_them(project, cli, monkeypatch):
    project.run(hit("a", 1), hit("a", 2))

    def newer(config):
        return replace(sessions.table(config), version=sessions.table(config).version + 1)

    monkeypatch.setattr(
        catalog, "BUILT_IN", [newer if each is sessions.table else each for each in catalog.BUILT_IN]
    )
    project.reload()
    project.run(hit("a", 3))
    status = cli("status").out
    assert f"rules: 2 days, {day(1)} to {day(2)}. To apply this one's: usage-platform redo {day(1)}" in status
    assert "other settings" not in status
    cli("redo", day(1))
    assert "rules" not in cli("status").out


def test_a_store_goes_on_without_history_for_a_new_built_in_table(project, cli, monkeypatch):
    project.run(hit("a", 1), hit("a", 2))

    def count(today):
        return today.earlier("days_so_far").select(
            pl.len().cast(pl.Int64).alias("n"), submission_date=today.date
        )

    def table(config):
        columns = {"submission_date": required(pl.Date, "The day."), "n": required(pl.Int64, "Days before.")}
        return Table("days_so_far", "", columns=columns, compute=count, looks_back={"days_so_far": ALL_DAYS})

    monkeypatch.setattr(catalog, "BUILT_IN", [*catalog.BUILT_IN, table])
    project.reload()
    assert not project.plan().has_work
    project.run(hit("a", 3))
    project.run(hit("a", 6))
    assert rows(project, "days_so_far", "submission_date", "n") == [(3, 0), (4, 1), (5, 2), (6, 3)]
    assert f"redo {day(1)}" in cli("status").out


def test_the_table_that_the_architecture_page_adds_works_and_the_page_names_every_folder(
    project, monkeypatch
):
    root = Path(__file__).parents[2]
    page, module = (root / "docs" / "architecture.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], module)
    monkeypatch.setattr(catalog, "BUILT_IN", [*catalog.BUILT_IN, module["table"]])
    project.reload()
    project.run(*(hit("a", 1, time, page__url__raw="/") for time in ("10:00", "11:00")), hit("a", 2))
    assert rows(project, "pages_daily", "submission_date", "url", "views") == [(1, "/", 2)]
    packages = {file.parent.name for file in (root / "usage_platform").rglob("__init__.py")}
    assert [name for name in packages if f"{name}/`" not in page] == []

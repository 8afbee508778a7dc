"""Runs as the UI and backfills launch them."""

from pathlib import Path

import dagster as dg
import polars as pl
import pytest

from tests.orchestration.support import (
    break_sessions,
    cause_of,
    definitions_of,
    key_of,
    latest_check,
    launch,
    rows_of,
)
from tests.support import Project, assert_same_tables, at, hit
from usage_platform.deliveries.intake import take_in
from usage_platform.pipeline.stretch import Stretch
from usage_platform.store.parquet.tables import ParquetTables

SECRET = "client-4711"
HITS = [hit(SECRET, 1, "23:50"), hit(SECRET, 2, "00:05"), hit("b", 2), hit("b", 3)]


def take(project, *hits):
    project.deliver(*hits)
    take_in(project.store, print)


def all_logs(instance, result):
    return dg.serialize_value(list(instance.all_logs(result.run_id)))


def test_one_day_of_one_asset_brings_in_the_days_that_it_needs_and_changes(project, instance, tmp_path):
    project.run(*HITS[1:], hit("c", 1))
    take(project, HITS[0])
    assert launch(project, instance, ["sessions"], days=(2, 2)).success
    clean = Project(tmp_path / "clean")
    clean.run(*HITS, hit("c", 1))
    assert_same_tables(project, clean)
    assert instance.get_materialized_partitions(dg.AssetKey("hits")) == set(map(key_of, (1, 2, 3)))
    records = instance.fetch_materializations(dg.AssetKey("clients_last_seen"), limit=9).records
    dau = {each.partition_key: each.asset_materialization.metadata["DAU"].value for each in records}
    assert dau == {key_of(1): 2, key_of(2): 2, key_of(3): 1}
    assert latest_check(instance, "hits", "rows_are_conserved").passed
    costs = {name for name in records[0].asset_materialization.metadata if name.startswith("bytes")}
    assert costs == {"bytes written by the run"}


def test_every_asset_over_a_range_that_outlasts_the_hits(project, instance):
    project.configure(first_day=key_of(1), load={"table_id_longterm": "old_hits"})
    project.deliver(*HITS)
    assert launch(project, instance, days=(1, 5)).success
    assert project.table("hits_longterm").height == len(HITS)
    assert instance.get_materialized_partitions(dg.AssetKey("sessions")) == set(map(key_of, (1, 2, 3)))


def test_a_day_without_hits_yet_is_refused(project, instance):
    take(project, *HITS)
    result = launch(project, instance, ["hits"], days=(5, 5))
    assert f"Nothing to build for {key_of(5)}" in cause_of(result)
    assert project.store.state.read().days == {}


def test_a_broken_rule_is_a_failed_check_without_ids(project, instance, monkeypatch):
    break_sessions(monkeypatch)
    take(project, *HITS)
    result = launch(project, instance, ["hits"], days=(1, 3))
    assert not result.success
    check = latest_check(instance, "sessions", "schema")
    assert not check.passed
    assert (check.metadata["day"].value, check.metadata["rule"].value) == (key_of(1), "one hit only")
    assert [row["hits"] for row in rows_of(check.metadata["sample rows"])] == ["2"]
    assert SECRET not in all_logs(instance, result) + str(check)
    assert project.table("hits").is_empty()


def test_an_error_of_polars_does_not_quote_rows(project, instance, monkeypatch):
    monkeypatch.setattr(Stretch, "stage", lambda *_: pl.Series([SECRET]).cast(pl.Int8))
    take(project, *HITS)
    result = launch(project, instance, ["hits"], days=(1, 1))
    assert "polars raised InvalidOperationError: conversion" in cause_of(result)
    assert SECRET not in all_logs(instance, result)


@pytest.mark.parametrize("step", [(Stretch, "stage"), (ParquetTables, "publish")])
def test_no_other_error_quotes_rows_either(project, instance, slack, monkeypatch, step):
    monkeypatch.setattr(*step, lambda *_: int(SECRET))
    take(project, *HITS)
    result = launch(project, instance, ["hits", "sessions"], days=(1, 1))
    assert "ValueError in <lambda> (test_launching.py, line" in cause_of(result)
    assert len(slack.messages) == 1
    assert SECRET not in all_logs(instance, result) + str(slack.messages)


def test_checks_alone_publish_nothing(project, instance):
    stitching = [{"key": "user_id", "max_clients": 1}]
    project.configure(load={"stitching": stitching})
    take(project, hit("a", ids={"user_id": SECRET}), hit("b", ids={"user_id": SECRET}))
    project.run()
    before = project.store.state.read()
    check = dg.AssetCheckKey(dg.AssetKey("profiles"), "ids_are_within_limits")
    result = launch(project, instance, [], checks={check})
    (evaluation,) = result.get_asset_check_evaluations()
    assert (evaluation.passed, evaluation.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert SECRET not in all_logs(instance, result)
    assert project.store.state.read() == before


def test_a_run_without_days_to_build_keeps_the_warnings(project, instance):
    project.run(*(hit(f"client {n}", 1) for n in range(100)), hit("a", 8))
    assert launch(project, instance).success
    findings = latest_check(instance, "raw_hits", "volume_is_usual").metadata["findings"]
    assert rows_of(findings) == [{"day": key_of(8), "hits": 1, "usual": 100}]


def cut_to_one_row(project, table, day):
    (file,) = project.store.tables.files(table)[at(day).date()]
    pl.read_parquet(file).head(1).write_parquet(file)
    return Path(file)


def test_checks_alone_judge_what_is_stored_until_that_day_is_written(project, instance):
    project.run(*HITS, hit("c", 1), hit("c", 4))
    checks = {spec.key for spec in definitions_of(project).resolve_assets_def("hits").check_specs}
    assert launch(project, instance, [], checks=checks).success
    cut_to_one_row(project, "sessions", 1)
    cut_to_one_row(project, "hits", 2)
    cut_to_one_row(project, "clients_daily", 1).write_bytes(b"no Parquet")
    (file,) = project.store.tables.files("clients_last_seen")[at(2).date()]
    pl.read_parquet(file).with_columns(client_id=pl.lit(SECRET)).write_parquet(file)

    result = launch(project, instance, [], checks=checks)

    def failed():
        results = {key: latest_check(instance, key.asset_key.path[-1], key.name) for key in checks}
        return {
            (key.asset_key.path[-1], key.name): each.metadata["damaged days"].data
            for key, each in results.items()
            if "damaged days" in each.metadata
        }

    damage = {
        ("sessions", "schema"): [key_of(1)],
        ("hits", "schema"): [key_of(2)],
        ("hits", "rows_are_conserved"): [key_of(2)],
        ("clients_daily", "schema"): [key_of(1)],
        ("clients_last_seen", "schema"): [key_of(2)],
        ("clients_last_seen", "dau_matches_clients_daily"): [key_of(1)],
    }
    assert (result.success, failed()) == (False, damage)
    assert SECRET not in all_logs(instance, result)
    assert launch(project, instance, ["sessions"], days=(1, 1)).success
    assert failed() == {}


def test_building_another_day_does_not_clear_damage_that_was_found(project, instance):
    project.run(*HITS, hit("c", 1), hit("c", 5))
    # The size stays, so the day does not count as stale.
    file = Path(project.store.tables.files("hits")[at(2).date()][0])
    file.write_bytes(bytes(file.stat().st_size))
    assert not launch(project, instance, [], checks={dg.AssetCheckKey(dg.AssetKey("hits"), "schema")}).success
    for day, is_sound in ((4, False), (2, True)):
        assert launch(project, instance, ["hits"], days=(day, day)).success
        assert latest_check(instance, "hits", "schema").passed == is_sound

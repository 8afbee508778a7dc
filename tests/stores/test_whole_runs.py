"""Whole runs on BigQuery, through Dagster, against the same on the local store."""

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from tests.stores.helpers import ago, assert_same_stores, day, people
from tests.support import SHARED, needs_shared_data
from usage_platform import runner
from usage_platform.core.errors import RunError

pytestmark = pytest.mark.bigquery


@pytest.fixture(autouse=True)
def own_dagster_home(monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)


def run_with_late_hits_and_a_failure(project, wire, late_files):
    """The late files are held back from a first run, and the second run breaks off halfway."""
    from google.api_core.exceptions import BadRequest

    for file in late_files:
        file.rename(project.folder / file.name)
    runner.run(project.config)
    for file in late_files:
        (project.folder / file.name).rename(file)
    before = project.table("clients_daily").height
    wire.fail(lambda request: "MERGE" in request.sql and "clients_daily" in request.sql, BadRequest("Broken"))
    with pytest.raises(RunError, match="Cannot publish clients_daily: Broken"):
        runner.run(project.config)
    assert project.table("clients_daily").height == before
    assert runner.run(project.config).built


def test_the_demo_gives_the_same_tables(remote, local, wire):
    import dagster as dg

    from usage_platform import analysis, sample
    from usage_platform.orchestration import launch

    projects = [make(**yaml.safe_load(sample.SETTINGS)) for make in (remote, local)]
    for project in projects:
        sample.write_sample(project.folder, day(ago(1)))
        project.configure(**yaml.safe_load(sample.SETTINGS))
    project, clean = projects
    run_with_late_hits_and_a_failure(
        project, wire, [project.folder / "inbox" / f"hits-{day(ago(12))}.parquet"]
    )
    clean.run()
    assert_same_stores(project, clean)

    for analyse in (analysis.active_users, analysis.retention):
        answers = [analyse(by="os", level="profile", config=each.config) for each in projects]
        assert answers[0].height > 0
        assert_frame_equal(*answers)
    assert "<svg" in analysis.write_report(project.config, project.folder / "report.html").read_text()

    with launch.open_instance(project.config) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("sessions"))
    figures = {name: entry.value for name, entry in event.asset_materialization.metadata.items()}
    assert figures["bytes written by the run"] > 0
    assert "bytes read by the run" in figures


@needs_shared_data
def test_the_wikipedia_readers_give_the_same_tables(remote, local, wire):
    source = {"path": "inbox", "columns": {"client_id": "uuid", "tstamp": "timestamp", "page.url.raw": "url"}}
    project, clean = remote(source=source), local(source=source)
    rows = pl.read_csv(SHARED / "wikipedia_readers" / "events.csv.gz", infer_schema=False)
    is_late = pl.col("uuid").hash() % 10 == 0
    for each in (project, clean):
        rows.filter(~is_late).write_csv(each.folder / "inbox" / "most.csv")
        rows.filter(is_late).write_csv(each.folder / "inbox" / "late.csv")
    run_with_late_hits_and_a_failure(project, wire, [project.folder / "inbox" / "late.csv"])
    clean.run()
    assert_same_stores(project, clean)
    assert project.table("sessions").height == 22_226


def test_the_sensor_asks_for_a_run_and_a_backfill_feeds_a_downstream_asset(remote):
    import dagster as dg

    from usage_platform.definitions import build_definitions
    from usage_platform.deliveries.intake import take_in

    project, first = remote(), ago(161)
    project.deliver(*people(first))
    take_in(project.store, print)
    ours = build_definitions(project.config, prefix=None)
    seen = []

    @dg.asset(
        partitions_def=ours.resolve_assets_def("hits").partitions_def,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def downstream(hits: pl.LazyFrame) -> None:
        seen.extend(hits.collect()["client_id"])

    definitions, instance = (
        dg.Definitions.merge(ours, dg.Definitions([downstream])),
        dg.DagsterInstance.ephemeral(),
    )
    (sensor,) = (each for each in ours.sensors if each.name == "keep_up_to_date")

    def requests():
        with dg.build_sensor_context(instance, definitions=definitions, resources=ours.resources) as context:
            return sensor.evaluate_tick(context).run_requests

    assert len(requests()) == 1
    tags = {"dagster/asset_partition_range_start": str(day(first))}
    tags["dagster/asset_partition_range_end"] = str(day(first + 3))
    result = dg.materialize(
        definitions.assets, selection=["hits", "downstream"], resources=ours.resources, tags=tags
    )
    assert sorted(seen) == ["ann-laptop", "ann-phone", "ann-phone", "bob", "bob"]
    published = [each.materialization for each in result.get_asset_materialization_events()]
    figures = next(each.metadata for each in published if each.asset_key.path == ["hits"])
    assert figures["dagster/table_name"].value == project.path("hits")
    assert figures["bytes written by the run"].value > 0
    assert requests() == []

import runpy
import shutil
import warnings
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from tests.orchestration.support import EXAMPLE, QUIET, key_of
from tests.support import hit
from usage_platform.definitions import build_definitions
from usage_platform.deliveries.intake import take_in
from usage_platform.orchestration.dagster_names import RELOADED_VARIABLE


def test_two_projects_merge_with_a_deployment_that_uses_our_names(project):
    @dg.asset
    def sessions():
        pass

    theirs = dg.Definitions(
        assets=[sessions],
        jobs=[dg.define_asset_job("update", [sessions])],
        resources={"io_manager": dg.InMemoryIOManager()},
    )
    project.configure(load={"table_id_longterm": "old_hits"})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ours = [build_definitions(project.config), build_definitions(project.config, prefix="app")]
        merged = dg.Definitions.merge(theirs, *ours)
        dg.Definitions.validate_loadable(merged)
    keys = {key.to_user_string() for key in merged.resolve_all_asset_keys()}
    assert {"sessions", "usage_platform/sessions", "app/sessions"} <= keys
    assert [sensor.default_status for sensor in merged.sensors] == [dg.DefaultSensorStatus.RUNNING] * 6


@pytest.mark.parametrize("days_ago", [0, 1, 5])
def test_under_ui_the_partitions_end_with_the_tables(project, monkeypatch, days_ago):
    monkeypatch.setenv(RELOADED_VARIABLE, "1")
    project.configure(task={"end_date": "today +1 days"})
    moments = [datetime.now(UTC) - timedelta(days_ago + more) for more in (1, 0)]
    project.deliver(*({"client_id": "a", "tstamp": moment} for moment in moments))
    take_in(project.store, print)
    tables = build_definitions(project.config, prefix=None).resolve_assets_def("hits")
    assert tables.partitions_def.get_partition_keys() == [str(moment.date()) for moment in moments]
    assert tables.partitions_def.get_last_partition_key() == str(moments[-1].date())


@pytest.mark.filterwarnings("ignore:Parameter `include_sources`")
def test_the_example_follows_each_day_that_is_built(project, instance):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    project.run(hit("a", 1))
    defs = runpy.run_path(str(project.folder / "definitions.py"))["defs"]()
    mine = dg.AssetKey("sessions_by_channel")
    before = dg.evaluate_automation_conditions(defs, instance)

    project.deliver(hit("a", 2, revenue=5), hit("b", 2, revenue=2))
    defs.resolve_job_def("usage_platform_update").execute_in_process(QUIET, instance=instance)

    after = dg.evaluate_automation_conditions(defs, instance, cursor=before.cursor)
    assert after.get_requested_partitions(mine) == {key_of(1), key_of(2)}
    result = defs.resolve_implicit_global_asset_job_def().execute_in_process(
        QUIET, instance=instance, asset_selection=[mine], partition_key=key_of(2)
    )
    assert result.output_for_node("sessions_by_channel").rows() == [("Direct", 2, 7)]

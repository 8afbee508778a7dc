"""Launches runs and ticks sensors in this process, as Dagster's webserver and daemon would."""

import os
import time
from pathlib import Path

import dagster as dg
import polars as pl

from tests.support import at
from usage_platform.definitions import build_definitions
from usage_platform.tables import sessions

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_deployment"
RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def key_of(day):
    return at(day).date().isoformat()


def definitions_of(project):
    return build_definitions(project.folder / "usage.yaml", prefix=None)


def settle(file):
    os.utime(file, (time.time() - 3600,) * 2)
    return file


def launch(project, instance, assets=None, days=None, checks=None):
    """`days` are the first and the last."""
    job = definitions_of(project).resolve_implicit_global_asset_job_def()
    if assets is not None:
        job = job.get_subset(asset_selection=set(map(dg.AssetKey, assets)), asset_check_selection=checks)
    tags = dict(zip(RANGE_TAGS, map(key_of, days), strict=True)) if days else {}
    return job.execute_in_process(QUIET, instance=instance, tags=tags, raise_on_error=False)


class Daemon:
    """Keeps the definitions that it loaded at the start, as a code server does."""

    def __init__(self, project, instance):
        self.project, self.instance, self.cursors = project, instance, {}
        definitions = definitions_of(project)
        self.repository, self.resources = definitions.get_repository_def(), definitions.resources

    def tick(self, name="keep_up_to_date"):
        with dg.build_sensor_context(
            self.instance,
            self.cursors.get(name),
            repository_def=self.repository,
            sensor_name=name,
            resources=self.resources,
        ) as context:
            result = self.repository.get_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = result.cursor
        for event in result.asset_events:
            self.instance.report_runless_asset_event(event)
        return result

    def run(self):
        (request,) = self.tick().run_requests
        job = definitions_of(self.project).resolve_job_def("update")
        return job.execute_in_process(
            {**request.run_config, **QUIET}, instance=self.instance, tags=request.tags, raise_on_error=False
        )


def latest_check(instance, asset, name):
    record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(dg.AssetKey(asset), name))
    return record.evaluation


def rows_of(table):
    return [record.data for record in table.records]


def break_sessions(monkeypatch):
    """Makes every session of two or more hits break a pandera rule."""
    monkeypatch.setattr(sessions, "_rules", lambda config: {"one hit only": pl.col("hits") == 1})


def cause_of(result):
    (failure,) = result.get_step_failure_events()
    return failure.step_failure_data.error.message

"""Times an intake and a backfill launched through the UI's API, with the real daemon."""

import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from types import SimpleNamespace

from tests.ui.support import Ui, eventually, running_ui
from usage_platform.core.days import days_between

TABLES = "raw_hits hits trash user_history sessions profiles clients_daily clients_last_seen retention"
SENSORS = (
    "{ repositoriesOrError { ... on RepositoryConnection { nodes { sensors { sensorState { id } } } } } }"
)
STOP = "mutation ($id: String!) { stopSensor(id: $id) { __typename } }"
BACKFILL = """mutation ($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) { __typename } }"""
RUNS = """{ runsOrError { ... on Runs { results {
    status stats { ... on RunStatsSnapshot { launchTime endTime } } } } } }"""
POLL_SECONDS = 5


def time_backfill(project: Path, deliver: Callable[[], None], first: date, last: date) -> float:
    """Seconds from launch to end, summed over both runs. Waiting for the daemon's ticks is left out."""
    with running_ui(SimpleNamespace(folder=project)) as ui:
        for sensor in ui.ask(SENSORS)["nodes"][0]["sensors"]:
            ui.ask(STOP, id=sensor["sensorState"]["id"])
        deliver()
        _backfill(ui, 1, ["intake", "rejected"], allPartitions=True)
        eventually(lambda: str(first) in ui.partitions(), "the partitions")
        runs = _backfill(ui, 2, TABLES.split(), partitionNames=list(map(str, days_between(first, last))))
    return sum(run["stats"]["endTime"] - run["stats"]["launchTime"] for run in runs)


def _backfill(ui: Ui, runs_after: int, assets: list[str], **days: object) -> list[dict]:
    launched = ui.ask(BACKFILL, params={"assetSelection": [{"path": [name]} for name in assets], **days})
    assert launched["__typename"] == "LaunchBackfillSuccess", launched
    while True:
        time.sleep(POLL_SECONDS)
        runs = ui.ask(RUNS)["results"]
        assert all(run["status"] != "FAILURE" for run in runs), "A run failed."
        if len(runs) == runs_after and all(run["status"] == "SUCCESS" for run in runs):
            return runs

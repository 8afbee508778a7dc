"""Runs the assets in this process, as runs that Dagster's UI shows like any other."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date

import dagster as dg
from dagster_shared.utils import environ
from filelock import FileLock
from sqlalchemy.exc import OperationalError

from usage_platform.config import Config
from usage_platform.core.errors import RunError
from usage_platform.definitions import build_definitions, intake_events
from usage_platform.deliveries.intake import Receipt
from usage_platform.orchestration.home import dagster_home
from usage_platform.orchestration.names import CATCH_UP_TAG, Names
from usage_platform.store.state import State

_NAMES = Names(None)


@contextmanager
def open_instance(config: Config) -> Iterator[dg.DagsterInstance]:
    home = dagster_home(config)
    try:
        # Two first runs would both create Dagster's tables.
        with FileLock(home / "setup.lock"), environ({"DAGSTER_HOME": str(home)}):
            instance = dg.DagsterInstance.from_config(str(home))
        with instance:
            yield instance
    except OperationalError as error:
        raise RunError(f"Dagster cannot keep its run history in {home}: {error.orig}.") from None


def record_intake(instance: dg.DagsterInstance, config: Config, state: State, receipt: Receipt) -> None:
    """Intake comes before any run, because it decides which partitions there are."""
    for event in intake_events(_NAMES, config, state, receipt):
        instance.report_runless_asset_event(event)


def build_stretch(
    instance: dg.DagsterInstance, config: Config, days: Sequence[date], on_day: Callable[[date], None]
) -> None:
    """One run that builds the next stale days, which were `days` a moment ago."""
    definitions = build_definitions(config, prefix=None, on_day=on_day)
    silent = dg.LoggerDefinition(lambda context: _silent_logger())
    job = dg.Definitions.merge(definitions, dg.Definitions(loggers={"console": silent})).resolve_job_def(
        "update"
    )
    tags = {CATCH_UP_TAG: "true"}
    if days:
        tags["dagster/asset_partition_range_start"] = days[0].isoformat()
        tags["dagster/asset_partition_range_end"] = days[-1].isoformat()
    result = job.execute_in_process(
        instance=instance,
        run_config={"loggers": {"console": {}}},
        asset_selection=sorted(
            set(job.asset_layer.executable_asset_keys) - {dg.AssetKey("intake"), dg.AssetKey("rejected")}
        ),
        tags=tags,
        raise_on_error=False,
    )
    if not result.success:
        raise RunError(_cause(result))


def _silent_logger() -> logging.Logger:
    logger = logging.Logger("usage_platform")
    logger.addHandler(logging.NullHandler())
    return logger


def _cause(result: dg.ExecuteInProcessResult) -> str:
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.user_failure_data and failure.user_failure_data.description:
            return failure.user_failure_data.description
        error = failure.error
        while error and error.cause and (error.cls_name or "").startswith("Dagster"):
            error = error.cause
        if error:
            return f"Run {result.run_id} failed: {error.message.strip()}"
    return f"Run {result.run_id} was stopped."

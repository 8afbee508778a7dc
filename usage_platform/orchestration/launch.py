"""Runs the assets in this process, as runs that Dagster's UI shows like any other."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock
from sqlalchemy.exc import OperationalError

from usage_platform.config import Config
from usage_platform.core.errors import RunError
from usage_platform.deliveries.intake import Receipt
from usage_platform.orchestration.dagster_names import JOB_TAG, Names
from usage_platform.orchestration.home import dagster_home

_NAMES = Names(None)
# A run from this process has no code location, so Dagster cannot repeat it. Under the name of a job that
# the UI knows, it would offer to, and fail.
_JOB = "command_line"
_INTERRUPTIONS = (KeyboardInterrupt.__name__, dg.DagsterExecutionInterruptedError.__name__)


@contextmanager
def open_instance(config: Config) -> Iterator[dg.DagsterInstance]:
    with dagster_home(config) as home:
        try:
            # Two first runs would both create Dagster's tables.
            with FileLock(home / "setup.lock"), _as_dagster_home(home):
                instance = dg.DagsterInstance.from_config(str(home))
            with instance:
                yield instance
        except OperationalError as error:
            raise RunError(
                f"Dagster cannot keep its run history in {home.resolve()}: {error.orig}."
            ) from None


def figures_of(receipt: Receipt) -> dict[str, int]:
    """What the asset `intake` shows of an intake."""
    return {
        "deliveries": len(receipt.taken),
        "rows": sum(receipt.taken.values()),
        "seen before": len(receipt.repeated),
        "still being written": len(receipt.still_written),
        "unreadable": len(receipt.unreadable),
    }


def build_stretch(instance: dg.DagsterInstance, definitions: dg.Definitions, receipt: Receipt | None) -> None:
    """Builds the next stale days in one run, which also reports the intake of `receipt`.

    Raises KeyboardInterrupt after Ctrl-C, and a RunError that names the cause after a failure.
    """
    updated = definitions.resolve_job_def(_NAMES.job).asset_layer.executable_asset_keys
    keys = [
        spec.key
        for spec in definitions.resolve_all_asset_specs()
        if spec.key in updated and (receipt is not None or spec.partitions_def)
    ]
    extras = dg.Definitions(
        jobs=[dg.define_asset_job(_JOB, keys, tags={JOB_TAG: _NAMES.job})],
        loggers={"console": dg.LoggerDefinition(lambda context: _silent_logger())},
    )
    ops = {_NAMES.intake_op: {"config": {"done": figures_of(receipt)}}} if receipt is not None else {}
    job = dg.Definitions.merge(definitions, extras).resolve_job_def(_JOB)
    try:
        result = job.execute_in_process(
            {"loggers": {"console": {}}, "ops": ops}, instance, raise_on_error=False
        )
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    if not result.success:
        raise _failure(result)


@contextmanager
def _as_dagster_home(home: Path) -> Iterator[None]:
    """Sets the variable, to which a `dagster.yaml` may refer, unless it is where `home` came from."""
    if os.environ.get("DAGSTER_HOME"):
        yield
        return
    os.environ["DAGSTER_HOME"] = str(home)
    try:
        yield
    finally:
        del os.environ["DAGSTER_HOME"]


def _silent_logger() -> logging.Logger:
    logger = logging.Logger("usage_platform")
    logger.addHandler(logging.NullHandler())
    return logger


def _failure(result: dg.ExecuteInProcessResult) -> BaseException:
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.user_failure_data and failure.user_failure_data.description:
            return RunError(failure.user_failure_data.description)
        error = failure.error
        while (
            error
            and error.cause
            and error.cls_name not in _INTERRUPTIONS
            and (error.cls_name or "").startswith("Dagster")
        ):
            error = error.cause
        if error and error.cls_name in _INTERRUPTIONS:
            return KeyboardInterrupt()
        if error:
            return RunError(f"Run {result.run_id} failed: {error.message.strip()}")
    for event in result.all_events:
        error = event.job_failure_data.error if event.is_job_failure else None
        if error and error.cls_name not in _INTERRUPTIONS:
            return RunError(f"Run {result.run_id} failed: {(error.cause or error).message.strip()}")
    return KeyboardInterrupt()

"""How Slack hears of a failure, once."""

import dagster as dg

from usage_platform.config import Config
from usage_platform.core.fingerprints import fingerprint
from usage_platform.orchestration import alerts
from usage_platform.orchestration.dagster_names import ALERT_TAG, RETRY_TAG, Names


def alert_hook(config: Config, names: Names) -> dg.HookDefinition:
    """Posts from within the run, so that it needs no daemon, however the run was launched."""

    @dg.failure_hook(name=names.of("tell_slack"))
    def hook(context: dg.HookContext) -> None:
        error = context.op_exception
        cause = error.description if isinstance(error, dg.Failure) else f"{type(error).__name__}: {error}"
        if run := context.instance.get_run_by_id(context.run_id):
            alert_once(context.instance, run, config, cause or "")

    return hook


def alert_once(instance: dg.DagsterInstance, run: dg.DagsterRun, config: Config, cause: str) -> None:
    """A retry by the sensor that fails as the run before it did is no new failure."""
    # The run's id is part of the mark, because a re-execution inherits tags.
    if run.tags.get(ALERT_TAG, "").startswith(run.run_id[:8]):
        return
    digest = fingerprint(cause.replace(run.run_id, ""))
    before = instance.get_run_by_id(run.tags[RETRY_TAG]) if RETRY_TAG in run.tags else None
    is_known = before is not None and before.tags.get(ALERT_TAG, "").endswith(digest)
    if is_known or alerts.send(config, f"run {run.run_id[:8]} failed", cause):
        instance.add_run_tags(run.run_id, {ALERT_TAG: f"{run.run_id[:8]}-{digest}"})

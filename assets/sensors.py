"""The sensor that keeps the tables up to date, and the one that reports runs that could not speak."""

import json
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from datetime import UTC, datetime

import dagster as dg

from usage_platform.assets import checks, metadata
from usage_platform.assets.failures import alert_once
from usage_platform.assets.intake import rejected_spec
from usage_platform.assets.parameters import resource_keys
from usage_platform.assets.versions import version_tags
from usage_platform.config import Config
from usage_platform.core.errors import ConfigError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.orchestration import alerts, sensing
from usage_platform.orchestration.dagster_names import (
    HEARTBEAT_TAG,
    INTAKE,
    JOB_TAG,
    REPORT,
    RETRY_TAG,
    SETTINGS_TAG,
    WORK_TAG,
    Names,
)
from usage_platform.pipeline.notices import TOPICS, Facts, Reach
from usage_platform.pipeline.plan import make_plan
from usage_platform.resources.failures import PlainFailures
from usage_platform.resources.store import StoreResource
from usage_platform.store import Store

Event = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation
_Status = dg.DagsterRunStatus
FINISHED = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]
UNFINISHED = [_Status.QUEUED, _Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]


class _News:
    """What the sensor last said on each topic, kept in its cursor so that it says things once."""

    def __init__(self, cursor: str | None) -> None:
        self._said: dict[str, str] = {}
        # Anyone can edit a cursor in the UI.
        with suppress(ValueError, TypeError):
            self._said = dict(json.loads(cursor or "{}"))

    def is_new(self, topic: str, content: object) -> bool:
        before, self._said[topic] = self._said.get(topic), fingerprint(content)
        return before != self._said[topic]

    @property
    def cursor(self) -> str:
        return json.dumps(self._said)


def update_sensor(
    loaded: Config, names: Names, keys: Set[dg.AssetKey], settle_seconds: float
) -> dg.SensorDefinition:
    def look(context: dg.SensorEvaluationContext, store: Store, news: _News) -> dg.SensorResult:
        instance, now = context.instance, datetime.now(UTC)
        # Runs come first: one that ends in between must not leave us with the work that it has just done.
        is_busy = _has_live_run(instance, names, keys, now)
        finished = instance.get_run_records(
            dg.RunsFilter(tags={JOB_TAG: names.job}, statuses=FINISHED), limit=sensing.REMEMBERED_ATTEMPTS
        )
        state = store.state.read()
        plan = make_plan(store, state, now)
        work = sensing.find_work(store, state, plan, now, settle_seconds)
        attempts = [as_attempt(record) for record in finished]
        decision = sensing.decide(work, attempts, is_busy, now)
        if decision.should_run and (is_busy := sensing.is_being_written(store)):
            decision = sensing.decide(work, attempts, is_busy, now)
        if not decision.should_run:
            # A run reports all this itself, and has not yet.
            trouble = decision.why if decision.is_retry else None
            events = (
                [] if is_busy else _changes(instance, names, Facts(store, state, plan, now), trouble, news)
            )
            return dg.SensorResult(skip_reason=decision.why, asset_events=events)
        context.log.info(decision.why)
        settings = {"ops": {names.intake_op: {"config": {"settle_seconds": settle_seconds}}}}
        return dg.SensorResult([request_run(work, decision, finished, settings)])

    @dg.sensor(
        name=names.of("keep_up_to_date"),
        job_name=names.job,
        description="Starts a run when a day has finished or hits have arrived, and retries failed runs.",
        minimum_interval_seconds=sensing.TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    @resource_keys(project=names.store)
    def sensor(context: dg.SensorEvaluationContext, project: StoreResource) -> dg.SensorResult:
        news, config = _News(context.cursor), loaded
        try:
            with PlainFailures(), project.open() as store:
                config = store.config
                result = look(context, store, news)
        except dg.Failure as failure:
            # A failed tick keeps neither events nor a cursor, so the check is what remembers the alert.
            evaluation = checks.of_sensor(names, f"No run can start. {failure.description}")
            if _is_new(context.instance, evaluation):
                context.instance.report_runless_asset_event(evaluation)
                alerts.send(config, "no run can start", failure.description or "")
            raise
        if news.is_new("token", notice := alerts.missing_token(config)) and notice:
            context.log.warning(notice)
        context.update_cursor(news.cursor)
        return result

    return sensor


def failure_sensor(loaded: Config, names: Names, keys: Set[dg.AssetKey]) -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        name=names.of("report_crashes"),
        description="Tells `task.slack_channel` of runs that failed without a word, as when they are killed.",
        # Runs from a command line belong to no code location.
        monitor_all_code_locations=True,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    @resource_keys(project=names.store)
    def sensor(context: dg.RunFailureSensorContext, project: StoreResource) -> None:
        config = loaded
        # A broken usage.yaml may be the very cause.
        with suppress(ConfigError):
            config = project.read_settings()
        if _is_only_ours(context.dagster_run, names, keys):
            alert_once(context.instance, context.dagster_run, config, context.failure_event.message or "")

    return sensor


def request_run(
    work: sensing.Work,
    decision: sensing.Decision,
    finished: Sequence[dg.RunRecord],
    run_config: Mapping[str, object] | None = None,
) -> dg.RunRequest:
    """Asks for a run that follows the job's `finished` ones, with the tags that `as_attempt` reads."""
    latest = finished[0].dagster_run.run_id if finished else ""
    tags = {WORK_TAG: work.key, SETTINGS_TAG: work.settings} | (
        {RETRY_TAG: latest} if decision.is_retry else {}
    )
    return dg.RunRequest(run_key=fingerprint(work.key, latest), run_config=run_config, tags=tags)


def _changes(
    instance: dg.DagsterInstance, names: Names, facts: Facts, trouble: str | None, news: _News
) -> list[Event]:
    """What the UI should show and does not: commands and the clock change a store without any run."""
    topics = (topic for topic in TOPICS if topic.reach >= Reach.STATUS)
    evaluations = [checks.of_sensor(names, trouble), *checks.of_notices(names, facts, topics)]
    events: list[Event] = [each for each in evaluations if _is_new(instance, each)]
    judged = {each.asset_check_key for each in evaluations}
    for check in checks.table_specs(names, facts.store.catalog):
        if check.key not in judged and checks.is_hidden(instance, check.key):
            events += filter(None, [checks.last_runs_result(instance, check.key)])
    if not facts.state.deliveries and not facts.state.withdrawn:
        return events
    if news.is_new("deliveries", sorted(facts.state.deliveries)):
        events.append(dg.AssetObservation(names.key(INTAKE), metadata=metadata.of_deliveries(facts.state)))
    spec, counts = rejected_spec(facts.store.catalog, names), metadata.of_rejections(facts.state)
    latest = instance.get_latest_materialization_event(spec.key)
    shown = latest.asset_materialization.metadata if latest and latest.asset_materialization else {}
    if {name: entry.value for name, entry in shown.items()} != counts:
        events.append(
            dg.AssetMaterialization(spec.key, metadata=counts, tags=version_tags(spec, fingerprint(counts)))
        )
    return events


def _is_new(instance: dg.DagsterInstance, evaluation: dg.AssetCheckEvaluation) -> bool:
    """Whether the UI shows another result for the check, or none."""
    record = instance.get_latest_asset_check_evaluation_record(evaluation.asset_check_key)
    shown = record.evaluation if record else None
    if shown is None or checks.is_hidden(instance, evaluation.asset_check_key):
        return True
    return (shown.passed, shown.description) != (evaluation.passed, evaluation.description)


def _has_live_run(instance: dg.DagsterInstance, names: Names, keys: Set[dg.AssetKey], now: datetime) -> bool:
    """Also fails our runs that lost their process, which would hold their place in the queue for ever."""
    is_live = False
    for record in instance.get_run_records(dg.RunsFilter(statuses=UNFINISHED)):
        run = record.dagster_run
        is_only_ours = _is_only_ours(run, names, keys)
        if run.status == _Status.QUEUED or now - record.update_timestamp < sensing.SILENCE:
            is_at_work = is_only_ours or HEARTBEAT_TAG in run.tags or bool(_selection(run) & keys)
            is_live |= is_at_work and not _is_report(run, names)
        elif is_only_ours:
            instance.report_run_failed(run, "The run gives no sign of life, so its process is gone.")
    return is_live


def _is_only_ours(run: dg.DagsterRun, names: Names, keys: Set[dg.AssetKey]) -> bool:
    selection = _selection(run)
    return selection <= keys if selection else run.tags.get(JOB_TAG) in (names.job, names.report_job)


def _is_report(run: dg.DagsterRun, names: Names) -> bool:
    """Whether the run only writes the report, for which no table waits."""
    return run.tags.get(JOB_TAG) == names.report_job or _selection(run) == {dg.AssetKey(names.key(REPORT))}


def _selection(run: dg.DagsterRun) -> set[dg.AssetKey]:
    return {*(run.asset_selection or ()), *(check.asset_key for check in run.asset_check_selection or ())}


def as_attempt(record: dg.RunRecord) -> sensing.Attempt:
    run = record.dagster_run
    ended = datetime.fromtimestamp(record.end_time, UTC) if record.end_time else record.update_timestamp
    return sensing.Attempt(ended, run.is_success, run.tags.get(WORK_TAG), run.tags.get(SETTINGS_TAG))

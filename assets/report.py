"""The report as an asset. It has its own job and sensor, so that it cannot delay or fail the tables."""

from collections.abc import Iterator
from datetime import UTC, datetime

import dagster as dg

from usage_platform.assets.failures import alert_hook
from usage_platform.assets.parameters import resource_keys
from usage_platform.assets.sensors import FINISHED, UNFINISHED, as_attempt, request_run
from usage_platform.assets.versions import materialized
from usage_platform.core.errors import StoreError
from usage_platform.orchestration import sensing
from usage_platform.orchestration.dagster_names import JOB_TAG, REPORT, WORK_TAG, Names
from usage_platform.pipeline.plan import make_plan
from usage_platform.resources.failures import PlainFailures
from usage_platform.resources.store import StoreResource
from usage_platform.tables.catalog import Catalog

_PARENTS = ("hits", "sessions", "profiles", "clients_daily", "passive_daily")


def report_definitions(catalog: Catalog, names: Names) -> dg.Definitions:
    asset = _asset(catalog, names)
    job = dg.define_asset_job(
        names.report_job,
        selection=[asset],
        description="Rewrites the report from the built days.",
        # In a full queue, the tables go first.
        tags={JOB_TAG: names.report_job, "dagster/priority": "-1"},
        executor_def=dg.in_process_executor,
    )
    return dg.Definitions(assets=[asset], jobs=[job], sensors=[_sensor(names)])


def _asset(catalog: Catalog, names: Names) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        names.key(REPORT),
        deps=[dg.AssetKey(names.key(table)) for table in _PARENTS],
        description="The page that `usage-platform report` writes, kept in the store's folder.",
        group_name=names.of(REPORT),
        code_version="1",
        skippable=True,
    ).with_io_manager_key(names.io_manager)

    @dg.multi_asset(
        name=names.of("write_report"),
        specs=[spec],
        backfill_policy=dg.BackfillPolicy.single_run(),
        hooks={alert_hook(catalog.config, names)},
    )
    @resource_keys(project=names.store)
    def asset(
        context: dg.AssetExecutionContext, project: StoreResource
    ) -> Iterator[dg.MaterializeResult[object]]:
        from usage_platform.analysis.report import store_report

        with PlainFailures(), project.open() as store:
            before = store.state.read()
            try:
                last_day = store_report(store)
            except StoreError as error:
                if not sensing.is_being_written(store) and store.state.read() == before:
                    raise
                context.log.info(f"Left for the next run, as the store was changing: {error}")
                return
        # None of the page goes to Dagster: a path or a dimension's value can hold a person's id.
        metadata = {"path": dg.MetadataValue.path(str(store.report_file)), "last day": str(last_day)}
        yield materialized(spec, context.run.run_id, metadata=metadata)

    return asset


def _sensor(names: Names) -> dg.SensorDefinition:
    @dg.sensor(
        name=names.of("keep_report_current"),
        job_name=names.report_job,
        description="Rewrites the report once the tables or the settings have changed.",
        minimum_interval_seconds=sensing.TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    @resource_keys(project=names.store)
    def sensor(context: dg.SensorEvaluationContext, project: StoreResource) -> dg.RunRequest | dg.SkipReason:
        tags = {JOB_TAG: names.report_job}
        if context.instance.get_runs_count(dg.RunsFilter(tags=tags, statuses=UNFINISHED)):
            return dg.SkipReason("The report is being written.")
        try:
            with PlainFailures(), project.open() as store:
                state = store.state.read()
                plan = make_plan(store, state)
        except dg.Failure as failure:
            # The tables' sensor fails its tick for this, and tells Slack.
            return dg.SkipReason(failure.description)
        if plan.has_work or state.is_erasing or not plan.fresh:
            return dg.SkipReason("Waiting for the tables.")
        work = sensing.find_report_work(store, state, plan)
        finished = context.instance.get_run_records(
            dg.RunsFilter(tags=tags, statuses=FINISHED), limit=sensing.REMEMBERED_ATTEMPTS
        )
        latest = finished[0].dagster_run if finished else None
        written = context.instance.get_latest_materialization_event(dg.AssetKey(names.key(REPORT)))
        if latest and written and written.run_id == latest.run_id and latest.tags.get(WORK_TAG) == work.key:
            return dg.SkipReason("The report is up to date.")
        decision = sensing.decide(work, list(map(as_attempt, finished)), False, datetime.now(UTC))
        return request_run(work, decision, finished) if decision.should_run else dg.SkipReason(decision.why)

    return sensor

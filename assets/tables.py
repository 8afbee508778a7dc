"""The daily tables. One op computes them all: a second pass over the hits would double the cost."""

from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from graphlib import TopologicalSorter
from typing import Any

import dagster as dg

from usage_platform.analysis.duckdb_file import refresh_files
from usage_platform.assets import checks, metadata
from usage_platform.assets.failures import alert_hook
from usage_platform.assets.longterm import longterm_spec
from usage_platform.assets.parameters import resource_keys
from usage_platform.assets.run_log import explain_days, require_days
from usage_platform.assets.versions import materialized, version_tags
from usage_platform.config import Config
from usage_platform.core.dates import resolve_day
from usage_platform.core.days import DAY, day_of, describe_days
from usage_platform.core.errors import AuditError
from usage_platform.deliveries.expiry import expire
from usage_platform.orchestration.dagster_names import INTAKE, Names
from usage_platform.pipeline.notices import TOPICS, Facts
from usage_platform.pipeline.plan import make_plan
from usage_platform.pipeline.stored_audit import find_damage
from usage_platform.pipeline.stretch import Stretch, age_hits
from usage_platform.resources.event_log import reusing_connections
from usage_platform.resources.failures import PlainFailures
from usage_platform.resources.io_manager import scan_table
from usage_platform.resources.store import StoreResource
from usage_platform.store import Store
from usage_platform.store.tables import Transfer
from usage_platform.tables.catalog import Catalog

_BACKFILL_TAG = "dagster/backfill"
_ONE_PASS = (
    "A run writes every table of its days, whichever are selected. Its log says what it wrote, and why."
)
Figures = dict[str, dict[date, metadata.Metadata]]


def daily_partitions(
    config: Config, first_day: date | None, last_day: date | None
) -> dg.DailyPartitionsDefinition:
    """The days from `first_day` to `last_day`, or else to the clock. Today is one only if it can be built."""
    today = day_of(datetime.now(UTC), config.timezone)
    return dg.DailyPartitionsDefinition(
        start_date=min(first_day or today, today - DAY).isoformat(),
        end_date=(last_day + DAY).isoformat() if last_day else None,
        timezone=config.timezone,
        end_offset=int(resolve_day(config.task.end_date, config.timezone) > today),
    )


def table_assets(
    catalog: Catalog, names: Names, partitions: dg.DailyPartitionsDefinition, *, hands_over: bool
) -> dg.AssetsDefinition:
    """With `hands_over`, a run of one day also gives each selected table's rows to the I/O manager."""
    specs = _specs(catalog, names, partitions)

    @dg.multi_asset(
        name=names.of("build_tables"),
        specs=list(specs.values()),
        check_specs=checks.table_specs(names, catalog),
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
        hooks={alert_hook(catalog.config, names)},
    )
    @resource_keys(project=names.store)
    def assets(context: dg.AssetExecutionContext, project: StoreResource) -> Iterator[Any]:
        has_days = context.has_partition_key or context.has_partition_key_range
        requested = [date.fromisoformat(key) for key in context.partition_keys] if has_days else []
        with PlainFailures(), reusing_connections(context.instance):
            try:
                with project.open() as store, store.lock(context.log.info):
                    figures, moved = {}, []
                    if context.selected_asset_keys:
                        figures, moved = _build(context, project, store, requested), age_hits(store)
                        refresh_files(store, context.log.warning)
                        if expired := expire(store):
                            context.log.info(f"Deleted the expired hits of {describe_days(expired)}.")
                    evaluations = _judge(context, names, store, figures)
            except AuditError as error:
                yield from checks.report(context, [checks.of_failure(names, catalog, error)])
                raise
            source = store if hands_over and len(requested) == 1 else None
            for name, spec in specs.items():
                yield from _report(context, spec, requested, figures.get(name, {}), source)
            if moved:
                spec = longterm_spec(catalog, names)
                tags = version_tags(spec, context.run.run_id)
                yield dg.AssetMaterialization(spec.key, metadata={"days moved": len(moved)}, tags=tags)
            yield from checks.report(context, evaluations)

    return assets


def _specs(
    catalog: Catalog, names: Names, partitions: dg.DailyPartitionsDefinition
) -> dict[str, dg.AssetSpec]:
    """Parents first, which is the order in which Dagster wants their results."""
    parents = {table.name: catalog.parents(table.name) for table in catalog.assets}
    return {
        name: dg.AssetSpec(
            names.key(name),
            deps=[dg.AssetKey(names.key(parent)) for parent in parents[name] or [INTAKE]],
            description=f"{catalog[name].description}\n\n{_ONE_PASS}",
            group_name=names.of(catalog[name].group),
            kinds={"polars", catalog.config.store.type},
            metadata=metadata.column_schema(catalog[name]),
            code_version=catalog.fingerprint(name),
            partitions_def=partitions,
            skippable=True,
        ).with_io_manager_key(names.io_manager)
        for name in TopologicalSorter(parents).static_order()
    }


def _build(
    context: dg.AssetExecutionContext, project: StoreResource, store: Store, requested: list[date]
) -> Figures:
    """Builds and publishes the requested days, or else the next stale ones. Returns what it wrote."""
    stretch = Stretch(store, requested or None)
    require_days(context, stretch, requested)
    stretch.stage(context.run.run_id, project.on_day or (lambda day: None))
    figures = {table.name: metadata.by_day(table, stretch) for table in store.catalog.assets}
    explain_days(context, stretch, requested, {name: list(days) for name, days in figures.items()})
    transfers = stretch.publish()
    for name, days in figures.items():
        cost = metadata.of_transfer(store, store.catalog[name], transfers.get(name, Transfer()))
        figures[name] = {day: of_day | cost for day, of_day in days.items()}
    return figures


def _judge(
    context: dg.AssetExecutionContext, names: Names, store: Store, figures: Figures
) -> list[checks.Evaluation]:
    """Evaluates every check. Written days have passed; a run of checks alone reads all days back."""
    state, is_only_checking = store.state.read(), not context.selected_asset_keys
    plan = make_plan(store, state)
    # A day with a cut-off file is not fresh, but is the first that needs judging.
    suspects = [day for day in plan.days if day in state.days and not state.days[day].is_stale]
    if not is_only_checking:
        suspects = sorted(checks.days_found_damaged(context.instance, names, store.catalog) & set(suspects))
    elif not any(spec.blocking for spec in context.assets_def.check_specs):
        suspects = []
    damage = find_damage(store, state, suspects) if suspects else ()
    others = suspects if is_only_checking else plan.fresh
    days = {table.name: list(figures.get(table.name) or others) for table in store.catalog.assets}
    return [
        *checks.of_rules(names, store.catalog, days, damage, blocking=is_only_checking),
        *checks.of_notices(
            names, Facts(store, state, plan), (each for each in TOPICS if each.asset != INTAKE)
        ),
    ]


def _report(
    context: dg.AssetExecutionContext,
    spec: dg.AssetSpec,
    requested: list[date],
    days: Mapping[date, metadata.Metadata],
    source: Store | None,
) -> Iterator[dg.AssetMaterialization | dg.MaterializeResult[object]]:
    """Records a table's written days. A result stands for all of the run's days, so others are events."""
    run, asked = context.run, set(requested)
    is_result = bool(asked) and asked <= days.keys() and spec.key in context.selected_asset_keys
    tags = version_tags(spec, run.run_id)
    for day in sorted(days, key=asked.__contains__):
        event = dg.AssetMaterialization(spec.key, partition=day.isoformat(), metadata=days[day], tags=tags)
        if is_result and day in asked:
            context.add_asset_metadata(days[day], asset_key=spec.key, partition_key=day.isoformat())
        elif day not in asked and _BACKFILL_TAG in run.tags:
            # As an event of the run, it would take the backfill's progress past 100%.
            context.instance.report_runless_asset_event(event)
        else:
            yield event
    if is_result:
        rows = {"value": scan_table(source, spec.key.path[-1], requested).collect().lazy()} if source else {}
        yield materialized(spec, run.run_id, **rows)

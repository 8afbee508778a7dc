"""The daily tables. One op computes them all: a second pass over the hits would double the cost."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from typing import Any

import dagster as dg

from usage_platform.config import Config
from usage_platform.core.dates import resolve_day
from usage_platform.core.days import DAY, day_of, describe_days
from usage_platform.core.errors import AuditError
from usage_platform.orchestration.names import CATCH_UP_TAG, Names
from usage_platform.pipeline.stretch import Stretch, age_hits
from usage_platform.resources.failures import PlainFailures
from usage_platform.tables.catalog import Catalog

from . import checks, metadata
from .failures import alert_hook


def daily_partitions(
    config: Config, first_day: date | None, last_day: date | None
) -> dg.DailyPartitionsDefinition:
    """Without `last_day` they grow with the clock. Today has a key only if it can be built."""
    today = day_of(datetime.now(UTC), config.timezone)
    return dg.DailyPartitionsDefinition(
        start_date=min(first_day or today, today - DAY).isoformat(),
        end_date=(last_day + DAY).isoformat() if last_day else None,
        timezone=config.timezone,
        end_offset=int(resolve_day(config.task.end_date, config.timezone) > today),
    )


def table_assets(
    config: Config, names: Names, partitions: dg.DailyPartitionsDefinition
) -> dg.AssetsDefinition:
    catalog = Catalog(config)
    tables = [table.name for table in catalog.assets]

    @dg.multi_asset(
        name=names.of("build_tables"),
        specs=[
            dg.AssetSpec(
                names.key(table),
                deps=[dg.AssetKey(names.key(parent)) for parent in catalog.parents(table) or ["intake"]],
                description=catalog[table].description,
                group_name=names.of(catalog[table].group),
                kinds={"polars", config.store.type},
                metadata=metadata.column_schema(catalog[table]),
                partitions_def=partitions,
                skippable=True,
            ).with_io_manager_key(names.io_manager)
            for table in tables
        ],
        check_specs=checks.table_specs(names, tables),
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={names.writer, names.io_manager},
        can_subset=True,
        hooks={alert_hook(config, names)},
    )
    def assets(context: dg.AssetExecutionContext) -> Iterator[Any]:
        writer = getattr(context.resources, names.writer)
        has_days = context.has_partition_key or context.has_partition_key_range
        requested = [date.fromisoformat(key) for key in context.partition_keys] if has_days else []
        is_catch_up = not has_days or CATCH_UP_TAG in context.run.tags
        with PlainFailures(), writer.locked(context.log.info) as store:
            stretch = Stretch(store, None if is_catch_up else requested)
            if not is_catch_up:
                _explain_days(context, stretch, requested)
            # A run of checks alone computes days as any other does, and publishes nothing.
            is_only_checking = not context.selected_asset_keys
            if is_only_checking and not stretch.days:
                stretch = Stretch(store, stretch.plan.days[-1:])
            try:
                stretch.stage(context.run.run_id, writer.on_day)
            except AuditError as error:
                yield from checks.report(context, [checks.of_failure(names, error)])
                raise
            if not is_only_checking:
                yield from _publish(context, names, stretch, requested)
                if moved := age_hits(store):
                    key = names.key("hits_longterm")
                    yield dg.AssetMaterialization(key, metadata={"days moved": len(moved)})
            results = checks.of_stretch(names, tables, stretch)
            store.clear_staging()
        yield from checks.report(context, results)

    return assets


def _explain_days(context: dg.AssetExecutionContext, stretch: Stretch, requested: list[date]) -> None:
    buildable = stretch.plan.days
    why = (
        f"The tables span {describe_days(buildable)}: they end with the latest finished day that has hits."
        if buildable
        else "No finished day has hits yet."
    )
    if not stretch.days:
        raise dg.Failure(
            f"Nothing to build for {describe_days(requested)}. {why} Materialize `intake` first."
        )
    if left_out := sorted(set(requested) - set(stretch.days)):
        context.log.warning(
            f"Left out: {describe_days(left_out)}. {why} Your own downstream assets in this run are skipped."
        )
    if stretch.days != requested:
        context.log.info(f"Building {describe_days(stretch.days)}, since each day builds on the one before.")


def _publish(
    context: dg.AssetExecutionContext, names: Names, stretch: Stretch, requested: list[date]
) -> Iterator[Any]:
    """An output stands for every partition of the run, so any other day is logged as an event of its own."""
    covers_request = bool(requested) and set(requested) <= set(stretch.days)
    transfers = stretch.publish()
    for table in (each.name for each in stretch.store.catalog.assets):
        key, figures = dg.AssetKey(names.key(table)), metadata.by_day(table, stretch)
        cost = {"bytes written by the run": transfers[table].bytes_written} if table in transfers else {}
        if table in transfers and stretch.store.config.store.type == "bigquery":
            cost["bytes read by the run"] = transfers[table].bytes_read
        if covers_request and key in context.selected_asset_keys:
            for day in requested:
                context.add_asset_metadata(
                    figures.pop(day) | cost, asset_key=key, partition_key=day.isoformat()
                )
            yield dg.Output(None, output_name=context.assets_def.get_output_name_for_asset_key(key))
        for day, of_day in figures.items():
            yield dg.AssetMaterialization(key, partition=day.isoformat(), metadata=of_day | cost)

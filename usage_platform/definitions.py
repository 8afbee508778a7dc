"""The one place that joins assets and resources."""

import os
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg

from usage_platform.assets.intake import intake_assets
from usage_platform.assets.jobs import update_job
from usage_platform.assets.longterm import longterm_asset
from usage_platform.assets.report import report_definitions
from usage_platform.assets.sensors import failure_sensor, update_sensor
from usage_platform.assets.tables import daily_partitions, table_assets
from usage_platform.config import Config, load_config
from usage_platform.core.days import day_of
from usage_platform.orchestration.dagster_names import RELOADED_VARIABLE, REPORT, Names
from usage_platform.orchestration.sensing import SETTLE_SECONDS
from usage_platform.pipeline.plan import find_first_day, inputs_by_day, make_plan
from usage_platform.resources.io_manager import TableIOManager
from usage_platform.resources.store import StoreResource
from usage_platform.store import Store

if TYPE_CHECKING:
    from dagster_gcp import BigQueryResource

__all__ = ["build_definitions", "defs"]


def build_definitions(
    config: Config | Path | str | None = None,
    *,
    prefix: str | None = "usage_platform",
    bigquery: "BigQueryResource | None" = None,
    resources: Mapping[str, Any] | None = None,
    settle_seconds: float = SETTLE_SECONDS,
    on_day: Callable[[date], None] | None = None,
    report: bool = True,
) -> dg.Definitions:
    """The product's assets, checks, job, sensors and resources, to merge into your own definitions.

    `prefix` leads every asset key and every name. `bigquery` gives the client, credentials and location.
    `resources` replace ours by key. The sensor leaves a file alone until it has not changed for
    `settle_seconds`. `on_day` is called as each day is computed. Without `report`, the report's asset, job
    and sensor are left out.
    """
    names, own = Names(prefix), dict(resources or {})
    project = own.get(names.store) or _store_resource(config, bigquery, on_day)
    with project.process_config_and_initialize_cm() as resolved, resolved.open() as store:
        catalog, partitions = store.catalog, _partitions(store)
    tables = table_assets(catalog, names, partitions, hands_over=names.io_manager in own)
    updated = [intake_assets(catalog, names), tables]
    assets = [*updated, *([longterm_asset(catalog, names)] if store.tables.has_longterm else [])]
    keys = {dg.AssetKey(names.key(REPORT)), *(key for each in assets for key in each.keys)}
    definitions = dg.Definitions(
        assets=assets,
        jobs=[update_job(names, updated)],
        sensors=[
            update_sensor(store.config, names, keys, settle_seconds),
            failure_sensor(store.config, names, keys),
        ],
        resources={
            names.store: project,
            names.io_manager: TableIOManager(store=project, prefix=prefix),
            **own,
        },
    )
    return dg.Definitions.merge(definitions, report_definitions(catalog, names)) if report else definitions


def _store_resource(
    config: Config | Path | str | None,
    bigquery: "BigQueryResource | None",
    on_day: Callable[[date], None] | None,
) -> StoreResource:
    loaded = config if isinstance(config, Config) else load_config(config)
    if bigquery is None and (loaded.store.type == "bigquery" or any(each.table for each in loaded.sources)):
        from usage_platform.resources.bigquery import DefaultBigQueryResource

        bigquery = DefaultBigQueryResource(project=loaded.load.project_id)
    return StoreResource(
        config_file=str(loaded.file) if loaded.file and loaded is not config else None,
        settings=loaded if loaded is config else None,
        bigquery=bigquery,
        on_day=on_day,
    )


def _partitions(store: Store) -> dg.DailyPartitionsDefinition:
    config, state = store.config, store.state.read()
    # Dagster calls a backfill failed if it names days past the tables' end. `ui` can spare users those
    # days, because it reloads the definitions as the end moves.
    days = make_plan(store, state).days if os.environ.get(RELOADED_VARIABLE) else []
    today = day_of(datetime.now(UTC), config.timezone)
    first_day = state.expiry.first_day or find_first_day(config, inputs_by_day(state), today)
    return daily_partitions(config, first_day, max(days, default=None))


@dg.definitions
def defs() -> dg.Definitions:
    """The code location of `usage-platform ui` and `workspace.yaml`."""
    return dg.Definitions.merge(
        build_definitions(prefix=None), dg.Definitions(executor=dg.in_process_executor)
    )

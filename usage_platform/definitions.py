"""The one place that joins assets and resources."""

import os
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import dagster as dg

from usage_platform.assets.intake import intake_assets, intake_events, longterm_asset
from usage_platform.assets.jobs import update_job
from usage_platform.assets.sensors import failure_sensor, update_sensor
from usage_platform.assets.tables import daily_partitions, table_assets
from usage_platform.config import Config, load_config
from usage_platform.core.days import day_of
from usage_platform.orchestration.names import RELOADED_VARIABLE, Names
from usage_platform.orchestration.sensing import SETTLE_SECONDS
from usage_platform.pipeline.plan import find_first_day, inputs_by_day, make_plan
from usage_platform.resources.io_manager import TableIOManager
from usage_platform.resources.writer import store_writer
from usage_platform.store import Store, open_store

__all__ = ["build_definitions", "defs", "intake_events"]


def build_definitions(
    config: Config | Path | str | None = None,
    *,
    prefix: str | None = "usage_platform",
    resources: Mapping[str, Any] | None = None,
    settle_seconds: float = SETTLE_SECONDS,
    on_day: Callable[[date], None] = lambda day: None,
) -> dg.Definitions:
    """The product's assets, checks, job, sensors and resources, to merge into your own definitions.

    `prefix` leads every asset key and every name. `resources` replace ours by key. The sensor leaves a file
    alone until it has not changed for `settle_seconds`. `on_day` is called as each day is computed.
    """

    def read_config() -> Config:
        return config if isinstance(config, Config) else load_config(config)

    loaded = read_config()
    names, store = Names(prefix), open_store(loaded)
    today = day_of(datetime.now(UTC), loaded.timezone)
    state = store.state.read()
    # Dagster calls a backfill failed if it names days past the tables' end. `ui` can spare users those
    # days, because it reloads the definitions as the end moves.
    days = make_plan(store, state).days if os.environ.get(RELOADED_VARIABLE) else []
    first_day = find_first_day(loaded, inputs_by_day(state), today)
    partitions = daily_partitions(loaded, first_day, max(days, default=None))
    updated = [intake_assets(loaded, names), table_assets(loaded, names, partitions)]
    assets = [*updated, *([longterm_asset(loaded, names)] if store.tables.has_longterm else [])]
    keys = {key for each in assets for key in each.keys}
    return dg.Definitions(
        assets=assets,
        jobs=[update_job(names, updated)],
        sensors=[
            update_sensor(loaded, read_config, names, keys, settle_seconds),
            failure_sensor(loaded, read_config, names, keys),
        ],
        resources={
            names.io_manager: _io_manager(store),
            names.writer: store_writer(store, on_day),
            **(resources or {}),
        },
    )


def _io_manager(store: Store) -> Any:
    if store.config.store.type == "bigquery":
        from usage_platform.resources.bigquery import bigquery_io_manager

        return bigquery_io_manager(store)
    return TableIOManager(store)


@dg.definitions
def defs() -> dg.Definitions:
    """The code location of `usage-platform ui` and `workspace.yaml`."""
    return dg.Definitions.merge(
        build_definitions(prefix=None), dg.Definitions(executor=dg.in_process_executor)
    )

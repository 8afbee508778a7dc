"""The asset of the hits that have grown old."""

import dagster as dg

from usage_platform.assets import metadata
from usage_platform.assets.failures import alert_hook
from usage_platform.assets.parameters import resource_keys
from usage_platform.assets.versions import materialized
from usage_platform.orchestration.dagster_names import Names
from usage_platform.pipeline.stretch import age_hits
from usage_platform.resources.failures import PlainFailures
from usage_platform.resources.store import StoreResource
from usage_platform.store.tables import SHORT_TERM_DAYS
from usage_platform.tables.catalog import Catalog

_NAME = "hits_longterm"


def longterm_spec(catalog: Catalog, names: Names) -> dg.AssetSpec:
    table = catalog[_NAME]
    return dg.AssetSpec(
        names.key(_NAME),
        deps=[dg.AssetKey(names.key(table.name))],
        description=f"The hits of days more than {SHORT_TERM_DAYS} days ago, moved here from `{table.name}`.",
        group_name=names.of(table.group),
        kinds={catalog.config.store.type},
        metadata=metadata.column_schema(table),
    ).with_io_manager_key(names.io_manager)


def longterm_asset(catalog: Catalog, names: Names) -> dg.AssetsDefinition:
    spec = longterm_spec(catalog, names)

    # `dg.asset` would warn that backfill policies are in beta.
    @dg.multi_asset(
        name=names.of("age_hits"),
        specs=[spec],
        backfill_policy=dg.BackfillPolicy.single_run(),
        hooks={alert_hook(catalog.config, names)},
    )
    @resource_keys(project=names.store)
    def asset(context: dg.AssetExecutionContext, project: StoreResource) -> dg.MaterializeResult[object]:
        with PlainFailures(), project.open() as store, store.lock(context.log.info):
            return materialized(spec, context.run.run_id, metadata={"days moved": len(age_hits(store))})

    return asset

"""The unpartitioned assets: a file's days are known only once it is read."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from usage_platform.config import Config
from usage_platform.deliveries.intake import Receipt, take_in
from usage_platform.orchestration import alerts
from usage_platform.orchestration.names import Names
from usage_platform.pipeline.stretch import age_hits
from usage_platform.resources.failures import PlainFailures
from usage_platform.store.state import State
from usage_platform.store.tables import SHORT_TERM_DAYS
from usage_platform.tables import hits
from usage_platform.tables import rejected as rejected_rows

from . import checks, metadata
from .failures import alert_hook


class IntakeSettings(dg.Config):
    # Files that changed within so many seconds may still be being written, and are left for later.
    settle_seconds: float = 0


def intake_assets(config: Config, names: Names) -> dg.AssetsDefinition:
    intake, rejected = dg.AssetKey(names.key("intake")), dg.AssetKey(names.key("rejected"))
    group = names.of("deliveries")

    @dg.multi_asset(
        name=names.intake_op,
        specs=[
            dg.AssetSpec(
                intake,
                description="Archives each new file or table partition with its original columns.",
                group_name=group,
                skippable=True,
            ),
            dg.AssetSpec(
                rejected,
                deps=[intake],
                description=rejected_rows.table(config).description,
                group_name=group,
                kinds={"polars", config.store.type},
                metadata=metadata.column_schema(rejected_rows.table(config)),
                skippable=True,
            ).with_io_manager_key(names.io_manager),
        ],
        check_specs=checks.intake_specs(names),
        required_resource_keys={names.writer},
        can_subset=True,
        # Dagster launches a range of days only if every selected asset has this policy, with days or not.
        backfill_policy=dg.BackfillPolicy.single_run(),
        hooks={alert_hook(config, names)},
    )
    def assets(context: dg.AssetExecutionContext, config: IntakeSettings) -> Iterator[Any]:
        store = getattr(context.resources, names.writer).store
        with PlainFailures():
            receipt = take_in(store, context.log.info, settle_seconds=config.settle_seconds)
            state = store.state.read()
        alerts.of_unreadable(store.config, receipt.unreadable)
        figures = {intake: metadata.of_receipt(receipt), rejected: metadata.of_rejections(state)}
        for key in (intake, rejected):
            if key in context.selected_asset_keys:
                yield dg.MaterializeResult(asset_key=key, metadata=figures[key])
        yield from checks.report(context, checks.of_intake(names, store.config, state, receipt))

    return assets


def intake_events(
    names: Names, config: Config, state: State, receipt: Receipt
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """What the assets above would log, for an intake outside a run."""
    yield dg.AssetMaterialization(names.key("intake"), metadata=metadata.of_receipt(receipt))
    yield dg.AssetMaterialization(names.key("rejected"), metadata=metadata.of_rejections(state))
    yield from map(checks.as_event, checks.of_intake(names, config, state, receipt))


def longterm_asset(config: Config, names: Names) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        names.key("hits_longterm"),
        deps=[dg.AssetKey(names.key("hits"))],
        description=f"The hits of days more than {SHORT_TERM_DAYS} days ago, moved here from `hits`.",
        group_name=names.of("hits"),
        kinds={config.store.type},
        metadata=metadata.column_schema(hits.hits(config)),
    )

    # `dg.asset` would warn that backfill policies are in beta.
    @dg.multi_asset(
        name=names.of("age_hits"),
        specs=[spec.with_io_manager_key(names.io_manager)],
        required_resource_keys={names.writer},
        backfill_policy=dg.BackfillPolicy.single_run(),
        hooks={alert_hook(config, names)},
    )
    def hits_longterm(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with PlainFailures(), getattr(context.resources, names.writer).locked(context.log.info) as store:
            return dg.MaterializeResult(metadata={"days moved": len(age_hits(store))})

    return hits_longterm

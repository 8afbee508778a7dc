"""The assets of what is taken in. They have no partitions: a file's days are known only once it is read."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from usage_platform.assets import checks, metadata
from usage_platform.assets.failures import alert_hook
from usage_platform.assets.parameters import resource_keys
from usage_platform.assets.versions import STEADY, materialized
from usage_platform.deliveries.intake import Receipt, take_in
from usage_platform.orchestration import alerts
from usage_platform.orchestration.dagster_names import INTAKE, Names
from usage_platform.orchestration.launch import figures_of
from usage_platform.pipeline.notices import TOPICS, Facts
from usage_platform.pipeline.plan import make_plan
from usage_platform.resources.failures import PlainFailures
from usage_platform.resources.store import StoreResource
from usage_platform.tables.catalog import Catalog


class IntakeSettings(dg.Config):
    # Files that changed within so many seconds may still be being written, and are left for later.
    settle_seconds: float = 0
    # The figures of an intake that a command did before the run. With them, the run only reports it.
    done: dict[str, int] | None = None


def rejected_spec(catalog: Catalog, names: Names) -> dg.AssetSpec:
    table = catalog["rejected"]
    return dg.AssetSpec(
        names.key(table.name),
        deps=[dg.AssetKey(names.key(INTAKE))],
        description=table.description,
        group_name=names.of(table.group),
        kinds={"polars", catalog.config.store.type},
        metadata=metadata.column_schema(table),
        code_version=catalog.fingerprint(table.name),
        skippable=True,
    ).with_io_manager_key(names.io_manager)


def intake_assets(catalog: Catalog, names: Names) -> dg.AssetsDefinition:
    rejected = rejected_spec(catalog, names)
    intake = dg.AssetSpec(
        names.key(INTAKE),
        description="Archives each new file or table partition with its original columns.",
        group_name=rejected.group_name,
        skippable=True,
    )

    @dg.multi_asset(
        name=names.intake_op,
        specs=[intake, rejected],
        check_specs=checks.intake_specs(names),
        can_subset=True,
        # Dagster launches a range of days only if every selected asset has this policy, with days or not.
        backfill_policy=dg.BackfillPolicy.single_run(),
        hooks={alert_hook(catalog.config, names)},
    )
    @resource_keys(project=names.store)
    def assets(
        context: dg.AssetExecutionContext, config: IntakeSettings, project: StoreResource
    ) -> Iterator[Any]:
        receipt, selected = Receipt(), context.selected_asset_keys
        with PlainFailures(), project.open() as store:
            if selected and config.done is None:
                receipt = take_in(store, context.log.info, settle_seconds=config.settle_seconds)
            state = store.state.read()
            facts = Facts(store, state, make_plan(store, state))
            evaluations = checks.of_notices(names, facts, (each for each in TOPICS if each.asset == INTAKE))
        alerts.of_unreadable(store.config, receipt.unreadable)
        # The state keeps no problem of a table's partition, which every run tries again.
        stuck = " ".join(
            problem for name, problem in receipt.unreadable.items() if name not in state.problems
        )
        if intake.key in selected:
            figures = config.done or figures_of(receipt)
            yield materialized(intake, STEADY, metadata=figures | metadata.of_deliveries(state))
        if rejected.key in selected:
            yield materialized(rejected, context.run.run_id, metadata=metadata.of_rejections(state))
        yield from checks.report(context, [checks.of_sensor(names, stuck or None), *evaluations])

    return assets

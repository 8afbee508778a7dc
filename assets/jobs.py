"""The job that the sensor starts."""

from collections.abc import Sequence

import dagster as dg

from usage_platform.orchestration.dagster_names import JOB_TAG, Names


def update_job(names: Names, assets: Sequence[dg.AssetsDefinition]) -> "dg.UnresolvedAssetJobDefinition":
    return dg.define_asset_job(
        names.job,
        selection=assets,
        description="Takes in new files and builds the tables. Without partitions, it builds what is stale.",
        tags={JOB_TAG: names.job},
        executor_def=dg.in_process_executor,
    )

"""The tags from which Dagster tells whether a day is in sync."""

import dagster as dg

# The data version of `intake`. Which days a delivery makes stale is for the store to say.
STEADY = "steady"


def version_tags(spec: dg.AssetSpec, data_version: str) -> dict[str, str]:
    """Leaves only a new code version to make a day "Unsynced".

    A day's tables are published together, so none can lag behind its parents. Left to itself, Dagster would
    compare with the parents as they were before the run.
    """
    tags = {"dagster/data_version": data_version, "dagster/code_version": spec.code_version or data_version}
    for parent in spec.deps:
        tags[f"dagster/input_data_version/{parent.asset_key.to_user_string()}"] = STEADY
        tags[f"dagster/input_event_pointer/{parent.asset_key.to_user_string()}"] = "NULL"
    return tags


def materialized(spec: dg.AssetSpec, data_version: str, **details: object) -> dg.MaterializeResult[object]:
    """The result of a selected asset. `details` are its `metadata` and `value`."""
    return dg.MaterializeResult(
        asset_key=spec.key,
        data_version=dg.DataVersion(data_version),
        tags=version_tags(spec, data_version),
        **details,  # type: ignore[arg-type]
    )

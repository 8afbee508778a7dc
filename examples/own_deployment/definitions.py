"""A Dagster deployment that takes in usage-platform and builds on its tables.

Put hits in `inbox`, next to this file, and start it with `dg dev -f definitions.py`.
"""

from pathlib import Path

import dagster as dg
import polars as pl

from usage_platform.definitions import build_definitions

SESSIONS = dg.AssetKey(["usage_platform", "sessions"])
# Late hits change past days. This follows each day whose sessions were rewritten, however old.
ON_ANY_DAY = dg.AutomationCondition.eager().without(dg.AutomationCondition.in_latest_time_window())


@dg.definitions
def defs() -> dg.Definitions:
    usage = build_definitions(Path(__file__).with_name("usage.yaml"))

    @dg.asset(
        ins={"sessions": dg.AssetIn(SESSIONS)},
        partitions_def=usage.resolve_assets_def(SESSIONS).partitions_def,
        automation_condition=ON_ANY_DAY,
        # Stores each day beside the tables, locally or in BigQuery.
        io_manager_key="usage_platform_tables_io_manager",
    )
    def sessions_by_channel(sessions: pl.LazyFrame) -> pl.DataFrame:
        """A day's sessions and their revenue, by channel."""
        return sessions.group_by("channel_group").agg(pl.len().alias("sessions"), pl.sum("revenue")).collect()

    automation = dg.AutomationConditionSensorDefinition(
        "follow_usage", target=[sessions_by_channel], default_status=dg.DefaultSensorStatus.RUNNING
    )
    return dg.Definitions.merge(usage, dg.Definitions(assets=[sessions_by_channel], sensors=[automation]))

"""The BigQuery I/O manager, on dagster-gcp's.

The stock one deletes a day and then loads it, so a failed load loses the day. This one leaves the writing
to the store, which replaces days in one statement.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import dagster as dg
from dagster_gcp import BigQueryIOManager
from upath import UPath

from usage_platform.store import Store
from usage_platform.store.bigquery.tables import BigQueryTables

from .io_manager import TableIOManager


class _DatasetIOManager(TableIOManager):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        assert isinstance(store.tables, BigQueryTables)
        self._dataset = store.tables.dataset

    def handle_output(self, context: dg.OutputContext, obj: Mapping[date, UPath] | None) -> None:
        super().handle_output(context, obj)
        context.add_output_metadata({"dagster/table_name": self._dataset.path(context.asset_key.path[-1])})


def bigquery_io_manager(store: Store) -> BigQueryIOManager:
    """It shares the store, and so the lock, with the assets' writer."""

    class AtomicBigQueryIOManager(BigQueryIOManager):
        """Replaces an asset's days in BigQuery atomically, and loads them as polars lazy frames."""

        @staticmethod
        def type_handlers() -> Sequence[Any]:
            return []

        def create_io_manager(self, context: dg.InitResourceContext) -> Any:
            return _DatasetIOManager(store)

    assert isinstance(store.tables, BigQueryTables)
    return AtomicBigQueryIOManager(
        project=store.tables.dataset.client.project, dataset=store.config.load.dataset_id
    )

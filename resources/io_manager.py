"""The I/O manager: publishes staged days, and gives downstream assets lazy scans."""

from collections.abc import Mapping
from datetime import date

import dagster as dg
import polars as pl
from upath import UPath

from usage_platform.pipeline.raw import scan_raw_hits
from usage_platform.store import Store
from usage_platform.store.tables import Transfer

from .failures import PlainFailures


class TableIOManager(dg.IOManager):
    def __init__(self, store: Store) -> None:
        self._store = store
        # Of the latest publish, as metadata.
        self.last_cost: dict[str, int] = {}

    def publish(self, table: str, staged: Mapping[date, UPath]) -> None:
        """Dagster only hands over selected assets, but a run publishes every table of its days."""
        # Dagster calls `handle_output` outside the asset's own `with`.
        with PlainFailures():
            transfer = self._store.tables.publish(table, staged) if staged else Transfer()
        self.last_cost = {"bytes written by the run": transfer.bytes_written}
        # Only BigQuery meters reads.
        if self._store.config.store.type == "bigquery":
            self.last_cost["bytes read by the run"] = transfer.bytes_read

    def handle_output(self, context: dg.OutputContext, obj: Mapping[date, UPath] | None) -> None:
        if obj is not None:
            self.publish(context.asset_key.path[-1], obj)
            context.add_output_metadata(self.last_cost)

    def load_input(self, context: dg.InputContext) -> pl.LazyFrame:
        table = context.asset_key.path[-1]
        days = None
        if context.has_asset_partitions:
            days = [date.fromisoformat(key) for key in context.asset_partition_keys]
        if table == "raw_hits":
            return scan_raw_hits(self._store, days)
        # A day of hits is the same partition wherever age has put it.
        return self._store.tables.scan("hits_all" if table == "hits" else table, days)

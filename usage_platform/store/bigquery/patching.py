"""Reads and replaces the rows of some clients in BigQuery.

Their ids travel in staging tables: in a statement or a parameter, they would stay in the job history.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import date
from functools import cache, cached_property
from pathlib import Path

import polars as pl
from google.cloud import bigquery

from usage_platform.core.hit import flatten, nest
from usage_platform.store.bigquery import spans
from usage_platform.store.bigquery.connection import explained, retrying
from usage_platform.store.bigquery.dataset import Dataset
from usage_platform.store.bigquery.lease import Lease
from usage_platform.store.bigquery.reading import conform
from usage_platform.store.bigquery.schema import dtypes_of
from usage_platform.store.patches import ClientRows, Patch, read_clients
from usage_platform.store.tables import Transfer
from usage_platform.tables.table import Table


class BigQueryClientRows(ClientRows):
    """Reads from the mirror the days that it has, and asks BigQuery for the others."""

    days_ahead = 60

    def __init__(
        self,
        dataset: Dataset,
        clients: pl.Series,
        mirrored: Callable[[str], Mapping[date, list[str]]],
        scratch: Path,
        cleanup: ExitStack,
    ) -> None:
        self._dataset, self._clients, self._mirrored = dataset, clients, cache(mirrored)
        self._scratch, self._cleanup = scratch, cleanup

    def read(self, table: Table, days: Sequence[date]) -> pl.DataFrame:
        held = self._mirrored(table.name)
        found = [read_clients(table, [file for day in days for file in held.get(day, ())], self._clients)]
        if absent := [day for day in days if day not in held]:
            with explained(f"read {table.name}"):
                found += retrying(self._select)(table, absent)
        return pl.concat(found, how="diagonal")

    def columns(self, table: Table, day: date) -> set[str]:
        with explained(f"read {table.name}"):
            return set(dtypes_of(self._dataset.get(table.name).schema))

    def files(self, table: Table, day: date) -> list[str]:
        return self._mirrored(table.name).get(day, [])

    def _select(self, table: Table, days: Sequence[date]) -> list[pl.DataFrame]:
        dataset, connection = self._dataset, self._dataset.connection
        sources = [dataset.get(name) for name in (table.name, *["hits_longterm"] * (table.name == "hits"))]
        stored = dtypes_of(sources[0].schema)
        dtypes = {name: table.dtypes.get(name, dtype) for name, dtype in stored.items()}
        # A query's own result would outlive a `forget` by a day.
        with dataset.temporary(stored) as found:
            for source in sources:
                for span in spans.spans(days):
                    connection.run(spans.copy_clients(source, self._wanted, found), span.parameters)
            batches = connection.read(found, [field.name for field in found.schema])
            return [flatten(conform(pl.DataFrame(batch).lazy(), dtypes)).collect() for batch in batches]

    @cached_property
    def _wanted(self) -> bigquery.Table:
        clients = self._clients.to_frame("client_id")
        clients.write_parquet(file := self._scratch / "clients.parquet")
        return self._cleanup.enter_context(self._dataset.staged(file, clients.schema, clients.height))


def merge(
    dataset: Dataset, lease: Lease, table: bigquery.Table, patches: Mapping[date, Patch], scratch: Path
) -> Transfer:
    """Applies the patches of days that fit in one span, with one load and one MERGE."""
    span, day_column = spans.Span(min(patches), max(patches)), spans.day_column(table)
    frames = [patch.rows.with_columns(pl.lit(False).alias(spans.IS_GONE)) for patch in patches.values()]
    frames += [
        patch.clients.to_frame("client_id").with_columns(
            pl.lit(day).alias(day_column), pl.lit(True).alias(spans.IS_GONE)
        )
        for day, patch in patches.items()
    ]
    rows = pl.concat(frames, how="diagonal")
    if rows.is_empty():
        return Transfer()
    columns, upload = dtypes_of(table.schema) | {spans.IS_GONE: pl.Boolean()}, scratch / "upload.parquet"
    conform(nest(rows.lazy()), columns).sink_parquet(upload, statistics=False)

    @retrying
    def attempt() -> bigquery.QueryJob:
        with dataset.staged(upload, columns, rows.height) as staging:
            return lease.write(spans.replace_clients(table, staging), span.parameters)

    return Transfer(bytes_written=upload.stat().st_size, bytes_read=attempt().total_bytes_processed or 0)

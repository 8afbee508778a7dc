"""Users' own frames in BigQuery: a table each, in the store's dataset."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import polars as pl
import polars.selectors as cs
from google.api_core.exceptions import NotFound
from google.cloud import bigquery

from usage_platform.core.errors import StoreError
from usage_platform.core.hit import TIMESTAMP, flatten, nest
from usage_platform.store import Store
from usage_platform.store.bigquery import spans, writing
from usage_platform.store.bigquery.connection import Parameters, explained
from usage_platform.store.bigquery.reading import conform
from usage_platform.store.bigquery.schema import dtypes_of, fields_of, widened
from usage_platform.store.bigquery.state import BigQueryState
from usage_platform.store.frames import FrameStore, Notify

# Marks a table as made for an asset, so that no other is overwritten.
_LABEL = "usage_platform_asset"


class BigQueryFrames(FrameStore):
    """Writes under the store's lock, since two MERGEs that only insert would both succeed."""

    def __init__(self, store: Store) -> None:
        assert isinstance(store.state, BigQueryState)
        self._store, self._state, self._dataset = store, store.state, store.state.dataset

    def place(self, name: str) -> str:
        return f"{self._dataset.id}.{name}"

    def replace(self, name: str, rows: pl.DataFrame, notify: Notify) -> None:
        self._write(name, None, [(rows, {})], notify)

    def replace_days(self, name: str, column: str, days: Mapping[date, pl.DataFrame], notify: Notify) -> None:
        batches = [(pl.concat(days[day] for day in span.days), span.parameters) for span in spans.spans(days)]
        self._write(name, column, batches, notify)

    def scan(self, name: str, days: Sequence[date] | None) -> pl.LazyFrame:
        with explained(f"read {name}"):
            table = self._find(name)
        if table is None:
            raise StoreError(f"{self.place(name)} does not exist yet. Materialize that asset first.")
        dtypes = dtypes_of(table.schema)
        empty = nest(pl.DataFrame(schema=dtypes))
        conditions = [""] if days is None else [span.restriction(table) for span in spans.spans(days)]

        def download() -> pl.DataFrame:
            with explained(f"read {name}"):
                read = self._dataset.connection.read
                batches = (
                    batch for condition in conditions for batch in read(table, empty.columns, condition)
                )
                return pl.concat(
                    [empty, *(conform(pl.DataFrame(b).lazy(), dtypes).collect() for b in batches)]
                )

        return pl.defer(download, schema=empty.schema)

    def _write(
        self,
        name: str,
        column: str | None,
        batches: Sequence[tuple[pl.DataFrame, Parameters]],
        notify: Notify,
    ) -> None:
        with self._store.lock(notify), explained(f"store {name}"), tempfile.TemporaryDirectory() as folder:
            for rows, parameters in batches:
                flat, file = _as_storable(rows), Path(folder, "rows.parquet")
                table = self._prepare(name, column, flat.schema)
                nest(flat).write_parquet(file)
                writing.replace(
                    self._dataset, self._state.lease, table, [str(file)], parameters, Path(folder)
                )

    def _prepare(self, name: str, column: str | None, columns: pl.Schema) -> bigquery.Table:
        """The table, made or widened so that it has these columns."""
        client, fields = self._dataset.client, fields_of(columns, {})
        if (table := self._find(name)) is None:
            table = bigquery.Table(self.place(name), fields)
            table.labels = {_LABEL: "true"}
            table.time_partitioning = bigquery.TimePartitioning("DAY", column) if column else None
            return client.create_table(table, exists_ok=True)
        if (table.time_partitioning.field if table.time_partitioning else None) != column:
            raise StoreError(f"{self.place(name)} is partitioned otherwise. Delete it, or rename the asset.")
        wanted = widened(table.schema, fields)
        if dtypes_of(wanted).keys() == dtypes_of(table.schema).keys():
            return table
        table.schema = wanted
        return client.update_table(table, ["schema"])

    def _find(self, name: str) -> bigquery.Table | None:
        table = None
        with suppress(NotFound):
            table = self._dataset.client.get_table(self.place(name))
        if name in self._dataset.ids.values() or (table is not None and _LABEL not in table.labels):
            raise StoreError(
                f"{self.place(name)} is another's table, and is left as it is. Rename the asset."
            )
        return table


def _as_storable(rows: pl.DataFrame) -> pl.DataFrame:
    """Flat, in the nearest types that BigQuery has."""
    flat = flatten(rows).with_columns(
        cs.integer().cast(pl.Int64),
        cs.float().cast(pl.Float64),
        (cs.categorical() | cs.enum() | cs.by_dtype(pl.Null)).cast(pl.String),
        cs.datetime(time_zone="*").dt.convert_time_zone("UTC").cast(TIMESTAMP),
    )
    for column in flat.select(cs.list()):
        if column.list.eval(pl.element().is_null()).list.any().any():
            raise StoreError(f"BigQuery has no nulls in lists, and `{column.name}` holds one.")
    return flat

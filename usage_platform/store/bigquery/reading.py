"""Reads the store's tables back, in the types that their schemas declare."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from google.cloud import bigquery
from polars.io.plugins import register_io_source

from usage_platform.core.hit import flatten, nest
from usage_platform.store.bigquery.connection import explained
from usage_platform.store.bigquery.dataset import Dataset
from usage_platform.store.bigquery.schema import dtypes_of
from usage_platform.store.bigquery.spans import spans


class TableReader:
    def __init__(self, dataset: Dataset, name: str) -> None:
        self._dataset, self._name = dataset, name
        self._day = dataset.catalog[name].day_column
        with explained(f"read {name}"):
            found = [
                dataset.find(each) for each in (["hits", "hits_longterm"] if name == "hits_all" else [name])
            ]
        self._tables = [table for table in found if table is not None]
        declared = dataset.catalog[name].dtypes
        stored = dtypes_of(self._tables[0].schema) if self._tables else declared
        self._dtypes = {column: declared.get(column, dtype) for column, dtype in stored.items()}
        self.schema = nest(pl.DataFrame(schema=self._dtypes)).schema

    def scan(self, days: Iterable[date] | None) -> pl.LazyFrame:
        """Each `collect` downloads the days, and of them only the top-level columns that it uses."""
        wanted = None if days is None else list(days)

        def source(
            columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, batch_size: int | None
        ) -> Iterator[pl.DataFrame]:
            # BigQuery sends rows in any order, so they pass through the disk to come out by day.
            with TemporaryDirectory(prefix="usage-platform-") as folder:
                for file in chain(*self.download(wanted, Path(folder), columns).values()):
                    frame = pl.read_parquet(file, columns=columns, glob=False, n_rows=rows)
                    yield frame if predicate is None else frame.filter(predicate)
                    if rows is not None and not (rows := rows - frame.height):
                        return

        return register_io_source(source, schema=self.schema, is_pure=True)

    def download(
        self, days: Iterable[date] | None, into: Path, columns: Sequence[str] | None = None
    ) -> dict[date, list[str]]:
        """Parquet files by day, in order, for the days that have rows. `rejected` is all of one day."""
        wanted = None if days is None or self._day is None else list(days)
        fetched = list(self.schema) if columns is None or self._day is None else [*columns, self._day]
        files: dict[date, list[str]] = {}
        numbers = count()
        for table in self._tables:
            # A day that ages between the reads of `hits` and of `hits_longterm` shows in both.
            known = set(files)
            for frame in self._read(table, wanted, fetched):
                parts = frame.partition_by(self._day, as_dict=True) if self._day else {(date.min,): frame}
                for (day,), rows in parts.items():
                    if day not in known:
                        rows.write_parquet(file := into / f"{next(numbers)}.parquet", compression="lz4")
                        files.setdefault(day, []).append(str(file))
        return dict(sorted(files.items()))

    def _read(
        self, table: bigquery.Table, days: Sequence[date] | None, columns: Sequence[str]
    ) -> Iterator[pl.DataFrame]:
        dtypes = {name: dtype for name, dtype in self._dtypes.items() if name.split(".")[0] in columns}
        present = [field.name for field in table.schema if field.name in columns]
        with explained(f"read {self._name}"):
            for condition in [""] if days is None else [span.restriction(table) for span in spans(days)]:
                for batch in self._dataset.connection.read(table, present, condition):
                    yield conform(pl.DataFrame(batch).lazy(), dtypes).collect()


def conform(rows: pl.LazyFrame, dtypes: dict[str, pl.DataType]) -> pl.LazyFrame:
    """Nested rows with just these dotted columns, in this order and these types. Absent ones are null."""
    flat = flatten(rows)
    absent = dtypes.keys() - flat.collect_schema().keys()
    filled = flat.with_columns(pl.lit(None).alias(name) for name in absent)
    return nest(filled.select(pl.col(name).cast(dtype) for name, dtype in dtypes.items()))

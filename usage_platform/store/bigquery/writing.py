"""Replaces days of a table with staged Parquet files: one load and one atomic statement per span."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from pathlib import Path

import polars as pl
from google.cloud import bigquery

from usage_platform.core.errors import StoreError
from usage_platform.core.hit import flatten
from usage_platform.store.bigquery import spans
from usage_platform.store.bigquery.connection import Parameters, retrying
from usage_platform.store.bigquery.dataset import Dataset
from usage_platform.store.bigquery.lease import Lease
from usage_platform.store.bigquery.reading import conform
from usage_platform.store.bigquery.schema import dtypes_of
from usage_platform.store.files import join_files, scan_files
from usage_platform.store.tables import Transfer


def check_days(table: bigquery.Table, files: Mapping[date, Sequence[str]]) -> None:
    """Refuses a row outside its day, which no later publish would delete, and a null in a list."""
    for day, parts in files.items():
        if not parts:
            continue
        rows = flatten(scan_files(parts))
        is_inside = pl.col(spans.day_column(table)) == day
        if table.time_partitioning and table.time_partitioning.field == "tstamp":
            bounds = spans.Span(day, day).parameters
            is_inside &= pl.col("tstamp").is_between(bounds["since"], bounds["until"], closed="left")
        faults = {"a row of another day, or of none": ~is_inside.fill_null(False)} | {
            f"a null in the list `{name}`": pl.col(name).list.eval(pl.element().is_null()).list.any()
            for name, dtype in rows.collect_schema().items()
            if isinstance(dtype, pl.List)
        }
        found = rows.select(test.any().alias(fault) for fault, test in faults.items()).collect()
        if fault := next((fault for fault in faults if found[fault].item()), None):
            raise StoreError(f"{table.table_id} of {day} holds {fault}, and was not published.")


def replace(
    dataset: Dataset,
    lease: Lease,
    table: bigquery.Table,
    files: Sequence[str],
    parameters: Parameters,
    scratch: Path,
    twin: bigquery.Table | None = None,
) -> Transfer:
    """Puts the files' rows in place of a span's, and in the same step deletes the span from `twin`."""
    rows = scan_files(files).select(pl.len()).collect().item() if files else 0
    if not rows:
        deletes = [spans.delete(each) for each in (table, twin) if each is not None]
        job = retrying(lease.write)(spans.atomically(deletes), parameters)
        return Transfer(bytes_read=job.total_bytes_processed or 0)

    # Records match by position in a MERGE, so the upload has the table's own columns.
    columns, upload = dtypes_of(table.schema), scratch / "upload.parquet"
    join_files(files, partial(conform, dtypes=columns), upload)

    @retrying
    def attempt() -> bigquery.QueryJob:
        with dataset.staged(upload, columns, rows) as staging:
            return lease.write(spans.replace(table, staging, twin), parameters)

    return Transfer(bytes_written=upload.stat().st_size, bytes_read=attempt().total_bytes_processed or 0)

"""Runs a user's checked query in BigQuery."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from google.api_core.exceptions import BadRequest
from google.cloud import bigquery
from sqlglot import exp

from usage_platform.analysis.side_files import read_lookup
from usage_platform.analysis.statement import Statement
from usage_platform.core.errors import StoreError, UsageError
from usage_platform.store.bigquery.connection import explained, first_line
from usage_platform.store.bigquery.dataset import Dataset
from usage_platform.store.bigquery.schema import plain_schema


def run_query(statement: Statement, dataset: Dataset) -> pl.DataFrame:
    with explained("run the query"), ExitStack() as uploads:
        if absent := sorted(set(statement.tables) & set(dataset.missing())):
            raise StoreError(f"{dataset.path(absent[0])} does not exist yet. `usage-platform run` makes it.")
        ids = dict(dataset.ids)
        for name in dataset.catalog.config.lookups.keys() & set(statement.tables):
            ids[name] = uploads.enter_context(_uploaded(name, dataset)).table_id
        placed = statement.placed(
            lambda name: exp.table_(ids[name], dataset.name, dataset.client.project, quoted=True)
        )
        zone = bigquery.ConnectionProperty("time_zone", statement.timezone)
        try:
            found = dataset.connection.rows(placed.sql("bigquery"), connection_properties=[zone])
        except BadRequest as error:
            raise UsageError(f"the query failed: {first_line(error)}.") from None
        rows = found.to_arrow(bqstorage_client=dataset.connection.reader)
    return pl.DataFrame(rows.cast(plain_schema(rows.schema)))


@contextmanager
def _uploaded(lookup: str, dataset: Dataset) -> Iterator[bigquery.Table]:
    """A lookup as a table that lasts for one query."""
    rows = read_lookup(lookup, dataset.catalog.config)
    with TemporaryDirectory(prefix="usage-platform-") as scratch:
        rows.write_parquet(file := Path(scratch) / "lookup.parquet")
        with dataset.staged(file, rows.schema, rows.height) as table:
            yield table

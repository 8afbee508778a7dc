"""Hits in a BigQuery table. Each partition or date shard is a delivery, versioned by its metadata."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from google.api_core.exceptions import NotFound
from google.cloud import bigquery

from usage_platform import sources
from usage_platform.config import Config
from usage_platform.config.source import Source
from usage_platform.core.dates import resolve_day
from usage_platform.core.days import DAY, start_of
from usage_platform.core.errors import InputError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.store.bigquery.connection import Connection, explained
from usage_platform.store.bigquery.dataset import LABEL
from usage_platform.store.bigquery.schema import plain_schema
from usage_platform.store.bigquery.spans import literal

# INFORMATION_SCHEMA.PARTITIONS refuses more than 1,000 tables, which is under three years of shards.
_SHARDS = (
    "SELECT table_id, row_count, last_modified_time FROM `{}.__TABLES__` WHERE STARTS_WITH(table_id, @prefix)"
)
_PARTITIONS = (
    "SELECT partition_id, total_rows, last_modified_time FROM `{}.INFORMATION_SCHEMA.PARTITIONS` "
    "WHERE table_name = @name"
)
_NULL, _OUT_OF_RANGE = "__NULL__", "__UNPARTITIONED__"
_RANGE = (datetime(1960, 1, 1, tzinfo=UTC), datetime(2160, 1, 1, tzinfo=UTC))
_INTRADAY = "intraday_"
_INGESTION_TIME = "_PARTITIONTIME"
# Columns known to be no earlier than a hit's own day. Of others, such as a sign-up date, nothing follows.
_NOT_BEFORE_THE_HIT = {
    *("_partitiontime", "collector_tstamp", "load_tstamp", "etl_tstamp", "derived_tstamp"),
    *("received_at", "loaded_at", "event_date", "submission_date"),
}
_ROW_GROUP_BYTES = 2**26


class SourceTable:
    def __init__(self, source: Source, config: Config) -> None:
        self._source, self._config = source, config
        project, _, self._table = str(source.table).rpartition(".")
        project, _, self._dataset_id = project.rpartition(".")
        self._project = project
        # Jobs and reads are billed to the store's project, since the source's may be read-only.
        self.connection = Connection(config.load.project_id, str(source.table).rpartition(".")[0])

    def versions(self) -> dict[str, str]:
        """By delivery name, a text that changes when its rows do. No row is scanned."""
        with explained(f"list {self._source.table}", InputError):
            if self._table.endswith("*"):
                return self._shards()
            name = f"{self._dataset}.{self._table}"
            table = self._get(name)
            if table.time_partitioning:
                return self._partitions(name, table)
            buffer = table.streaming_buffer
            streamed = buffer and (buffer.estimated_rows, buffer.oldest_entry_time)
            return {name: fingerprint(table.num_rows, table.modified, streamed)}

    def download(self, name: str, into: Path) -> list[str]:
        """Writes a delivery's rows as Parquet, with the columns that the source's format reads."""
        path, _, partition = name.partition("$")
        file = into / "rows.parquet"
        with explained(f"read {name}", InputError):
            table = self._shard(path) if self._table.endswith("*") else self._get(path)
            available = [field.name for field in table.schema]
            if _INTRADAY in table.table_id:
                # Only the final tables say who was active.
                available = [column for column in available if column != "is_active_user"]
            # With no column selected BigQuery sends all. The reader will say what is missing.
            columns = sources.needed_columns(self._source, available) or available[:1]
            condition = _restriction(table, partition) if partition else ""
            batches = self.connection.read(table, columns, condition)
            if (first := next(batches, None)) is None:
                return []
            schema = plain_schema(first.schema)
            with pq.ParquetWriter(file, schema, compression="lz4") as writer:
                group, size = [first], 0
                for batch in batches:
                    if (size := size + batch.nbytes) > _ROW_GROUP_BYTES:
                        writer.write_table(pa.Table.from_batches(group).cast(schema))
                        group, size = [], 0
                    group.append(batch)
                writer.write_table(pa.Table.from_batches(group).cast(schema))
        return [str(file)]

    @property
    def _dataset(self) -> str:
        return f"{self._project or self.connection.client.project}.{self._dataset_id}"

    def _get(self, path: str) -> bigquery.Table:
        table = self.connection.client.get_table(path)
        if table.table_type not in ("TABLE", "SNAPSHOT"):
            raise InputError(
                f"{path} is a {str(table.table_type).lower().replace('_', ' ')}, and only a table tells when "
                "its rows change. Name a table as source.table, and map its columns with source.columns."
            )
        if LABEL in table.labels and table.dataset_id == self._config.load.dataset_id:
            raise InputError(f"{path} is written by this store, so it cannot be its source.table.")
        return table

    def _shards(self) -> dict[str, str]:
        prefix = self._table[:-1]
        rows = list(self.connection.rows(_SHARDS.format(self._dataset), {"prefix": prefix}))
        named = (re.fullmatch(r"(intraday_|fresh_)?(\d+)", row.table_id[len(prefix) :]) for row in rows)
        shards = {(found[1], prefix + found[2]): row for found, row in zip(named, rows, strict=True) if found}
        shards |= {(None, row.table_id): row for row in rows if row.table_id == prefix}
        days = {name: day for _, name in shards if (day := _start(name[-8:]))}
        if not days:
            raise InputError(
                f"No table in {self._dataset} is called {prefix} and a date, such as events_20260131 for "
                "events_*. Correct source.table."
            )
        final = {name: row for (kind, name), row in shards.items() if kind is None and name in days}
        # GA4 replaces a day's intraday table with a final one, if it writes those, within three days.
        patience = DAY * (3 if final else 0)
        streamed = {
            name: row
            for (kind, name), row in shards.items()
            if kind == _INTRADAY and name in days and days[name] + DAY + patience <= datetime.now(UTC)
        }
        # Under the final table's name, so that it would still replace the other's rows.
        return {
            f"{self._dataset}.{name}": fingerprint(row.row_count, row.last_modified_time)
            for name, row in sorted((streamed | final).items(), key=lambda entry: entry[0])
            if not self._is_too_early(days[name] + DAY)
        }

    def _shard(self, path: str) -> bigquery.Table:
        """A day's final table, or else its intraday one."""
        try:
            return self._get(path)
        except NotFound:
            return self._get(path[:-8] + _INTRADAY + path[-8:])

    def _partitions(self, name: str, table: bigquery.Table) -> dict[str, str]:
        column = _partition_column(table)
        times = sources.time_columns(self._source, [field.name for field in table.schema])
        bounds_the_hits = column in times or column.lower() in _NOT_BEFORE_THE_HIT
        zone = self._config.timezone
        # The partition of a day that is not over changes all the time, and nothing is built from it yet.
        horizon = start_of(resolve_day(self._config.task.end_date, zone, datetime.now(UTC)), zone)
        is_exact = times == [column] and _column_type(table) == "TIMESTAMP"

        marks = defaultdict(list)
        for row in self.connection.rows(_PARTITIONS.format(self._dataset), {"name": self._table}):
            # Hours are taken by the day, so that a year is 365 deliveries.
            partition = row.partition_id[:8] if row.partition_id.isdigit() else row.partition_id
            if start := _start(partition):
                is_early = bounds_the_hits and self._is_too_early(_end(partition))
                is_wanted = not is_early and not (is_exact and start >= horizon)
            else:
                # Streamed rows count once BigQuery has filed them under their partition.
                is_wanted = partition in (_NULL, _OUT_OF_RANGE) and column != _INGESTION_TIME
            if is_wanted:
                marks[f"{name}${partition}"].append(str(tuple(row)))
        return {delivery: fingerprint(sorted(each)) for delivery, each in sorted(marks.items())}

    def _is_too_early(self, end: datetime) -> bool:
        """With a day to spare, since the table's days may be those of another time zone."""
        first_day = self._config.first_day
        return first_day is not None and end + DAY <= start_of(first_day, self._config.timezone)


def _start(partition: str) -> datetime | None:
    """Of a year, month or day, as BigQuery spells them."""
    if not re.fullmatch(r"\d{4}(\d\d){0,2}", partition):
        return None
    try:
        return datetime(int(partition[:4]), int(partition[4:6] or 1), int(partition[6:] or 1), tzinfo=UTC)
    except ValueError:
        return None


def _end(partition: str) -> datetime:
    start = _start(partition)
    assert start is not None
    if len(partition) == 8:
        return start + DAY
    return (start + DAY * (31 if len(partition) == 6 else 366)).replace(day=1)


def _partition_column(table: bigquery.Table) -> str:
    return (table.time_partitioning and table.time_partitioning.field) or _INGESTION_TIME


def _column_type(table: bigquery.Table) -> str:
    types = {field.name.lower(): field.field_type for field in table.schema}
    return str(types.get(_partition_column(table).lower(), "TIMESTAMP"))


def _restriction(table: bigquery.Table, partition: str) -> str:
    column, kind = f"`{_partition_column(table)}`", _column_type(table)
    if partition == _NULL:
        return f"{column} IS NULL"
    start = _start(partition)
    low, high = (
        literal({"DATE": moment.date(), "DATETIME": moment.replace(tzinfo=None)}.get(kind, moment))
        for moment in ((start, _end(partition)) if start else _RANGE)
    )
    return f"{column} >= {low} AND {column} < {high}" if start else f"{column} < {low} OR {column} >= {high}"

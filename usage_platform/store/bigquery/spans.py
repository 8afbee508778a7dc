"""Runs of consecutive days, and the statements that replace, delete and move them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from google.cloud.bigquery import Table

from usage_platform.core.days import DAY, days_between

# A job may change 4,000 partitions, and 160 days reach into 3,866 hours.
MAX_DAYS = 160
# Of Parquet. Bounds the scratch file of an upload, and how long its MERGE takes.
MAX_BYTES = 2**31
# The column of a staged patch that marks a client and day whose stored rows go.
IS_GONE = "_is_gone"


@dataclass(frozen=True)
class Span:
    first: date
    last: date

    @property
    def days(self) -> list[date]:
        return days_between(self.first, self.last)

    @property
    def parameters(self) -> dict[str, date]:
        """The span as query parameters. `since` and `until` hold it in any zone, as a store's can change."""
        return {
            "first": self.first,
            "last": self.last,
            "since": datetime.combine(self.first, time(), UTC) - timedelta(hours=14),
            "until": datetime.combine(self.last + DAY, time(), UTC) + timedelta(hours=12),
        }

    def restriction(self, table: Table) -> str:
        """The condition of `within`, with literals in place of the parameters."""
        condition = within(table)
        for name, value in self.parameters.items():
            condition = condition.replace(f"@{name}", literal(value))
        return condition


def spans(days: Iterable[date], sizes: Mapping[date, int] | None = None) -> list[Span]:
    """The days, in order, in as few spans as one job each can handle."""
    found: list[Span] = []
    total = 0
    for day in sorted(set(days)):
        size = sizes[day] if sizes else 0
        total += size
        if (
            found
            and found[-1].last + DAY == day
            and (day - found[-1].first).days < MAX_DAYS
            and total <= MAX_BYTES
        ):
            found[-1] = Span(found[-1].first, day)
        else:
            found.append(Span(day, day))
            total = size
    return found


def covering(days: Iterable[date]) -> list[Span]:
    """As few spans as cover the days, and any in between."""
    found: list[Span] = []
    for day in sorted(days):
        is_near = bool(found) and (day - found[-1].first).days < MAX_DAYS
        found.append(Span(found.pop().first if is_near else day, day))
    return found


def literal(value: date) -> str:
    if not isinstance(value, datetime):
        return f"DATE '{value}'"
    return f"{'TIMESTAMP' if value.tzinfo else 'DATETIME'} '{value}'"


def quoted(table: Table) -> str:
    return f"`{table.project}.{table.dataset_id}.{table.table_id}`"


def day_column(table: Table) -> str:
    field: str = table.time_partitioning.field
    return "submission_date" if field == "tstamp" else field


def within(table: Table, alias: str = "") -> str:
    """Selects a span's rows, in a form that lets BigQuery skip the other partitions."""
    if table.time_partitioning is None:
        return "TRUE"
    condition = f"{alias}{day_column(table)} BETWEEN @first AND @last"
    if table.time_partitioning.field == "tstamp":
        condition += f" AND {alias}tstamp >= @since AND {alias}tstamp < @until"
    return condition


def replace(table: Table, staging: Table, twin: Table | None) -> str:
    """The SQL that puts staged rows in place of a span's. With `twin`, the span also leaves that table."""
    if twin is not None:
        return atomically([delete(table), delete(twin), copy(staging, table)])
    return (
        f"MERGE {quoted(table)} AS stored USING {quoted(staging)} AS staged ON FALSE\n"
        f"WHEN NOT MATCHED BY SOURCE AND {within(table, 'stored.')} THEN DELETE\n"
        f"WHEN NOT MATCHED THEN INSERT ({_columns(staging)}) VALUES ({_columns(staging, 'staged.')})"
    )


def replace_clients(table: Table, staging: Table) -> str:
    """The SQL that deletes the rows that a staged patch marks, and adds its other rows."""
    day = day_column(table)
    names = [f"`{field.name}`" for field in staging.schema if field.name != IS_GONE]
    return (
        f"MERGE {quoted(table)} AS stored USING {quoted(staging)} AS staged\n"
        f"ON staged.{IS_GONE} AND {within(table, 'stored.')} AND stored.`{day}` = staged.`{day}`\n"
        "AND IFNULL(stored.client_id, '') = staged.client_id\n"
        "WHEN MATCHED THEN DELETE\n"
        f"WHEN NOT MATCHED AND NOT staged.{IS_GONE} THEN INSERT ({', '.join(names)})\n"
        f"VALUES ({', '.join(f'staged.{name}' for name in names)})"
    )


def copy_clients(source: Table, clients: Table, target: Table) -> str:
    """The SQL that copies a span's rows of the clients in a table."""
    columns = _columns(target)
    return (
        f"INSERT INTO {quoted(target)} ({columns}) SELECT {columns} FROM {quoted(source)}\n"
        f"WHERE {within(source)} AND IFNULL(client_id, '') IN (SELECT client_id FROM {quoted(clients)})"
    )


def delete(table: Table) -> str:
    return f"DELETE FROM {quoted(table)} WHERE {within(table)}"


def copy(source: Table, target: Table) -> str:
    columns = _columns(source)
    rows = f"SELECT {columns} FROM {quoted(source)} WHERE {within(source)}"
    return f"INSERT INTO {quoted(target)} ({columns}) {rows}"


def atomically(statements: Sequence[str]) -> str:
    """Joins statements in a transaction, which BigQuery rolls back when its script fails."""
    if len(statements) == 1:
        return statements[0]
    return ";\n".join(["BEGIN TRANSACTION", *statements, "COMMIT TRANSACTION"])


def _columns(table: Table, alias: str = "") -> str:
    return ", ".join(f"{alias}`{field.name}`" for field in table.schema)

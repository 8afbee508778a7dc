"""What the UI shows of tables and materializations. No id goes in, since `forget` cannot reach it here."""

import heapq
import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import dagster as dg
import polars as pl

from usage_platform.core.hit import OPEN_GROUPS, flatten
from usage_platform.pipeline.stretch import Stretch
from usage_platform.store import Store, members
from usage_platform.store.files import scan_files
from usage_platform.store.state import State
from usage_platform.store.tables import Transfer
from usage_platform.tables.table import Table

Metadata = dict[str, Any]
SHOWN_ROWS = 20


def column_schema(table: Table) -> Metadata:
    columns = [
        dg.TableColumn(
            name,
            str(column.dtype).partition("(")[0],
            column.description,
            dg.TableColumnConstraints(nullable=column.is_nullable),
        )
        for name, column in table.columns.items()
    ]
    if table.is_open:
        columns += [
            dg.TableColumn(f"{group}*", "String", f"One column for each of the {group[:-1]} that hits carry.")
            for group in OPEN_GROUPS
        ]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def as_table(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    """Rows as a table, which unlike Markdown shows users' text as text."""
    columns = list(rows[0]) if rows else []
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(row)) for row in rows],
        dg.TableSchema([dg.TableColumn(name) for name in columns]),
    )


def as_markdown(text: str) -> str:
    """Text for a description, escaped so that a file's name cannot become a link or an image."""
    return re.sub(r"[\\`*_\[\]<>#|~&$]", r"\\\g<0>", text)


def of_deliveries(state: State) -> Metadata:
    """The latest deliveries by name, each file of a batch on its own."""
    listed = [
        (delivery.received, name, rows)
        for delivery in state.deliveries.values()
        for name, rows in (
            members.decode(delivery.files).select("name", "rows").rows()
            if delivery.files
            else [(delivery.name, sum(delivery.rows.values()))]
        )
    ]
    latest = [
        {"name": name, "rows": rows, "taken in": f"{received:%Y-%m-%d %H:%M} UTC"}
        for received, name, rows in heapq.nlargest(SHOWN_ROWS, listed)
    ]
    return {"deliveries in the store": len(listed), "latest deliveries": as_table(latest)}


def of_rejections(state: State) -> Metadata:
    return {"dagster/row_count": sum(state.rejections.counts.values()), **state.rejections.counts}


def by_day(table: Table, stretch: Stretch) -> dict[date, Metadata]:
    """The figures of each day of the table that a staged stretch is about to write."""
    records = stretch.state.days | stretch.staged.records
    folders = stretch.staged.folders.get(table.name, {})
    figures = {
        day: {"dagster/row_count": records[day].rows[table.name], **table.figures(records[day].totals)}
        for day in stretch.staged.days_of(table.name)
    }
    if table.preview and folders and table.name not in stretch.staged.patches:
        files = [str(file) for file in folders[max(folders)].iterdir()]
        shown = table.preview(flatten(scan_files(files))).with_columns(
            pl.selectors.temporal().cast(pl.String)
        )
        if rows := shown.collect().to_dicts():
            return {**figures, max(folders): {**figures[max(folders)], "preview": as_table(rows)}}
    return figures


def of_transfer(store: Store, table: Table, transfer: Transfer) -> Metadata:
    figures: Metadata = {"bytes written by the run": transfer.bytes_written}
    if store.config.store.type == "bigquery":
        from usage_platform.store.bigquery.tables import BigQueryTables

        assert isinstance(store.tables, BigQueryTables)
        figures["bytes read by the run"] = transfer.bytes_read
        figures["dagster/table_name"] = store.tables.dataset.path(table.name)
    return figures

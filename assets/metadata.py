"""What the UI shows of tables and materializations. No id goes in, since `forget` cannot reach it here."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import dagster as dg

from usage_platform.deliveries.intake import Receipt
from usage_platform.pipeline.stretch import Stretch
from usage_platform.store.state import State
from usage_platform.tables.table import Table

Metadata = dict[str, Any]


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
    return {"dagster/column_schema": dg.TableSchema(columns)}


def as_table(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    """Unlike Markdown, a table shows users' text as text."""
    columns = list(rows[0]) if rows else []
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(row)) for row in rows],
        dg.TableSchema([dg.TableColumn(name) for name in columns]),
    )


def of_receipt(receipt: Receipt) -> Metadata:
    return {
        "deliveries": len(receipt.taken),
        "rows": sum(receipt.taken.values()),
        "seen before": len(receipt.repeated),
        "still being written": len(receipt.still_written),
        "unreadable": len(receipt.unreadable),
    }


def of_rejections(state: State) -> Metadata:
    return {"dagster/row_count": sum(state.rejections.counts.values()), **state.rejections.counts}


def by_day(table: str, stretch: Stretch) -> dict[date, Metadata]:
    """For each day of the table that the stretch builds or rewrites."""
    records = stretch.state.days | stretch.staged.records
    folders = stretch.staged.folders.get(table, {})
    spec = stretch.store.catalog[table]
    figures: dict[date, Metadata] = {
        day: {"dagster/row_count": records[day].rows[table], **spec.figures(records[day].totals)}
        for day in sorted({*stretch.days, *folders})
    }
    if spec.preview and folders:
        rows = stretch.store.tables.scan(table, [max(folders)])
        if (shown := spec.preview(rows).collect()).height:
            figures[max(folders)]["preview"] = as_table(shown.to_dicts())
    return figures

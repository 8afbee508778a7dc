"""What the UI shows of tables and materializations. No id goes in, since `forget` cannot reach it here."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import dagster as dg
import polars as pl

from usage_platform.config import Config
from usage_platform.deliveries.intake import Receipt
from usage_platform.pipeline.stretch import Stretch
from usage_platform.store.day_records import DayRecord
from usage_platform.store.state import State
from usage_platform.tables.spec import Table

Metadata = dict[str, Any]


def column_schema(table: Table, config: Config) -> Metadata:
    columns = [
        dg.TableColumn(
            name,
            str(column.dtype.type).partition("(")[0],
            column.description,
            dg.TableColumnConstraints(nullable=column.nullable),
        )
        for name, column in table.columns(config).items()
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
    figures = {day: _figures(table, records[day]) for day in sorted({*stretch.days, *folders})}
    if table == "retention" and folders:
        last = max(folders)
        totals = pl.read_parquet([str(file) for file in folders[last].iterdir()], glob=False).filter(
            dimension="all"
        )
        shown = totals.select(
            "kind",
            pl.col("anchor_date").cast(pl.String),
            "period",
            "total_clients",
            pl.col("retention").round(3),
            "is_warm_up",
        )
        if shown.height:
            figures[last]["preview"] = as_table(shown.to_dicts())
    return figures


def _figures(table: str, record: DayRecord) -> Metadata:
    figures: Metadata = {"dagster/row_count": record.rows[table]}
    match table:
        case "trash":
            figures["trash share"] = record.rows["trash"] / max(record.rows["raw_hits"], 1)
        case "sessions":
            figures["sessions"] = record.rows["sessions"]
        case "clients_last_seen":
            figures |= {name.upper(): record.counts[name] for name in ("dau", "wau", "mau")}
    return figures

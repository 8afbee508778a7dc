"""The I/O manager of both stores."""

from collections.abc import Sequence
from datetime import date

import dagster as dg
import polars as pl

from usage_platform.core.errors import UsageError
from usage_platform.orchestration.dagster_names import Names
from usage_platform.pipeline.raw import scan_raw_hits
from usage_platform.resources.failures import PlainFailures
from usage_platform.resources.store import StoreResource
from usage_platform.store import Store
from usage_platform.store.frames import DAY_COLUMN, FrameStore, split_by_day
from usage_platform.tables.catalog import ALIASES


class TableIOManager(dg.ConfigurableIOManager):
    """Loads the product's tables as polars frames, and stores and loads those of your own assets.

    Each day of yours is replaced atomically. The metadata `partition_expr` names its date column.
    """

    store: StoreResource
    # That of the product's asset keys.
    prefix: str | None = None

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        if obj is None:
            return
        with PlainFailures(), self.store.open() as store:
            if not isinstance(obj, pl.DataFrame | pl.LazyFrame):
                raise UsageError(f"Only polars frames can be stored, and this is a {type(obj).__name__}.")
            frames, name, rows = _frames_of(store), _name_of(context.asset_key), obj.lazy().collect()
            if context.has_asset_partitions:
                column = context.definition_metadata.get("partition_expr", DAY_COLUMN)
                days = split_by_day(rows, column, _as_days(context.asset_partition_keys))
                frames.replace_days(name, column, days, context.log.info)
            else:
                frames.replace(name, rows, context.log.info)
                context.add_output_metadata({"dagster/row_count": rows.height})
            context.add_output_metadata({"dagster/table_name": frames.place(name)})

    def load_input(self, context: dg.InputContext) -> pl.LazyFrame | pl.DataFrame:
        with PlainFailures(), self.store.open() as store:
            days = _as_days(context.asset_partition_keys) if context.has_asset_partitions else None
            path = list(context.asset_key.path)
            if path == Names(self.prefix).key(path[-1]) and path[-1] in {*store.catalog.tables, *ALIASES}:
                rows = scan_table(store, path[-1], days)
            else:
                rows = _frames_of(store).scan(_name_of(context.asset_key), days)
            return rows.collect() if context.dagster_type.typing_type is pl.DataFrame else rows


def scan_table(store: Store, table: str, days: Sequence[date] | None) -> pl.LazyFrame:
    """The rows of one of the product's assets."""
    if table == "raw_hits":
        return scan_raw_hits(store, days)
    # A day of hits is the same partition wherever age has put it.
    return store.tables.scan("hits_all" if table == "hits" else table, days)


def _frames_of(store: Store) -> FrameStore:
    if store.config.store.type == "bigquery":
        from usage_platform.store.bigquery.frames import BigQueryFrames

        return BigQueryFrames(store)
    from usage_platform.store.parquet.frames import ParquetFrames

    return ParquetFrames(store.root)


def _name_of(key: dg.AssetKey) -> str:
    name = "__".join(key.path)
    if not (name.isascii() and name.isidentifier()):
        raise UsageError(f"{key.to_user_string()} is no table's name. Use only letters, digits and _.")
    return name


def _as_days(keys: Sequence[str]) -> list[date]:
    try:
        return [date.fromisoformat(key) for key in keys]
    except ValueError:
        raise UsageError("Only assets with daily partitions, or with none, can be stored.") from None

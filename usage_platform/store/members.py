"""The files of a batch: many small ones that are archived as one delivery, and listed in a few bytes each."""

import base64
import io
from functools import lru_cache

import polars as pl

from usage_platform.sources.reading import FILE_STRIDE, ROW
from usage_platform.store.manifest import Delivery, Manifest

# `number` times FILE_STRIDE is added to the numbers of the file's rows. `id` is its id as a delivery.
SCHEMA = {
    "number": pl.Int64(),
    "id": pl.String(),
    "name": pl.String(),
    "size": pl.Int64(),
    "modified": pl.Float64(),
    "rows": pl.Int64(),
    # The number of its last row, which outlasts the row.
    "last_row": pl.Int64(),
}


def encode(members: pl.DataFrame) -> str:
    members.select(SCHEMA.keys()).write_parquet(file := io.BytesIO(), compression_level=9, statistics=False)
    return base64.b64encode(file.getvalue()).decode()


@lru_cache(maxsize=1000)
def decode(files: str) -> pl.DataFrame:
    return pl.read_parquet(base64.b64decode(files))


def all_members(state: Manifest) -> pl.DataFrame:
    """The files of every batch, each with the id of its `batch`."""
    listed = [
        decode(each.files).with_columns(batch=pl.lit(key))
        for key, each in state.deliveries.items()
        if each.files
    ]
    return pl.concat([pl.DataFrame(schema=SCHEMA | {"batch": pl.String()}), *listed])


def file_names(delivery: Delivery) -> list[str]:
    return decode(delivery.files)["name"].to_list() if delivery.files else [delivery.name]


def own_rows(delivery: Delivery, rows: pl.DataFrame) -> pl.DataFrame:
    """A delivery's rows among those of an older file of the archive, from before files left a batch."""
    number = pl.col(ROW) // FILE_STRIDE
    if delivery.files:
        return rows.filter(number.is_in(decode(delivery.files)["number"].implode()))
    if delivery.number_in_batch:
        return rows.filter(number.is_in([0, delivery.number_in_batch])).with_columns(
            pl.col(ROW) % FILE_STRIDE
        )
    return rows


def origins(delivery: Delivery, numbers: pl.Series) -> pl.DataFrame:
    """The `file` and `row_number` of a delivery's rows, given their numbers in the archive."""
    number, name = pl.first() // FILE_STRIDE, pl.lit(delivery.name)
    if delivery.files:
        members = decode(delivery.files)
        name = number.replace_strict(members["number"], members["name"], default=name)
    return (
        numbers.to_frame()
        .with_columns(file=name, row_number=pl.first() % FILE_STRIDE)
        .select("file", "row_number")
    )

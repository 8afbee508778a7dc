"""Reads archived parts in pieces that fit in memory."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from usage_platform import sources
from usage_platform.core import rare
from usage_platform.core.errors import DamagedStoreError, PastLimitError, StoreError
from usage_platform.core.hit import FIELDS, flatten, with_fields
from usage_platform.sources.json import parsed_copy
from usage_platform.sources.limits import Refusal
from usage_platform.sources.reading import MALFORMED, ROW, holds_lines
from usage_platform.store.manifest import Delivery, weight_of

PIECE_ROWS = 2_000_000
# What a row is taken to hold in lists of pairs, however many keys those have in all.
_PAIRS_PER_ROW = 48


@dataclass(frozen=True)
class Piece:
    """A run of a part's rows."""

    delivery: str
    # Rows of one lineage count as rows of one file.
    lineage: str
    name: str
    file: str
    reading: dict[str, Any]
    offset: int
    rows: int
    # The rows were recovered from the tables, and so are hits already.
    is_recovered: bool

    def read(self) -> pl.DataFrame:
        """The rows as they were delivered."""
        return self._read(parsed_copy.without)

    def read_parsed(self) -> pl.DataFrame:
        """Only what it takes to make hits of the rows. Lines give way to their parsed copy."""
        return self._read(
            lambda rows: rows.drop(sources.needless_columns(rows.collect_schema(), self.reading))
        )

    def _read(self, choose: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        rows = pl.scan_parquet(self.file, glob=False, hive_partitioning=False)
        try:
            found = choose(rows).slice(self.offset, self.rows).collect()
            if found.height == self.rows:
                return found
        except FileNotFoundError:
            raise DamagedStoreError(f"The archive has lost {self.file}, a part of {self.name}.") from None
        except (pl.exceptions.ComputeError, pl.exceptions.PanicException):
            pass
        # Intake reads only some columns of a large Parquet file, so this can be the first to know.
        raise StoreError(
            f"{self.name} is damaged, or its copy {self.file} is. `usage-platform verify --repair` mends the "
            f"copy. Else deliver a sound file, and take this one out: usage-platform withdraw {self.delivery}"
        )

    def needs_parsing(self) -> bool:
        """Whether the rows are lines, delimited text or lists. Typed columns need little work."""
        empty = replace(self, rows=0).read().drop(ROW, strict=False)
        has_lists = any(isinstance(dtype, pl.List | pl.Map) for dtype in empty.dtypes)
        return has_lists or holds_lines(empty.columns) or set(empty.dtypes) == {pl.String}

    def read_numbered(self) -> pl.DataFrame:
        """The rows with their numbers in their file, which a file that was copied whole does not store."""
        rows = self.read()
        if ROW in rows.columns:
            return rows
        return rows.with_columns(pl.int_range(self.offset + 1, self.offset + 1 + rows.height).alias(ROW))

    def last_row_number(self) -> int:
        """The highest of the rows' numbers. Reads no other column."""
        rows = pl.scan_parquet(self.file, glob=False, hive_partitioning=False).slice(self.offset, self.rows)
        if ROW not in rows.collect_schema():
            return self.offset + self.rows
        return int(rows.select(pl.max(ROW)).collect().item())

    def hits(self, key: bytes, rows: pl.DataFrame | None = None) -> pl.DataFrame:
        """The rows as hits. Give `rows` if they are read already."""
        rows = self.read_parsed() if rows is None else rows
        if self.is_recovered and MALFORMED not in rows:
            return rare.concat([with_fields(rows.drop(ROW), FIELDS)])
        try:
            return sources.to_hits(rows, self.reading, key)
        except Refusal as refusal:
            # Intake does not open every text that holds JSON, so this can be the first to count its keys.
            raise PastLimitError(f"Cannot read {self.name}: {refusal}", self.delivery) from None


def _cells_per_row(delivery: Delivery, file: str) -> int:
    """About how many cells the properties of a row take as it is read."""
    # Reading the rows explains a file that is lost or damaged.
    with suppress(OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        if delivery.is_wide:
            rows = flatten(pl.scan_parquet(file, glob=False, hive_partitioning=False))
            return min(delivery.properties, len(rows.collect_schema()) + _PAIRS_PER_ROW)
    return delivery.properties


def cut(delivery_id: str, delivery: Delivery, file: str, rows: int) -> list[Piece]:
    """The first `rows` of one of a delivery's files."""
    lineage = delivery.lineage or delivery_id
    step = math.ceil(PIECE_ROWS / weight_of(_cells_per_row(delivery, file)))
    return [
        Piece(
            delivery_id,
            lineage,
            delivery.name,
            file,
            delivery.reading,
            start,
            min(step, rows - start),
            bool(delivery.recovered_for),
        )
        for start in range(0, rows, step)
    ]

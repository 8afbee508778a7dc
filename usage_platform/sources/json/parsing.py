"""The values of JSON lines, as text.

`objects` defines how a line is read. Among many lines, `cells` gives the same values for all ordinary ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from usage_platform.core.sparse import CELLS
from usage_platform.sources import limits
from usage_platform.sources.json import objects
from usage_platform.sources.json.keys import Keys
from usage_platform.sources.values.series import nulls

# Fewer lines are read sooner one by one.
MANY_LINES = 500


@dataclass(frozen=True)
class Parsed:
    """A name may have a column and cells. The column's value comes first, and the cells keep their order."""

    columns: dict[str, pl.Series]
    cells: pl.DataFrame
    # Also of keys that are only ever null, and of some that are not wanted.
    names: set[str]
    # What is wrong with each line.
    faults: pl.Series


def parse(lines: pl.Series, keys: Keys) -> Parsed:
    """A null line is an empty object."""
    lines = lines.alias("")
    is_left = lines.is_not_null()
    columns, cells, names = dict[str, pl.Series](), pl.DataFrame(schema=CELLS), set[str]()
    if lines.count() >= MANY_LINES:
        # Only now, since Numba takes a while to load.
        from usage_platform.sources.json.cells import Cut

        cut = Cut(lines, keys)
        columns, cells, names = cut.columns, cut.cells, cut.names
        is_left &= ~cut.is_read
    others, faults = _parse_each(lines, is_left.arg_true(), keys)
    found = others["key"].unique().to_list()
    limits.check_columns_early(len(names.union(found)))
    others = others.filter(pl.col("key").is_in(list(filter(keys.is_wanted, found)))).drop_nulls()
    return Parsed(columns, pl.concat([cells, others]), names.union(found), faults)


def _parse_each(lines: pl.Series, rows: pl.Series, keys: Keys) -> tuple[pl.DataFrame, pl.Series]:
    faults: dict[int, str] = {}

    def cells() -> Iterator[tuple[int, str, str | None]]:
        for row, line in zip(rows, lines.gather(rows), strict=True):
            if isinstance(found := objects.decode(line), str):
                faults[row] = found
                continue
            for name, value in objects.leaves(found, keys):
                yield row, objects.whole_characters(name), objects.text(value, keys.is_id(name))

    found = pl.DataFrame(cells(), CELLS, orient="row")
    return found, nulls(lines.len()).scatter(list(faults), list(faults.values()))

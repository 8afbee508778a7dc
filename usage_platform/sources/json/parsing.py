"""The values of JSON lines, as text.

`objects` defines how a line is read. Among many lines, a sample shows their shape, and `cells` gives the same
values for all lines that fit it at once.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import polars as pl

from usage_platform.core.sparse import CELLS
from usage_platform.sources import limits
from usage_platform.sources.json import objects
from usage_platform.sources.json.cells import Cut
from usage_platform.sources.json.keys import Keys
from usage_platform.sources.json.shapes import Shape
from usage_platform.sources.values.series import nulls, only

# Fewer lines are read sooner one by one.
MANY_LINES = 500
SAMPLE_LINES = 100
_MOST_SAMPLES = 6


@dataclass(frozen=True)
class Parsed:
    """A name may have a column and cells. The column's value comes first, and the cells keep their order."""

    columns: dict[str, pl.Series]
    cells: pl.DataFrame
    # Also of keys that are only ever null, and of some that are not wanted.
    names: set[str]
    # What is wrong with each line.
    faults: pl.Series
    # That of most of the lines, if they were many.
    shape: Shape | None = None


def parse(lines: pl.Series, keys: Keys, shape: Shape | None = None) -> Parsed:
    """A null line is an empty object. The `shape` of other lines with these keys saves learning it again."""
    lines = lines.alias("")
    is_left = lines.is_not_null()
    columns, cells, names = dict[str, pl.Series](), pl.DataFrame(schema=CELLS), set[str]()
    if lines.count() >= MANY_LINES:
        shape, fits = _find_shape(lines, keys, shape)
        cut = Cut(only(lines, fits), shape, keys)
        columns, cells, names = cut.columns, pl.concat([cells, *cut.cells]), cut.names
        if (doubtful := pl.concat([cells["row"].clear(), *cut.doubtful]).unique().sort()).len():
            fits = fits.scatter(doubtful, False)
            columns = {name: only(values, fits) for name, values in columns.items()}
            cells = cells.filter(fits.gather(cells["row"]))
        is_left &= ~fits
    others, faults = _parse_each(lines, is_left.arg_true(), keys)
    cells = pl.concat([cells, others])
    found = cells["key"].drop_nulls().unique().to_list()
    limits.check_columns_early(len(found))
    if unwanted := [name for name in found if not keys.is_wanted(name)]:
        cells = cells.filter(~pl.col("key").is_in(unwanted))
    return Parsed(columns, cells.drop_nulls(), names.union(found), faults, shape)


def _find_shape(lines: pl.Series, keys: Keys, known: Shape | None) -> tuple[Shape, pl.Series]:
    """Learns from lines that do not fit yet for as long as that pays. Also returns which lines fit."""
    fits = known.fits(lines) if known else pl.repeat(False, lines.len(), eager=True)
    left = (lines.is_not_null() & ~fits).arg_true()
    if known and left.len() < SAMPLE_LINES:
        return known, fits
    shape = deepcopy(known) or Shape()
    for _ in range(_MOST_SAMPLES):
        for line in lines.gather(left.gather_every(left.len() // SAMPLE_LINES + 1)):
            if isinstance(found := objects.decode(line), dict):
                shape.learn(found, keys)
        fit = shape.fits(lines.gather(left))
        fits.scatter(left.filter(fit), True)
        left = left.filter(~fit)
        if left.len() < MANY_LINES or fit.sum() < SAMPLE_LINES:
            break
    return shape, fits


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

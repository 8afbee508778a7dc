"""Cuts the values out of lines that fit a shape, with DuckDB: many times quicker than line by line."""

import json
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from usage_platform.core import sparse
from usage_platform.sources.json import objects, pairs
from usage_platform.sources.json.keys import Keys
from usage_platform.sources.json.shapes import Shape
from usage_platform.sources.values.distinct import distinct_values
from usage_platform.sources.values.series import first_of, nulls, only

if TYPE_CHECKING:
    import duckdb

# A key of a map or of pairs has a column if one line in so many fills it.
_RAREST_COLUMN = 20
# DuckDB parses a batch whole before it takes out any value, so a batch should fit the processor's cache.
_TEXTS_AT_ONCE = 256
_TYPED = "from_json(text, $1)"
# Four times as quick as reading a MAP.
_MEMBERS = "{'key': json_keys(text), 'value': json_extract(text, $1)}"
_IS_AS_WRITTEN = r'^(?:"[^\\]*"|true|false|-?[0-9]+|-?[0-9]+\.[0-9]*[1-9]|(?:0|-?[1-9][0-9]{0,14})\.0)$'
_IS_FRACTION = r"^-?[0-9]+[.e]"
_IS_SMALL_AND_WHOLE = r"^-?[0-9]{1,15}\.0$"


class Cut:
    """The values of lines of one shape. Those of the `doubtful` rows may be wrong, and must be read again."""

    def __init__(self, lines: pl.Series, shape: Shape, keys: Keys) -> None:
        self.columns: dict[str, pl.Series] = {}
        self.cells: list[pl.DataFrame] = []
        self.doubtful: list[pl.Series] = []
        self.names = set(shape.names())
        self._keys = keys
        self._every_row = pl.int_range(lines.len(), dtype=pl.UInt32, eager=True)
        self._add_object_texts(shape, lines, self._every_row)

    def _decoded(self, texts: pl.Series, sql: str, argument: str, rows: pl.Series) -> pl.Series:
        values = _computed(texts, sql, argument)
        if values.has_nulls():
            self.doubtful.append(rows.filter(values.is_null() & texts.is_not_null()))
        return values

    def _add(self, shape: Shape, values: pl.Series, rows: pl.Series) -> None:
        if values.null_count() == values.len():
            return
        if shape.type() == "JSON":
            self._add_json(shape, values, rows)
        elif shape.pairs:
            self._add_pairs(shape, values, rows)
        elif shape.fields is not None:
            self._add_objects(shape, values, rows)
        else:
            self._keep(shape.name, values, rows)

    def _add_json(self, shape: Shape, cells: pl.Series, rows: pl.Series) -> None:
        if shape.fields is not None:
            is_object = cells.str.starts_with("{")
            self._add_object_texts(shape, only(cells, is_object), rows)
            cells = only(cells, ~is_object)
        if shape.pairs:
            is_list = cells.str.starts_with("[")
            self._add_pairs(
                shape, self._decoded(only(cells, is_list), _TYPED, json.dumps(shape.pairs_type()), rows), rows
            )
            cells = only(cells, ~is_list)
        if self._keys.is_id(shape.name):
            self.doubtful.append(rows.filter(_may_lack_digits(cells)))
        self._keep(shape.name, _texts(cells), rows)

    def _add_object_texts(self, shape: Shape, texts: pl.Series, rows: pl.Series) -> None:
        if shape.is_map:
            self._add_maps(shape, self._decoded(texts, _MEMBERS, "$.*", rows), rows)
        else:
            self._add_objects(
                shape, self._decoded(texts, _TYPED, json.dumps(shape.object_type()), rows), rows
            )

    def _add_objects(self, shape: Shape, values: pl.Series, rows: pl.Series) -> None:
        # `{"a.b": 1}` has the name of `{"a": {"b": 2}}`, and the order in the line says which comes first.
        taken = tuple(f"{key}." for key in _nested_fields(shape))
        for column in values.struct.unnest():
            if (each := (shape.fields or {}).get(column.name)) and column.name.startswith(taken):
                self.doubtful.append(rows.filter(column.is_not_null()))
            elif each:
                self._add(each, column.alias(""), rows)

    def _add_maps(self, shape: Shape, members: pl.Series, rows: pl.Series) -> None:
        found = members.struct.unnest().with_columns(row=rows).filter(pl.col("key").list.len() > 0)
        found = found.explode("key", "value").select("row", "key", "value")
        # A key that an object repeats. A clash of hashes only has one more line read again.
        hashes = found["key"].hash() ^ found["row"].hash()
        if hashes.n_unique() < found.height:
            self.doubtful.append(found["row"].filter(hashes.is_duplicated()))
        found, nested = found.filter(pl.col("value") != "null"), _nested_fields(shape)
        for key, each in nested.items():
            own = found.filter(found["key"] == key)
            self._add_json(each, own["value"], own["row"])
            self.doubtful.append(found["row"].filter(found["key"].str.starts_with(f"{key}.")))
        found = found.filter(~pl.col("key").is_in(list(nested))) if nested else found
        self._keep_cells(shape.prefix, found, _texts(found["value"]), [found["value"]])

    def _add_pairs(self, shape: Shape, lists: pl.Series, rows: pl.Series) -> None:
        found = _exploded(lists, rows)
        self.doubtful.append(found["row"].filter(found["key"].fill_null("") == ""))
        if shape.pairs == "plain":
            self._keep_cells(shape.prefix, found, _texts(found["value"]), [found["value"]])
            return
        typed = found["value"].struct.unnest()
        text, whole, *fractions = (
            typed.get_column(name, default=nulls(typed.height)) for name in pairs.TYPES
        )
        values = first_of(*(only(each, each != "") for each in (text, whole, *map(_texts, fractions))))
        self._keep_cells(shape.prefix, found, values, fractions)

    def _keep(self, name: str, values: pl.Series, rows: pl.Series) -> None:
        if rows is self._every_row:
            self.columns[name] = first_of(self.columns[name], values) if name in self.columns else values
        else:
            self.cells.append(rows.to_frame("row").with_columns(key=pl.lit(name), value=values))

    def _keep_cells(
        self, prefix: str, found: pl.DataFrame, values: pl.Series, cells: list[pl.Series]
    ) -> None:
        """Gives the common keys a column. `cells` are the JSON that the values are from."""
        keys, places = distinct_values(found["key"])
        names = prefix + keys
        self.names.update(names)
        if any(is_id := [self._keys.is_id(name) for name in names]):
            of_ids = pl.Series(is_id).gather(places)
            self.doubtful += [found["row"].filter(_may_lack_digits(only(each, of_ids))) for each in cells]
        is_left = ((values != "") & places.is_not_null()).fill_null(False).to_numpy(writable=True)
        rows, codes, height = found["row"].to_numpy(), places.fill_null(0).to_numpy(), self._every_row.len()
        for code in np.flatnonzero(np.bincount(codes[is_left]) * _RAREST_COLUMN >= height).tolist():
            if names[code].isprintable() and self._keys.is_wanted(names[code]):
                own = np.flatnonzero(is_left & (codes == code))
                firsts = own[np.diff(rows[own], prepend=-1) != 0]
                is_left[firsts] = False
                column = values.gather(nulls(height, pl.Int64).scatter(rows[firsts], firsts))
                self._keep(names[code], column, self._every_row)
        left = pl.DataFrame({"row": found["row"], "key": places, "value": values}).filter(is_left)
        self.cells.append(left.with_columns(key=names.gather(left["key"])))


def _nested_fields(shape: Shape) -> dict[str, Shape]:
    return {key: each for key, each in (shape.fields or {}).items() if each.is_nested and key.isprintable()}


def _exploded(lists: pl.Series, rows: pl.Series) -> pl.DataFrame:
    found = sparse.from_lists(lists)
    return found.with_columns(row=rows.gather(found["row"]))


def _may_lack_digits(cells: pl.Series) -> pl.Series:
    """DuckDB makes a float of a fraction, but an id keeps its digits."""
    return cells.str.contains(_IS_FRACTION) & ~cells.str.contains(_IS_SMALL_AND_WHOLE)


def _texts(cells: pl.Series) -> pl.Series:
    """As `objects.text` spells cells of JSON."""
    if cells.null_count() == cells.len():
        return cells
    texts = cells.str.strip_suffix(".0").str.strip_chars('"')
    if (others := cells.filter(~cells.str.contains(_IS_AS_WRITTEN)).unique()).is_empty():
        return texts
    return cells.replace_strict(
        others, pl.Series(map(objects.text_of_json, others), dtype=pl.String), default=texts
    )


def _computed(texts: pl.Series, sql: str, argument: str) -> pl.Series:
    """An expression's value for each `text`. Null where that is no JSON."""
    import duckdb
    import pyarrow as pa

    table = texts.to_frame("text").to_arrow(compat_level=pl.CompatLevel.newest())
    with _connection().cursor() as cursor:
        cursor.register("texts", pa.Table.from_batches(table.to_batches(_TEXTS_AT_ONCE), table.schema))

        def select(values: str) -> pl.Series:
            found = cursor.sql(f"SELECT {values} FROM texts", params=[argument])
            return pl.DataFrame(found.to_arrow_table()).to_series().alias("")

        try:
            return select(sql)
        except duckdb.InvalidInputException:
            # Not at first, since it copies all values.
            return select(f"TRY({sql})")


@cache
def _connection() -> "duckdb.DuckDBPyConnection":
    """One of its own, since a program may have told the default one to give up the order of rows."""
    import duckdb

    # Its callers work on several batches at once already.
    settings = {"threads": 1, "autoinstall_known_extensions": False, "arrow_large_buffer_size": True}
    return duckdb.connect(config={**settings})

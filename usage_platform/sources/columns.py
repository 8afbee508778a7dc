"""Rows of any shape as flat, named columns, found whatever their spelling."""

import copy
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from usage_platform.core import rare, sparse
from usage_platform.core.sparse import Sparse, Values
from usage_platform.sources import limits
from usage_platform.sources.json import ndjson, parsed_copy
from usage_platform.sources.json.keys import Keys
from usage_platform.sources.json.objects import TOO_DEEP
from usage_platform.sources.json.pairs import SET_AT, Kind
from usage_platform.sources.json.parsing import Parsed, parse
from usage_platform.sources.json.shapes import Shape
from usage_platform.sources.logs import lines as log_lines
from usage_platform.sources.reading import FAULT, JSON_LINE, LOG_LINE, PARSED, RESERVED, ROW, SEPARATOR
from usage_platform.sources.values.distinct import distinct_rows
from usage_platform.sources.values.series import DataType, as_text, first_of, has_padding, nulls, only, plain

# Lists of {key, value}, of which each key becomes a column.
_PAIRS: dict[str, Kind] = {
    "ids": "plain",
    "properties": "plain",
    "eventparams": "typed",
    "userproperties": "typed",
}
# Records that a flat export writes into one cell, as JSON.
_RECORDS = {
    *_PAIRS,
    "page",
    "useragent",
    "ipaddress",
    "context",
    "traits",
    "device",
    "geo",
    "appinfo",
    "ecommerce",
}
_Result = TypeVar("_Result")
_REPEATS = 10
_NULL_CELLS = ["", "\\N", "NULL", "null", "#N/A"]


@lru_cache(maxsize=20_000)
def key(name: str) -> str:
    """What `client_id`, `Client ID` and `clientId` share."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name


@lru_cache(maxsize=20_000)
def holds(column: str, wanted: tuple[str, ...]) -> bool:
    """Whether a top-level column may hold one of the wanted names. A wanted name may end with `*`."""
    return any(
        key(name).startswith(key(column)) or (name.endswith("*") and key(column).startswith(key(name)))
        for name in wanted
    )


def among(wanted: Iterable[str]) -> Callable[[str], bool]:
    """The test for columns that may hold one of these names."""
    names = tuple(wanted)
    return lambda column: holds(column, names)


def holds_pairs(column: str, dtype: DataType) -> bool:
    is_list = isinstance(dtype, pl.List) and _is_pair(dtype.inner)
    return isinstance(dtype, pl.Map) or (is_list and key(column) in _PAIRS)


def parse_lines(
    rows: pl.DataFrame, is_wanted: Callable[[str], bool], ids: tuple[str, ...], shape: Shape | None = None
) -> Parsed:
    """The values of rows that are lines of JSON. `ids` names the keys that hold ids."""
    parsed = parse(rows[JSON_LINE], Keys(is_wanted, partial(_is_named, names=ids), _pairs_kind), shape)
    for place in (parsed.faults == TOO_DEEP).arg_true()[:1]:
        raise limits.too_deep(f"line {rows[ROW][place] if ROW in rows else place + 1:,}")
    return parsed


class Columns:
    """The leaves of some rows, by name. Those that `is_wanted` declines are not parsed.

    `records` names further columns whose cells may hold JSON, and `ids` those that ids are read from.
    """

    def __init__(
        self,
        rows: pl.DataFrame,
        is_wanted: Callable[[str], bool] = lambda _: True,
        records: Iterable[str] = (),
        log_format: str | None = None,
        ids: tuple[str, ...] = (),
    ) -> None:
        self.height = rows.height
        self.names: set[str] = set()  # of all leaves, wanted or not
        self.faults = rows.get_column(FAULT, default=None)
        self._is_wanted = is_wanted
        self._ids = ids
        self._records = _RECORDS | set(map(key, records))
        self._computed: dict[object, tuple[Any, set[str]]] = {}
        self._distinct: dict[tuple[str, ...], tuple[Columns, pl.Series]] = {}
        self._is_delimited = SEPARATOR in rows
        self._leaves: dict[str, Values] = {}
        self._texts: dict[str, pl.Series] = {}
        self._spellings: dict[str, list[str]] = {}
        self._taken: set[str] = set()
        if PARSED in rows:
            self._add_lines(parsed_copy.as_parsed(rows))
        elif JSON_LINE in rows:
            self._add_lines(parse_lines(rows, is_wanted, ids))
        elif LOG_LINE in rows:
            self._add_lines(log_lines.parse(rows, log_format))
        own = {*RESERVED, *parsed_copy.column_names(rows.schema)}
        self._add_all(column for column in rows if column.name not in own)
        for spellings in self._spellings.values():
            spellings.sort(key=lambda name: (name != name.lower(), len(name), name))

    def raw(self, *names: str) -> pl.Series:
        """Each row's first value among the named columns, in their own type if they share one."""
        found = [leaf for leaf in self._take(names) if self._leaves[leaf].count()]
        if len(found) == 1 and not self._is_delimited and self._column(found[0]).dtype != pl.String:
            return self._column(found[0])
        return first_of(*map(self._text_of, found)) if found else nulls(self.height)

    def has(self, *names: str) -> bool:
        return any(key(name) in self._spellings for name in names)

    def text(self, *names: str) -> pl.Series:
        values = self.raw(*names)
        return values if values.dtype == pl.String else as_text(values)

    def leaves(self, *names: str) -> dict[str, pl.Series]:
        """Each of the named columns by its own name, as it stands."""
        return {leaf: self._column(leaf) for leaf in self._take(names)}

    def once(self, compute: Callable[..., _Result], *arguments: object) -> _Result:
        """`compute(self, *arguments)`, worked out once for all the rules that need it."""
        if compute not in self._computed:
            with self.borrowed():
                self._taken = set()
                self._computed[compute] = compute(self, *arguments), self._taken
        result: _Result = self._computed[compute][0]
        self._taken |= self._computed[compute][1]
        return result

    def distinct(self, names: tuple[str, ...]) -> tuple["Columns", pl.Series]:
        """The named columns as text, with each combination of values once, and each row's place in them."""
        leaves = self._take(names)
        if names not in self._distinct:
            firsts, places = distinct_rows([self._text_of(leaf) for leaf in leaves], self.height)
            few = copy.copy(self)
            few.height, few._computed, few._distinct = firsts.len(), {}, {}
            few._texts = {leaf: self._text_of(leaf).gather(firsts) for leaf in leaves}
            few._leaves = {**few._texts}
            self._distinct[names] = few, places
        return self._distinct[names]

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Columns that are read within this still count among the `rest`."""
        taken = set(self._taken)
        yield
        self._taken = taken

    @staticmethod
    def may_hold_json(name: str) -> bool:
        return key(name) in _RECORDS

    def rest(self, prefix: str = "") -> Iterator[tuple[str, Values]]:
        """The columns that start with `prefix` and that no field has taken, as text."""
        for name, values in self._leaves.items():
            if name not in self._taken and name.lower().startswith(prefix):
                is_sparse = len(self._leaves) > 2 * rare.FEW and rare.is_rare(values.count(), self.height)
                yield name, self._sparse_text(values) if is_sparse else self._text_of(name)

    def within(self, prefix: str) -> Iterator[tuple[str, Values]]:
        """As `rest`, with the prefix taken off the names."""
        return ((name[len(prefix) :], values) for name, values in self.rest(prefix))

    def _column(self, leaf: str) -> pl.Series:
        column = self._leaves[leaf] = sparse.as_column(self._leaves[leaf])
        return column

    def _sparse_text(self, values: Values) -> Sparse:
        """Cleans the filled cells alone: an empty one would take as long."""
        if isinstance(values, Sparse) and not self._is_delimited:
            return values
        filled = sparse.as_sparse(values)
        texts = self.cleaned(filled.values)
        return Sparse(filled.rows, texts, self.height).filter(texts.is_not_null())

    def _text_of(self, leaf: str) -> pl.Series:
        if leaf not in self._texts:
            self._texts[leaf] = self.cleaned(self._column(leaf))
        return self._texts[leaf]

    def _take(self, names: Iterable[str]) -> list[str]:
        found: list[str] = []
        for name in names:
            if name.endswith("*"):
                found += sorted(
                    (leaf for leaf in self._leaves if key(leaf).startswith(key(name))), reverse=True
                )
            else:
                # A maker's `$user_id` is not the `user_id` that somebody put among an event's properties.
                spellings = (
                    leaf for leaf in self._spellings.get(key(name), ()) if "$" in leaf or "$" not in name
                )
                found += sorted(spellings, key=name.__ne__)
        self._taken.update(found)
        return found

    def cleaned(self, values: pl.Series) -> pl.Series:
        if not self._is_delimited or values.dtype != pl.String:
            return as_text(values)
        if values.null_count() == self.height:
            return values
        # Cells that stay as they are go on sharing their text with equal ones.
        if has_padding(values):
            # After `, ` the parser takes quotes for part of the value.
            values = values.str.replace(r'^ +"(.*)" *$', "${1}").str.strip_chars()
        is_short = values.str.len_bytes() <= max(map(len, _NULL_CELLS))
        return only(values, ~values.is_in(_NULL_CELLS)) if is_short.any() else values

    def _add_lines(self, parsed: Parsed) -> None:
        self.names |= parsed.names
        for name, values in self._spread(parsed.cells, parsed.columns):
            # `user.properties` is no record.
            if "." in name or key(name) not in self._records:
                self._add(name, values)
            else:
                self._add_all([sparse.as_column(values).alias(name)])
        self.faults = parsed.faults if self.faults is None else first_of(self.faults, parsed.faults)

    def _add_all(self, columns: Iterable[pl.Series]) -> None:
        for column in columns:
            if not self._is_wanted(column.name) and not (
                column.dtype == pl.String and key(column.name) in _PAIRS
            ):
                self.names.add(column.name)
                if holds_pairs(column.name, column.dtype):
                    self.names.update(f"{column.name}.{found}" for found in _keys(column))
            elif column.dtype == pl.String and key(column.name) in self._records:
                self._add_record_cells(column)
            else:
                self._add(column.name, column)

    def _add_record_cells(self, cells: pl.Series) -> None:
        if not (cells.str.starts_with("{") | cells.str.starts_with("[")).any():
            self._add(cells.name, cells)
            return
        lines = ndjson.in_cells(cells.name, cells)
        pairs = {cells.name: _PAIRS.get(key(cells.name))}
        parsed = parse(lines, Keys(self._is_wanted, partial(_is_named, names=self._ids), pairs.get))
        self.names |= parsed.names
        self._add(cells.name, only(cells, lines.is_null() | parsed.faults.is_not_null()))
        for name, values in self._spread(parsed.cells, parsed.columns):
            self._add(name, values)

    def _add(self, name: str, values: Values) -> None:
        values = plain(values) if isinstance(values, pl.Series) else values
        if isinstance(values, pl.Series) and isinstance(values.dtype, pl.Struct):
            for field in values.struct.unnest():
                self._add(f"{name}.{field.name}", field)
        elif isinstance(values, pl.Series) and holds_pairs(name, values.dtype):
            self._add_pairs(name, _entries(values))
        elif values.count() or not (name.endswith(".") or key(name) in self._records):
            while name in self._leaves:
                name += "_"
            self._leaves[name] = values
            self._spellings.setdefault(key(name), []).append(name)
            self.names.add(name)

    def _add_pairs(self, name: str, lists: pl.Series) -> None:
        pairs = sparse.from_lists(lists)
        pairs = pairs.with_columns(key=as_text(pairs["key"])).drop_nulls("key")
        value = pairs["value"]
        if isinstance(value.dtype, pl.Struct):
            value = first_of(*(as_text(field) for field in value.struct.unnest() if field.name != SET_AT))
        for leaf, values in self._spread(pairs.select("row", "key", value=value), {}, f"{name}."):
            self._add(leaf, values)

    def _spread(
        self, cells: pl.DataFrame, columns: Mapping[str, pl.Series], prefix: str = ""
    ) -> Iterator[tuple[str, Values]]:
        """The wanted `columns`, and one for each key of the cells. A key that a row repeats fills another."""
        found: dict[str, list[Values]] = {
            name: [values] for name, values in columns.items() if values.count()
        }
        keys = cells["key"].unique().to_list()
        limits.check_columns_early(len(found.keys() | keys))
        self.names.update(prefix + each for each in keys)
        if unwanted := [each for each in keys if not self._is_wanted(prefix + each)]:
            cells = cells.filter(~pl.col("key").is_in(unwanted))
        cells = cells.with_columns(value=as_text(cells["value"])).drop_nulls("value")
        for name, group in sparse.by_key(cells, self.height).items():
            found[prefix + name] = _filled_in(found.get(prefix + name, []), group)
        return ((name, each) for name in sorted(found) if self._is_wanted(name) for each in found[name])


def _filled_in(columns: list[Values], cells: Sparse) -> list[Values]:
    """Puts each cell into the first of one name's columns that is empty in its row, or into a new one."""
    filled: list[Values] = []
    while len(filled) < _REPEATS:
        earlier, rows = columns[len(filled) :][:1], cells.rows.to_numpy()
        is_due = np.diff(rows, prepend=-1) != 0
        for column in earlier:
            is_due &= sparse.as_column(column).gather(rows).is_null().to_numpy()
        due = cells if is_due.all() else cells.filter(pl.Series(is_due))
        filled.append(sparse.either(earlier[0], due) if earlier else due)
        if due is cells:
            break
        cells = cells.filter(pl.Series(~is_due))
    return filled


def _entries(pairs: pl.Series) -> pl.Series:
    return pairs.map.entries() if isinstance(pairs.dtype, pl.Map) else pairs


def _keys(pairs: pl.Series) -> pl.Series:
    return _entries(pairs).explode().struct.field("key").unique().drop_nulls()


@lru_cache(maxsize=20_000)
def _is_named(column: str, names: tuple[str, ...]) -> bool:
    """A name may end with `*`."""
    return any(
        key(column).startswith(key(name)) if name.endswith("*") else key(column) == key(name)
        for name in names
    )


def _pairs_kind(name: str) -> Kind | None:
    return None if "." in name else _PAIRS.get(key(name))


def _is_pair(dtype: DataType) -> bool:
    return isinstance(dtype, pl.Struct) and {field.name for field in dtype.fields} >= {"key", "value"}

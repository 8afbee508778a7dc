"""Cuts the values out of many lines at once, with `scanner`: many times quicker than line by line."""

import json
from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from usage_platform.sources.json import objects, pairs, scanner
from usage_platform.sources.json.keys import Keys
from usage_platform.sources.json.scanner import KEY, KEYS, LISTS, PARENT, ROW, VALUES, Found, Text
from usage_platform.sources.limits import MB
from usage_platform.sources.values.series import first_of, only

# A name has a column if one line in so many has a value of it. The other values are cells.
_RAREST_COLUMN = 12
# The scanner counts in 32 bits, so lines beyond these bytes are not read.
_MOST_BYTES = 1024 * MB
# A copy of so many bytes stays in the processor's cache while it is scanned.
_SLICE_BYTES = MB
# The scanner reads and writes some bytes ahead.
_MARGIN = 24
_MOST_UNWANTED_NAMES = 300
_IS_PLAIN_NUMBER = r"^(?:-?[0-9]+\.[0-9]*[1-9]|-?[1-9][0-9]*\.0)$"
_LISTS = {None: scanner.TEXT, "plain": scanner.PLAIN_PAIRS, "typed": scanner.TYPED_PAIRS}
_FIRST_KEYS = json.dumps({"": dict.fromkeys(("key", "value", pairs.SET_AT, *pairs.TYPES))})


class Cut:
    """The values of those lines that `is_read` marks. A name's value in its column comes before its cells."""

    def __init__(self, lines: pl.Series, keys: Keys) -> None:
        self._keys = keys
        sizes = lines.str.len_bytes().fill_null(0).cast(pl.Int64) + 1
        self._found = found = _with_room_for(min(int(sizes.sum()), _MOST_BYTES) + len(_FIRST_KEYS) + 1)
        self._scan(pl.Series([_FIRST_KEYS]))
        found.counts[VALUES], found.keys[: found.counts[KEYS], scanner.SEEN] = 1, 0
        self.is_read = pl.Series(self._scan(lines))
        self.names: set[str] = set()
        self._arrange(self._wanted_names())

    def _scan(self, lines: pl.Series) -> NDArray[np.bool_]:
        lines, found, row = lines.fill_null(""), self._found, 0
        starts = np.append(0, (lines.str.len_bytes().cast(pl.Int64) + 1).cum_sum().to_numpy())
        is_read, padding = np.zeros(lines.len(), np.bool_), pl.Series(["\0" * _MARGIN])
        while row < lines.len():
            end = min(int(starts.searchsorted(starts[row] + _SLICE_BYTES)), lines.len())
            if starts[end] > _MOST_BYTES:
                break
            joined = pl.concat([lines[row:end], padding]).str.join("\0")
            content = joined.to_arrow(compat_level=pl.CompatLevel.newest()).buffers()[2]
            row = scanner.scan(
                _as_text(np.frombuffer(content, np.uint8)), starts[: end + 1], row, found, is_read
            )
            if row < end:
                asked = found.counts[scanner.ASKED]
                found.keys[asked, LISTS] = _LISTS[self._keys.pairs(self._key(asked))]
        return is_read

    def _key(self, number: int) -> str:
        start, size = self._found.keys[number, [scanner.START, scanner.SIZE]]
        return self._found.key_words[start:].view(np.uint8)[:size].tobytes().decode()

    def _wanted_names(self) -> dict[int, str]:
        """By the numbers of the keys that have values. Also fills `names`."""
        keys = self._found.keys[: self._found.counts[KEYS]]
        prefixes, wanted, unwanted = {0: ""}, dict[int, str](), set[int]()
        for number, (parent, count) in enumerate(keys[1:, [PARENT, scanner.SEEN]].tolist(), 1):
            if abs(parent) in unwanted and len(unwanted) > _MOST_UNWANTED_NAMES:
                unwanted.add(number)
                continue
            name = prefixes[abs(parent)] + self._key(number)
            prefixes[number] = f"{name}."
            self.names.update([name] if count else [])
            if abs(parent) in unwanted or not self._keys.is_wanted(name):
                unwanted.add(number)
            elif count:
                wanted[number] = name
        return wanted

    def _arrange(self, names: dict[int, str]) -> None:
        """Puts the values of the named keys into `columns` and `cells`."""
        found, height = self._found, self.is_read.len()
        filled = Counter[str]()
        for number, name in names.items():
            filled[name] += int(found.keys[number, scanner.FILLED])
        # Arrow cuts a column's name off at a zero byte.
        common = [name for name in filled if filled[name] * _RAREST_COLUMN >= height and "\0" not in name]
        firsts = {name: place * height for place, name in enumerate(common)}
        first_cell, cells = len(common) * height, np.empty(filled.total(), np.int32)
        views = np.zeros((first_cell + cells.size, 2), np.uint64)
        is_json, count = np.zeros(len(views), np.bool_), 0
        # Pairs come last, and so give way to other keys of their name.
        for is_pair in (False, True):
            if numbers := [number for number in names if (found.keys[number, PARENT] < 0) == is_pair]:
                starts = np.full(found.counts[KEYS], -1)
                starts[numbers] = [firsts.get(names[number], first_cell) for number in numbers]
                count = scanner.place(found, starts, views, is_json, cells, count)

        def texts(first: int, keys: pl.Series) -> pl.Series:
            values, marks = self._viewed(views[first:][: keys.len()]), is_json[first:][: keys.len()]
            return _spelled(values, pl.Series(marks), keys.is_in(ids)) if marks.any() else values

        ids = list(filter(self._keys.is_id, filled))
        self.columns = {
            name: texts(first, pl.Series([name]).new_from_index(0, height)) for name, first in firsts.items()
        }
        rows, keys = (pl.Series(found.values[:, field][cells[:count]]) for field in (ROW, KEY))
        keys = pl.Series(map(names.get, range(found.counts[KEYS])), dtype=pl.String).gather(keys)
        self.cells = pl.DataFrame(
            {"row": rows.cast(pl.UInt32), "key": keys, "value": texts(first_cell, keys)}
        )
        if not rows.is_sorted():
            self.cells = self.cells.sort("row", maintain_order=True)

    def _viewed(self, views: NDArray[np.uint64]) -> pl.Series:
        found, is_filled = self._found, np.packbits(views[:, 0] != 0, bitorder="little")
        text = found.text.bytes[: found.values[found.counts[VALUES] - 1, scanner.END]]
        buffers = [pa.py_buffer(each) for each in (is_filled, views, text)]
        return pl.Series(pa.Array.from_buffers(pa.string_view(), len(views), buffers))


def _with_room_for(size: int) -> Found:
    """Room for the most that so many bytes can hold. What is not used of it takes no memory."""
    found = Found(
        text=_as_text(np.empty(size + _MARGIN, np.uint8)),
        values=np.empty((size // 4 + 1, 4), np.int32),
        keys=np.zeros((scanner.MOST_KEYS, scanner.KEY_FIELDS), np.int64),
        key_words=np.empty(8 * scanner.MOST_KEYS, np.uint64),
        slots=np.zeros(2 * scanner.MOST_KEYS, np.uint16),
        counts=np.zeros(4, np.int64),
        stack=np.zeros((scanner.DEEPEST + 1, 2), np.int64),
    )
    # The first key and the first value stand for none.
    found.values[0], found.counts[[KEYS, VALUES]] = 0, 1
    return found


def _as_text(content: NDArray[np.uint8]) -> Text:
    words: NDArray[np.uint64] = np.ndarray(content.size - 7, np.uint64, content, strides=(1,))
    return Text(content, words)


def _spelled(values: pl.Series, is_json: pl.Series, is_id: pl.Series) -> pl.Series:
    """With those that are still JSON as `objects.text` spells them. Polars does most numbers alike."""
    cells = only(values, is_json)
    numbers = only(cells, ~is_id).cast(pl.Float64, strict=False).cast(pl.String)
    texts = only(numbers.str.strip_suffix(".0"), numbers.str.contains(_IS_PLAIN_NUMBER))
    for as_id in (False, True):
        left = only(cells, texts.is_null() & (is_id == as_id))
        if (distinct := left.drop_nulls().unique()).len():
            spelled = pl.Series([objects.text_of_json(each, as_id) for each in distinct], dtype=pl.String)
            texts = first_of(texts, left.replace_strict(distinct, spelled, default=None))
    return texts.zip_with(is_json, values)

"""Finds the values in lines of JSON, in one pass over their bytes. Numba compiles these functions.

A malformed or unusual line is left to `objects`, so nothing here explains a fault or knows a rare rule.
Each function takes the place `at` which to read, and returns the place after what it has read, or `ODD`.
A zero byte follows each line and ends every loop. All indexing is checked.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

ODD, ASK = -1, -2
MOST_KEYS = 1 << 15
DEEPEST = 30

# The fields of a key. The parent of a pair's key is its list's number, negated.
PARENT, START, SIZE, LISTS, SEEN, FILLED, _LAST_OBJECT, _FIRST_CHILD, _NEXT = range(KEY_FIELDS := 9)
# What a key's lists are. The caller is asked when a line first has one under a key at the top.
UNKNOWN, TEXT, PLAIN_PAIRS, TYPED_PAIRS = range(4)
# The caller makes these the first keys: a pair, and within it its members and the types of a value.
_ROOT, _PAIR, _KEY, _VALUE, _SET_AT, _LAST_TYPE = 0, 1, 2, 3, 4, 8
# The fields of a value. Its text starts where that of the one before ends, and is empty for null.
ROW, KEY, END, IS_JSON = range(4)
# The counts of a scan.
KEYS, VALUES, _OBJECTS, ASKED = range(4)

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO, _NINE = b'"\\,:-+.09'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _SPACE, _TAB, _CR, _E, _U = b"{}[] \t\reu"
_NULL, _TRUE, _FALSE = (np.uint64(int.from_bytes(word, "little")) for word in (b"null", b"true", b"false"))
_ONES, _HIGH_BITS, _SPACES, _QUOTES, _BACKSLASHES = (
    np.uint64(0x0101010101010101 * byte) for byte in (1, 0x80, _SPACE, _QUOTE, _BACKSLASH)
)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1 << 16, np.int64)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]

# Numba compiles a function anew for each type of its arguments, and each constant is a type.
_int, _bool = cast(Callable[[Any], int], np.int64), cast(Callable[[bool], bool], np.bool_)
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Text(NamedTuple):
    """Bytes, and the same memory as the word of 8 that starts at each."""

    bytes: NDArray[np.uint8]
    words: NDArray[np.uint64]


class Found(NamedTuple):
    """What a scan has found so far."""

    text: Text
    values: NDArray[np.int32]
    keys: NDArray[np.int64]
    key_words: NDArray[np.uint64]
    # A hash table of the keys' numbers, twice as large as they can be many.
    slots: NDArray[np.uint16]
    counts: NDArray[np.int64]
    # The key and the number of each object that is open.
    stack: NDArray[np.int64]


def _compiled(function: _Function) -> _Function:
    # Nothing is allocated here, so arrays need no count of their references.
    options: dict[str, Any] = {"nogil": True, "boundscheck": True, "_nrt": False, "forceinline": True}
    if function.__name__.startswith("_"):  # Python never calls it, which saves compiling
        options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        return cast(_Function, numba.njit(**options)(function))
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder may be written
        return cast(_Function, numba.njit(**options)(function))


@_compiled
def scan(lines: Text, starts: NDArray[np.int64], row: int, found: Found, is_read: NDArray[np.bool_]) -> int:
    """Reads the lines from `row` on. Returns the next row, early if it must ask about a key's lists."""
    origin, values = starts[row], found.values
    while row < starts.size - 1:
        before = found.counts[VALUES]
        at = _line(lines, starts[row] - origin, row, found)
        is_read[row] = at == starts[row + 1] - origin - 1
        if not is_read[row]:
            found.counts[VALUES] = before
        for number in range(before, found.counts[VALUES]):
            found.keys[values[number, KEY], SEEN] += 1
            found.keys[values[number, KEY], FILLED] += values[number, END] > values[number - 1, END]
        if at == ASK:
            break
        row += 1
    return row


@_compiled
def _line(line: Text, at: int, row: int, found: Found) -> int:
    at = _past_spaces(line, at)
    if line.bytes[at] != _OPEN_OBJECT:
        return ODD
    depth, key, out = 0, _int(_ROOT), _int(found.values[found.counts[VALUES] - 1, END])
    while True:
        # At the value of `key`.
        is_first = line.bytes[at] == _OPEN_OBJECT
        if is_first:
            depth += 1
            if depth > DEEPEST:
                return ODD
            found.counts[_OBJECTS] += 1
            found.stack[depth, 0], found.stack[depth, 1] = key, found.counts[_OBJECTS]
            at += 1
        elif line.bytes[at] == _OPEN_LIST and depth == 1 and found.keys[key, LISTS] != TEXT:
            if found.keys[key, LISTS] == UNKNOWN:
                found.counts[ASKED] = key
                return ASK
            _add(found, row, key, out, _bool(False))
            at, out = _pairs(line, at + 1, row, key, found, out)
        else:
            at, out, is_json = _value(line, at, found.text, out)
            _add(found, row, key, out, is_json)
        while at != ODD:
            at, is_closed = _next_item(line, at, is_first, _CLOSE_OBJECT)
            if not is_closed:
                break
            depth, key, is_first = depth - 1, found.stack[depth, 0], False
            if depth == 0:
                return _past_spaces(line, at)
        if at == ODD:
            return ODD
        at, key = _member(line, at, found.stack[depth, 0], key, found, out)
        if at == ODD or found.keys[key, _LAST_OBJECT] == found.stack[depth, 1]:
            return ODD
        found.keys[key, _LAST_OBJECT] = found.stack[depth, 1]


@_compiled
def _pairs(line: Text, at: int, row: int, key: int, found: Found, out: int) -> tuple[int, int]:
    """Reads a list of {key, value}, of which each has a text as its key and at most one value."""
    is_typed = found.keys[key, LISTS] == TYPED_PAIRS
    at, is_closed = _next_item(line, at, _bool(True), _CLOSE_LIST)
    while at != ODD and not is_closed:
        if line.bytes[at] != _OPEN_OBJECT:
            return ODD, out
        at, start, seen, name, is_json = at + 1, out, 0, 0, False
        is_first, is_within_value, member = True, False, _int(_PAIR)
        while True:
            at, is_closed = _next_item(line, at, is_first, _CLOSE_OBJECT)
            is_first = False
            if is_closed and is_within_value:
                is_within_value = False
                continue
            if is_closed or at == ODD:
                break
            at, member = _member(line, at, _int(_PAIR), member, found, out)
            if at == ODD or member > _LAST_TYPE or seen >> member & 1 or (member > _VALUE) != is_within_value:
                return ODD, out
            seen |= 1 << member
            if member == _VALUE and is_typed and line.bytes[at] == _OPEN_OBJECT:
                at, is_first, is_within_value = at + 1, True, True
                continue
            is_text = line.bytes[at] == _QUOTE
            at, end, is_this_json = _value(line, at, found.text, out)
            if at == ODD:
                return ODD, out
            if member == _KEY:
                name = _number_of(found, -key, out, end) if is_text and end > out else 0
            elif member != _SET_AT and end > out:
                if out > start:
                    return ODD, out
                out, is_json = end, is_this_json
        if at == ODD or not name:
            return ODD, out
        _add(found, row, name, out, is_json)
        at, is_closed = _next_item(line, at, _bool(False), _CLOSE_LIST)
    return at, out


@_compiled
def _add(found: Found, row: int, key: int, end: int, is_json: bool) -> None:
    count, values = found.counts[VALUES], found.values
    values[count, ROW], values[count, KEY], values[count, END], values[count, IS_JSON] = (
        row,
        key,
        end,
        is_json,
    )
    found.counts[VALUES] += 1


@_compiled
def _past_spaces(line: Text, at: int) -> int:
    while line.bytes[at] <= _SPACE and line.bytes[at] in (_SPACE, _TAB, _CR):
        at += 1
    return at


@_compiled
def _next_item(line: Text, at: int, is_first: bool, closer: int) -> tuple[int, bool]:
    """Goes to the next item of an object or a list, or past its end. Also returns whether it has ended."""
    at = _past_spaces(line, at)
    if line.bytes[at] == closer:
        return at + 1, True
    if is_first:
        return at, False
    return _past_spaces(line, at + 1) if line.bytes[at] == _COMMA else ODD, False


@_compiled
def _member(line: Text, at: int, parent: int, after: int, found: Found, out: int) -> tuple[int, int]:
    """Reads a key and its colon, and also returns the key's number. `after` is the key before it.

    The key that came next the last time is tried first, which saves looking it up.
    """
    link = _FIRST_CHILD if after == parent else _NEXT
    key = found.keys[after, link]
    end = at + 1 + found.keys[key, SIZE]
    if line.bytes[at] != _QUOTE:
        return ODD, 0
    if key and end < line.words.size and line.bytes[end] == _QUOTE and _is_key(found, key, line, at + 1):
        return _past_colon(line, end + 1), key
    end, written = _string(line, at + 1, found.text, out)
    key = 0 if end == ODD else _number_of(found, parent, out, written)
    # Only a key without escapes stands in a line as it is.
    if end - at - 2 == written - out:
        found.keys[after, link] = key
    return _past_colon(line, end) if key else ODD, key


@_compiled
def _is_key(found: Found, key: int, text: Text, at: int) -> bool:
    """Whether the key's bytes stand at this place."""
    first, size = found.keys[key, START], found.keys[key, SIZE]
    for offset in range(0, size, 8):
        word = text.words[at + offset] & _FIRST_BYTES[min(size - offset, 8)]
        if word != found.key_words[first + (offset >> 3)]:
            return False
    return True


@_compiled
def _past_colon(line: Text, at: int) -> int:
    at = _past_spaces(line, at)
    return _past_spaces(line, at + 1) if line.bytes[at] == _COLON else ODD


@_compiled
def _number_of(found: Found, parent: int, start: int, end: int) -> int:
    """The number of the key between two places of the text. 0 if there is no room for a new one."""
    words, keys, size = found.text.words, found.keys, end - start
    words[end] = 0
    mixed = np.uint64(parent + MOST_KEYS) * _MIXER
    for at in range(start, end, 8):
        mixed = ((mixed >> np.uint64(29)) ^ mixed ^ words[at]) * _MIXER
    slot, count = _int(mixed >> np.uint64(48)), (size + 7) >> 3
    while found.slots[slot]:
        key = _int(found.slots[slot])
        if keys[key, PARENT] == parent and keys[key, SIZE] == size and _is_key(found, key, found.text, start):
            return key
        slot = (slot + 1) & (2 * MOST_KEYS - 1)
    key = _int(found.counts[KEYS])
    first = keys[key - 1, START] + ((keys[key - 1, SIZE] + 7) >> 3)
    if key == MOST_KEYS or first + count > found.key_words.size:
        return 0
    for number in range(count):
        found.key_words[first + number] = words[start + 8 * number]
    keys[key, PARENT], keys[key, START], keys[key, SIZE] = parent, first, size
    found.slots[slot], found.counts[KEYS] = key, key + 1
    return key


@_compiled
def _value(line: Text, at: int, text: Text, out: int) -> tuple[int, int, bool]:
    """Writes a value at `out`. Also returns where it ends there, and whether it is still JSON."""
    if line.bytes[at] == _QUOTE:
        at, out = _string(line, at + 1, text, out)
        return at, out, False
    if line.words[at] & _FIRST_BYTES[4] == _NULL:
        return at + 4, out, False
    if line.bytes[at] in (_OPEN_LIST, _OPEN_OBJECT):
        end = _past_nested(line, at, text, out)
        size, is_json = end - at, True
    else:
        end, size, is_json = _bare(line, at)
    for offset in range(0, size, 8):
        text.words[out + offset] = line.words[at + offset]
    return end, out + max(size, 0), is_json


@_compiled
def _past_nested(line: Text, at: int, text: Text, out: int) -> int:
    # One bit for each open object or list, after a leading one: 1 for an object.
    opened = 1
    while True:
        is_first = line.bytes[at] in (_OPEN_LIST, _OPEN_OBJECT)
        if is_first:
            opened, at = 2 * opened + (line.bytes[at] == _OPEN_OBJECT), at + 1
        elif line.bytes[at] == _QUOTE:
            at = _string(line, at + 1, text, out)[0]
        else:
            at = _bare(line, at)[0]
        while at != ODD:
            at, is_closed = _next_item(line, at, is_first, _CLOSE_OBJECT if opened & 1 else _CLOSE_LIST)
            if not is_closed:
                break
            opened, is_first = opened >> 1, False
            if opened == 1:
                return at
        if at != ODD and opened & 1:
            at = _string(line, at + 1, text, out)[0] if line.bytes[at] == _QUOTE else ODD
            at = ODD if at == ODD else _past_colon(line, at)
        if at == ODD or opened >> DEEPEST:
            return ODD


@_compiled
def _bare(line: Text, at: int) -> tuple[int, int, bool]:
    """Reads a word or a number. Also returns how much of it counts, and whether that is still JSON."""
    if line.words[at] & _FIRST_BYTES[4] in (_TRUE, _NULL):
        return at + 4, 4, False
    if line.words[at] & _FIRST_BYTES[5] == _FALSE:
        return at + 5, 5, False
    first = at + (line.bytes[at] == _MINUS)
    end = point = _past_digits(line, first)
    if end == first or (line.bytes[first] == _ZERO and end > first + 1):
        return ODD, 0, False
    if line.bytes[end] == _POINT:
        end = _past_digits(line, point + 1)
        if end == point + 1:
            return ODD, 0, False
    if line.bytes[end] | 0x20 == _E:
        digits = end + 1 + (line.bytes[end + 1] in (_PLUS, _MINUS))
        end = _past_digits(line, digits)
        return end if end > digits else ODD, end - at, True
    # A float keeps 15 digits. `2.0` is `2`, but `-0` is `0`, and `1.10` depends on whether it is an id.
    if end > point and end - first > 16:
        return end, end - at, True
    if end > point and line.bytes[end - 1] != _ZERO:
        return end, end - at, False
    if end > point + 2 or (first > at and line.bytes[first] == _ZERO):
        return end, end - at, True
    return end, point - at, False


@_compiled
def _past_digits(line: Text, at: int) -> int:
    while _ZERO <= line.bytes[at] <= _NINE:
        at += 1
    return at


@_compiled
def _string(line: Text, at: int, text: Text, out: int) -> tuple[int, int]:
    """Writes the string after a quote at `out`, without escapes. Also returns where it ends there."""
    while True:
        word = text.words[out] = line.words[at]
        # The lowest bit that is set is in the first quote, backslash or control character.
        marks = (word - _SPACES) | ((word ^ _QUOTES) - _ONES) | ((word ^ _BACKSLASHES) - _ONES)
        marks &= ~word & _HIGH_BITS
        if not marks:
            at, out = at + 8, out + 8
            continue
        plain = _int((((marks - np.uint64(1)) & ~marks & _ONES) * _ONES) >> np.uint64(56)) - 1
        at, out = at + plain, out + plain
        if line.bytes[at] == _QUOTE:
            return at + 1, out
        if line.bytes[at] != _BACKSLASH:
            return ODD, out
        at, out = _escape(line, at, text, out)
        if at == ODD:
            return ODD, out


@_compiled
def _escape(line: Text, at: int, text: Text, out: int) -> tuple[int, int]:
    if _ESCAPED[line.bytes[at + 1]]:
        text.bytes[out] = _ESCAPED[line.bytes[at + 1]]
        return at + 2, out + 1
    code, at = _code(line, at), at + 6
    if 0xD800 <= code < 0xDC00 and 0xDC00 <= _code(line, at) < 0xE000:
        code, at = 0x10000 + ((code - 0xD800) << 10) + _code(line, at) - 0xDC00, at + 6
    if code < 0 or 0xD800 <= code < 0xE000:
        return ODD, out
    # As UTF-8.
    following = 0 if code < 0x80 else 1 if code < 0x800 else 2 if code < 0x10000 else 3
    text.bytes[out] = code >> 6 * following | (0xFF80 >> following & 0xFF if following else 0)
    for number in range(1, following + 1):
        text.bytes[out + number] = 0x80 | (code >> 6 * (following - number) & 0x3F)
    return at, out + following + 1


@_compiled
def _code(line: Text, at: int) -> int:
    """The number in an escape such as `\\u00e9`. Negative if none stands there."""
    code = 0
    for digit in range(at + 2, at + 6):
        code = code << 4 | _HEX[line.bytes[digit]]
    return code if line.bytes[at] == _BACKSLASH and line.bytes[at + 1] == _U else -1


@_compiled
def place(
    found: Found,
    starts: NDArray[np.int64],
    views: NDArray[np.uint64],
    is_json: NDArray[np.bool_],
    cells: NDArray[np.int32],
    count: int,
) -> int:
    """Makes Arrow's views of the values that are not empty, and returns the new `count` of cells.

    `starts` has for each key the first view of its column, or that of the cells, or -1 to leave it out.
    `cells` gets the number of each value that has no column or finds its place in it taken.
    """
    values, words, first_cell = found.values, found.text.words, views.shape[0] - cells.size
    for number in range(1, found.counts[VALUES]):
        start, view = _int(values[number - 1, END]), starts[values[number, KEY]]
        size = values[number, END] - start
        if size == 0 or view < 0:
            continue
        if view == first_cell or views[view + values[number, ROW], 0]:
            view, cells[count], count = first_cell + count, number, count + 1
        else:
            view += values[number, ROW]
        is_json[view] = values[number, IS_JSON]
        views[view, 0] = np.uint64(size) | (words[start] & _FIRST_BYTES[min(size, 4)]) << np.uint64(32)
        if size > 12:
            views[view, 1] = np.uint64(start) << np.uint64(32)
        else:
            views[view, 1] = words[start + 4] & _FIRST_BYTES[max(size - 4, 0)]
    return count

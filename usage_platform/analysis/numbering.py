"""Numbers hashes from 0, so that what is known of each can lie in plain arrays."""

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Integers = NDArray[np.int64]

_EMPTY = -1
# In a fuller table, more hashes find their slot taken.
_SLOTS_EACH = 4
# So many rows fit the processor's cache.
_BLOCK_ROWS = 1 << 16
# And so many slots, which lie apart.
_BLOCK_SLOTS = 1 << 14


class Numbering:
    """A hash table that lasts from one batch of rows to the next, where a join would build it anew."""

    def __init__(self, most: int) -> None:
        """`most` bounds the number of distinct hashes."""
        self.most, self._count = most, 0
        # A slot holds a number, whose owner tells whether it is the one sought.
        self._slots = np.full(_SLOTS_EACH * most + 1, _EMPTY, np.int32)
        self._owners = np.empty(most, np.uint64)
        # What each of the first numbers stands for.
        self._aliases = np.empty(0, np.int64)

    @property
    def owners(self) -> Hashes:
        """The hash of each number."""
        return self._owners[: self._count]

    def number(self, hashes: Hashes) -> Integers:
        """Each hash's number. A user's hits lie close together, so a block's repeats are looked up once."""
        numbers = np.empty(len(hashes), np.int64)
        places, latest = np.arange(min(len(hashes), _BLOCK_ROWS)), np.empty(_BLOCK_ROWS, np.int64)
        for start in range(0, len(hashes), _BLOCK_ROWS):
            block, found = hashes[start : start + _BLOCK_ROWS], numbers[start : start + _BLOCK_ROWS]
            own, cells = places[: len(block)], block.view(np.int64) & (_BLOCK_ROWS - 1)
            latest[cells] = own
            # The row that stands for each: the last with its low bits, or itself if that has another hash.
            deputies = latest.take(cells)
            clashes = np.flatnonzero(block.take(deputies) != block)
            deputies[clashes] = clashes
            rows = np.flatnonzero(deputies == own)
            found[rows] = self._look_up(block.take(rows))
            found[:] = found.take(deputies)
        return numbers

    def number_runs(self, hashes: Hashes) -> Integers:
        """The same, and quicker where a hash's repeats are its neighbours."""
        is_bound = np.ones(len(hashes) + 1, bool)
        np.not_equal(hashes[1:], hashes[:-1], out=is_bound[1:-1])
        bounds = np.flatnonzero(is_bound)
        return np.repeat(self._look_up(hashes.take(bounds[:-1])), np.diff(bounds))

    def alias(self, hashes: Hashes, others: Hashes) -> None:
        """Gives each of the hashes the number of its counterpart in `others`. Call it first, and once."""
        own, theirs = self._look_up(hashes), self._look_up(others)
        self._aliases = np.arange(self._count)
        self._aliases[own] = theirs

    def _look_up(self, hashes: Hashes) -> Integers:
        # By the high bits, so that hashes in order pass through the table in order.
        slots = ((hashes >> 32) * len(self._slots) >> 32).view(np.int64)
        numbers = np.empty_like(slots)
        for start in range(0, len(slots), _BLOCK_SLOTS):
            block = slice(start, start + _BLOCK_SLOTS)
            numbers[block] = self._claim(slots[block], hashes[block])
        rows = np.flatnonzero(self._owners.take(numbers) != hashes)
        while len(rows):
            slots[rows] = tried = (slots.take(rows) + 1) % len(self._slots)
            wanted = hashes.take(rows)
            numbers[rows] = found = self._claim(tried, wanted)
            rows = rows.compress(self._owners.take(found) != wanted)
        rows = np.flatnonzero(numbers < len(self._aliases))
        numbers[rows] = self._aliases.take(numbers.take(rows))
        return numbers

    def _claim(self, slots: Integers, hashes: Hashes) -> NDArray[np.int32]:
        """The numbers in these slots, once each empty one is given to one of the hashes that want it."""
        numbers = self._slots.take(slots)
        rows = np.flatnonzero(numbers == _EMPTY)
        empty, first = slots.take(rows), self._count
        # Of the rows that want one slot, the last to write to it wins.
        self._slots[empty] = wanted = np.arange(first, first + len(rows), dtype=np.int32)
        given = self._slots.take(empty)
        has_won = given == wanted
        self._count = first + (count := int(np.count_nonzero(has_won)))
        # The winners past that count take the numbers of the losers before it.
        gaps, late = np.flatnonzero(~has_won[:count]), np.flatnonzero(has_won[count:]) + count
        self._slots[empty.take(late)] = gaps + first
        moved = np.flatnonzero(given >= self._count)
        given[moved] = self._slots.take(empty.take(moved))
        numbers[rows] = given
        rows[gaps] = rows.take(late)
        self._owners[first : self._count] = hashes.take(rows[:count])
        return numbers

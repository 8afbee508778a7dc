"""Numbers hashes from 0, so that what is known of each can lie in plain arrays."""

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Integers = NDArray[np.int64]

_EMPTY = 0
# So many rows fit the processor's cache.
_BLOCK_ROWS = 1 << 16


class Numbering:
    """A hash table that lasts from one batch of rows to the next, where a join would build it anew."""

    def __init__(self, most: int) -> None:
        """`most` bounds the number of distinct hashes."""
        # A slot is two words, a hash and its number, so that one fetch from memory brings both.
        self._hashes = np.zeros(2 << (most + most // 2).bit_length(), np.uint64)
        self._numbers = self._hashes.view(np.int64)[1:]
        # The hash that each number was first given to.
        self._owners = np.zeros(most, np.uint64)
        self.most, self._count = most, 0

    @property
    def owners(self) -> Hashes:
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

    def _look_up(self, hashes: Hashes) -> Integers:
        slots, taken = self._place(hashes)
        # Of the rows that took one slot, the last to write to it stands for all.
        self._numbers[taken] = turns = np.arange(len(taken))
        new = taken[self._numbers.take(taken) == turns]
        first, self._count = self._count, self._count + len(new)
        self._numbers[new] = np.arange(first, self._count)
        self._owners[first : self._count] = self._hashes.take(new)
        return self._numbers.take(slots)

    def alias(self, hashes: Hashes, others: Hashes) -> None:
        """Gives each of the hashes the number of its counterpart in `others`."""
        numbers = self.number(others)
        self._numbers[self._place(hashes)[0]] = numbers

    def _place(self, hashes: Hashes) -> tuple[Integers, Integers]:
        """Each hash's slot, by linear probing, and the slots that were taken just now, with repeats."""
        last = len(self._hashes) - 2
        slots = hashes.view(np.int64) & last
        rows = np.flatnonzero(self._hashes.take(slots) != hashes)
        taken = [rows[:0]]
        while len(rows):
            tried, wanted = slots.take(rows), hashes.take(rows)
            free = np.flatnonzero(self._hashes.take(tried) == _EMPTY)
            taken.append(tried.take(free))
            self._hashes[taken[-1]] = wanted.take(free)
            lost = np.flatnonzero(self._hashes.take(tried) != wanted)
            rows = rows.take(lost)
            slots[rows] = (tried.take(lost) + 2) & last
        return slots, np.concatenate(taken)

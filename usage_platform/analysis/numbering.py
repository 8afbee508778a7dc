"""Numbers hashes from 0, so that what is known of each can lie in plain arrays."""

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Integers = NDArray[np.int64]

_EMPTY = 0


class Numbering:
    """A hash table that lasts from one batch of rows to the next, where a join would build it anew."""

    def __init__(self, most: int) -> None:
        """`most` bounds the number of distinct hashes."""
        size = 1 << (2 * most).bit_length()
        self._hashes = np.zeros(size, np.uint64)
        self._numbers = np.zeros(size, np.int32)
        # The hash that each number was first given to.
        self._owners = np.zeros(most, np.uint64)
        self._count = 0

    @property
    def owners(self) -> Hashes:
        return self._owners[: self._count]

    def number(self, hashes: Hashes) -> Integers:
        slots, taken = self._place(hashes)
        # Of the rows that took one slot, the last to write to it stands for all.
        self._numbers[taken] = turns = np.arange(len(taken))
        new = taken[self._numbers.take(taken) == turns]
        first, self._count = self._count, self._count + len(new)
        self._numbers[new] = np.arange(first, self._count)
        self._owners[first : self._count] = self._hashes.take(new)
        return self._numbers.take(slots).astype(np.int64)

    def alias(self, hashes: Hashes, others: Hashes) -> None:
        """Gives each of the hashes the number of its counterpart in `others`."""
        numbers = self.number(others)
        self._numbers[self._place(hashes)[0]] = numbers

    def _place(self, hashes: Hashes) -> tuple[Integers, Integers]:
        """Each hash's slot, by linear probing, and the slots that were taken just now, with repeats."""
        last = len(self._hashes) - 1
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
            slots[rows] = (tried.take(lost) + 1) & last
        return slots, np.concatenate(taken)

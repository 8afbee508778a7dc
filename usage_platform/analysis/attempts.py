"""Follows attempts at a funnel through hits, and keeps each user's best.

Every hit that meets the first step begins an attempt, which takes each later step at its first chance.
`BestAttempts.advance` settles most users. For the rest, `follow` sorts the hits and tries every attempt.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from usage_platform.analysis.numbering import Integers

NEVER = np.iinfo(np.int64).max
# The moments at which some attempts took their first, second and further steps.
Moments = list[Integers]


class StepHits(NamedTuple):
    # An attempt stays within a lane: one user's hits, or one session's.
    lanes: Integers
    # In microseconds.
    moments: Integers
    # Bit n is set if the hit meets step n.
    steps: NDArray[Any]

    def where(self, is_kept: NDArray[np.bool_]) -> "StepHits":
        rows = np.flatnonzero(is_kept)
        return StepHits(*(column.take(rows) for column in self))


class StepRuns(NamedTuple):
    """Hits in runs. Those of a run share their lane and their steps, and are in the order of time."""

    lanes: Integers
    steps: NDArray[Any]
    # The place of each run's first hit, and the one after the last run.
    bounds: NDArray[np.uint32]
    # The hits' moments, in the chunks in which they were read: most are never looked at, so not worth a copy.
    chunks: Sequence[Integers]

    def firsts(self, runs: Integers) -> Integers:
        return self._moments(self.bounds.take(runs).astype(np.int64))

    def firsts_since(self, runs: Integers, since: Integers) -> Integers:
        """The first moment of each run from its `since` on, or else `NEVER`."""
        moments = self.firsts(runs)
        rows = np.flatnonzero(moments < since)
        moments[rows] = NEVER
        # Bisects the rest of those runs.
        low, high = (self.bounds.take(runs.take(rows) + end).astype(np.int64) for end in (0, 1))
        low += 1
        while len(going := np.flatnonzero(low < high)):
            rows, low, high = rows.take(going), low.take(going), high.take(going)
            middle = (low + high - 1) >> 1
            is_early = (found := self._moments(middle)) < since.take(rows)
            timely = np.flatnonzero(~is_early)
            moments[rows.take(timely)] = found.take(timely)
            low, high = np.where(is_early, middle + 1, low), np.where(is_early, high, middle)
        return moments

    def hits(self, runs: Integers) -> StepHits:
        starts = self.bounds.take(runs).astype(np.int64)
        lengths = self.bounds[1:].take(runs) - starts
        owners = np.repeat(np.arange(len(runs)), lengths)
        places = (starts + lengths - lengths.cumsum()).take(owners) + np.arange(len(owners))
        return StepHits(
            self.lanes.take(runs).take(owners), self._moments(places), self.steps.take(runs).take(owners)
        )

    def _moments(self, places: Integers) -> Integers:
        """The places must be in order."""
        moments, starts = np.empty_like(places), np.cumsum([0, *map(len, self.chunks)])
        for chunk, start, span in zip(
            self.chunks, starts, pairwise(places.searchsorted(starts)), strict=False
        ):
            # Only this mode writes straight to `out`.
            chunk.take(places[slice(*span)] - start, out=moments[slice(*span)], mode="clip")
        return moments


class BestAttempts:
    """For each user, the attempt that got furthest, and of several the earliest."""

    def __init__(self, users: int, steps: int) -> None:
        # How many steps it took.
        self.depths = np.zeros(users, np.uint8)
        # `NEVER` for a step that it did not take.
        self.moments = [np.full(users, NEVER) for _ in range(steps)]

    def advance(self, runs: StepRuns, window: int) -> Integers:
        """Takes each user's best attempt on through hits that are later than all before. Needs no sort.

        No other attempt can overtake it, unless it runs out of time or has two steps at one instant.
        Returns the users of which that is so. Their attempts have to be followed in full, now or later.
        """
        unsettled = []
        for step, best in enumerate(self.moments):
            rows = np.flatnonzero(runs.steps & (1 << step) > 0)
            users = runs.lanes.take(rows)
            due = np.flatnonzero(self.depths.take(users) == step)
            rows, users = rows.take(due), users.take(due)
            if not step:
                np.minimum.at(best, users, runs.firsts(rows))
                self.depths[users] = 1
                continue
            before = self.moments[step - 1].take(users)
            np.minimum.at(best, users, runs.firsts_since(rows, before))
            moments, first = best.take(users), self.moments[0].take(users) if step > 1 else before
            is_settled = (moments > before) & (moments <= first + window)
            self.depths[users.compress(is_settled)] = step + 1
            unsettled.append(users.compress(~is_settled & (moments != NEVER)))
            best[unsettled[-1]] = NEVER
        return np.concatenate(unsettled)

    def offer(self, users: Integers, moments: Moments) -> None:
        """Takes attempts that got equally far. A user may have several among them."""
        depth = len(moments)
        rows = np.flatnonzero(self.depths.take(users) <= depth)
        users = users.take(rows)
        is_beaten = self.depths.take(users) < depth
        self.depths[users] = depth
        for best, offered in zip(self.moments, moments, strict=False):
            offered, before = offered.take(rows), np.where(is_beaten, NEVER, best.take(users))
            best[users] = before
            np.minimum.at(best, users, offered)
            leading = np.flatnonzero(offered == best.take(users))
            rows, users, is_beaten = rows.take(leading), users.take(leading), (offered < before).take(leading)


def follow(hits: StepHits, steps: int, window: int) -> Iterator[tuple[Integers, Moments]]:
    """For each number of steps, from the most: the lanes that take so many, and their first such attempt."""
    if not len(hits.lanes):
        return
    # A hit's kind numbers its set of steps, in fewer bits than the set takes.
    is_present = np.bincount(hits.steps) > 0
    sets, kinds = np.flatnonzero(is_present), (np.cumsum(is_present) - 1).astype(np.uint64)
    origin = int(hits.moments.min())
    kind_bits, time_bits = max(len(sets) - 1, 1).bit_length(), (int(hits.moments.max()) - origin).bit_length()
    # Lane, time and kind are sorted as one integer, so only so many lanes fit at once.
    room, lanes = 1 << (64 - time_bits - kind_bits), int(hits.lanes.max()) + 1
    for first in range(0, lanes, room):
        some = hits if lanes <= room else hits.where((hits.lanes >= first) & (hits.lanes < first + room))
        keys = (some.lanes - first).view(np.uint64)
        keys <<= time_bits
        keys |= (some.moments - origin).view(np.uint64)
        keys <<= kind_bits
        keys |= kinds.take(some.steps)
        keys.sort()
        instants = _instants(keys, kind_bits, sets.tolist(), steps)
        for chain in reversed(list(_walk(*instants, time_bits, window))):
            yield (
                (chain[0] >> time_bits) + first,
                [(each & ((1 << time_bits) - 1)) + origin for each in chain],
            )


def _instants(
    keys: NDArray[np.uint64], kind_bits: int, sets: list[int], steps: int
) -> tuple[Integers, Integers, NDArray[np.uint8]]:
    """The distinct lanes and times of sorted keys, and the kind of each.

    Last comes a table: by step and kind, how many steps from that one on such an instant can take.
    """
    instants, kinds = (keys >> kind_bits).view(np.int64), keys.view(np.int64) & ((1 << kind_bits) - 1)
    contents = [(each,) for each in sets]
    is_tied = instants[1:] == instants[:-1]
    if is_tied.any():
        is_further = np.append(False, is_tied)
        tied = np.flatnonzero(is_further | np.append(is_tied, False))
        is_first = ~is_further.take(tied)
        cells = (np.cumsum(is_first) - 1) * len(sets) + kinds.take(tied)
        counts = (
            np.bincount(cells, minlength=is_first.sum() * len(sets)).reshape(-1, len(sets)).clip(max=steps)
        )
        mixes = pl.from_numpy(counts, orient="row").hash_rows().to_numpy()
        _, examples, mix = np.unique(mixes, return_index=True, return_inverse=True)
        kinds[tied[is_first]] = len(sets) + mix
        contents += [tuple(np.repeat(sets, counts[row]).tolist()) for row in examples]
        rows = np.flatnonzero(~is_further)
        instants, kinds = instants.take(rows), kinds.take(rows)
    table = [[_steps_taken(each, step) for each in contents] for step in range(steps)]
    return instants, kinds, np.array(table, np.uint8)


@lru_cache(maxsize=100_000)
def _steps_taken(hits: Sequence[int], first: int) -> int:
    """How many steps from `first` on can each have a hit of their own, the hits being in any order."""
    holders: dict[int, int] = {}

    def assign(step: int, tried: set[int]) -> bool:
        for hit, meets in enumerate(hits):
            if meets >> step & 1 and hit not in tried:
                tried.add(hit)
                if hit not in holders or assign(holders[hit], tried):
                    holders[hit] = step
                    return True
        return False

    while assign(first + len(holders), set()):
        pass
    return len(holders)


def _walk(
    instants: Integers, kinds: Integers, taken: NDArray[np.uint8], time_bits: int, window: int
) -> Iterator[list[Integers]]:
    """After each step: the instants of the steps so far, of each lane's first attempt that is still going."""
    # The rows of each attempt's steps.
    chain = [np.flatnonzero((taken[0] > 0).take(kinds))]
    starts = instants.take(chain[0])
    time_mask = (1 << time_bits) - 1
    deadlines = starts + np.minimum(time_mask - (starts & time_mask), window)
    has_ties = taken.max() > 1
    # How many steps an attempt has taken once it has used its present instant to the full.
    reach = taken[0].take(kinds.take(chain[0])) if has_ties else np.zeros(len(starts), np.uint8)
    for step in range(1, len(taken) + 1):
        if not len(deadlines):
            return
        lanes = deadlines >> time_bits
        firsts = np.flatnonzero(np.append(True, lanes[1:] != lanes[:-1]))
        yield [instants.take(rows.take(firsts)) for rows in chain]
        if step == len(taken):
            return
        meets = (taken[step] > 0).take(kinds)
        rows = np.append(np.flatnonzero(meets), -1).take(meets.cumsum(dtype=np.uint32).take(chain[-1]))
        if has_ties:
            stays = reach > step
            rows = np.where(stays, chain[-1], rows)
            reach = np.where(stays, reach, step + taken[step].take(kinds.take(rows)))
        going = np.flatnonzero((rows >= 0) & (instants.take(rows) <= deadlines))
        chain = [each.take(going) for each in (*chain, rows)]
        deadlines, reach = deadlines.take(going), reach.take(going)

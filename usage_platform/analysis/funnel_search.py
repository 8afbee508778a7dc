"""Finds each user's best attempt at a funnel, in hits that come a few days at a time."""

from collections import deque
from collections.abc import Iterable
from datetime import datetime, timedelta

import numpy as np

# Or else polars loads it for the result, when no other work hides the wait.
import numpy.ma
import polars as pl

from usage_platform.analysis.attempts import NEVER, BestAttempts, StepHits, StepRuns, follow
from usage_platform.analysis.funnel_hits import LENGTH, SESSION, STEPS, Batch
from usage_platform.analysis.numbering import Integers, Numbering
from usage_platform.analysis.overlap import ahead
from usage_platform.analysis.scope import Scope
from usage_platform.analysis.users import USER
from usage_platform.core.hit import TIMESTAMP


class _Unsettled:
    """The users whose attempts have to be followed in full, and the hits that those could take."""

    def __init__(self, most: int) -> None:
        self._is_member, self._has_begun = np.zeros((2, most), bool)
        self._hits: list[StepHits] = []

    def add(self, users: Integers) -> None:
        self._is_member[users] = True

    def keep_hits(self, runs: StepRuns) -> None:
        """Takes hits that are later than all before. A user's count from its first step on."""
        rows = np.flatnonzero(self._is_member.take(runs.lanes))
        users, steps = runs.lanes.take(rows), runs.steps.take(rows)
        self._has_begun[users.compress(steps & 1)] = True
        self._hits.append(runs.hits(rows.compress(self._has_begun.take(users) & (steps > 0))))

    def hand_over(self) -> StepHits:
        """The hits that were kept. Forgets them and their users."""
        parts, self._hits = self._hits, []
        self._is_member[:] = self._has_begun[:] = False
        return StepHits(*map(np.concatenate, zip(*parts, strict=True)))


class Search:
    """Call `within_time` or `within_sessions`, and then read `attempts`."""

    def __init__(self, scope: Scope, steps: int) -> None:
        self._steps, self._numbering = steps, scope.users.numbering()
        most = self._numbering.most
        self._best = BestAttempts(most, steps)
        # When each user's first attempt began. Only kept where users are chosen or split.
        self._entries = np.full(0 if scope.slicing.is_plain else most, NEVER)
        self._is_waiting = np.zeros(most, bool)
        # The bits of the steps that some hit met.
        self.met = 0

    def attempts(self) -> pl.DataFrame:
        """By user: the `#depth` of its best attempt, and the moment of each step under its number.

        Steps that it did not take are at `NEVER`, and a client in another's profile has a row of depth 0.
        A user `#is_waiting` if it has an attempt whose window is not over. Where users are chosen or split,
        they have their `USER`, and an `entry` if they began an attempt.
        """
        users = self._numbering.owners
        columns = {"#depth": self._best.depths, "#is_waiting": self._is_waiting}
        columns |= {str(step): each for step, each in enumerate(self._best.moments, 1)}
        rows = pl.DataFrame([pl.Series(name, each[: len(users)]) for name, each in columns.items()])
        if not len(self._entries):
            return rows
        entries = pl.Series("entry", self._entries[: len(users)]).replace(NEVER, None).cast(TIMESTAMP)
        return rows.with_columns(pl.Series(USER, users), entries)

    def within_time(self, batches: Iterable[Batch], window: timedelta) -> None:
        length, unsettled = window // timedelta.resolution, _Unsettled(self._numbering.most)
        # The hits that an attempt may still take, with the moment until which it may.
        recent: deque[tuple[datetime, StepRuns]] = deque()

        def settle() -> None:
            for _, runs in recent:
                unsettled.keep_hits(runs)
            for users, moments in follow(unsettled.hand_over(), self._steps, length):
                self._best.offer(users, moments)

        due = None
        numbered = ((end, self._take_in(rows, times)) for end, rows, times in batches)
        for end, runs in ahead(numbered, most=2):
            recent.append((end + window, runs))
            if len(users := self._best.advance(runs, length)):
                unsettled.add(users)
                due = due or end + window
            while recent[0][0] <= end:
                _, expired = recent.popleft()
                if due:
                    unsettled.keep_hits(expired)
            # Following goes through a whole window of hits, so it is done once in each.
            if due and end >= due:
                settle()
                due = None
        if due:
            settle()

    def within_sessions(self, batches: Iterable[Batch]) -> None:
        for _, rows, times in batches:
            hits = self._take_in(rows, times)
            keys = rows[SESSION] ^ rows[USER].hash()
            sessions = Numbering(rows.height).number(keys.to_numpy())
            owners = np.empty_like(sessions)
            owners[sessions] = hits.lanes
            (moments,) = hits.chunks
            for lanes, taken in follow(StepHits(sessions, moments, hits.steps), self._steps, NEVER):
                self._best.offer(owners.take(lanes), taken)

    def _take_in(self, rows: pl.DataFrame, times: list[pl.Series]) -> StepRuns:
        """Numbers the users, who become the lanes, and notes what is kept beside the best attempts."""
        hashes, steps = rows[USER].to_numpy(), rows[STEPS].to_numpy()
        if LENGTH in rows:
            users, bounds = self._numbering.number_runs(hashes), np.zeros(rows.height + 1, np.uint32)
            rows[LENGTH].to_numpy().cumsum(out=bounds[1:])
        else:
            users, bounds = self._numbering.number(hashes), np.arange(rows.height + 1, dtype=np.uint32)
        runs = StepRuns(users, steps, bounds, [each.to_numpy().view(np.int64) for each in times])
        met, waiting_bit = int(np.bitwise_or.reduce(steps)), 1 << self._steps
        self.met |= met
        if len(self._entries):
            begun = np.flatnonzero(steps & (waiting_bit | 1))
            np.minimum.at(self._entries, users.take(begun), runs.firsts(begun))
        if met & waiting_bit:
            self._is_waiting[users.compress(steps >= waiting_bit)] = True
        return runs._replace(steps=steps & (waiting_bit - 1))

"""Reads a funnel's hits a few days at a time, and finds each user's best attempt."""

from collections import deque
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import starmap

import numpy as np
import polars as pl

from usage_platform.analysis.attempts import NEVER, BestAttempts, StepHits, StepRuns, follow
from usage_platform.analysis.numbering import Integers, Numbering
from usage_platform.analysis.overlap import ahead
from usage_platform.analysis.scope import Scope
from usage_platform.analysis.steps import Step
from usage_platform.analysis.users import USER
from usage_platform.core.days import DAY, day_of, start_of
from usage_platform.core.hit import TIMESTAMP

_STEPS, _SESSION, _TIMES_OUT = "#steps", "#session", "#times_out"
_TIME, _IS_STEP = pl.col("tstamp"), pl.col(_STEPS) > 0
_HOUR = 3_600_000_000


class Search:
    """Call `within_time` or `within_sessions`, and then read `best` and the rest by the users' numbers."""

    def __init__(self, scope: Scope, steps: Sequence[Step]) -> None:
        self._scope, self._history, self._steps = scope, scope.history, steps
        self._zone = scope.history.config.timezone
        self._tested = {field for step in steps for field in step.fields}
        self._fields = {"tstamp", *self._tested}
        # Attempts begin from the one moment until before the other.
        self._opens, self._closes = (start_of(day, self._zone) for day in (scope.first, scope.last + DAY))
        self.numbering = scope.users.numbering()
        most = self.numbering.most
        self.best = BestAttempts(most, len(steps))
        # When each user's first attempt began. Only kept where users are chosen or split.
        self.entries = np.full(0 if scope.slicing.is_plain else most, NEVER)
        # Whether the user has an attempt whose window is not over.
        self.is_waiting = np.zeros(most, bool)
        # The bits of the steps that some hit met.
        self.met = 0

    def within_time(self, window: timedelta) -> None:
        history, users, length = self._history, self._scope.users, window // timedelta.resolution
        cutoff = history.end - window
        bits = self._bits(is_over=cutoff > _TIME)

        def read(first: date, last: date) -> pl.DataFrame:
            if (runs := self._runs(first, last, cutoff)) is None:
                hits = history.hits(first, last, {*self._fields, *users.hit_fields}).with_columns(bits)
                return users.keyed(hits.filter(_IS_STEP)).select(USER, _TIME, _STEPS).collect()
            found = users.keyed(runs).select(USER, "tstamps", bits).collect()
            # Filtering copies the lists, which only pays if it leaves few.
            return found.filter(_IS_STEP) if 2 * (found[_STEPS] > 0).sum() < found.height else found

        # The hits that an attempt may still take, by the moment until which it may.
        recent: dict[datetime, StepRuns] = {}
        # The users that are not settled, by the moment until which they were.
        unsettled: dict[datetime, Integers] = {}
        due = self._opens + window
        batches = history.batches(self._scope.first, day_of(self._closes + window, self._zone))
        numbered = ahead(map(self._take_in, ahead(starmap(read, batches))), most=4)
        for (first, last), hits in zip(batches, numbered, strict=True):
            start, end = (start_of(day, self._zone) for day in (first, last + DAY))
            recent[end + window], unsettled[start] = hits, self.best.advance(hits, length)
            # Following goes through a whole window of hits, so it is done once in each.
            if end >= due or last == batches[-1][1]:
                for found, moments in follow(self._hits_of(unsettled, recent), len(self._steps), length):
                    self.best.offer(found, moments)
                recent = {until: each for until, each in recent.items() if until > end}
                unsettled, due = {}, end + window

    def _runs(self, first: date, last: date, cutoff: datetime) -> pl.LazyFrame | None:
        """The days' `event_times`, if one `tstamp` for each run tells the steps of all its hits."""
        fields, day = {*self._tested, *self._scope.users.hit_fields}, day_of(cutoff, self._zone)
        if "tstamp" in fields or (first <= day <= last and cutoff != start_of(day, self._zone)):
            return None
        runs = self._history.event_times(first, last, fields)
        start, end = (start_of(each, self._zone) for each in (first, last + DAY))
        is_divided = any(start < moment < end for moment in (cutoff, self._closes))
        moment = pl.col("tstamps").list.first() if is_divided else pl.lit(start, TIMESTAMP)
        return None if runs is None else runs.with_columns(tstamp=moment)

    def _hits_of(self, unsettled: dict[datetime, Integers], recent: dict[datetime, StepRuns]) -> StepHits:
        """The hits that a better attempt of these users could take."""
        # A user's hits count from a window before it became unsettled, and from its first step on.
        is_chosen, has_begun = np.zeros((2, self.numbering.most), bool)
        parts, coming = [], deque(unsettled)
        for until, runs in recent.items():
            while coming and coming[0] < until:
                is_chosen[unsettled[coming.popleft()]] = True
            rows = np.flatnonzero(is_chosen.take(runs.lanes))
            users, steps = runs.lanes.take(rows), runs.steps.take(rows)
            has_begun[users.compress(steps & 1)] = True
            parts.append(runs.hits(rows.compress(has_begun.take(users) & (steps > 0))))
        return StepHits(*map(np.concatenate, zip(*parts, strict=True)))

    def within_sessions(self) -> None:
        # A session ends on the day after its start at the latest, and a passive hit may follow its end.
        timeout = timedelta(minutes=self._history.config.sessions.timeout_minutes)
        first = day_of(self._opens - DAY - timeout, self._zone)
        batches = self._history.batches(first, self._scope.last)
        for frame in ahead(self._session_hits(*batch, timeout) for batch in batches):
            hits = self._take_in(frame)
            sessions = Numbering(frame.height).number(_column(frame, pl.col(_SESSION) ^ pl.col(USER).hash()))
            owners = np.empty_like(sessions)
            owners[sessions] = hits.lanes
            for lanes, moments in follow(
                StepHits(sessions, hits.moments, hits.steps), len(self._steps), NEVER
            ):
                self.best.offer(owners.take(lanes), moments)

    def _session_hits(self, first: date, last: date, timeout: timedelta) -> pl.DataFrame:
        """The steps' hits in the sessions that start on these days. A passive one may be in several."""
        history, users = self._history, self._scope.users

        def session(number: str) -> pl.Expr:
            return (pl.col("client_id").hash() + pl.col(number).cast(pl.UInt64)).hash().alias(_SESSION)

        times_out = (pl.col("end_tstamp") + timeout).alias(_TIMES_OUT)
        sessions = users.sessions(first, last, ["session_number", "end_tstamp"])
        spans = sessions.select(USER, session("session_number"), "start_tstamp", times_out).collect()
        reach = spans.select(pl.max(_TIMES_OUT)).item() or start_of(first, self._zone)
        bits = self._bits(is_over=pl.lit(True))
        rows = users.hits(first, day_of(reach, self._zone), {*self._fields, "session.number"}, keep=bits > 0)
        is_passive = pl.col("session.number").is_null().alias("is_passive")
        hits = rows.select(USER, _TIME, bits, session("session.number"), is_passive).collect().lazy()

        active = hits.filter(~pl.col("is_passive")).join(
            spans.lazy().select(_SESSION, _TIMES_OUT), on=_SESSION
        )
        # Matching by the hour keeps a large account's hits from meeting all its sessions.
        start, end, hour = (
            pl.col(name).dt.epoch("us") // _HOUR for name in ("start_tstamp", _TIMES_OUT, "tstamp")
        )
        passive = hits.filter("is_passive").drop(_SESSION).with_columns(hour=hour)
        hours = (
            spans.lazy().join(passive, on=USER, how="semi").with_columns(hour=pl.int_ranges(start, end + 1))
        )
        covered = passive.join(hours.explode("hour"), on=[USER, "hour"])
        covered = covered.filter(_TIME.is_between("start_tstamp", _TIMES_OUT, closed="left"))

        steps, waiting_bit = pl.col(_STEPS), 1 << len(self._steps)
        is_waiting = (pl.col(_TIMES_OUT) > history.end) & (steps & 1 == 1)
        marked = pl.when(is_waiting).then(steps - 1 + waiting_bit).otherwise(steps).alias(_STEPS)
        return pl.concat(each.select(USER, _TIME, marked, _SESSION) for each in (active, covered)).collect()

    def _bits(self, is_over: pl.Expr) -> pl.Expr:
        """A bit for each step. A first step whose window is not over has the bit after the last instead."""
        first, *later = (step.test for step in self._steps)
        begins = first & _TIME.is_between(self._opens, self._closes, closed="left")
        tests = [begins & is_over, *later, begins & ~is_over]
        dtype = pl.UInt8 if len(tests) <= 8 else pl.UInt32
        values = [test.cast(dtype) * pl.lit(1 << place, dtype) for place, test in enumerate(tests)]
        return sum(values[1:], values[0]).alias(_STEPS)

    def _take_in(self, frame: pl.DataFrame) -> StepRuns:
        """Numbers the users, who become the lanes, and notes what is kept beside the best attempts.

        A row is a run of `tstamps`, or a hit with its `tstamp`.
        """
        hashes, steps = frame[USER].to_numpy(), frame[_STEPS].to_numpy()
        if "tstamps" in frame:
            users = self.numbering.number_runs(hashes)
            lists, bounds = frame["tstamps"], np.zeros(frame.height + 1, np.uint32)
            times = lists.explode(empty_as_null=False, keep_nulls=False)
            lists.list.len().to_numpy().cumsum(out=bounds[1:])
        else:
            users = self.numbering.number(hashes)
            times, bounds = frame["tstamp"], np.arange(frame.height + 1, dtype=np.uint32)
        runs = StepRuns(users, steps, bounds, times.to_physical().to_numpy())
        met, waiting_bit = int(np.bitwise_or.reduce(steps)), 1 << len(self._steps)
        self.met |= met
        if len(self.entries):
            begun = np.flatnonzero(steps & (waiting_bit | 1))
            np.minimum.at(self.entries, users.take(begun), runs.firsts(begun))
        if met & waiting_bit:
            self.is_waiting[users.take(np.flatnonzero(steps >= waiting_bit))] = True
        return runs._replace(steps=steps & (waiting_bit - 1))


def _column(frame: pl.DataFrame, value: pl.Expr) -> np.ndarray:
    return frame.select(value).to_series().to_numpy()

"""Reads a funnel's hits a few days at a time, and finds each user's best attempt."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from itertools import starmap
from typing import TypeVar

import numpy as np
import polars as pl

from usage_platform.analysis.attempts import NEVER, BestAttempts, StepHits, follow
from usage_platform.analysis.numbering import Integers, Numbering
from usage_platform.analysis.scope import Scope
from usage_platform.analysis.steps import Step
from usage_platform.analysis.users import NAME, USER, as_user
from usage_platform.core.days import DAY, day_of, start_of

_Item = TypeVar("_Item")
_STEPS, _SESSION, _TIMES_OUT = "#steps", "#session", "#times_out"
_TIME = pl.col("tstamp")
_HOUR = 3_600_000_000


class Search:
    """Call `within_time` or `within_sessions`, and then read `best` and the rest by the users' numbers."""

    def __init__(self, scope: Scope, steps: Sequence[Step]) -> None:
        self._scope, self._history, self._steps = scope, scope.history, steps
        self._zone = scope.history.config.timezone
        self._fields = {"tstamp"}.union(*(step.fields for step in steps))
        # Attempts begin from the one moment until before the other.
        self._opens, self._closes = (start_of(day, self._zone) for day in (scope.first, scope.last + DAY))
        # Every client has a row in `profiles`, and a hit names at most one account.
        most = sum(self._history.state.days[day].rows.get("profiles", 0) for day in self._history.days)
        if scope.level == "account":
            most = scope.users.names().select(pl.len()).collect().item()
        self.numbering, self.best = Numbering(most), BestAttempts(most, len(steps))
        # When each user's first attempt began. Only kept where users are chosen or split.
        self.entries = np.full(0 if scope.slicing.is_plain else most, NEVER)
        # Whether the user has an attempt whose window is not over.
        self.is_waiting = np.zeros(most, bool)
        # The bits of the steps that some hit met.
        self.met = 0

    def within_time(self, window: timedelta) -> None:
        history, users, length = self._history, self._scope.users, window // timedelta.resolution
        bits = self._bits(is_over=history.end - window > _TIME)
        # A person's clients are given one number, which spares a join of every hit.
        if users.links is not None:
            self.numbering.alias(*(_column(users.links, as_user(name)) for name in ("client_id", NAME)))

        def read(first: date, last: date) -> pl.DataFrame:
            if self._scope.level == "account":
                hits = users.hits(first, last, self._fields, keep=bits > 0)
            else:
                hits = history.hits(first, last, self._fields).with_columns(as_user("client_id"))
            return hits.select(USER, _TIME, bits).filter(pl.col(_STEPS) > 0).collect()

        # The hits that an attempt may still take, by the moment until which it may.
        recent: dict[datetime, StepHits] = {}
        batches = history.batches(self._scope.first, day_of(self._closes + window, self._zone))
        numbered = _ahead(map(self._take_in, _ahead(starmap(read, batches))))
        for (_, last), hits in zip(batches, numbered, strict=True):
            end = start_of(last + DAY, self._zone)
            recent[end + window] = hits
            self._follow_in_full(self.best.advance(hits, length), recent.values(), length)
            recent = {until: each for until, each in recent.items() if until > end}

    def _follow_in_full(self, users: Integers, parts: Iterable[StepHits], window: int) -> None:
        if not len(users):
            return
        is_chosen, lane_of = np.zeros(users[-1] + 2, bool), np.empty(users[-1] + 1, np.int64)
        is_chosen[users], lane_of[users] = True, np.arange(len(users))
        theirs = (each.where(is_chosen.take(each.lanes, mode="clip")) for each in parts)
        lanes, *rest = map(np.concatenate, zip(*theirs, strict=True))
        for found, moments in follow(StepHits(lane_of.take(lanes), *rest), len(self._steps), window):
            self.best.offer(users.take(found), moments)

    def within_sessions(self) -> None:
        # A session ends on the day after its start at the latest, and a passive hit may follow its end.
        timeout = timedelta(minutes=self._history.config.sessions.timeout_minutes)
        first = day_of(self._opens - DAY - timeout, self._zone)
        batches = self._history.batches(first, self._scope.last)
        for frame in _ahead(self._session_hits(*batch, timeout) for batch in batches):
            hits = self._take_in(frame)
            sessions = Numbering(frame.height).number(_column(frame, pl.col(_SESSION) ^ pl.col(USER).hash()))
            owners = np.empty_like(sessions)
            owners[sessions] = hits.lanes
            for lanes, moments in follow(hits._replace(lanes=sessions), len(self._steps), NEVER):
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

    def _take_in(self, frame: pl.DataFrame) -> StepHits:
        """Numbers the users, who become the lanes, and notes what is kept beside the best attempts."""
        users = self.numbering.number(frame[USER].to_numpy())
        moments, steps = frame["tstamp"].to_physical().to_numpy(), frame[_STEPS].to_numpy()
        met, waiting_bit = int(np.bitwise_or.reduce(steps)), 1 << len(self._steps)
        self.met |= met
        if len(self.entries):
            np.minimum.at(self.entries, users, np.where(steps & (waiting_bit | 1), moments, NEVER))
        if met & waiting_bit:
            self.is_waiting[users.take(np.flatnonzero(steps >= waiting_bit))] = True
            steps = steps & (waiting_bit - 1)
        return StepHits(users, moments, steps)


def _column(frame: pl.DataFrame, value: pl.Expr) -> np.ndarray:
    return frame.select(value).to_series().to_numpy()


def _ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Makes each item in another thread, while the one before it is worked on."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item

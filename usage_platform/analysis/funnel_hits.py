"""Reads the hits that meet a funnel's steps, a few days at a time."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple

import polars as pl

from usage_platform.analysis.scope import Scope
from usage_platform.analysis.steps import Step
from usage_platform.analysis.users import USER
from usage_platform.core.days import DAY, day_of, start_of

# A bit for each step. A first step whose window is not over has the bit after the last instead.
STEPS = "#steps"
LENGTH, SESSION, _TIMES_OUT = "#length", "#session", "#times_out"
_TIME, _IS_STEP = pl.col("tstamp"), pl.col(STEPS) > 0
_HOUR = 3_600_000_000


class Batch(NamedTuple):
    """The hits of some days, or those of the sessions that start on them."""

    # The moment at which the last day ends.
    end: datetime
    # A `keyed` `USER` and `STEPS`, for each hit, or else for each run of `LENGTH` hits.
    rows: pl.DataFrame
    # The hits' times, in chunks.
    times: list[pl.Series]


class StepReader:
    def __init__(self, scope: Scope, steps: Sequence[Step]) -> None:
        self._scope, self._history, self._steps = scope, scope.history, steps
        self._zone = scope.history.config.timezone
        self._tested = {field for step in steps for field in step.fields}
        self._dtype = pl.UInt8 if len(steps) < 8 else pl.UInt32
        self._waiting_bit = 1 << len(steps)
        # Attempts begin from the one moment until before the other.
        self._opens, self._closes = self._span(scope.first, scope.last)

    def within_time(self, window: timedelta) -> Iterator[Batch]:
        """The hits that attempts could take, in the order of their days."""
        history, users = self._history, self._scope.users
        cutoff, fields = history.end - window, {*self._tested, *users.hit_fields}
        by_first_bit = {bit: self._bits(pl.lit(bit, self._dtype)) for bit in (0, 1, self._waiting_bit)}
        for first, last in self._batches(day_of(self._closes + window, self._zone), cutoff):
            start, end = self._span(first, last)
            # Unless their times matter, the hits of a run all have the same bits.
            is_timed = "tstamp" in fields or start < cutoff < end
            if is_timed or (runs := history.event_times(first, last, fields)) is None:
                bits = self._bits(self._first_bit(is_over=cutoff > _TIME))
                hits = history.hits(first, last, {"tstamp", *fields}).with_columns(bits).filter(_IS_STEP)
                found = users.keyed(hits).select(USER, _TIME, STEPS).collect()
                yield Batch(end, found, [found["tstamp"]])
            else:
                bit = 0 if start >= self._closes else 1 if start < cutoff else self._waiting_bit
                runs = users.keyed(runs).select(USER, by_first_bit[bit], "tstamps")
                yield Batch(end, *_unpacked(runs))

    def _batches(self, last: date, cutoff: datetime) -> Iterator[tuple[date, date]]:
        """A batch ends where the first step's bit changes. If that is within a day, the day is one."""
        first, before = self._scope.first, day_of(cutoff - timedelta.resolution, self._zone)
        cuts = {day_of(cutoff, self._zone), before + DAY, self._scope.last + DAY}
        for since, until in pairwise(
            [first, *sorted(day for day in cuts if first < day <= last), last + DAY]
        ):
            yield from self._history.batches(since, until - DAY)

    def within_sessions(self) -> Iterator[Batch]:
        """Each hit with its `SESSION`. A passive one may be in several."""
        # A session ends on the day after its start at the latest, and a passive hit may follow its end.
        timeout = timedelta(minutes=self._history.config.sessions.timeout_minutes)
        since = day_of(self._opens - DAY - timeout, self._zone)
        for first, last in self._history.batches(since, self._scope.last):
            found = self._session_hits(first, last, timeout)
            yield Batch(start_of(last + DAY, self._zone), found, [found["tstamp"]])

    def _session_hits(self, first: date, last: date, timeout: timedelta) -> pl.DataFrame:
        """Of the sessions that start on these days."""
        history, users = self._history, self._scope.users

        def session(number: str) -> pl.Expr:
            return (pl.col("client_id").hash() + pl.col(number).cast(pl.UInt64)).hash().alias(SESSION)

        times_out = (pl.col("end_tstamp") + timeout).alias(_TIMES_OUT)
        sessions = users.sessions(first, last, ["session_number", "end_tstamp"])
        spans = sessions.select(USER, session("session_number"), "start_tstamp", times_out).collect()
        reach = spans.select(pl.max(_TIMES_OUT)).item() or start_of(first, self._zone)
        bits = self._bits(self._first_bit(is_over=pl.lit(True)))
        rows = users.hits(
            first, day_of(reach, self._zone), {*self._tested, "tstamp", "session.number"}, keep=bits > 0
        )
        is_passive = pl.col("session.number").is_null().alias("is_passive")
        hits = rows.select(USER, _TIME, bits, session("session.number"), is_passive).collect().lazy()

        active = hits.filter(~pl.col("is_passive")).join(spans.lazy().select(SESSION, _TIMES_OUT), on=SESSION)
        # Matching by the hour keeps a large account's hits from meeting all its sessions.
        start, end, hour = (
            pl.col(name).dt.epoch("us") // _HOUR for name in ("start_tstamp", _TIMES_OUT, "tstamp")
        )
        passive = hits.filter("is_passive").drop(SESSION).with_columns(hour=hour)
        hours = (
            spans.lazy().join(passive, on=USER, how="semi").with_columns(hour=pl.int_ranges(start, end + 1))
        )
        covered = passive.join(hours.explode("hour"), on=[USER, "hour"])
        covered = covered.filter(_TIME.is_between("start_tstamp", _TIMES_OUT, closed="left"))

        steps = pl.col(STEPS)
        is_waiting = (pl.col(_TIMES_OUT) > history.end) & (steps & 1 == 1)
        marked = pl.when(is_waiting).then(steps - 1 + self._waiting_bit).otherwise(steps).alias(STEPS)
        return pl.concat(each.select(USER, _TIME, marked, SESSION) for each in (active, covered)).collect()

    def _span(self, first: date, last: date) -> tuple[datetime, datetime]:
        return start_of(first, self._zone), start_of(last + DAY, self._zone)

    def _first_bit(self, is_over: pl.Expr) -> pl.Expr:
        """What a hit gets for meeting the first step."""
        bit = pl.when(is_over).then(1).otherwise(self._waiting_bit)
        may_begin = _TIME.is_between(self._opens, self._closes, closed="left")
        return pl.when(may_begin).then(bit).otherwise(0).cast(self._dtype)

    def _bits(self, first: pl.Expr) -> pl.Expr:
        bits = [first, *(pl.lit(1 << place, self._dtype) for place in range(1, len(self._steps)))]
        met = (
            pl.when(step.test).then(bit).otherwise(pl.lit(0, self._dtype))
            for step, bit in zip(self._steps, bits, strict=True)
        )
        return reduce(or_, met).alias(STEPS)


def _unpacked(runs: pl.LazyFrame) -> tuple[pl.DataFrame, list[pl.Series]]:
    """Runs with their `LENGTH`, and apart from them their times."""
    found = runs.with_columns(pl.col("tstamps").list.len().alias(LENGTH)).collect()
    # Filtering copies the lists, which only pays if it leaves few.
    if 2 * (found[STEPS] > 0).sum() < found.height:
        found = found.filter(_IS_STEP)
    return found.drop("tstamps"), [
        each.explode(empty_as_null=False) for each in found["tstamps"].get_chunks()
    ]

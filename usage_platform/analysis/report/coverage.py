"""Which days the report can stand on: the last whole one, and those whose figures may be too low or high."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from statistics import median_high

import polars as pl

from usage_platform.analysis.charts.labels import counted
from usage_platform.analysis.history import History
from usage_platform.core.days import DAY, day_of, days_between
from usage_platform.pipeline.plan import Plan
from usage_platform.pipeline.status import LEAST_USUAL_HITS, unusual_days
from usage_platform.tables.cohorts import WARM_UP_DAYS

WEEK = 7
# So much of a day's sessions may lie beyond the point where its hits stop, dated by wrong clocks.
_STRAGGLERS = 0.01
# A day is cut short if other days have this share of their sessions beyond that point, and that would be
# so many sessions.
_LEAST_MISSING_SHARE, _LEAST_MISSING_SESSIONS = 0.05, 10
_THIN_FACTOR = 5


@dataclass(frozen=True)
class Span:
    first: date
    last: date

    def __str__(self) -> str:
        return str(self.last) if self.first == self.last else f"{self.first} to {self.last}"

    @property
    def length(self) -> int:
        return (self.last - self.first).days + 1


@dataclass(frozen=True)
class Coverage:
    first: date
    # The last whole day, which the report is about.
    last: date
    # What is amiss with a day, in words that follow its date.
    doubts: dict[date, str]

    @property
    def left_out(self) -> list[str]:
        """Why the report is not about the tables' last day, if it is not."""
        later = [f"{day} {doubt}" for day, doubt in self.doubts.items() if day > self.last]
        ending = f"So the report ends on {self.last}. Only cohorts, funnels and experiments count later hits."
        return [f"{'; '.join(later)}. {ending}"] if later else []

    @property
    def after_warm_up(self) -> "Coverage":
        """Just the days on which a user who looks new is new."""
        return replace(self, first=self.first + DAY * WARM_UP_DAYS)

    def span(self, days: int, ago: int = 0) -> Span | None:
        """So many days that end `ago` days before the last. None unless the tables cover them all."""
        last = self.last - DAY * ago
        first = last - DAY * (days - 1)
        return Span(first, last) if first >= self.first else None

    def up_to(self, days: int) -> Span:
        """The last so many days, or as many as there are."""
        return self.span(days) or Span(self.first, self.last)

    def doubt(self, *spans: Span | None) -> str:
        """A sentence on the doubtful days within the spans. Empty if there are none."""
        days = [day for day in self.doubts if any(each and each.first <= day <= each.last for each in spans)]
        if not days:
            return ""
        more = f", and {counted(len(days) - 1, 'earlier day')} may mislead too" if len(days) > 1 else ""
        return f"{max(days)} {self.doubts[max(days)]}{more}."


def find_coverage(history: History) -> Coverage:
    first, last, plan = history.first_real_day, history.last_day, history.plan
    first = min(first, last)
    days = days_between(first, last)
    unusual = _thin_days(plan, days) | unusual_days(plan, days)
    doubts = {
        day: f"has {counted(hits, 'hit')} where {usual:,} are usual" for day, (hits, usual) in unusual.items()
    }
    doubts |= {
        day: f"lacks {counted(hits, 'hit')} that came too late and still wait"
        for day, hits in plan.late.items()
        if first <= day <= last
    }
    broken = {day: "has no active user" for day in days if not history.state.days[day].rows["clients_daily"]}
    if begins := _cut_at(history, first, days[1 : WEEK + 1], is_end=False):
        broken[first] = f"is a part day, whose sessions begin at about {begins:%H:%M}"
    if last >= day_of(datetime.now(UTC), history.config.timezone):
        broken[last] = "is not over"
    elif ends := _cut_at(history, last, days[-WEEK - 1 : -1], is_end=True):
        broken[last] = f"is a part day, whose sessions stop at about {ends:%H:%M}"
    whole = max((day for day in days if day not in broken), default=last)
    return Coverage(first, whole, dict(sorted((doubts | broken).items())))


def _thin_days(plan: Plan, days: list[date]) -> dict[date, tuple[int, int]]:
    """Like `unusual_days`, for days whose weekday is new. A weekend can be quiet, so only far fewer count."""
    unjudged = [day for day in days if day - DAY * WEEK < days[0] or not plan.rows(day - DAY * WEEK)]
    usual = median_high(map(plan.rows, days[: 2 * WEEK]))
    return {
        day: (plan.rows(day), usual)
        for day in unjudged
        if plan.rows(day) * _THIN_FACTOR < usual >= LEAST_USUAL_HITS
    }


def _cut_at(history: History, day: date, others: list[date], *, is_end: bool) -> time | None:
    """The time at which the day's sessions stop or begin, if those of the other days go on well beyond it."""
    # A weekend can have other hours than a Monday.
    others = [each for each in others if each.weekday() == day.weekday()] or others
    sessions = history.store.tables.scan("sessions", sorted([day, *others]), ["session_date", "start_tstamp"])
    clock = pl.col("start_tstamp").dt.convert_time_zone(history.config.timezone).dt.time().to_physical()
    is_own = pl.col("session_date") == day
    edge = clock.filter(is_own).quantile(1 - _STRAGGLERS if is_end else _STRAGGLERS)
    is_beyond = clock > edge if is_end else clock < edge
    found = sessions.select(
        at=edge.cast(pl.Int64).cast(pl.Time), own=is_own.sum(), share=is_beyond.filter(~is_own).mean()
    )
    at: time | None
    at, own, share = found.collect().row(0)
    is_cut = (share or 0) >= _LEAST_MISSING_SHARE and own * share >= _LEAST_MISSING_SESSIONS * (1 - share)
    return at if is_cut else None

"""Finds the days at either end of a store that only wrong clocks put hits on."""

from collections.abc import Mapping, Sequence
from datetime import date
from itertools import accumulate, pairwise
from typing import NamedTuple

from usage_platform.core.days import DAY

LEAST_HITS = 1000
# Stray days together hold less than this share of all hits.
MOST_SHARE = 0.005
# Each lies beyond so many empty days, or has less than this share of a typical day's hits.
EMPTY_DAYS = 14
THIN_SHARE = 0.01


class Strays(NamedTuple):
    # Days with hits before the real ones begin. They are built.
    early: tuple[date, ...] = ()
    # Days with hits after the real ones end, from an empty day on. They wait.
    late: tuple[date, ...] = ()


def find_strays(hits_by_day: Mapping[date, int]) -> Strays:
    """Depends on nothing but these counts, so the order in which hits arrive cannot matter."""
    hits = {day: count for day, count in sorted(hits_by_day.items()) if count}
    if sum(hits.values()) < LEAST_HITS:
        return Strays()
    days = list(hits)
    early, late = _count_strays(days, hits), _count_strays(days[::-1], hits)
    # A thin day that follows the real ones directly is the end of an export, not a wrong clock.
    while late and days[-late] - days[-late - 1] == DAY:
        late -= 1
    return Strays(tuple(days[:early]), tuple(days[len(days) - late :]))


def _count_strays(days: Sequence[date], hits: Mapping[date, int]) -> int:
    """How many of the days are stray, counted from the outermost."""
    thin, most = _typical(hits) * THIN_SHARE, sum(hits.values()) * MOST_SHARE
    strays = held = 0
    for place, (day, inner) in enumerate(pairwise(days)):
        held += hits[day]
        if held >= most:
            break
        if abs(inner - day).days > EMPTY_DAYS or (strays == place and hits[day] < thin):
            strays = place + 1
    return strays


def _typical(hits: Mapping[date, int]) -> int:
    """The size of the day that the median hit lies on. Any number of thin days leaves it as it is."""
    sizes, half = sorted(hits.values()), sum(hits.values()) / 2
    return next(size for size, held in zip(sizes, accumulate(sizes), strict=True) if held >= half)

"""Decides for each hit whether it is trashed, kept aside or sessionized."""

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from usage_platform.config import Config, rules
from usage_platform.core import rare
from usage_platform.core.hit import IS_COPY, is_usable_client_id
from usage_platform.tables.money import CONVERTED
from usage_platform.tables.ordering import DELIVERY, TIMELINE, Timeline, is_shared
from usage_platform.tables.table import Day, Step

KEPT, FILTER, FILTER_REGEXP, NO_CLIENT_ID, DUPLICATE = range(5)


class Verdict(NamedTuple):
    """What becomes of a hit."""

    reason: str
    status: int = KEPT


PASSIVE = Verdict("passive")


@dataclass(frozen=True)
class Verdicts:
    """What becomes of each of a day's hits."""

    kinds: list[Verdict]
    # Each hit's place in `kinds`. Null if it is sessionized.
    numbers: pl.Series
    # Row numbers in timeline order: of the sessionized hits, the passive ones, and both together.
    sessionized: pl.Series
    passive: pl.Series
    counted: pl.Series

    def is_counted(self) -> pl.Series:
        return (self.numbers == self.kinds.index(PASSIVE)).fill_null(True)

    def count(self) -> dict[Verdict, int]:
        return {self.kinds[number]: hits for number, hits in self.numbers.drop_nulls().value_counts().rows()}

    def statuses(self) -> pl.Series:
        return (
            pl.Series([each.status for each in self.kinds], dtype=pl.Int32)
            .gather(self.numbers)
            .fill_null(KEPT)
        )


class HitFilter:
    """A hit's verdict is the first of `verdicts` that applies to it."""

    def __init__(self, config: Config) -> None:
        site_id = config.load.site_id
        is_other_site = pl.lit(False) if site_id is None else pl.col("site_id").ne_missing(site_id)
        self._tests = {
            Verdict("no usable client_id", NO_CLIENT_ID): pl.col("_has_no_client"),
            Verdict("duplicate", DUPLICATE): pl.col("_is_duplicate"),
            Verdict("other site"): is_other_site,
            **{
                Verdict(
                    f"{transform.type} on {transform.field} (transform {number})",
                    FILTER if transform.type == "filter" else FILTER_REGEXP,
                ): rules.trashes(transform, config.timezone)
                for number, transform in enumerate(config.transforms, start=1)
            },
            Verdict("not selected"): ~rules.selection(config),
            Verdict("crawler"): pl.col("user_agent.is_crawler") & (not config.sessions.crawlers),
            PASSIVE: pl.col("is_passive"),
        }
        self.verdicts = list(self._tests)
        self.fields = {name for name in rules.fields_in(self._tests.values()) if not name.startswith("_")}

    def classify(self, raw: pl.DataFrame, timeline: Timeline) -> Verdicts:
        is_usable = timeline.client_ids.to_frame().select(is_usable_client_id(pl.first())).to_series()
        verdict = pl.lit(None, pl.UInt16)
        for number, test in reversed(list(enumerate(self._tests.values()))):
            verdict = pl.when(test).then(pl.lit(number, pl.UInt16)).otherwise(verdict)
        marked = raw.with_columns(
            _has_no_client=~is_usable.gather(timeline.clients), _is_duplicate=_duplicates(raw, timeline)
        )
        numbers, order = marked.select(verdict.alias("verdict")).to_series(), timeline.order
        in_order = numbers.gather(order)
        is_passive = in_order == self.verdicts.index(PASSIVE)
        sessionized, passive = order.filter(in_order.is_null()), order.filter(is_passive)
        counted = order.filter(is_passive.fill_null(True)) if len(passive) else sessionized
        return Verdicts(self.verdicts, numbers, sessionized, passive, counted)


def _classify(day: Day) -> Verdicts:
    return HitFilter(day.config).classify(day.get(CONVERTED).hits, day.get(TIMELINE))


VERDICTS = Step(
    "verdicts",
    compute=_classify,
    reads=[CONVERTED, TIMELINE],
    settings=["extract", "transforms", "load.site_id", "load.where", "sessions.crawlers"],
    per_client=True,
    is_large=True,
)


def _duplicates(raw: pl.DataFrame, timeline: Timeline) -> pl.Series:
    repeats = pl.concat([_repeats_by_id(raw, timeline), _repeats_by_content(raw, timeline)])
    is_copy = (
        raw[IS_COPY].is_not_null() if IS_COPY in raw.columns else pl.repeat(False, raw.height, eager=True)
    )
    return is_copy.scatter(repeats, True)


def _repeats_by_id(raw: pl.DataFrame, timeline: Timeline) -> pl.Series:
    """The rows that follow an earlier one with the same client and `hit_id`."""
    hashes = (raw["hit_id"].hash() ^ timeline.clients.hash()).set(raw["hit_id"].is_null(), None)
    # Hashes only narrow the search: the ids themselves decide.
    suspects = timeline.order.filter(is_shared(hashes).gather(timeline.order))
    is_first = raw.select("client_id", "hit_id")[suspects].select(pl.struct(pl.all()).is_first_distinct())
    return suspects.filter(~is_first.to_series())


def _repeats_by_content(raw: pl.DataFrame, timeline: Timeline) -> pl.Series:
    """Of equal hits without `hit_id`, as many count as the one delivery that has most of them holds."""
    if DELIVERY not in raw.columns:
        return timeline.tied.clear()
    suspects = timeline.tied.filter(raw["hit_id"].gather(timeline.tied).is_null())
    # Equal rows are neighbours in the timeline.
    content = pl.struct(pl.exclude(DELIVERY)).rle_id().alias("content")
    is_first = (
        rare.comparable(raw[suspects])
        .select(content, DELIVERY)
        .select("content", nth=pl.int_range(pl.len()).over("content", DELIVERY))
        .select(pl.struct(pl.all()).is_first_distinct())
    )
    return suspects.filter(~is_first.to_series())

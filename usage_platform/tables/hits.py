"""`raw_hits`, `hits` and `trash`: every delivered row, and which of the two ways it went."""

from dataclasses import dataclass

import polars as pl

from usage_platform.config import Config, rules
from usage_platform.core.hit import FIELD_DESCRIPTIONS, FIELDS, is_usable_client_id
from usage_platform.tables.ordering import DELIVERY, Timeline
from usage_platform.tables.spec import Columns, Table, optional, required

KEPT, FILTER, FILTER_REGEXP, NO_CLIENT_ID, DUPLICATE = range(5)


def _hit_columns(*never_null: str) -> Columns:
    filled = {"tstamp", "event", "user_agent.is_crawler", *never_null}
    return {"submission_date": required(pl.Date, "The day of `tstamp` in the project's time zone.")} | {
        name: (required if name in filled else optional)(dtype, FIELD_DESCRIPTIONS[name])
        for name, dtype in FIELDS.items()
    }


def _hit_rules(config: Config) -> dict[str, pl.Expr]:
    local_day = pl.col("tstamp").dt.convert_time_zone(config.timezone).dt.date()
    return {
        "tstamp lies on submission_date": local_day == pl.col("submission_date"),
        "active_seconds is finite and not negative": pl.col("active_seconds").is_between(0, 1e15),
        "revenue is finite": pl.col("revenue").is_finite(),
    }


_RUN_ID = {"system.run_id": required(pl.String, "The Dagster run that built the day.")}

RAW_HITS = Table(
    "raw_hits",
    "One row per row delivered: the day's part of the archive, in the hit schema.",
    lambda config: _hit_columns(),
    _hit_rules,
    is_open=True,
)
HITS = Table(
    "hits",
    "One row per hit kept, with its session.",
    lambda config: (
        _hit_columns("client_id")
        | {
            "session.id": optional(pl.String, "The hit's session. Null if it is not sessionized."),
            "session.number": optional(pl.Int32, "That session's number, from 1 for each client."),
            "system.status": required(pl.Int32, "Always 0."),
        }
        | _RUN_ID
    ),
    lambda config: (
        _hit_rules(config)
        | {
            "session has both id and number, or neither": pl.col("session.id").is_null()
            == pl.col("session.number").is_null(),
            "session.number counts from 1": pl.col("session.number") >= 1,
            "system.status is 0": pl.col("system.status") == KEPT,
        }
    ),
    key=("client_id", "hit_id"),
    is_open=True,
)
TRASH = Table(
    "trash",
    "One row per hit removed, with the reason.",
    lambda config: (
        _hit_columns()
        | {
            "system.status": required(
                pl.Int32, "1 `filter`, 2 `filter_regexp`, 3 no usable client id, 4 duplicate."
            ),
            "system.reason": required(pl.String, "The same in words, naming the transform."),
        }
        | _RUN_ID
    ),
    lambda config: (
        _hit_rules(config)
        | {
            "system.status is 1 to 4": pl.col("system.status").is_between(FILTER, DUPLICATE),
            "a hit without client_id has status 3": pl.col("client_id").is_not_null()
            | (pl.col("system.status") == NO_CLIENT_ID),
        }
    ),
    is_open=True,
)


@dataclass(frozen=True)
class Verdict:
    """What becomes of a hit."""

    reason: str
    status: int = KEPT


class Screen:
    """Decides for each hit whether it is trashed, kept aside or sessionized.

    A hit's verdict is the first of `verdicts` that applies to it, and null if it is sessionized.
    """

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
        }
        self.verdicts = list(self._tests)
        self.fields = {
            name
            for test in self._tests.values()
            for name in test.meta.root_names()
            if not name.startswith("_")
        }

    def judge(self, raw: pl.DataFrame, timeline: Timeline) -> pl.Series:
        is_usable = timeline.client_ids.to_frame().select(is_usable_client_id(pl.first())).to_series()
        verdict = pl.lit(None, pl.UInt16)
        for number, test in reversed(list(enumerate(self._tests.values()))):
            verdict = pl.when(test).then(pl.lit(number, pl.UInt16)).otherwise(verdict)
        marked = raw.with_columns(
            _has_no_client=~is_usable.gather(timeline.clients), _is_duplicate=_duplicates(raw, timeline)
        )
        return marked.select(verdict.alias("verdict")).to_series()

    def count(self, verdict: pl.Series) -> dict[Verdict, int]:
        return {self.verdicts[number]: hits for number, hits in verdict.drop_nulls().value_counts().rows()}

    def split(self, hits: pl.DataFrame, verdict: pl.Series, run_id: str) -> tuple[pl.DataFrame, pl.DataFrame]:
        """`hits` and `trash`, from all of a day's rows with their sessions."""
        status = pl.Series([each.status for each in self.verdicts], dtype=pl.Int32)
        reason = pl.Series([each.reason for each in self.verdicts])
        is_trash = status.gather(verdict).fill_null(KEPT) != KEPT
        trashed = verdict.filter(is_trash)
        run = pl.lit(run_id).alias("system.run_id")
        kept = hits.filter(~is_trash).with_columns(pl.lit(KEPT, pl.Int32).alias("system.status"), run)
        trash = hits.drop("session.id", "session.number").filter(is_trash)
        return kept, trash.with_columns(
            status.gather(trashed).alias("system.status"), reason.gather(trashed).alias("system.reason"), run
        )


def _duplicates(raw: pl.DataFrame, timeline: Timeline) -> pl.Series:
    repeats = pl.concat([_repeats_by_id(raw, timeline), _repeats_by_content(raw, timeline)])
    return pl.repeat(False, raw.height, eager=True).scatter(repeats, True)


def _repeats_by_id(raw: pl.DataFrame, timeline: Timeline) -> pl.Series:
    """The rows that follow an earlier one with the same client and `hit_id`."""
    has_id = raw["hit_id"].is_not_null()
    hashes = raw["hit_id"].hash() ^ timeline.clients.hash()
    ascending = hashes.filter(has_id).sort()
    shared = ascending.filter(ascending == ascending.shift())
    # Hashes only narrow the search: the ids themselves decide.
    suspects = timeline.order.filter((hashes.is_in(shared.implode()) & has_id).gather(timeline.order))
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
        raw[suspects]
        .select(content, DELIVERY)
        .select("content", nth=pl.int_range(pl.len()).over("content", DELIVERY))
        .select(pl.struct(pl.all()).is_first_distinct())
    )
    return suspects.filter(~is_first.to_series())

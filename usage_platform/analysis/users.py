"""Who counts as one user: a client, a profile or an enrolled id."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Literal

import polars as pl

from usage_platform.analysis.history import History
from usage_platform.analysis.options import MEASURES, require_choice
from usage_platform.config import Config
from usage_platform.core.days import DAY
from usage_platform.tables.clients_last_seen import patterns
from usage_platform.tables.dimension_reports import held_dimensions

Level = Literal["client", "profile"]

# Working columns start with a character that no user's column can have.
USER = "#user"
IS_LINKED = "#is_linked"
_ROW, _FIRST, _LAST = "#row", "#first", "#last"


@dataclass(frozen=True)
class Users:
    history: History
    # `client_id` and `USER` of the clients that are not simply a user of their own.
    links: pl.DataFrame | None = None
    only_linked: bool = False

    def identify(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if self.links is None:
            return rows.with_columns(pl.col("client_id").alias(USER), pl.lit(False).alias(IS_LINKED))
        linked = rows.join(
            self.links.lazy(),
            on="client_id",
            how="inner" if self.only_linked else "left",
            maintain_order="left",
        )
        return linked.with_columns(
            pl.coalesce(USER, "client_id"), pl.col(USER).is_not_null().alias(IS_LINKED)
        )

    def daily(self, first: date, last: date, columns: Collection[str] = ()) -> pl.LazyFrame:
        """A user with several clients may have several rows on a day."""
        needs_order = self.links is not None and bool(columns)
        return self.identify(self.history.daily(first, last, {*columns, "hits"} if needs_order else columns))

    def days(self, first: date, last: date, columns: Collection[str]) -> pl.DataFrame:
        """One row per user and active day, in the order of days within each user."""
        rows = self.daily(first, last, columns).collect()
        kept = [USER, "submission_date", *sorted(columns)]
        if self.links is not None:
            merged = self.condense(rows.filter(IS_LINKED), columns, "submission_date").sort("submission_date")
            rows = pl.concat([rows.filter(~pl.col(IS_LINKED)).select(kept), merged.select(kept)])
        return self.complete(rows.select(kept), columns, "submission_date")

    def complete(self, rows: pl.DataFrame, columns: Collection[str], day: str, days: int = 1) -> pl.DataFrame:
        """Adds what active hits do not tell of each row's user, in so many days from the row's `day`.

        That is the revenue and usage of passive hits, and the dimensions that its other clients report.
        """
        config = self.history.config
        sums = [
            name
            for name in ("revenue", *(f"used_{each}" for each in config.clients.usage))
            if name in columns
        ]
        held = [name for name in held_dimensions(config) if name in columns and self.links is not None]
        if rows.is_empty() or not (sums or held):
            return rows
        spans = rows.select(USER, pl.col(day).alias(_FIRST), (pl.col(day) + DAY * (days - 1)).alias(_LAST))
        spans = spans.with_row_index(_ROW)
        first, last = spans.select(pl.min(_FIRST), pl.max(_LAST)).row(0)
        if sums:
            rows = self._with_passive(
                rows, spans, self.history.daily(first, last, sums, "passive_daily"), sums
            )
        if held:
            reports = self.history.daily(date.min, last, ["end_tstamp", *held], "dimension_reports")
            rows = self._with_reports(rows, spans, reports, held)
        return rows

    def _with_passive(
        self, rows: pl.DataFrame, spans: pl.DataFrame, passive: pl.LazyFrame, names: list[str]
    ) -> pl.DataFrame:
        found = (
            self.identify(passive.filter(pl.any_horizontal(pl.col(names).cast(pl.Boolean))))
            .join(spans.lazy(), on=USER)
            .filter(pl.col("submission_date").is_between(_FIRST, _LAST))
            .group_by(_ROW)
            .agg(map(self._combined, names))
            .collect()
        )
        added = spans.join(found, on=_ROW, how="left", maintain_order="left")
        return rows.with_columns(
            pl.coalesce(
                pl.col(name) + added[name] if name == "revenue" else pl.col(name) | added[name],
                name,
                added[name],
            )
            for name in names
        )

    def _with_reports(
        self, rows: pl.DataFrame, spans: pl.DataFrame, reports: pl.LazyFrame, names: list[str]
    ) -> pl.DataFrame:
        linked = self.identify(reports).filter(IS_LINKED).sort("end_tstamp", "client_id").collect()
        so_far = linked.select(
            USER, pl.col("submission_date").alias(_LAST), pl.col(names).forward_fill().over(USER)
        )
        latest = spans.sort(_LAST).join_asof(so_far, on=_LAST, by=USER, check_sortedness=False).sort(_ROW)
        return rows.with_columns(pl.coalesce(latest[name], pl.col(name).cast(pl.String)) for name in names)

    def condense(self, rows: pl.DataFrame, columns: Collection[str], *keys: str) -> pl.DataFrame:
        """One row per user and key. Measures add up, and dimensions are the last day's busiest client's."""
        if self.links is not None and columns:
            linked = rows.filter(IS_LINKED).sort("submission_date", "hits", "client_id")
            rows = pl.concat([rows.filter(~pl.col(IS_LINKED)), linked])
        return rows.group_by(USER, *keys).agg(self._combined(name) for name in columns)

    def _combined(self, name: str) -> pl.Expr:
        if name in self.history.config.dimensions:
            return pl.last(name)
        if name in MEASURES:
            return pl.when(pl.count(name) > 0).then(pl.sum(name))
        return pl.min(name) if name == "first_seen_date" else pl.max(name)

    def sample_id(self, frame: pl.DataFrame) -> pl.Series:
        """A sample takes a user whole, so that it follows from the user's id and not from each client's."""
        from usage_platform.tables.client_past import sample_ids

        return sample_ids(frame[USER])


def usage_test(usage: str, config: Config) -> tuple[pl.Expr, str]:
    """What sets a day's bit in a pattern of `clients_last_seen`, and the same in words."""
    if usage == "seen":
        return pl.lit(True), "was seen"
    known = {name[len("days_") : -len("_bits")]: pattern for name, pattern in patterns(config).items()}
    spellings = {spelling: name for name in known for spelling in (f"days_{name}_bits", f"used_{name}", name)}
    name = spellings.get(usage.lower(), usage)
    require_choice("usage", name, known)
    _, test, words = known[name]
    return test.fill_null(False), words


def users_at(level: Level, history: History) -> Users:
    """Profiles are as they stand on the last day, also for the days before their clients were linked."""
    if level == "client":
        return Users(history)
    log = history.store.tables.scan("profiles", history.days, ["client_id", "profile_id"])
    has_moved = pl.col("client_id") != pl.col("profile_id")
    moved = log.filter(has_moved).select("client_id").unique()
    theirs = log.join(moved, on="client_id", how="semi", maintain_order="left").collect()
    latest = theirs.unique("client_id", keep="last")
    joined = latest.filter(has_moved)
    oldest = joined.select(client_id=pl.col("profile_id").unique()).with_columns(profile_id="client_id")
    return Users(history, pl.concat([joined, oldest]).rename({"profile_id": USER}))

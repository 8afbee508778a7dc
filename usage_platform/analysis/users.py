"""Who counts as one user: a client, a profile or an enrolled id."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Literal

import polars as pl

from usage_platform.analysis.history import History
from usage_platform.analysis.options import MEASURES

Level = Literal["client", "profile"]

# Working columns start with a character that no user's column can have.
USER = "#user"
IS_LINKED = "#is_linked"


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

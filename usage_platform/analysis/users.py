"""Who counts as one user, and the tables' rows by user."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from usage_platform.analysis.history import History
from usage_platform.analysis.options import MEASURES, require_choice
from usage_platform.config import Config
from usage_platform.tables.clients_last_seen import patterns

if TYPE_CHECKING:
    from usage_platform.analysis.numbering import Numbering

# Working columns start with a character that no user's column can have.
USER, CLIENT, NAME, IS_LINKED = "#user", "#client", "#name", "#is_linked"
_DAY, _FIRST_SEEN = pl.col("submission_date"), pl.col("first_seen_date")


def as_user(name: pl.Expr | str) -> pl.Expr:
    """The `USER` of an id: its 64-bit hash, which joins and sorts several times as fast as the text."""
    return (pl.col(name) if isinstance(name, str) else name).cast(pl.String).hash().alias(USER)


@dataclass(frozen=True)
class Users:
    """Clients, people or enrolled ids. Rows come flat and in the order of their days."""

    history: History
    # `client_id` and the user's id as `NAME`, for each enrolled client, or each that is in another's profile.
    links: pl.DataFrame | None = None
    # Where only some ids count: each as `NAME`, with those that were never seen.
    enrolled: pl.DataFrame | None = None

    @property
    def are_clients(self) -> bool:
        return self.links is None

    @property
    def hit_fields(self) -> list[str]:
        """What `identify` takes from a hit beside `client_id`."""
        return []

    @property
    def left_out(self) -> list[str]:
        """What an answer says of the hits that are of none of these users."""
        return []

    def label(self, rows: pl.LazyFrame, at: str = "tstamp") -> pl.LazyFrame:
        """Adds `USER`, which is null for a row of no user, and `IS_LINKED`. `at` is each row's moment."""
        if self.links is None:
            return rows.with_columns(as_user("client_id"), pl.lit(False).alias(IS_LINKED))
        linked = rows.with_columns(as_user("client_id").alias(CLIENT)).join(
            self._all_link_hashes.lazy(), on=CLIENT, how="left", maintain_order="left"
        )
        user = pl.coalesce(USER, CLIENT) if self.enrolled is None else pl.col(USER)
        return linked.with_columns(user, pl.col(USER).is_not_null().alias(IS_LINKED)).drop(CLIENT)

    def identify(self, rows: pl.LazyFrame, at: str = "tstamp") -> pl.LazyFrame:
        """As `label`, without the rows of no user."""
        return self.label(rows, at).drop_nulls(USER)

    def hits(
        self, first: date, last: date, fields: Collection[str] = (), keep: pl.Expr | None = None
    ) -> pl.LazyFrame:
        """`History.hits` by user. `keep` filters them before their users are looked up."""
        wanted = {*fields, *self.hit_fields, *(() if keep is None else keep.meta.root_names())}
        return self.identify(self.history.hits(first, last, wanted, keep))

    def numbering(self) -> "Numbering":
        """Gives one number to all the `keyed` rows of a user, which spares a join of every row."""
        # It loads numpy, which the analyses of daily tables do without.
        from usage_platform.analysis.numbering import Numbering

        numbering = Numbering(self._most_keys)
        if self.links is not None:
            numbering.alias(*(column.to_numpy() for column in self._link_hashes))
        return numbering

    def keyed(self, rows: pl.LazyFrame, at: str = "tstamp", *, keeps_all: bool = False) -> pl.LazyFrame:
        """Adds a `USER` that may still be that of the row's client, for `numbering` or `resolved` to look up.

        Accounts are looked up at once: as by `identify`, or by `label` if it `keeps_all`.
        """
        return rows.with_columns(as_user("client_id"))

    def resolved(self, keyed: pl.DataFrame) -> pl.DataFrame:
        """Gives `keyed` rows their true `USER`."""
        if self.links is None:
            return keyed
        found = keyed.lazy().rename({USER: CLIENT}).join(self._link_hashes.lazy(), on=CLIENT, how="left")
        return found.with_columns(pl.coalesce(USER, CLIENT)).drop(CLIENT).collect(engine="in-memory")

    def keys_of(self, users: pl.DataFrame) -> pl.DataFrame:
        """The reverse: these rows once for each `USER` that `keyed` may give to their user."""
        if self.links is None:
            return users
        younger = users.lazy().join(self._link_hashes.lazy(), on=USER, build_side="force_right")
        return pl.concat([users, younger.with_columns(pl.col(CLIENT).alias(USER)).drop(CLIENT).collect()])

    @property
    def client_order(self) -> pl.Expr:
        """Orders one user's `keyed` rows by `client_id`, if possible without that text, which is large."""
        if self.links is None:
            return pl.col(USER)

        def look_up(keys: pl.Series) -> pl.Series:
            return keys.replace_strict(
                self._all_link_hashes[CLIENT], self.all_links["client_id"], default=None
            )

        return pl.col(USER).map_batches(look_up, pl.String)

    def sessions(self, first: date, last: date, columns: Collection[str] = ()) -> pl.LazyFrame:
        """The sessions that start on these days, with `start_tstamp`."""
        return self.identify(self.history.sessions(first, last, columns), "start_tstamp")

    def daily(
        self, first: date, last: date, columns: Collection[str] = (), table: str = "clients_daily"
    ) -> pl.LazyFrame:
        """`clients_daily` or `passive_daily`. A user with several clients may have several rows on a day."""
        return self.identify(self.history.daily(first, last, self._with_order(columns), table))

    def first_days(self, first: date, last: date, columns: Collection[str] = ()) -> pl.LazyFrame:
        """The first `clients_daily` row of each user that is new on these days.

        It has `sample_id`, if asked for, only where that is the user's.
        """
        rows = self.history.daily(first, last, {*columns, "first_seen_date"}).filter(_DAY == _FIRST_SEEN)
        # A profile is named after its oldest client, whose first day is therefore the person's.
        rows = rows.with_columns(as_user("client_id"))
        if self.links is None:
            return rows
        younger = self._link_hashes.filter(pl.col(CLIENT) != pl.col(USER))
        return rows.join(younger.lazy(), left_on=USER, right_on=CLIENT, how="anti")

    def first_seen(self) -> pl.LazyFrame:
        """Each `USER`'s `first_seen_date`."""
        rows = self.daily(date.min, date.max, ["first_seen_date"]).filter(_DAY == _FIRST_SEEN)
        return rows.group_by(USER).agg(_FIRST_SEEN.min())

    def early_sessions(self, columns: Collection[str]) -> pl.LazyFrame:
        """Sessions among which is each user's first."""
        rows = self.sessions(date.min, date.max, {*columns, "session_number"})
        return rows.filter(pl.col("session_number") == 1)

    def names(self) -> pl.LazyFrame:
        """Every id that a user may have, as `NAME`, perhaps more than once."""
        if self.enrolled is not None:
            return self.enrolled.lazy()
        log = self.history.store.tables.scan("profiles", self.history.days, ["client_id"])
        return log.rename({"client_id": NAME})

    def condense(self, rows: pl.DataFrame, columns: Collection[str], *keys: str) -> pl.DataFrame:
        """One row per user and key. Measures add up, and dimensions are the last day's busiest client's."""
        if not self.are_clients and columns:
            linked = rows.filter(IS_LINKED).sort("submission_date", "hits", "client_id")
            rows = pl.concat([rows.filter(~pl.col(IS_LINKED)), linked])
        return rows.group_by(USER, *keys).agg(map(self.combined, columns))

    def combined(self, column: str) -> pl.Expr:
        """A daily column over several rows of one user."""
        if column in self.history.config.dimensions:
            return pl.last(column)
        if column in MEASURES:
            return pl.when(pl.count(column) > 0).then(pl.sum(column))
        return pl.min(column) if column == "first_seen_date" else pl.max(column)

    def _with_order(self, columns: Collection[str]) -> Collection[str]:
        """The columns, and what `condense` needs to choose among a user's clients."""
        return {*columns, "hits"} if columns and not self.are_clients else columns

    @property
    def _most_keys(self) -> int:
        """Every client has a row in `profiles`."""
        return sum(self.history.state.days[day].rows.get("profiles", 0) for day in self.history.days)

    @cached_property
    def all_links(self) -> pl.DataFrame:
        """`links`, and the clients that those people are named after."""
        assert self.links is not None
        if self.enrolled is not None:
            return self.links
        oldest = self.links.filter(as_user(NAME).is_first_distinct()).with_columns(client_id=NAME)
        return pl.concat([self.links, oldest])

    @cached_property
    def _link_hashes(self) -> pl.DataFrame:
        assert self.links is not None
        return _hashed(self.links)

    @cached_property
    def _all_link_hashes(self) -> pl.DataFrame:
        return _hashed(self.all_links)


def _hashed(links: pl.DataFrame) -> pl.DataFrame:
    return links.select(as_user("client_id").alias(CLIENT), as_user(NAME))


class Enrolment(NamedTuple):
    # Each `USER` as it was first enrolled: `anchor_date`, `enrolled_at` and `branch`. And if it `is_in_two`.
    members: pl.DataFrame
    # Knows the members' clients.
    users: Users
    notes: list[str]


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

"""Accounts as users.

A hit is of the account that it names, else of the one that its person named last before it, else first after
it. Most people name one account only, and their daily rows serve as they are. Only the days of people who
move between accounts, and of clients that are lent, are divided, from their hits.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

import polars as pl

from usage_platform.analysis.answer import NothingToMeasureError
from usage_platform.analysis.guests import PERSON, Senders
from usage_platform.analysis.users import IS_LINKED, NAME, USER, Users, as_user
from usage_platform.config import Config, rules
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import is_placeholder
from usage_platform.tables.clients_daily import TICK_MS
from usage_platform.tables.visits import sum_or_null

_SINCE, _MOVED_TO, _IS_DIVIDED = "#since", "#moved_to", "#is_divided"
_DAY = pl.col("submission_date")


@dataclass(frozen=True, kw_only=True)
class Accounts(Users):
    senders: Senders
    # The hit field that names an account.
    field: str
    # Each account's `NAME` and `USER`.
    known: pl.DataFrame
    # `PERSON` and its first account as `USER`.
    firsts: pl.DataFrame
    # For the people with several accounts, in the order of time: `PERSON`, `_SINCE` and `_MOVED_TO`.
    moves: pl.DataFrame

    @property
    def are_clients(self) -> bool:
        return False

    @property
    def hit_fields(self) -> list[str]:
        return ["tstamp", self.field, *self.senders.hit_fields]

    @property
    def left_out(self) -> list[str]:
        return [
            f"Left out: everyone who never names an account in `{self.field}`. "
            f"People who do name one: {self.firsts.height:,}."
        ]

    def label(self, rows: pl.LazyFrame, at: str = "tstamp") -> pl.LazyFrame:
        labelled = self._with_first_account(rows)
        if self.moves.is_empty():
            return labelled.drop(PERSON)
        moved = labelled.sort(at).join_asof(
            self.moves.lazy(), left_on=at, right_on=_SINCE, by=PERSON, check_sortedness=False
        )
        user = pl.coalesce(_MOVED_TO, USER)
        if self.field in rows.collect_schema():
            named = as_user(self.field)
            user = pl.when(named.is_in(self.known[USER].implode())).then(named).otherwise(user)
        return moved.with_columns(user.alias(USER)).drop(PERSON, _SINCE, _MOVED_TO)

    def daily(
        self, first: date, last: date, columns: Collection[str] = (), table: str = "clients_daily"
    ) -> pl.LazyFrame:
        columns = self._with_order(columns)
        rows = self._with_first_account(self.history.daily(first, last, columns, table))
        first = max(first, self.history.state.expiry.before)
        may_divide = self.moves.height or len(self.senders.lent_clients)
        if not (may_divide and self.history.between(first, last)):
            return rows.drop(PERSON).drop_nulls(USER)
        parts = self._parts(first, last, columns, table)
        own = set(parts.collect_schema()) & {USER, *columns}
        divided = rows.join(parts, on=["client_id", _DAY], how="left", suffix="#part", maintain_order="left")
        values = (pl.when(_IS_DIVIDED).then(f"{name}#part").otherwise(name).alias(name) for name in own)
        return divided.with_columns(values).drop(PERSON, _IS_DIVIDED, "^.*#part$").drop_nulls(USER)

    def first_days(self, first: date, last: date, columns: Collection[str] = ()) -> pl.LazyFrame:
        """An account is described by the oldest client of its first day. Only a new one can date it."""
        columns = {*columns, "first_seen_date", "profile_creation_date"} - {"sample_id"}
        rows = self.daily(first, last, columns)
        rows = rows.join(self.first_seen().rename({"first_seen_date": "submission_date"}), on=[USER, _DAY])
        oldest = rows.sort("first_seen_date", "client_id").unique(USER, keep="first")
        created = pl.when(pl.col("first_seen_date") == _DAY).then("profile_creation_date")
        return oldest.with_columns(first_seen_date=_DAY, profile_creation_date=created)

    def first_seen(self) -> pl.LazyFrame:
        return self.daily(date.min, date.max).group_by(USER).agg(first_seen_date=_DAY.min())

    def keyed(self, rows: pl.LazyFrame, at: str = "tstamp", *, keeps_all: bool = False) -> pl.LazyFrame:
        return self.label(rows, at) if keeps_all else self.identify(rows, at)

    @property
    def client_order(self) -> pl.Expr:
        return pl.col("client_id")

    def early_sessions(self, columns: Collection[str]) -> pl.LazyFrame:
        is_earliest = pl.col("start_tstamp") == pl.min("start_tstamp").over(USER)
        batches = self.history.batches(date.min, date.max, "sessions")
        return pl.concat(
            self.sessions(*each, columns).filter(is_earliest).collect() for each in batches
        ).lazy()

    def names(self) -> pl.LazyFrame:
        return self.known.lazy().select(NAME) if self.enrolled is None else super().names()

    @property
    def _most_keys(self) -> int:
        return self.known.height

    def _with_first_account(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        people = self.senders.identify(rows)
        found = people.join(self.firsts.lazy(), on=PERSON, how="left", maintain_order="left")
        return found.with_columns(pl.lit(True).alias(IS_LINKED))

    def _parts(self, first: date, last: date, columns: Collection[str], table: str) -> pl.LazyFrame:
        """For movers and lent clients: those of the columns that count hits, by client, day and account."""
        config = self.history.config
        sums = {name: value for name, value in _sums(config).items() if name in columns}
        given = {name: sql for name, sql in config.clients.metrics.items() if name in columns}
        metrics = {name: rules.metric(sql, config.timezone) for name, sql in given.items()}
        for metric in metrics.values():
            sums |= {name: term.expr.drop_nulls() for name, term in metric.arguments.items()}
        fields = {*rules.fields_in(sums.values()), *self.hit_fields, "session.number"}
        is_mover = pl.col(PERSON).is_in(self.moves[PERSON].unique().implode())
        is_lent = pl.col("client_id").is_in(self.senders.lent_clients.implode())
        parts = []
        for batch in self.history.batches(first, last):
            hits = self.history.hits(*batch, fields, with_repeats=True)
            hits = hits.filter(pl.col("session.number").is_null() == (table == "passive_daily"))
            theirs = self.label(self.senders.identify(hits).filter(is_mover | is_lent).drop(PERSON))
            values = theirs.group_by("client_id", _DAY, USER).agg(**sums)
            reduced = values.with_columns(**{name: metric.result.expr for name, metric in metrics.items()})
            parts.append(reduced.drop(sums.keys() - set(columns)).collect())
        return pl.concat(parts).lazy().with_columns(pl.lit(True).alias(_IS_DIVIDED))


def find_accounts(people: Users) -> Accounts:
    """Reads which accounts each person names, and when."""
    history = people.history
    if history.config.accounts.key is None:
        raise UsageError(
            "counting accounts needs accounts.key in usage.yaml: the key of `ids` that names a company or "
            "team, as in `accounts: {key: account_id}`."
        )
    field = f"ids.{history.config.accounts.key}"
    batches, senders = history.batches(date.min, date.max), Senders(people)

    def namings(batch: tuple[date, date]) -> pl.LazyFrame:
        hits = history.hits(*batch, ["tstamp", "sequence", field, *senders.hit_fields], with_repeats=True)
        named = senders.identify(hits.drop_nulls(field))
        return named.select(PERSON, pl.col(field).alias(NAME), "tstamp", "sequence")

    pairs = pl.DataFrame(schema={PERSON: pl.UInt64, NAME: pl.String})
    for batch in batches:
        pairs = pl.concat([pairs.lazy(), namings(batch).select(pairs.columns)]).unique().collect()
    pairs = pairs.filter(~is_placeholder(pl.col(NAME)))
    if pairs.is_empty():
        raise NothingToMeasureError(
            f"no hit names an account in `{field}`. Check accounts.key in usage.yaml."
        )

    is_mover = pl.len().over(PERSON) > 1
    movers = pairs.filter(is_mover).lazy()
    is_change = pl.col(NAME).ne_missing(pl.col(NAME).shift().over(PERSON))
    changes = [namings(batches[-1]).clear().collect()]
    for batch in batches if pairs.select(is_mover.any()).item() else ():
        theirs = namings(batch).join(movers, on=[PERSON, NAME], how="semi")
        changes.append(theirs.sort("tstamp", "sequence", NAME, nulls_last=True).filter(is_change).collect())
    moves = pl.concat(changes).filter(is_change)
    firsts = pl.concat([pairs.filter(~is_mover), moves.unique(PERSON, keep="first").select(pairs.columns)])
    return Accounts(
        history,
        senders=senders,
        field=field,
        known=pairs.select(pl.col(NAME).unique()).with_columns(as_user(NAME)),
        firsts=firsts.select(PERSON, as_user(NAME)),
        moves=moves.select(PERSON, pl.col("tstamp").alias(_SINCE), as_user(NAME).alias(_MOVED_TO)),
    )


def _sums(config: Config) -> dict[str, pl.Expr]:
    """How the daily tables' measures follow from hits."""
    active_ms = (pl.col("active_seconds") * 1000).round().cast(pl.Int64)
    ticks = pl.when(active_ms.count() > 0).then((active_ms.sum() + TICK_MS - 1) // TICK_MS)
    session_start = pl.col("session.id").str.extract("([0-9]+)$").cast(pl.Int64)
    opens = pl.col("tstamp").dt.epoch("us") == session_start
    return {
        "hits": pl.len().cast(pl.Int64),
        "sessions_started": session_start.filter(opens).n_unique().cast(pl.Int64),
        "total_uri_count": (pl.col("event") == "pageview").sum().cast(pl.Int64),
        "active_ticks": ticks,
        "active_hours_sum": ticks / (3_600_000 // TICK_MS),
        "revenue": sum_or_null("revenue"),
        **{f"used_{name}": (test & ~pl.col("is_repeat")).max() for name, test in rules.usage(config).items()},
    }

"""One day of everything that is computed per client, for all clients or for one shard of them."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from usage_platform.config import Config, rules
from usage_platform.core.days import DAY, days_between
from usage_platform.core.hit import with_fields
from usage_platform.pipeline.desk import MEMORY_ROWS, Desk
from usage_platform.tables import (
    bits28,
    clients_daily,
    clients_last_seen,
    profiles,
    retention,
    sessions,
    user_history,
)
from usage_platform.tables.clients_daily import CLIENTS_DAILY
from usage_platform.tables.clients_last_seen import CLIENTS_LAST_SEEN
from usage_platform.tables.hits import HITS, KEPT, RAW_HITS, TRASH, Screen
from usage_platform.tables.ordering import DELIVERY, timeline
from usage_platform.tables.sessions import OPEN_SESSIONS, SESSIONS
from usage_platform.tables.user_history import USER_HISTORY
from usage_platform.tables.visits import Walk, walk

# A day's sessions before the next day has extended them. Never published under this name.
SESSIONS_SO_FAR = replace(SESSIONS, name="sessions_so_far")


@dataclass(frozen=True)
class Recipe:
    """What is the same for all days of a stretch."""

    config: Config
    run_id: str
    first_day: date
    last_day: date
    # For each usage condition, the first day whose 28 days were all built with it.
    usage_since: dict[str, date]
    copies_raw_hits: bool
    is_sharded: bool

    def before(self, day: date, days: int | None = None) -> list[date]:
        """The tables' days before `day`: all, or the last so many."""
        first = self.first_day if days is None else max(self.first_day, day - DAY * days)
        return days_between(first, day - DAY)


@dataclass(frozen=True)
class Sessionized:
    """What is left to do with a day needs no hits, only this."""

    counts: Counter[str]
    daily: pl.DataFrame
    ids: pl.DataFrame


@dataclass(frozen=True)
class ClientsOfDay:
    """What the steps across all clients need. Shards' results are concatenated."""

    counts: Counter[str]
    newcomers: pl.Series
    ids: pl.DataFrame
    tally: pl.DataFrame


class ClientPass:
    """`sessionize` and `roll_up` share no table, so one day's `roll_up` may run beside the next day."""

    def __init__(self, recipe: Recipe, desk: Desk) -> None:
        self._recipe, self._config, self._desk = recipe, recipe.config, desk
        self._screen = Screen(self._config)
        self._usage = rules.usage(self._config)
        # The first day that it covers, and `user_history` from then on with one row per client.
        self._condensed: tuple[date, pl.DataFrame] | None = None
        self._fields = {
            *self._screen.fields,
            *(name for condition in self._usage.values() for name in condition.meta.root_names()),
            *self._config.dimensions.values(),
            *(f"ids.{key}" for key in profiles.id_keys(self._config)),
        }

    def sessionize(self, day: date, raw: pl.DataFrame) -> Sessionized:
        config, desk, recipe = self._config, self._desk, self._recipe
        raw = with_fields(raw, self._fields)
        delivered = raw.drop(DELIVERY, strict=False)
        desk.put(RAW_HITS, day, delivered, write=recipe.copies_raw_hits)

        line = timeline(raw)
        verdict = self._screen.judge(raw, line)
        were_open = desk.scan(OPEN_SESSIONS, recipe.before(day, 1)).collect()
        known = user_history.look_up(day, line.client_ids, self._history(day), were_open)
        walked = walk(
            raw, line.order.filter(verdict.is_null().gather(line.order)), line.clients, known, config
        )

        self._sessions(day, walked.visits, raw, known, were_open)

        summary = clients_daily.summarize(day, walked, raw, known, self._usage, config)
        history = USER_HISTORY.conform(summary, config)
        desk.put(USER_HISTORY, day, history)
        desk.remember(USER_HISTORY, day, history)
        self._condense(day, history)
        ids = profiles.usable_ids(walked.steps, raw, known, config)

        # Last, and once the day before is written, because it copies the hits.
        desk.wait(HITS)
        hits, trash = self._screen.split(_with_sessions(delivered, walked), verdict, recipe.run_id)
        desk.put(HITS, day, hits)
        desk.put(TRASH, day, trash)
        counts = Counter(
            {
                f"{'unsessionized' if each.status == KEPT else 'trash'}: {each.reason}": number
                for each, number in self._screen.count(verdict).items()
            }
        )
        return Sessionized(counts, CLIENTS_DAILY.conform(summary, config), ids)

    def roll_up(self, day: date, sessionized: Sessionized) -> ClientsOfDay:
        daily = sessionized.daily
        self._desk.put(CLIENTS_DAILY, day, daily)
        self._desk.remember(CLIENTS_DAILY, day, daily)
        last_seen = self._last_seen(day, daily)
        tally = retention.tally(
            day,
            self._recipe.first_day,
            lambda days: self._desk.scan(CLIENTS_DAILY, days),
            last_seen,
            self._config,
        )
        since = last_seen["days_since_seen"]
        counts = sessionized.counts.copy()
        counts.update(dau=int((since == 0).sum()), wau=int((since < 7).sum()), mau=len(since))
        newcomers = daily["client_id"].filter(daily["first_seen_date"] == day)
        return ClientsOfDay(counts, newcomers, sessionized.ids, tally)

    def _history(self, day: date) -> pl.LazyFrame:
        if self._condensed is None:
            return self._desk.scan(USER_HISTORY, self._recipe.before(day))
        since, condensed = self._condensed
        earlier = self._desk.scan(USER_HISTORY, self._recipe.before(since))
        return pl.concat([earlier.select(condensed.columns), condensed.lazy()])

    def _condense(self, day: date, history: pl.DataFrame) -> None:
        """A regular client has a row on each day, and later days of the run need only the last."""
        if day == self._recipe.last_day or self._recipe.is_sharded:
            return
        since, past = self._condensed or (day, history.clear())
        condensed = user_history.condense(past, history)
        self._condensed = (since, condensed) if condensed.height <= MEMORY_ROWS else None

    def _sessions(
        self, day: date, visits: pl.DataFrame, raw: pl.DataFrame, known: pl.DataFrame, were_open: pl.DataFrame
    ) -> None:
        config, desk, recipe = self._config, self._desk, self._recipe
        for previous in recipe.before(day, 1):
            so_far = desk.scan(SESSIONS_SO_FAR, [previous]).collect()
            desk.put(SESSIONS, previous, sessions.extended(so_far, were_open, visits, config))
        started = sessions.started(day, visits, raw, known, config)
        if day == recipe.last_day:
            desk.put(SESSIONS, day, started)
        elif recipe.is_sharded:
            desk.put(SESSIONS_SO_FAR, day, started)
        desk.remember(SESSIONS_SO_FAR, day, started, only_latest=True)
        still_open = sessions.still_open(day, started, config)
        desk.put(OPEN_SESSIONS, day, still_open)
        desk.remember(OPEN_SESSIONS, day, still_open, only_latest=True)

    def _last_seen(self, day: date, daily: pl.DataFrame) -> pl.DataFrame:
        config, desk, recipe = self._config, self._desk, self._recipe
        columns = clients_last_seen.carried_columns(config)
        before = (
            desk.scan(CLIENTS_LAST_SEEN, recipe.before(day, 1)).select(columns).collect(engine="in-memory")
        )
        carried = clients_last_seen.advance(day, before, daily, config).with_columns(
            pl.lit(None, pl.Int32).alias(f"days_{name}_bits")
            for name, since in recipe.usage_since.items()
            if day < since
        )
        del before
        if of_age := [name for name, since in recipe.usage_since.items() if day == since]:
            window = desk.scan(CLIENTS_DAILY, recipe.before(day + DAY, bits28.DAYS))
            carried = clients_last_seen.recount(day, carried, window, of_age)
        desk.remember(CLIENTS_LAST_SEEN, day, carried, only_latest=True)
        last_seen = CLIENTS_LAST_SEEN.conform(clients_last_seen.derive(day, carried, config), config)
        desk.put(CLIENTS_LAST_SEEN, day, last_seen)
        return last_seen


def _with_sessions(hits: pl.DataFrame, walked: Walk) -> pl.DataFrame:
    visit = pl.Series(dtype=pl.UInt32).clear(hits.height).scatter(walked.steps["row"], walked.steps["visit"])
    return hits.with_columns(
        walked.visits["session_id"].gather(visit).alias("session.id"),
        walked.visits["session_number"].gather(visit).alias("session.number"),
    )

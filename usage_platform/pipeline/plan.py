"""What is stale, and in which stretches to build it. Loads neither Dagster nor pandera."""

from collections import Counter, defaultdict
from datetime import UTC, date, datetime
from itertools import pairwise, takewhile
from typing import NamedTuple

from usage_platform.config import Config
from usage_platform.config.source import Source
from usage_platform.core.dates import resolve_day
from usage_platform.core.days import DAY, day_of, days_between
from usage_platform.core.errors import ConfigError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.pipeline.strays import Strays, find_strays
from usage_platform.store import Store
from usage_platform.store.day_records import DayRecord
from usage_platform.store.state import State
from usage_platform.store.tables import SHORT_TERM_DAYS
from usage_platform.tables import money
from usage_platform.tables.catalog import Catalog

# A crash loses at most one stretch of work.
STRETCH_DAYS = 200
STRETCH_HITS = 100_000_000
WRONG_CLOCK_GAP_DAYS = 365
_WRONG_CLOCK_SHARE = 0.01
_LONGEST_GAP_YEARS = 10
# A cohort's first row in `retention` comes so many days after its anchor.
_FIRST_REPORT_DAYS = 13


class Plan(NamedTuple):
    # Rows by day and delivery, for every day in the archive.
    inputs: dict[date, dict[str, int]]
    first_day: date | None
    # The days that the tables should have.
    days: list[date]
    # Those from the first one that is missing or outdated: each day builds on the one before.
    stale: list[date]
    # The first of them, as far as their tables still are what their recorded hits give. A correction can
    # mend these.
    sound: list[date]
    # Days that the tables have and should not.
    surplus: list[date]
    # Hits that came too late for `task.start_date`, by day.
    late: dict[date, int]
    # The days after `days` that have hits, but for those whose hits are all rejected as too far ahead.
    unfinished: list[date]
    # Set when days before it should move to `hits_longterm`.
    age_before: date | None
    # The user's tables that are new or changed, each with the first of the fresh days that it lacks.
    outdated: dict[str, date]
    # The user's tables that the store holds and the settings no longer declare.
    retired: list[str]
    strays: Strays
    # The first day that is not stray.
    first_real_day: date
    # As it is set, or else the one that most amounts of the built days name.
    currency: str | None
    # The days that have lost their hits, with how many they had. They come first in `days`, and are final.
    expired: dict[date, int]
    # Those of them that some table has lost.
    lost_for_good: list[date]
    # The user's tables that the settings no longer declare, and that have rows on expired days.
    undeclared: list[str]

    @property
    def has_work(self) -> bool:
        return bool(self.stale or self.surplus or self.age_before or self.outdated or self.retired)

    @property
    def fresh(self) -> list[date]:
        return self.days[: len(self.days) - len(self.stale)]

    @property
    def open_days(self) -> list[date]:
        """The fresh days that still have their hits."""
        return self.fresh[len(self.expired) :]

    @property
    def waiting(self) -> list[date]:
        return [*self.late, *self.unfinished]

    def rows(self, day: date) -> int:
        return self.expired.get(day, 0) + sum(self.inputs.get(day, {}).values())

    def next_stretch(self) -> list[date]:
        hits = 0
        for length, day in enumerate(self.stale[:STRETCH_DAYS]):
            if hits >= STRETCH_HITS:
                return self.stale[:length]
            hits += self.rows(day)
        return self.stale[:STRETCH_DAYS]


def make_plan(store: Store, state: State, now: datetime | None = None) -> Plan:
    config, now = store.config, now or datetime.now(UTC)
    require_same_timezone(config, state)
    today = day_of(now, config.timezone)
    inputs = inputs_by_day(state)
    expiry = state.expiry
    first_day = expiry.first_day or find_first_day(config, inputs, today)
    expired = {day: sum(state.days[day].inputs.values()) for day in state.expired_days}
    final_currency = _require_fit_with_expired(config, state)

    sizes = {day: rows for day, rows in expired.items() if rows} | {
        day: sum(rows.values()) for day, rows in inputs.items() if (first_day or date.min) <= day <= today
    }
    strays = find_strays(sizes)
    if config.first_day:
        strays = Strays(late=strays.late)
    first_real_day = min(sizes.keys() - set(strays.early)) if strays.early else first_day or date.min
    if expiry.first_real_day and (expiry.before - expiry.first_real_day).days > _FIRST_REPORT_DAYS:
        # An expired day has reported a cohort by it.
        first_real_day = expiry.first_real_day
    strays = Strays(*(tuple(day for day in end if day not in expired) for end in (strays.early, strays.late)))

    days: list[date] = []
    if first_day and (latest := max((sizes.keys() - set(strays.late)) | expired.keys(), default=None)):
        finished = resolve_day(config.task.end_date, config.timezone, now) - DAY
        # A day that is built stays built, even if the end date moves back.
        days = days_between(first_day, min(latest, max([finished, *state.days])))
    surplus = sorted((state.days.keys() | state.unrecorded) - set(days))

    bound = resolve_day(config.task.start_date, config.timezone, now) if config.task.start_date else date.min
    lost = store.tables.lost_days(state)
    guessed = None if config.revenue.currency else final_currency or _commonest_currency(state, days)
    late: dict[date, int] = {}
    stale: list[date] = []

    def is_sound(day: date) -> bool:
        # A surplus day has left its traces in all days after it, and in the sessions of the day before.
        is_tainted = bool(surplus) and (surplus[0] < day or (day == days[-1] and surplus[-1] > day))
        return (record := state.days.get(day)) is not None and not (
            record.is_stale
            or is_tainted
            or day in lost
            or _is_overtaken(record, day, first_real_day, guessed)
        )

    for place, day in enumerate(days[len(expired) :], start=len(expired)):
        record, current = state.days.get(day), inputs.get(day, {})
        if record and is_sound(day):
            if not record.differs_from(current):
                continue
            has_grown = record.inputs and not record.is_rewritten and record.inputs.items() <= current.items()
            if day < bound and has_grown:
                late[day] = sum(current.values()) - sum(record.inputs.values())
                continue
        stale = days[place:]
        break

    cutoff = today - DAY * SHORT_TERM_DAYS
    is_aging = store.tables.has_longterm and any(
        (state.aged_before or date.min) <= day < cutoff for day in days
    )
    after = days[-1] + DAY if days else first_day or date.min
    unfinished = [day for day in inputs if after <= day <= today + DAY]
    outdated = _outdated_user_tables(store.catalog, state, days[len(expired) : len(days) - len(stale)])
    gone = state.user_tables - store.catalog.user_tables.keys()
    undeclared = {name for name in gone if any(state.days[day].rows.get(name) for day in expired)}
    retired = sorted(gone - undeclared)
    return Plan(
        inputs,
        first_day,
        days,
        stale,
        [] if surplus else list(takewhile(is_sound, stale)),
        surplus,
        late,
        unfinished,
        cutoff if is_aging else None,
        outdated,
        retired,
        strays,
        first_real_day,
        config.revenue.currency or guessed,
        expired,
        sorted(lost & expired.keys()),
        sorted(undeclared),
    )


def _require_fit_with_expired(config: Config, state: State) -> str | None:
    """Refuses settings that would change the expired days, and returns the currency of their revenue."""
    days = state.expired_days
    if days and config.first_day and config.first_day > days[0]:
        raise ConfigError(
            f"first_day is now {config.first_day}, but the tables begin on {days[0]}, and that is final "
            "since the day's hits have expired. Change first_day back."
        )
    codes = (code for day in reversed(days) for code in state.days[day].counts_of(money.CONVERTED_TO))
    currency = next(codes, None)
    if currency and config.revenue.currency not in (None, currency):
        raise ConfigError(
            f"revenue.currency is now {config.revenue.currency}, but the revenue of the expired days is in "
            f"{currency}, and those are final. Set it to {currency}."
        )
    return currency


def _commonest_currency(state: State, days: list[date]) -> str | None:
    amounts: Counter[str] = Counter()
    for day in days:
        if day in state.days:
            amounts.update(state.days[day].counts_of(money.NAMED))
    return money.commonest_currency(amounts)


def _is_overtaken(record: DayRecord, day: date, first_real_day: date, guessed_currency: str | None) -> bool:
    """Whether other days' hits have changed the currency or the start of warm-up since the day was built."""
    if guessed_currency and record.counts_of(money.CONVERTED_TO).keys() - {guessed_currency}:
        return True
    then = record.first_real_day or first_real_day
    return then != first_real_day and (day - min(then, first_real_day)).days >= _FIRST_REPORT_DAYS


def inputs_by_day(state: State) -> dict[date, dict[str, int]]:
    inputs: dict[date, dict[str, int]] = defaultdict(dict)
    for delivery_id, delivery in state.deliveries.items():
        for day, rows in delivery.days.items():
            inputs[day][delivery_id] = rows
    return dict(sorted(inputs.items()))


def find_first_day(config: Config, inputs: dict[date, dict[str, int]], today: date) -> date | None:
    """`first_day`, or else the earliest hit's day, leaving out the few that come from wrong clocks."""
    if config.first_day is not None:
        return config.first_day
    rows = Counter({day: sum(deliveries.values()) for day, deliveries in inputs.items() if day <= today})
    first, before, total = min(rows, default=None), 0, rows.total()
    for day, following in pairwise(rows):
        before += rows[day]
        if before >= total * _WRONG_CLOCK_SHARE:
            break
        if (following - day).days >= WRONG_CLOCK_GAP_DAYS:
            first = following
    return first


def require_plausible_span(config: Config, plan: Plan) -> None:
    """A few hits from 1970 in a small first file would have every day since then built."""
    if config.first_day is not None or not plan.stale:
        return
    for day, following in pairwise(day for day in plan.inputs if plan.days[0] <= day <= plan.days[-1] + DAY):
        if (following - day).days > _LONGEST_GAP_YEARS * 365:
            raise ConfigError(
                f"No hit lies between {day} and {following}, over {_LONGEST_GAP_YEARS} years. If the earlier "
                f"ones come from wrong clocks, set first_day: {following}. To build every day in between, "
                f"set first_day: {plan.days[0]}."
            )


def require_same_timezone(config: Config, state: State) -> None:
    if state.expiry.first_day and state.timezone != config.timezone:
        raise ConfigError(
            f"timezone is now {config.timezone}, but the days before {state.expiry.before} have expired and "
            f"are final, and begin at midnight in {state.timezone}. Change it back."
        )
    if state.deliveries and state.timezone != config.timezone:
        raise ConfigError(
            f"The store's days begin at midnight in {state.timezone}, but timezone is now {config.timezone}. "
            "Change it back, or run `usage-platform reset` to rebuild every day in the new zone."
        )


def source_settings(source: Source) -> str:
    """The fingerprint of the settings by which a source's rows are read."""
    return fingerprint(source.model_dump(exclude={"path", "table", "rewritten"}, exclude_defaults=True))


def _outdated_user_tables(catalog: Catalog, state: State, fresh: list[date]) -> dict[str, date]:
    outdated = {}
    for name in catalog.user_tables:
        for day in fresh:
            built = state.days[day].fingerprints
            if built.get(name) != catalog.fingerprint(name, built):
                outdated[name] = day
                break
    return outdated

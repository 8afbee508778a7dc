"""Works out what `store.keep_raw` lets go, and whether the user has agreed. Reads only the state."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

from usage_platform.core.dates import resolve_day
from usage_platform.core.days import DAY, day_of, describe_days
from usage_platform.pipeline import records
from usage_platform.pipeline.plan import Plan
from usage_platform.sources.reading import UNDATED
from usage_platform.store import Store
from usage_platform.store.state import State


@dataclass(frozen=True)
class Due:
    """What is older than a period, and still there."""

    days: list[date]
    # The parts whose rows are all rejected, as the delivery's id and the part's name.
    rejected: list[tuple[str, str]]

    def __bool__(self) -> bool:
        return bool(self.days or self.rejected)


def agreed_period(store: Store, state: State, now: datetime | None = None) -> str | None:
    """The period that applies without asking: the longer of the confirmed one and `store.keep_raw`."""
    periods = [store.config.store.keep_raw, state.expiry.period]
    if None in periods:
        return None
    return min(map(str, periods), key=lambda period: _first_kept_day(store, period, now))


def find_due(store: Store, state: State, plan: Plan, period: str | None, now: datetime | None = None) -> Due:
    """Nothing is due while a day is stale: building it can change the currency and warm-up of all days."""
    if period is None or plan.stale or plan.surplus or plan.outdated or state.is_erasing:
        return Due([], [])
    zone, kept = store.config.timezone, _first_kept_day(store, period, now)
    first, last = plan.first_day or date.min, day_of(now or datetime.now(UTC), zone) + DAY
    rejected = [
        (key, part)
        for key, delivery in state.deliveries.items()
        if delivery.parts and day_of(delivery.received, zone) < kept
        for part in delivery.parts
        if part == UNDATED or not first <= date.fromisoformat(part) <= last
    ]
    return Due([day for day in plan.open_days if day < kept], rejected)


def has_expiry_work(store: Store, state: State, plan: Plan, now: datetime | None = None) -> bool:
    """Whether there is something to do that needs no confirmation."""
    period = agreed_period(store, state, now)
    return (
        state.expiry.is_unfinished
        or period != state.expiry.period
        or bool(find_due(store, state, plan, period, now))
    )


def describe_unconfirmed(store: Store, state: State, plan: Plan, now: datetime | None = None) -> str | None:
    """What `store.keep_raw` would delete once it is confirmed. None if it needs no confirmation."""
    period = store.config.store.keep_raw
    due = find_due(store, state, plan, period, now)
    if due == find_due(store, state, plan, agreed_period(store, state, now), now):
        return None
    rejected = sum(state.deliveries[key].parts[part].rows for key, part in due.rejected)
    what = {
        f"the {sum(map(plan.rows, due.days)):,} hits of {due.days and describe_days(due.days)}": due.days,
        f"{rejected:,} of the rejected rows": rejected,
    }
    text = f"store.keep_raw: {period} will delete for good {' and '.join(k for k in what if what[k])}."
    outdated = {
        *records.days_under_other_settings(store.catalog, state),
        *records.days_under_older_rules(store.catalog, state),
        *plan.late,
    }
    if first := min(outdated.intersection(due.days), default=None):
        text += f" No redo can then apply today's settings or late hits to them, so consider `redo {first}`."
    return text


def newly_expiring(store: Store, state: State) -> list[str]:
    """The user's tables that have rows on expired days, since `expires` was set later. These need `--yes`."""
    expired = [state.days[day] for day in state.expired_days]
    return [name for name in store.catalog.expiring if any(name in record.rows for record in expired)]


def _first_kept_day(store: Store, period: str, now: datetime | None) -> date:
    return resolve_day(f"today -{period}", store.config.timezone, now)

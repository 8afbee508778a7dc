"""When the sensor starts a run. `decide` is a pure function of what there is to do and what was tried."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile

from usage_platform.core.days import describe_days
from usage_platform.core.fingerprints import fingerprint
from usage_platform.deliveries.arrivals import FileArrival, find_arrivals
from usage_platform.pipeline.expiring import has_expiry_work
from usage_platform.pipeline.plan import Plan
from usage_platform.store import Store
from usage_platform.store.state import State

TICK_SECONDS = 30
SETTLE_SECONDS = 60
# A partition that a collector writes to changes at every tick, and is read whole each time.
REREAD_PAUSE = timedelta(hours=1)
HEARTBEAT_SECONDS = 30
# A run without a heartbeat for this long has lost its process.
SILENCE = timedelta(minutes=5)
FIRST_PAUSE = timedelta(minutes=1)
LONGEST_PAUSE = timedelta(hours=1)
# Enough attempts for the pause to reach its longest.
REMEMBERED_ATTEMPTS = 8


@dataclass(frozen=True)
class Work:
    # What a run would do, in words. Empty if there is nothing.
    reasons: list[str]
    # Equal for the same work.
    key: str
    # The fingerprint of all settings.
    settings: str
    # Files that are still being written.
    unsettled: int


@dataclass(frozen=True)
class Attempt:
    """A finished run. `work` and `settings` are those of the `Work` that the sensor started it for."""

    ended: datetime
    succeeded: bool
    work: str | None = None
    settings: str | None = None


@dataclass(frozen=True)
class Decision:
    should_run: bool
    why: str
    # The last run left this work undone.
    is_retry: bool = False


def find_work(store: Store, state: State, plan: Plan, now: datetime, settle_seconds: float) -> Work:
    arrivals = find_arrivals(store.config, state)
    just_read = {each.name for each in state.deliveries.values() if now - each.received < REREAD_PAUSE}
    ready = [
        arrival
        for arrival in arrivals
        if (
            abs(now.timestamp() - arrival.modified) >= settle_seconds
            if isinstance(arrival, FileArrival)
            else arrival.name not in just_read
        )
    ]
    reasons = {
        f"take in new deliveries ({len(ready):,})": ready,
        f"build {describe_days(plan.stale) if plan.stale else ''}": plan.stale,
        f"build {', '.join(plan.outdated)}": plan.outdated,
        f"drop {', '.join(plan.retired)}": plan.retired,
        "drop days that no longer belong": plan.surplus,
        "move old hits to hits_longterm": plan.age_before,
        "apply store.keep_raw": has_expiry_work(store, state, plan, now),
        "finish a forget": state.is_erasing,
        "apply source.rewritten": state.outdated_by_rewritten(store.config),
    }
    versions = [
        (each.name, (each.size, each.modified) if isinstance(each, FileArrival) else each.version)
        for each in ready
    ]
    inputs = [(day, plan.inputs.get(day)) for day in plan.stale]
    return Work(
        reasons=[reason for reason, applies in reasons.items() if applies],
        key=fingerprint(
            versions,
            inputs,
            plan.outdated,
            plan.retired,
            plan.surplus,
            plan.age_before,
            state.is_erasing,
            state.expiry,
        ),
        settings=_settings(store),
        unsettled=len(arrivals) - len(ready),
    )


def find_report_work(store: Store, state: State, plan: Plan) -> Work:
    """Its key changes with all that the report's figures rest on."""
    settings, runs = _settings(store), [state.days[day].run_id for day in plan.fresh]
    key = fingerprint(runs, list(plan.late.items()), len(state.forgotten), len(plan.expired), settings)
    return Work(["write the report"], key, settings, unsettled=0)


def _settings(store: Store) -> str:
    return fingerprint(store.config.model_dump(), store.catalog.user_tables)


def decide(work: Work, attempts: Sequence[Attempt], is_busy: bool, now: datetime) -> Decision:
    """`attempts` are the latest first. `is_busy` says that some run is queued or at work on the store."""
    if not work.reasons:
        return Decision(
            False,
            f"Waiting for files that are still being written: {work.unsettled:,}."
            if work.unsettled
            else "The tables are up to date.",
        )
    if is_busy:
        return Decision(False, "Waiting for another run, which may do this work.")
    in_vain = list(takewhile(lambda attempt: _was_in_vain(attempt, work), attempts[:REMEMBERED_ATTEMPTS]))
    if in_vain:
        due = in_vain[0].ended + min(FIRST_PAUSE * 2 ** (len(in_vain) - 1), LONGEST_PAUSE)
        if now < due:
            return Decision(
                False,
                f"The last run left its work undone. Trying again at {due:%Y-%m-%d %H:%M:%S %Z}.",
                is_retry=True,
            )
    return Decision(True, f"To do: {'; '.join(work.reasons)}.", is_retry=bool(in_vain))


def is_being_written(store: Store) -> bool:
    """Whether a writer holds the lock. This sees those that Dagster does not, such as `forget`."""

    def give_up(_: str) -> None:
        raise _Locked

    try:
        with store.lock(give_up):
            return False
    except _Locked:
        return True


class _Locked(Exception):
    pass


def _was_in_vain(attempt: Attempt, work: Work) -> bool:
    """Whether it failed, or succeeded and left the same work. Edited settings start afresh."""
    return attempt.settings in (None, work.settings) and (not attempt.succeeded or attempt.work == work.key)

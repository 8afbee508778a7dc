"""`run`: intake, then plan, then build."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from usage_platform.analysis.duckdb_file import refresh_files
from usage_platform.config import Config, load_config
from usage_platform.core.errors import InputError
from usage_platform.deliveries import corrections
from usage_platform.deliveries.expiry import expire
from usage_platform.deliveries.intake import Receipt, take_in
from usage_platform.orchestration import alerts
from usage_platform.pipeline import notices
from usage_platform.pipeline.expiring import describe_unconfirmed, has_expiry_work
from usage_platform.pipeline.plan import Plan, make_plan, require_plausible_span
from usage_platform.store import Store, open_store
from usage_platform.store.state import State


class Progress:
    """Hears how a run is going. This one says nothing."""

    def note(self, text: str) -> None:
        """Something that explains a wait."""

    def planned(self, days: int) -> None:
        """So many days will be built."""

    def computed(self, day: date) -> None:
        """One more is."""


@dataclass(frozen=True)
class Outcome:
    receipt: Receipt
    built: list[date]
    # Both as the run left them.
    state: State
    plan: Plan
    # The user's tables that were built alone, being new or changed, and those deleted as no longer declared.
    tables_built: Sequence[str] = ()
    tables_deleted: Sequence[str] = ()
    # The days whose hits `store.keep_raw` has just deleted.
    expired: Sequence[date] = ()


def run(
    config: Config | None = None,
    paths: Sequence[str] = (),
    progress: Progress | None = None,
    *,
    yes: bool = False,
) -> Outcome:
    """Takes in the new files of `paths`, or else of every source, builds stale days, and expires old hits.

    `yes` confirms a first or a shorter `store.keep_raw`.
    """
    config, progress = config or load_config(), progress or Progress()
    if notice := alerts.missing_token(config):
        progress.note(notice)
    with alerts.on_failure(config):
        store = open_store(config)
        block = config.deduplicate
        # Intake refuses a changed time zone, which a reset is there to apply.
        if block and block.type == "reset" and store.state.read().timezone not in (None, config.timezone):
            corrections.deduplicate(store, block, progress.note)
        receipt = take_in(store, progress.note, paths)
        alerts.of_unreadable(config, receipt.unreadable)
        if block:
            corrections.deduplicate(store, block, progress.note)
        outcome = catch_up(store, progress, receipt)
        for refusal in notices.some_hits_count.find(notices.Facts(store, outcome.state, outcome.plan)):
            raise InputError(refusal.text)
        return _expire(store, progress, outcome, yes)


def _expire(store: Store, progress: Progress, outcome: Outcome, yes: bool) -> Outcome:
    if not (has_expiry_work(store, outcome.state, outcome.plan) or (yes and outcome.state.deliveries)):
        return outcome
    if yes and (doomed := describe_unconfirmed(store, outcome.state, outcome.plan)):
        progress.note(doomed)
    with store.lock(progress.note):
        expired = expire(store, is_confirmed=yes)
    after = catch_up(store, progress)
    outcome = replace(
        outcome,
        built=sorted({*outcome.built, *after.built}),
        state=after.state,
        plan=after.plan,
        tables_deleted=[*outcome.tables_deleted, *after.tables_deleted],
        expired=[*outcome.expired, *expired, *after.expired],
    )
    # Days that were found damaged had to be rebuilt first.
    return _expire(store, progress, outcome, yes) if after.built else outcome


def catch_up(store: Store, progress: Progress, receipt: Receipt | None = None) -> Outcome:
    """Builds every stale day through Dagster, which is only loaded if there is something to do."""
    receipt, before = receipt or Receipt(), store.state.read()
    state, plan = before, make_plan(store, before)
    require_plausible_span(store.config, plan)
    outdated, retired = list(plan.outdated), plan.retired
    if plan.has_work:
        from usage_platform.definitions import build_definitions
        from usage_platform.orchestration import launch
        from usage_platform.resources.event_log import reusing_connections

        progress.planned(len(plan.stale))
        definitions = build_definitions(store.config, prefix=None, on_day=progress.computed, report=False)
        unreported: Receipt | None = receipt
        with launch.open_instance(store.config) as instance, reusing_connections(instance):
            while plan.has_work:
                launch.build_stretch(instance, definitions, unreported)
                unreported = None
                state = store.state.read()
                plan = make_plan(store, state)
    refresh_files(store, progress.note)
    runs_before = {day: record.run_id for day, record in before.days.items()}
    built = [day for day in plan.fresh if runs_before.get(day) != state.days[day].run_id]
    expired = [day for day in plan.expired if day >= before.expiry.before]
    return Outcome(receipt, built, state, plan, outdated, retired, expired)

"""One run's days, from choosing them to recording them. The caller holds the lock throughout."""

from collections.abc import Callable, Sequence
from datetime import date

from usage_platform.core.days import DAY, days_between
from usage_platform.pipeline import records, shards
from usage_platform.pipeline.correction import stage_correction
from usage_platform.pipeline.plan import make_plan, require_plausible_span
from usage_platform.pipeline.staging import Staged, Staging
from usage_platform.store import Store
from usage_platform.store.tables import Transfer, lost_for_good


class Stretch:
    """The consecutive days that one run builds. Call `stage`, and then `publish`.

    Days are marked stale before any is published and recorded after all are, so the next run
    repairs a crash at any point.
    """

    def __init__(self, store: Store, requested: Sequence[date] | None = None) -> None:
        """Without `requested`, takes the next stale days, and corrects them if that is cheaper.

        With it, takes those that can be built, the stale days before them, and the built days after
        them that they change.
        """
        self.store = store
        self.state = store.state.read()
        self.plan = plan = make_plan(store, self.state)
        require_plausible_span(store.config, plan)
        self.staged = Staged()
        # How many clients were recomputed, once `stage` has chosen a correction.
        self.corrected_clients: int | None = None
        self._may_correct = requested is None
        self._outdated_days = {
            *records.days_under_older_rules(store.catalog, self.state),
            *records.days_under_other_settings(store.catalog, self.state),
        }
        if requested is None:
            self.days, self._changes_tables = plan.next_stretch(), True
            return
        wanted = sorted(set(requested) & set(plan.days) - plan.expired.keys())
        self.days = days_between(min([wanted[0], *plan.stale[:1]]), wanted[-1]) if wanted else []
        self._changes_tables = any(map(self._will_differ, self.days))
        if self._changes_tables:
            self.days = days_between(
                self.days[0], max([wanted[-1], *(self.state.days.keys() & set(plan.days))])
            )

    def stage(self, run_id: str, on_day: Callable[[date], None]) -> Staged:
        """Computes and checks the days, and the user's tables that are outdated. Changes nothing in view."""
        self.store.clear_staging()
        if not self.days and not self.plan.outdated:
            return self.staged
        if self.plan.lost_for_good:
            raise lost_for_good(self.plan.lost_for_good)
        if self._may_correct and (correction := stage_correction(self.store, self.state, self.plan, run_id)):
            scope, self.staged = correction
            self.days, self.corrected_clients = scope.days, len(scope.clients)
            for day in self.days:
                on_day(day)
            return self.staged
        # Surplus days are no history to build on.
        earlier = {day: record for day, record in self.state.days.items() if day not in self.plan.surplus}
        state = self.state.model_copy(update={"days": earlier})
        with shards.connect(self.store.config.engine) as mapper:
            staging = Staging(self.store, state, self.plan, run_id, mapper)
            if self.days and self._changes_tables:
                staging.run_pass(self.days, on_day)
            elif self.days:
                self._repeat_days(staging, on_day)
            self.staged = staging.finish()
        return self.staged

    def publish(self) -> dict[str, Transfer]:
        """Brings the staged days into view, and returns what that cost by table."""
        self._mark_stale()
        tables = self.store.tables
        transfers = {
            name: tables.publish_patches(name, patches, folders)
            if (patches := self.staged.patches.get(name))
            else tables.publish(name, folders)
            for name, folders in self.staged.folders.items()
        }
        self._record()
        return transfers

    def _repeat_days(self, staging: Staging, on_day: Callable[[date], None]) -> None:
        """Stages days that will come out as they are, and no others."""
        last, following = self.days[-1], self.days[-1] + DAY
        is_continued = following in self.state.days
        # The next day revises some tables of the last, so it is computed too, if it would come out the same.
        goes_further = is_continued and following in self.plan.days and not self._will_differ(following)
        staging.run_pass([*self.days, following] if goes_further else self.days, on_day)
        is_unrevised = is_continued and not goes_further
        staging.discard(
            lambda table, day: day not in self.days or (day == last and is_unrevised and bool(table.revise))
        )

    def _mark_stale(self) -> None:
        state, plan = self.state, self.plan
        for name in [*plan.retired, *self.store.catalog.user_tables]:
            # A user's table is outdated until it is recorded, and a retired one for good.
            for day in state.days if name in plan.retired else self.staged.folders.get(name, ()):
                if record := state.days.get(day):
                    record.fingerprints.pop(name, None)
                    record.rows.pop(name, None)
        for name, folders in self.staged.folders.items():
            for day in folders.keys() & state.days.keys():
                state.days[day].seals.pop(name, None)
        state.user_tables |= self.store.catalog.user_tables.keys()
        if self._changes_tables:
            if self.days:
                state.mark_stale(self.days[0])
            for day in plan.surplus:
                state.days.pop(day, None)
                state.unrecorded.add(day)
        for day in self.days:
            if day in state.days:
                state.days[day].is_stale = True
            else:
                state.unrecorded.add(day)
        self.store.state.write(state)
        if self._changes_tables and plan.surplus:
            self.store.tables.drop(plan.surplus)
            state.unrecorded -= set(plan.surplus)
        for name in plan.retired:
            self.store.tables.drop_table(name)

    def _record(self) -> None:
        self.state.user_tables -= set(self.plan.retired)
        kept = {day: record.seals for day, record in self.state.days.items()}
        self.state.days |= self.staged.records
        for day, record in self.staged.records.items():
            record.seals = kept.get(day, {})
        for name, folders in self.staged.folders.items():
            for day, seal in self.store.tables.seals(self.store.tables.stored_name(name), folders).items():
                self.state.days[day].seals[name] = seal
        self.state.unrecorded -= set(self.days)
        self.store.state.write(self.state)
        self.store.clear_staging()

    def _will_differ(self, day: date) -> bool:
        return (
            day not in self.state.days
            or day in self.plan.stale
            or day in self.plan.late
            or day in self._outdated_days
        )


def age_hits(store: Store) -> list[date]:
    """Moves the days that have grown old to `hits_longterm`. Needs the lock."""
    if not store.tables.has_longterm:
        return []
    state = store.state.read()
    before = make_plan(store, state).age_before
    if before is None:
        return []
    moved = store.tables.age_hits(before)
    state.aged_before = before
    store.state.write(state)
    return moved

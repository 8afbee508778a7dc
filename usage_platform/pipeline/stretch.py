"""One run's days, from choosing them to recording them. The caller holds the lock throughout."""

from collections.abc import Callable, Sequence
from datetime import date

from usage_platform.core.days import DAY, days_between
from usage_platform.pipeline.plan import make_plan, require_plausible_span, table_settings
from usage_platform.pipeline.staging import Staged, stage
from usage_platform.store import Store


class Stretch:
    """Call `stage`, `open`, publish the staged folders, and call `close`.

    Days are marked stale before any is published and recorded after all are, so the next run
    repairs a crash at any point.
    """

    def __init__(self, store: Store, requested: Sequence[date] | None = None) -> None:
        """Without `requested`, takes the next stale days.

        With it, takes those that can be built, the stale days before them, and the built days after
        them that they change.
        """
        self.store = store
        self.state = store.state.read()
        self.plan = plan = make_plan(store, self.state)
        require_plausible_span(store.config, plan)
        self.staged = Staged()
        if requested is None:
            self.days, self._changes_tables = plan.next_stretch(), True
            return
        wanted = sorted(set(requested) & set(plan.days))
        self.days = days_between(min([wanted[0], *plan.stale[:1]]), wanted[-1]) if wanted else []
        self._changes_tables = any(map(self._will_differ, self.days))
        if self._changes_tables:
            self.days = days_between(
                self.days[0], max([wanted[-1], *(self.state.days.keys() & set(plan.days))])
            )

    def stage(self, run_id: str, on_day: Callable[[date], None]) -> Staged:
        self.store.clear_staging()
        if self.days:
            # Surplus days are no history to build on.
            earlier = {day: record for day, record in self.state.days.items() if day not in self.plan.surplus}
            state = self.state.model_copy(update={"days": earlier})
            self.staged = stage(self.store, state, self.plan, self.days, run_id, on_day)
            if not self._changes_tables and self.days[-1] + DAY in self.state.days:
                # The stored sessions already hold what the next day added to them.
                del self.staged.folders["sessions"][self.days[-1]]
        return self.staged

    def open(self) -> None:
        state, plan = self.state, self.plan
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

    def close(self) -> None:
        self.state.days |= self.staged.records
        self.state.unrecorded -= set(self.days)
        self.store.state.write(self.state)
        self.store.clear_staging()

    def _will_differ(self, day: date) -> bool:
        record = self.state.days.get(day)
        return (
            record is None
            or day in self.plan.stale
            or day in self.plan.late
            or record.settings != table_settings(self.store.config)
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

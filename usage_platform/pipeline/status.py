"""Where every delivered row is, and what deserves a warning. Reads nothing but the state."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from statistics import median

from usage_platform.core.days import DAY
from usage_platform.pipeline.plan import Plan
from usage_platform.store.state import TOO_FAR_AHEAD, State

VOLUME_FACTOR = 3
QUIET_DAYS = 2
_COMPARED_WEEKS = 4
# Below this, chance alone moves a day's volume a long way.
LEAST_USUAL_HITS = 100


@dataclass(frozen=True)
class Ledger:
    """Where the delivered rows are. `taken_in` is the sum of the rest."""

    taken_in: int
    hits: int
    trash: int
    rejected: int
    erased: int
    # By `store.keep_raw`, whatever they were before.
    expired: int
    # By a later version of their file.
    replaced: int
    # With a damaged file of the archive.
    lost: int
    # Waiting: behind `task.start_date`, on a stray day, on one that is not over, or on a stale one.
    too_late: int
    stray: int
    unfinished: int
    unbuilt: int

    @property
    def waiting(self) -> int:
        return self.too_late + self.stray + self.unfinished + self.unbuilt


def make_ledger(state: State, plan: Plan) -> Ledger:
    fresh = [state.days[day] for day in plan.open_days]
    expired = sum(delivery.expired for delivery in state.deliveries.values())
    erased = sum(delivery.erased for delivery in state.deliveries.values())
    lost = sum(delivery.lost for delivery in state.deliveries.values())
    archived = sum(delivery.archived for delivery in state.deliveries.values())
    after = plan.days[-1] + DAY if plan.days else plan.first_day or date.min
    ahead = sum(plan.rows(day) for day in plan.inputs if day >= after)
    stray = sum(map(plan.rows, plan.strays.late))
    return Ledger(
        taken_in=archived + erased + expired + lost,
        hits=sum(record.rows["hits"] for record in fresh),
        trash=sum(record.rows["trash"] for record in fresh),
        rejected=sum(state.rejections.counts.values()),
        erased=erased,
        expired=expired,
        replaced=archived - sum(sum(delivery.rows.values()) for delivery in state.deliveries.values()),
        lost=lost,
        too_late=sum(plan.late.values()),
        stray=stray,
        unfinished=ahead - stray - state.rejections.counts.get(TOO_FAR_AHEAD, 0),
        unbuilt=sum(map(plan.rows, plan.stale)),
    )


def reasons(state: State, days: Iterable[date], kind: str) -> dict[str, int]:
    """Hits by reason, where `kind` is `trash` or `unsessionized`."""
    return summed_counts(state, days, f"{kind}: ")


def summed_counts(state: State, days: Iterable[date], kind: str) -> dict[str, int]:
    """The days' counts whose names begin with `kind`, by the rest of their names, from the largest."""
    totals: Counter[str] = Counter()
    for day in days:
        totals.update(state.days[day].counts_of(kind))
    return dict(totals.most_common())


def unusual_days(plan: Plan, days: Iterable[date]) -> dict[date, tuple[int, int]]:
    """The days far off the median of the same weekday in the weeks before: their hits, and that median."""
    unusual = {}
    for day in days:
        before = [day - DAY * 7 * week for week in range(1, _COMPARED_WEEKS + 1)]
        volumes = [plan.rows(each) for each in before if each >= plan.first_real_day]
        usual, hits = round(median(volumes)) if volumes else 0, plan.rows(day)
        is_off = not usual / VOLUME_FACTOR <= hits <= usual * VOLUME_FACTOR
        if is_off and usual >= LEAST_USUAL_HITS:
            unusual[day] = (hits, usual)
    return unusual


def quiet_sources(state: State, sources: Iterable[str], today: date) -> dict[str, date]:
    """The sources that have had hits, but none for the last finished days: their latest day."""
    latest: dict[str, date] = {}
    for delivery in state.deliveries.values():
        for day in delivery.days:
            if day <= today:
                latest[delivery.source.name] = max(day, latest.get(delivery.source.name, day))
    return {name: latest[name] for name in sources if latest.get(name, today) < today - DAY * QUIET_DAYS}

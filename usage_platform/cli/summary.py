"""What `run` and `status` print."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from usage_platform.core.days import describe_days
from usage_platform.pipeline.plan import Plan
from usage_platform.pipeline.status import make_ledger, reasons
from usage_platform.store.state import State

if TYPE_CHECKING:
    from usage_platform.runner import Outcome


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def of_run(outcome: "Outcome") -> Iterator[str]:
    receipt, built = outcome.receipt, outcome.built
    if receipt.taken:
        yield f"Took in {count(len(receipt.taken), 'file')} with {count(sum(receipt.taken.values()), 'row')}."
    if receipt.restored:
        yield f"Read {count(len(receipt.restored), 'file')} again, of which the archive had lost rows."
    if receipt.repeated:
        yield f"Skipped {count(len(receipt.repeated), 'file')} taken in or withdrawn before."
    if receipt.still_written:
        yield f"Left for the next run, as still being written: {', '.join(receipt.still_written)}."
    if built:
        sessions = sum(outcome.state.days[day].rows["sessions"] for day in built)
        yield f"Built {describe_days(built)}, with {count(sessions, 'session')}."
    elif not outcome.tables_built:
        yield "No day needed building."
    if outcome.tables_built:
        yield f"Built from the stored tables, as new or changed: {', '.join(outcome.tables_built)}."
    if outcome.tables_deleted:
        yield f"Deleted, as no longer in `tables`: {', '.join(outcome.tables_deleted)}."
    if expired := list(outcome.expired):
        hits = count(sum(map(outcome.plan.rows, expired)), "hit")
        yield f"Deleted the {hits} of {describe_days(expired)}, as older than store.keep_raw."
    if outcome.state.deliveries:
        yield from of_rows(outcome.state, outcome.plan)


def of_days(plan: Plan) -> Iterator[str]:
    for label, days in (("Built", plan.fresh), ("Stale", plan.stale), ("Waiting", plan.waiting)):
        yield f"{label + ':':<9}{describe_days(days) if days else 'none'}"
    if plan.expired:
        yield f"Expired: {describe_days(list(plan.expired))}"


def of_rows(state: State, plan: Plan) -> Iterator[str]:
    ledger = make_ledger(state, plan)
    waiting = {
        "too late for task.start_date": ledger.too_late,
        "of a stray day": ledger.stray,
        "of a day that is not over": ledger.unfinished,
        "of a stale day": ledger.unbuilt,
    }
    unsessionized = {
        f"in no session: {why}": n for why, n in reasons(state, plan.open_days, "unsessionized").items()
    }
    sections: dict[str, tuple[int, Mapping[str, int]]] = {
        "hits": (ledger.hits, unsessionized),
        "trash": (ledger.trash, reasons(state, plan.open_days, "trash")),
        "rejected": (ledger.rejected, state.rejections.counts),
        "waiting": (ledger.waiting, waiting),
        "replaced": (ledger.replaced, {}),
        "erased": (ledger.erased, {}),
        "expired": (ledger.expired, {}),
        "lost": (ledger.lost, {}),
    }
    width = len(f"{ledger.taken_in:,}") + 2
    yield f"The store has taken in {count(ledger.taken_in, 'row')}:"
    for name, (rows, details) in sections.items():
        if rows or name in ("hits", "trash", "rejected"):
            yield f"{rows:>{width},} {name}"
        yield from (f"{number:>{width + 4},} {why}" for why, number in details.items() if number)

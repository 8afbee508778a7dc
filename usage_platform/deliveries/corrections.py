"""`redo`, `reset` and `withdraw`. Each changes the state so that the right days are stale; a run follows."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import date
from pathlib import Path

from usage_platform.config import Config
from usage_platform.config.models import Deduplicate
from usage_platform.config.source import Source
from usage_platform.core.dates import resolve_day
from usage_platform.core.errors import InputError, UsageError
from usage_platform.deliveries.arrivals import name_of
from usage_platform.deliveries.erasure import erase
from usage_platform.deliveries.intake import file_id
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.pipeline.plan import make_plan, require_same_timezone, source_settings
from usage_platform.sources import split_parts
from usage_platform.store import Store
from usage_platform.store.files import scratch_folder
from usage_platform.store.state import UNDATED, Delivery, State

Notify = Callable[[str], None]


def deduplicate(store: Store, block: Deduplicate, notify: Notify) -> None:
    """What the task file's `deduplicate` block asks for."""
    config = store.config
    if block.type == "reset":
        reset(store, notify)
    else:
        # Loading has refused a redo without either date.
        start = block.start_date or config.task.start_date or ""
        redo(store, resolve_day(start, config.timezone), notify)


def redo(store: Store, since: date, notify: Notify) -> None:
    with store.lock(notify):
        state = store.state.read()
        require_same_timezone(store.config, state)
        for key, delivery in state.deliveries.items():
            if UNDATED in delivery.rows or any(day >= since for day in delivery.days):
                state.deliveries[key] = anew = _read_anew(store, state, key, notify)
                if _clock(anew.source) != _clock(delivery.source):
                    # Rows can change places with those of earlier days and leave every count as it was.
                    state.mark_stale(min([since, *delivery.days, *anew.days]))
        state.mark_stale(since)
        _commit(store, state)


def reset(store: Store, notify: Notify) -> None:
    with store.lock(notify):
        state = store.state.read()
        for key, delivery in state.deliveries.items():
            anew = _read_anew(store, state, key, notify)
            # Splitting again erases too. A newer release may read a forgotten id where an older one did not.
            state.deliveries[key] = erase(store, state, key, delivery) if anew is delivery else anew
        state.timezone = store.config.timezone
        state.unrecorded |= state.days.keys()
        state.days, state.aged_before = {}, None
        _commit(store, state)
        store.tables.drop(sorted(state.unrecorded))
        state.unrecorded = set()
        store.state.write(state)


def find_deliveries(config: Config, state: State, names: Sequence[str]) -> dict[str, Delivery]:
    """Each name is a delivery's id, its name, or the path of a file with its bytes."""
    found = {}
    for name in names:
        spellings = {name, name_of(config, Path(name))}
        keys = [key for key, each in state.deliveries.items() if key == name or each.name in spellings]
        if not keys and Path(name).is_file():
            keys = list({file_id(Path(name))} & state.deliveries.keys())
        keys = keys or [key for key, each in state.deliveries.items() if each.name.rpartition("/")[2] == name]
        if not keys:
            raise UsageError(
                f"No delivery is called {name}. `usage-platform status --deliveries` lists them."
            )
        if len(keys) > 1:
            choices = "".join(f"\n  {describe_delivery(key, state.deliveries[key])}" for key in keys)
            raise UsageError(f"{len(keys)} deliveries are called {name}. Name one or more by id:{choices}")
        found[keys[0]] = state.deliveries[keys[0]]
    return found


def describe_delivery(key: str, delivery: Delivery) -> str:
    span = f", {min(delivery.days)} to {max(delivery.days)}" if delivery.days else ""
    rows = sum(delivery.rows.values())
    return f"{key}  {delivery.name}  {rows:,} rows{span}, taken in {delivery.received:%Y-%m-%d %H:%M} UTC"


def withdraw(store: Store, keys: Collection[str], notify: Notify) -> None:
    """The same bytes are not taken from a folder again, only when `run` names their file."""
    with store.lock(notify):
        state = store.state.read()
        require_same_timezone(store.config, state)
        state.deliveries = {key: each for key, each in state.deliveries.items() if key not in keys}
        state.withdrawn |= set(keys)
        _commit(store, state)


def preview_trash(store: Store, since: date) -> tuple[Counter[str], int]:
    """What today's settings would trash from that day on, by reason, and of how many hits. Writes nothing."""
    from usage_platform.core.hit import with_fields
    from usage_platform.pipeline.raw import pieces_of, read_day
    from usage_platform.tables.hit_filter import KEPT, HitFilter
    from usage_platform.tables.ordering import timeline

    state = store.state.read()
    plan, hit_filter = make_plan(store, state), HitFilter(store.config)
    trashed = Counter({verdict.reason: 0 for verdict in hit_filter.verdicts if verdict.status != KEPT})
    days = [day for day in plan.days if day >= since]
    for day in days:
        pieces = pieces_of(store, state, day, plan.inputs.get(day, {}))
        raw = with_fields(read_day(pieces, day, state.key), hit_filter.fields)
        counts = hit_filter.classify(raw, timeline(raw)).count()
        trashed.update({verdict.reason: hits for verdict, hits in counts.items() if verdict.status != KEPT})
    return trashed, sum(map(plan.rows, days))


def _read_anew(store: Store, state: State, key: str, notify: Notify) -> Delivery:
    """The delivery under today's source settings and time zone, or its old settings if those do not fit."""
    config, delivery = store.config, state.deliveries[key]
    source = source_for(config, delivery)
    if source != delivery.source:
        try:
            return _split_again(store, state, key, source)
        except InputError as error:
            delivery.unfit_settings = source_settings(source)
            notify(f"{delivery.name} keeps the source settings that it was taken in with. {error}")
    return delivery if state.timezone == config.timezone else _split_again(store, state, key, delivery.source)


def _clock(source: Source) -> tuple[str | None, ...]:
    """The settings that decide a row's day."""
    return source.format, source.columns.get("tstamp"), source.timezone, source.date_order


def _split_again(store: Store, state: State, key: str, source: Source) -> Delivery:
    delivery = state.deliveries[key]
    files = [str(store.archive.part_file(delivery, part)) for part in delivery.rows]
    if not files:
        return delivery
    with scratch_folder(store.root) as parts:
        split = split_parts(files, source, store.config.timezone, parts, name=delivery.name)
        changes = {
            "folder": store.archive.deposit(parts),
            "source": source,
            "reading": split.reading,
            "rows": split.rows,
        }
    return erase(store, state, key, delivery.model_copy(update=changes))


def source_for(config: Config, delivery: Delivery) -> Source:
    """Today's settings of the delivery's source; its own if that source is gone."""
    same = [source for source in config.sources if source.name == delivery.source.name]
    if not same and len(config.sources) == 1:
        same = list(config.sources)
    if not same or source_settings(same[0]) == source_settings(delivery.source):
        return delivery.source
    return same[0].model_copy(update={"path": None, "table": None})


def _commit(store: Store, state: State) -> None:
    store.state.write(state)
    judge_rejections(store, state)
    store.clear_staging()
    store.archive.sweep(state)

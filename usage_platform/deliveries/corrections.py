"""`redo`, `reset` and `withdraw`. Each changes the state so that the right days are stale; a run follows."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import polars as pl

from usage_platform import sources
from usage_platform.config import Config
from usage_platform.config.models import Deduplicate
from usage_platform.config.source import Source
from usage_platform.core.dates import resolve_day
from usage_platform.core.errors import InputError, UsageError
from usage_platform.core.paths import spelled
from usage_platform.deliveries import batches, versions
from usage_platform.deliveries.arrivals import name_of
from usage_platform.deliveries.erasure import erase, finish_erasure
from usage_platform.deliveries.expiry import drop_expired_rows
from usage_platform.deliveries.identifiers import digests
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.deliveries.verification import unreadable_parts
from usage_platform.pipeline.plan import make_plan, require_same_timezone, source_settings
from usage_platform.sources.reading import UNDATED, is_outdated
from usage_platform.store import Store, members
from usage_platform.store.files import scratch_folder
from usage_platform.store.manifest import Delivery
from usage_platform.store.state import State

Notify = Callable[[str], None]


@contextmanager
def changing(store: Store, notify: Notify, *, removed: Collection[str] = ()) -> Iterator[State]:
    """Yields the state of a whole store under its lock, and commits it. The `removed` may be damaged."""
    with store.lock(notify):
        state = store.state.read()
        require_same_timezone(store.config, state)
        lost = store.archive.take_inventory(state).lost
        if not store.may_lack_archive:
            # While a day cannot be rebuilt, its tables may hold the last copy of some rows.
            store.require_whole(state, {key: parts for key, parts in lost.items() if key not in removed})
        if not lost:
            finish_erasure(store, state)
        yield state
        _commit(store, state)


def deduplicate(store: Store, block: Deduplicate, notify: Notify) -> None:
    """Does what the task file's `deduplicate` block asks for."""
    config = store.config
    if block.type == "reset":
        reset(store, notify)
    else:
        # Loading has refused a redo without either date.
        start = block.start_date or config.task.start_date or ""
        redo(store, resolve_day(start, config.timezone), notify)


def redo(store: Store, since: date, notify: Notify) -> None:
    with changing(store, notify) as state:
        if since < state.expiry.before:
            since = state.expiry.before
            notify(f"Starting on {since}: the days before it have expired, and are final.")
        chosen = {
            key: delivery
            for key, delivery in state.deliveries.items()
            if any(part == UNDATED or part >= str(since) for part in delivery.parts)
        }
        for key, delivery in chosen.items():
            state.deliveries[key] = anew = _read_anew(store, state, key, notify)
            if _clock(anew.source) != _clock(delivery.source):
                # Rows can change places with those of earlier days and leave every count as it was.
                state.mark_stale(min([since, *delivery.days, *anew.days]))
        versions.apply_all(store, state, (delivery.name for delivery in chosen.values()))
        state.mark_stale(since)


def reset(store: Store, notify: Notify) -> None:
    with store.lock(notify):
        state = store.state.read()
        if state.expired_days:
            # It refuses the settings that would change them.
            make_plan(store, state)
        # The tables are about to go, and are the only other copy of the hits.
        store.require_whole(state, unreadable_parts(store, state))
        finish_erasure(store, state)
        for key, delivery in state.deliveries.items():
            state.deliveries[key] = _read_anew(store, state, key, notify)
            if state.deliveries[key] is delivery:
                # A newer release may read a forgotten id where an older one did not.
                erase(store, state, key, delivery)
        versions.apply_all(store, state, (delivery.name for delivery in state.deliveries.values()))
        state.timezone = store.config.timezone
        final = {day: state.days[day] for day in state.expired_days}
        state.unrecorded |= state.days.keys() - final.keys()
        state.days, state.aged_before = final, None
        _commit(store, state)
        store.tables.drop(sorted(state.unrecorded))
        state.unrecorded = set()
        store.state.write(state)


def find_deliveries(config: Config, state: State, names: Sequence[str]) -> dict[str, Delivery]:
    """Each name is a delivery's id, its name, or the path of a file with its bytes."""
    packed, known = members.all_members(state), dict(state.deliveries)
    found: list[str] = []
    for file in names:
        name = spelled(file)
        spellings = {name, name_of(config, Path(file))}
        digest = digests(Path(file), 0)[0] if Path(file).is_file() else ""
        is_near = (
            pl.col("id").is_in([name, digest])
            | pl.col("name").is_in(spellings)
            | pl.col("name").str.ends_with(f"/{name}")
        )
        known |= batches.describe_members(state, packed.filter(is_near))
        keys = [key for key, each in known.items() if key == name or each.name in spellings]
        keys = keys or list({digest} & known.keys())
        keys = keys or [key for key, each in known.items() if each.name.rpartition("/")[2] == name]
        if not keys:
            raise UsageError(
                f"No delivery is called {name}. `usage-platform status --deliveries` lists them."
            )
        if len({known[key].lineage or key for key in keys}) > 1:
            choices = "".join(f"\n  {describe_delivery(key, known[key])}" for key in keys)
            raise UsageError(f"{len(keys)} deliveries are called {name}. Name one or more by id:{choices}")
        found += keys
    found += [key for key, each in known.items() if each.recovered_for and {*each.recovered_for} <= {*found}]
    return {key: known[key] for key in found}


def list_deliveries(state: State) -> list[str]:
    """A line for each delivery, and below a batch one for each of its files."""
    lines, packed = [], members.all_members(state).partition_by("batch", as_dict=True)
    for key, delivery in state.deliveries.items():
        files = batches.describe_members(state, packed[key,]) if (key,) in packed else {}
        lines += [
            describe_delivery(key, delivery),
            *(f"  {describe_delivery(*each)}" for each in files.items()),
        ]
    return lines


def describe_delivery(key: str, delivery: Delivery) -> str:
    span = f", {min(delivery.days)} to {max(delivery.days)}" if delivery.days else ""
    replaced = delivery.archived - sum(delivery.rows.values())
    notes = [
        *([f"{replaced:,} replaced"] if replaced else []),
        *([f"{delivery.lost:,} lost"] if delivery.lost else []),
        *([f"{delivery.expired:,} more expired"] if delivery.expired else []),
        *([f"from row {delivery.first_row:,} on"] if delivery.first_row else []),
        *(["recovered"] if delivery.recovered_for else []),
    ]
    return (
        f"{key}  {delivery.name}  {delivery.archived:,} rows{''.join(f' ({note})' for note in notes)}{span}, "
        f"taken in {delivery.received:%Y-%m-%d %H:%M} UTC"
    )


def withdraw(store: Store, keys: Collection[str], notify: Notify) -> None:
    """Takes deliveries out. Their bytes are taken in again only when `run` names their file."""
    with changing(store, notify, removed=keys) as state:
        state.withdrawn |= {
            *keys,
            *members.all_members(state).filter(pl.col("batch").is_in(list(keys)))["id"],
        }
        batches.unpack(store, state, keys)
        names = {state.deliveries[key].name for key in keys if key in state.deliveries}
        for lineage in (each for name in names for each in versions.lineages(state, name)):
            # The rows of a version are also those of a later one that grew from it.
            is_needed = False
            for key in reversed(lineage):
                delivery = state.deliveries[key]
                if key in state.withdrawn and (delivery.recovered_for or not is_needed):
                    state.remove(key)
                elif not delivery.recovered_for:
                    is_needed = bool(delivery.first_row)
        versions.apply_all(store, state, names)


def split_again(store: Store, state: State, key: str, source: Source, files: Sequence[str]) -> Delivery:
    """The delivery with the rows of these files, sorted into days under `source` and today's time zone."""
    delivery = state.deliveries[key]
    reader = Source() if delivery.recovered_for else source
    if reader.columns == delivery.source.columns:
        # The row that showed how the file writes dates and amounts may be erased, or in another version.
        known = {
            name: getattr(reader, name) or delivery.reading.get(name) for name in ("date_order", "decimal")
        }
        reader = reader.model_copy(update=known)
    # A file's name can say which of a maker's tables it is, and says the same for all files of a batch.
    name = min(members.file_names(delivery), default=delivery.name)
    with scratch_folder(store.root) as parts:
        split = sources.split_parts(files, reader, store.config.timezone, parts, name=name)
        changes = {
            "source": source,
            "reading": split.reading,
            "properties": split.properties,
            "parts": store.archive.deposit(key, parts, split.rows),
        }
    anew = delivery.model_copy(update=changes)
    erase(store, state, key, anew)
    return anew


def source_for(config: Config, delivery: Delivery) -> Source:
    """Today's settings of the delivery's source; its own if that source is gone."""
    source = delivery.todays_source(config)
    if source is None or source_settings(source) == source_settings(delivery.source):
        return delivery.source
    return source.model_copy(update={"path": None, "table": None})


def _read_anew(store: Store, state: State, key: str, notify: Notify) -> Delivery:
    """The delivery under today's source settings and time zone, or its old settings if those do not fit."""
    config, delivery = store.config, state.deliveries[key]
    source = source_for(config, delivery)
    files = [str(store.archive.part_file(delivery, part)) for part in delivery.parts]
    if files and (source != delivery.source or is_outdated(delivery.reading)):
        try:
            return _keeping_its_hits(state, delivery, split_again(store, state, key, source, files))
        except InputError as error:
            delivery.unfit_settings = source_settings(source)
            notify(f"{delivery.name} keeps the source settings that it was taken in with. {error}")
    if files and state.timezone != config.timezone:
        return split_again(store, state, key, delivery.source, files)
    return delivery


def _keeping_its_hits(state: State, delivery: Delivery, anew: Delivery) -> Delivery:
    """Refuses a reading that moves hits to expired days, which would delete them before their time."""

    def kept(each: Delivery) -> int:
        first = str(state.expiry.before)
        return sum(part.rows for name, part in each.parts.items() if name != UNDATED and name >= first)

    if (
        any(map(state.expiry.covers, anew.parts))
        and kept(anew) + anew.erased < kept(delivery) + delivery.erased
    ):
        raise InputError(f"Today's would move hits to the expired days before {state.expiry.before}.")
    return anew


def _clock(source: Source) -> tuple[str | None, ...]:
    """The settings that decide a row's day."""
    return source.format, source.columns.get("tstamp"), source.timezone, source.date_order


def _commit(store: Store, state: State) -> None:
    drop_expired_rows(store, state)
    state.apply_rewritten(store.config)
    store.commit(state)
    judge_rejections(store, state)
    store.clear_staging()


def preview_trash(store: Store, since: date) -> tuple[Counter[str], int]:
    """What today's settings would trash from that day on, by reason, and of how many hits. Writes nothing."""
    from usage_platform.core.hit import with_fields
    from usage_platform.pipeline.raw import pieces_of, read_day
    from usage_platform.tables.hit_filter import KEPT, HitFilter
    from usage_platform.tables.ordering import timeline

    state = store.state.read()
    plan, hit_filter = make_plan(store, state), HitFilter(store.config)
    trashed = Counter({verdict.reason: 0 for verdict in hit_filter.verdicts if verdict.status != KEPT})
    days = [day for day in plan.days if day >= max(since, state.expiry.before)]
    for day in days:
        pieces = pieces_of(store, state, day, plan.inputs.get(day, {}))
        raw = with_fields(read_day(pieces, day, state.key), hit_filter.fields)
        counts = hit_filter.classify(raw, timeline(raw)).count()
        trashed.update({verdict.reason: hits for verdict, hits in counts.items() if verdict.status != KEPT})
    return trashed, sum(map(plan.rows, days))

"""Takes many small, new files in together, as batches."""

import secrets
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from usage_platform.core.errors import InputError, PastLimitError
from usage_platform.deliveries import batches
from usage_platform.deliveries.arrivals import FileArrival
from usage_platform.deliveries.erasure import erase
from usage_platform.deliveries.identifiers import delivery_id, digest_of
from usage_platform.store import Store, members
from usage_platform.store.files import scratch_folder
from usage_platform.store.manifest import Delivery
from usage_platform.store.state import State

if TYPE_CHECKING:
    from usage_platform.sources.joining import SmallFile

# Of all the files that are in memory at a time.
_MOST_BYTES = 128 << 20


@dataclass(frozen=True)
class _Opened:
    id: str
    arrival: FileArrival
    content: "SmallFile"


def take_together(store: Store, state: State, arrivals: Sequence[FileArrival]) -> dict[str, int]:
    """Returns the rows of each file that it took. An odd, known or changed one is left to be read alone."""
    from usage_platform.sources.joining import open_small

    packed = members.all_members(state)
    names = {*packed["name"], *state.files, *(delivery.name for delivery in state.deliveries.values())}
    ids = {*packed["id"], *state.deliveries, *state.withdrawn}
    taken: dict[str, int] = {}
    kinds: dict[Hashable, list[_Opened]] = defaultdict(list)
    held = 0
    with scratch_folder(store.root) as scratch:
        for number, arrival in enumerate(arrivals, start=1):
            key, content = (arrival.name not in names and read_small(arrival, scratch)) or ("", b"")
            if key not in ids and (opened := open_small(content, arrival.source, arrival.name)):
                ids.add(key)
                kinds[arrival.source.name, opened.kind].append(_Opened(key, arrival, opened))
                held += opened.size
            if held >= _MOST_BYTES or number == len(arrivals):
                for files in kinds.values():
                    taken |= _admit(store, state, files)
                kinds, held = defaultdict(list), 0
    return taken


def read_small(arrival: FileArrival, scratch: Path) -> tuple[str, bytes] | None:
    """A file's id and bytes. None if it cannot be read, or has changed since it was listed."""
    try:
        file = arrival.local_copy(scratch)
        content = file.read_bytes()
    except (OSError, InputError):
        return None
    if file.parent == scratch:
        file.unlink()
    is_same = len(content) == arrival.size and not arrival.has_changed()
    return (delivery_id(digest_of(content), arrival), content) if is_same else None


def _admit(store: Store, state: State, files: list[_Opened]) -> dict[str, int]:
    from usage_platform.sources.joining import split_joined

    if len(files) < batches.LEAST_FILES:
        return {}
    key, first, zone = secrets.token_hex(12), files[0].arrival, store.config.timezone
    with scratch_folder(store.root) as scratch:
        joined = split_joined([each.content for each in files], first.source, zone, scratch, name=first.name)
        if misfits := set(joined.misfits):
            return _admit(store, state, [each for place, each in enumerate(files) if place not in misfits])
        listed = [
            (
                number,
                each.id,
                each.arrival.name,
                each.arrival.size,
                each.arrival.modified,
                rows,
                each.content.last_row,
            )
            for number, (each, rows) in enumerate(zip(files, joined.rows, strict=True), start=1)
        ]
        batch = Delivery(
            name=batches.name_of_batch(key),
            source=first.source.model_copy(update={"path": None, "table": None}),
            received=datetime.now(UTC),
            reading=joined.split.reading,
            properties=joined.split.properties,
            parts=store.archive.deposit(key, scratch, joined.split.rows),
            files=members.encode(pl.DataFrame(listed, members.SCHEMA, orient="row")),
        )
    try:
        erase(store, state, key, batch)
    except PastLimitError:
        return {}
    state.deliveries[key], state.timezone = batch, zone
    return {each.arrival.name: rows for each, rows in zip(files, joined.rows, strict=True)}

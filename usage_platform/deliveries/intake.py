"""Takes new deliveries into the archive."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from upath import UPath

from usage_platform.core.errors import InputError, PastLimitError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.hit import FIELDS
from usage_platform.deliveries.arrivals import Arrival, FileArrival, PartitionArrival, find_arrivals, stat
from usage_platform.deliveries.erasure import erase, finish_erasure
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.pipeline.plan import require_same_timezone, source_settings
from usage_platform.sources import Split, split_file, split_parts
from usage_platform.store import Store
from usage_platform.store.files import scratch_folder
from usage_platform.store.state import Delivery, SeenFile, State


@dataclass
class Receipt:
    """What one intake did, by delivery name."""

    # Rows taken in.
    taken: dict[str, int] = field(default_factory=dict)
    # Their bytes were taken in before, or withdrawn.
    repeated: list[str] = field(default_factory=list)
    # The id of an earlier delivery from a file of the same name, which still counts.
    rewritten: dict[str, str] = field(default_factory=dict)
    still_written: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)


def take_in(
    store: Store, notify: Callable[[str], None], paths: Sequence[str] = (), settle_seconds: float = 0
) -> Receipt:
    """Archives what is new in `paths`, or else in every source, and brings `rejected` up to date.

    An unreadable file in a folder is reported and holds back no other. If it was named, nothing is taken in.
    """
    receipt = Receipt()
    with store.lock(notify):
        state = store.state.read()
        require_same_timezone(store.config, state)
        before = state.model_dump()
        try:
            finish_erasure(store, state)
            for arrival in find_arrivals(store.config, state, paths):
                _take(store, state, arrival, settle_seconds, receipt)
            _drop_vanished_problems(store, state)
            if state.model_dump() != before:
                store.state.write(state)
            judge_rejections(store, state)
        finally:
            store.clear_staging()
            store.archive.sweep(store.state.read())
    return receipt


def file_id(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:24]


def _delivery_id(file: Path, arrival: FileArrival) -> str:
    """Equal bytes are other hits under a folder such as `site_id=shop`, which gives them a field."""
    fields = {*FIELDS, *re.findall(r"[^\s+]+", " ".join(arrival.source.columns.values()).lower())}
    folders = [
        part
        for part in arrival.name.split("/")[:-1]
        if "=" in part and part.partition("=")[0].lower() in fields
    ]
    return fingerprint(file_id(file), folders) if folders else file_id(file)


def _take(store: Store, state: State, arrival: Arrival, settle_seconds: float, receipt: Receipt) -> None:
    try:
        with scratch_folder(store.root) as scratch:
            if isinstance(arrival, PartitionArrival):
                _take_partition(store, state, arrival, scratch, receipt)
            elif not arrival.is_settled(settle_seconds) or not _take_file(
                store, state, arrival, scratch, receipt
            ):
                receipt.still_written.append(arrival.name)
    except InputError as error:
        if isinstance(arrival, FileArrival):
            if arrival.is_named:
                raise
            state.files[arrival.name] = SeenFile(
                size=arrival.size,
                modified=arrival.modified,
                problem=str(error),
                source_settings=source_settings(arrival.source),
            )
        receipt.unreadable[arrival.name] = str(error)


def _take_file(store: Store, state: State, arrival: FileArrival, scratch: Path, receipt: Receipt) -> bool:
    """False if the file changed or went away while it was read."""
    try:
        file = _local_copy(arrival, scratch)
        delivery_id = _delivery_id(file, arrival)
    except FileNotFoundError:
        return False
    except PermissionError as error:
        raise InputError(f"{arrival.name} may not be read. Give this user read permission.") from error
    if delivery_id in state.deliveries or (delivery_id in state.withdrawn and not arrival.is_named):
        receipt.repeated.append(arrival.name)
    else:
        parts = scratch / "parts"
        parts.mkdir()
        split = split_file(file, arrival.source, store.config.timezone, parts, name=arrival.name)
        if not arrival.path.exists() or stat(arrival.path) != (arrival.size, arrival.modified):
            return False
        seen = state.files.get(arrival.name)
        if seen and seen.delivery in state.deliveries:
            receipt.rewritten[arrival.name] = seen.delivery
        _admit(store, state, delivery_id, arrival, split, parts, receipt)
    state.files[arrival.name] = SeenFile(size=arrival.size, modified=arrival.modified, delivery=delivery_id)
    return True


def _local_copy(arrival: FileArrival, scratch: Path) -> Path:
    if arrival.path.protocol in ("", "file"):
        return Path(arrival.path.path)
    # Folder names can be columns, so the copy keeps them.
    copy = scratch.joinpath("download", *(part for part in arrival.path.path.split("/") if part != ".."))
    copy.parent.mkdir(parents=True)
    arrival.path.fs.get_file(arrival.path.path, str(copy))
    return copy


def _take_partition(
    store: Store, state: State, arrival: PartitionArrival, scratch: Path, receipt: Receipt
) -> None:
    from usage_platform.store.bigquery.source import SourceTable

    download, parts = scratch / "download", scratch / "parts"
    download.mkdir()
    parts.mkdir()
    files = SourceTable(arrival.source, store.config).download(arrival.name, download)
    split = split_parts(files, arrival.source, store.config.timezone, parts, name=arrival.name)
    _admit(store, state, arrival.delivery_id, arrival, split, parts, receipt)
    state.deliveries = {
        key: each
        for key, each in state.deliveries.items()
        if each.name != arrival.name or key == arrival.delivery_id
    }


def _admit(
    store: Store,
    state: State,
    delivery_id: str,
    arrival: Arrival,
    split: Split,
    parts: Path,
    receipt: Receipt,
) -> None:
    delivery = Delivery(
        name=arrival.name,
        source=arrival.source.model_copy(update={"path": None, "table": None}),
        received=datetime.now(UTC),
        folder=store.archive.deposit(parts),
        reading=split.reading,
        rows=split.rows,
    )
    try:
        state.deliveries[delivery_id] = erase(store, state, delivery_id, delivery)
    except PastLimitError as error:
        raise InputError(error.cause) from None
    state.withdrawn.discard(delivery_id)
    state.timezone = store.config.timezone
    receipt.taken[arrival.name] = sum(split.rows.values())


def _drop_vanished_problems(store: Store, state: State) -> None:
    for name, seen in list(state.files.items()):
        if seen.problem and not UPath(name if "://" in name else store.config.directory / name).exists():
            del state.files[name]

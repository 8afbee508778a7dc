"""Takes new deliveries into the archive."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from usage_platform import sources
from usage_platform.core.errors import AccessError, InputError, PastLimitError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.paths import is_address
from usage_platform.deliveries import batches, versions
from usage_platform.deliveries.arrivals import Arrival, FileArrival, PartitionArrival, find_arrivals
from usage_platform.deliveries.erasure import erase, finish_erasure
from usage_platform.deliveries.expiry import drop_expired_rows
from usage_platform.deliveries.identifiers import delivery_id, digests
from usage_platform.deliveries.large_files import Read, ReadAhead
from usage_platform.deliveries.recovery import drop_recovered
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.deliveries.small_files import read_small, take_together
from usage_platform.pipeline.plan import require_same_timezone, source_settings
from usage_platform.sources.discovery import still_there
from usage_platform.sources.json import parsed_copy
from usage_platform.sources.reading import ROW
from usage_platform.store import Store, members
from usage_platform.store.files import scratch_folder
from usage_platform.store.manifest import Delivery
from usage_platform.store.state import SeenFile, State


@dataclass
class Receipt:
    """What one intake did, by delivery name."""

    # Rows taken in.
    taken: dict[str, int] = field(default_factory=dict)
    # Their bytes were taken in before, or withdrawn.
    repeated: list[str] = field(default_factory=list)
    # Read again, because the archive had lost rows of them.
    restored: list[str] = field(default_factory=list)
    still_written: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)


def take_in(
    store: Store, notify: Callable[[str], None], paths: Sequence[str] = (), settle_seconds: float = 0
) -> Receipt:
    """Archives what is new in `paths`, or else in every source, and brings `rejected` up to date.

    An unreadable file in a folder is reported and holds back no other. If it was named, nothing is taken in.
    """
    with store.lock(notify):
        state = store.state.read()
        require_same_timezone(store.config, state)
        before, intake = state.model_dump(), Intake(store, state, settle_seconds)
        try:
            if not store.may_lack_archive and (lost := store.archive.take_inventory(state).lost):
                intake.restore(lost, paths)
                store.require_whole(state, store.archive.take_inventory(state).lost)
                versions.apply_all(store, state, intake.receipt.restored)
            finish_erasure(store, state)
            intake.take_all(find_arrivals(store.config, state, paths))
            _forget_removed_files(store, state)
            drop_expired_rows(store, state)
            state.apply_rewritten(store.config)
            batches.pack(store, state)
            if state.model_dump() != before:
                store.commit(state)
            judge_rejections(store, state)
        finally:
            store.clear_staging()
            store.archive.sweep(store.state.read())
    return intake.receipt


class Intake:
    """Adds deliveries to the archive and to a state, which the caller commits."""

    def __init__(self, store: Store, state: State, settle_seconds: float = 0) -> None:
        self._store, self._state, self._settle_seconds = store, state, settle_seconds
        self.receipt = Receipt()
        self._damaged = {key for key, delivery in state.deliveries.items() if delivery.is_incomplete}
        self._is_restoring = False

    def restore(self, damaged: Collection[str], paths: Sequence[str] = ()) -> None:
        """Reads those of the damaged deliveries again whose files are still there, and takes nothing new."""
        self._damaged |= set(damaged)
        arrivals = find_arrivals(self._store.config, self._state, paths, again=self._damaged)
        for key in [key for key in damaged if self._state.deliveries[key].files]:
            self._restore_batch(key, arrivals)
        self._is_restoring = True
        for arrival in arrivals:
            self._take(arrival)
        self._is_restoring = False

    def take_all(self, arrivals: Sequence[Arrival]) -> None:
        small = [
            each
            for each in arrivals
            if isinstance(each, FileArrival) and each.size <= batches.SMALL_BYTES and self._is_settled(each)
        ]
        taken = take_together(self._store, self._state, small) if len(small) >= batches.LEAST_FILES else {}
        self.receipt.taken |= taken
        left = [each for each in arrivals if each.name not in taken]
        with closing(ReadAhead(self._store, self._large_and_new(left))) as ahead:
            for arrival in left:
                with ahead.of(arrival.name) as reading:
                    self._take(arrival, reading)

    def _large_and_new(self, arrivals: Sequence[Arrival]) -> list[FileArrival]:
        """The local files that are like no known one in name or size. Others may need no reading."""
        known = self._state.deliveries.values()
        names, sizes = {each.name for each in known}, {each.size for each in known}
        return [
            each
            for each in arrivals
            if isinstance(each, FileArrival)
            and each.size > batches.SMALL_BYTES
            and not (is_address(each.location) or each.name in names or each.size in sizes)
            and self._is_settled(each)
        ]

    def _is_settled(self, arrival: FileArrival) -> bool:
        return arrival.is_settled(self._settle_seconds)

    def _restore_batch(self, key: str, arrivals: Sequence[Arrival]) -> None:
        """Takes a batch's files in anew, if every one of them is there as it was."""
        batch = self._state.deliveries[key]
        ids = dict(members.decode(batch.files or "").select("name", "id").rows())
        own = [each for each in arrivals if isinstance(each, FileArrival) and each.name in ids]
        with scratch_folder(self._store.root) as scratch:
            found = {each.name: read_small(each, scratch) for each in own if self._is_settled(each)}
        if not batch.is_incomplete and {name: read and read[0] for name, read in found.items()} == ids:
            self._state.remove(key)
            self.take_all([replace(each, source=batch.source) for each in own])
            self.receipt.restored += [name for name in ids if self.receipt.taken.pop(name, None) is not None]

    def _take(self, arrival: Arrival, reading: Future[Read] | None = None) -> None:
        try:
            with scratch_folder(self._store.root) as scratch:
                if isinstance(arrival, PartitionArrival):
                    self._take_partition(arrival, scratch)
                elif not (self._is_settled(arrival) and self._take_file(arrival, scratch, reading)):
                    self.receipt.still_written += [] if self._is_restoring else [arrival.name]
        except InputError as error:
            if isinstance(arrival, FileArrival) and arrival.is_named:
                raise
            if isinstance(arrival, FileArrival) and not isinstance(error, AccessError):
                self._state.files[arrival.name] = SeenFile(
                    size=arrival.size,
                    modified=arrival.modified,
                    problem=str(error),
                    source_settings=source_settings(arrival.source),
                )
            self.receipt.unreadable[arrival.name] = str(error)

    def _take_file(self, arrival: FileArrival, scratch: Path, reading: Future[Read] | None) -> bool:
        """Returns False if the file changed or went away while it was read."""
        state = self._state
        try:
            file = arrival.local_copy(scratch)
            if self._is_in_batch(arrival, file):
                return True
            latest = versions.latest_version(state, arrival.name)
            old_size = (latest and state.deliveries[latest].size) or 0
            read = reading.result() if reading and not latest else None
            found = (read.digest, "") if read else digests(file, old_size)
            key, start = (delivery_id(digest, arrival) for digest in found)
            # Not the listing's: a bucket may have been given a new version since, or may unpack the file.
            size = file.stat().st_size
        except FileNotFoundError:
            return False
        except PermissionError as error:
            raise AccessError(f"{arrival.name} may not be read. Give this user read permission.") from error
        is_withdrawn = key in state.withdrawn and not arrival.is_named
        earlier = key if key in state.deliveries else latest if start == latest and not is_withdrawn else None
        is_mend = earlier is not None and self._needs_mending(earlier)
        if self._is_restoring and not is_mend:
            return True
        if not is_mend and (key in state.deliveries or is_withdrawn):
            self._take_repeated(key, arrival.name)
        else:
            delivery = self._describe(key, arrival)
            if read and key not in state.deliveries:
                parts, split = read.parts, read.split
            else:
                parts, zone = scratch / "parts", self._store.config.timezone
                split = sources.split_file(file, delivery.source, zone, parts, name=delivery.name)
            if isinstance(split, InputError):
                raise split
            if arrival.has_changed():
                return False
            delivery.reading, delivery.size, rows = split.reading, size, split.rows
            delivery.properties = split.properties
            if earlier:
                delivery.lineage, delivery.first_row = state.lineage_of(earlier), 0
                # Rows that the whole file now shows to be written another way are taken again.
                if not is_mend and split.reading == state.deliveries[earlier].reading:
                    delivery.first_row = self._first_new_row(earlier, _ends_a_line(file, old_size))
                    rows = _keep_from_row(parts, rows, delivery.first_row)
            self._admit(key, delivery, parts, rows, restores=earlier if is_mend else None)
        state.files[arrival.name] = SeenFile(size=arrival.size, modified=arrival.modified, delivery=key)
        return True

    def _is_in_batch(self, arrival: FileArrival, file: Path) -> bool:
        """Skips a file whose bytes a batch holds. If it holds an earlier version, that is unpacked."""
        state, packed = self._state, members.all_members(self._state)
        is_small = packed.height > 0 and arrival.size <= batches.SMALL_BYTES
        key = delivery_id(digests(file, 0)[0], arrival) if is_small else ""
        packed = packed.filter((pl.col("id") == key) | (pl.col("name") == arrival.name))
        if packed.is_empty() or self._is_restoring:
            return not packed.is_empty()
        # Nobody knows which of a batch's files a lost part held rows of, so each may be given again.
        batch = next(iter(packed.filter(id=key)["batch"]), None)
        if batch and not (arrival.is_named and state.deliveries[batch].is_incomplete):
            self.receipt.repeated.append(arrival.name)
            state.files[arrival.name] = SeenFile(size=arrival.size, modified=arrival.modified, delivery=key)
            return True
        batches.unpack(self._store, state, packed["id"].to_list())
        self._damaged |= {each for each in packed["id"] if state.deliveries[each].is_incomplete}
        return False

    def _take_partition(self, arrival: PartitionArrival, scratch: Path) -> None:
        from usage_platform.store.bigquery.source import SourceTable

        store, state, key = self._store, self._state, arrival.delivery_id
        if self._is_restoring and key not in self._damaged:
            return
        download, parts = scratch / "download", scratch / "parts"
        download.mkdir()
        parts.mkdir()
        files = SourceTable(arrival.source, store.config).download(arrival.name, download)
        delivery, latest = self._describe(key, arrival), versions.latest_version(state, arrival.name)
        split = sources.split_parts(files, delivery.source, store.config.timezone, parts, name=arrival.name)
        delivery.reading, delivery.lineage, delivery.first_row = split.reading, fingerprint(arrival.name), 0
        delivery.properties = split.properties
        if latest:
            delivery.lineage = state.lineage_of(latest)
        self._admit(key, delivery, parts, split.rows, restores=key if key in self._damaged else None)
        if latest and latest != key and versions.holds_all_of(store, state, key, latest):
            state.remove(latest)

    def _take_repeated(self, key: str, name: str) -> None:
        """Skips known bytes, unless they take a file back to an earlier version."""
        state, latest = self._state, versions.latest_version(self._state, name)
        is_earlier_version = key in state.deliveries and state.deliveries[key].name == name
        if is_earlier_version and latest and state.lineage_of(latest) != state.lineage_of(key):
            state.deliveries[key].received = datetime.now(UTC)
            versions.apply_all(self._store, state, [name])
        else:
            self.receipt.repeated.append(name)

    def _describe(self, key: str, arrival: Arrival) -> Delivery:
        """A delivery without rows yet. One that is read again keeps its name, settings and place in time."""
        known = self._state.deliveries.get(key)
        return Delivery(
            name=known.name if known else arrival.name,
            source=known.source if known else arrival.source.model_copy(update={"path": None, "table": None}),
            received=known.received if known else datetime.now(UTC),
            reading={},
            parts={},
        )

    def _admit(
        self, key: str, delivery: Delivery, files: Path, rows: dict[str, int], restores: str | None
    ) -> None:
        store, state = self._store, self._state
        delivery.parts = store.archive.deposit(key, files, rows)
        try:
            erase(store, state, key, delivery)
        except PastLimitError as error:
            raise InputError(error.cause) from None
        superseded = self._lineage(restores) if restores else []
        for each in superseded:
            state.remove(each)
        state.deliveries[key] = delivery
        state.withdrawn.discard(key)
        state.timezone = store.config.timezone
        if restores:
            drop_recovered(store, state, key, superseded)
            self._damaged -= set(superseded)
            self.receipt.restored.append(delivery.name)
            if not self._is_restoring:
                versions.apply_all(store, state, [delivery.name])
        else:
            versions.apply_newest(store, state, delivery.name)
            self.receipt.taken[delivery.name] = sum(rows.values())

    def _lineage(self, key: str) -> list[str]:
        found = versions.lineages(self._state, self._state.deliveries[key].name)
        return versions.versions_in(self._state, next(each for each in found if key in each))

    def _needs_mending(self, key: str) -> bool:
        """Whether the file of this version holds rows that the archive has lost."""
        lineage = self._lineage(key) if self._damaged else []
        return key in lineage[-1:] and not self._damaged.isdisjoint(lineage)

    def _first_new_row(self, earlier: str, is_last_row_whole: bool) -> int:
        last = versions.last_row(self._store, self._state, earlier)
        if last is None:
            return self._state.deliveries[earlier].first_row or 1
        return last + is_last_row_whole


def _ends_a_line(file: Path, size: int) -> bool:
    with file.open("rb") as stream:
        stream.seek(max(size - 1, 0))
        return stream.read(1) == b"\n"


def _keep_from_row(parts: Path, rows: dict[str, int], first_row: int) -> dict[str, int]:
    """Cuts the rows before `first_row` out of a folder of parts, and returns how many each has left."""
    left = {}
    for part, count in rows.items():
        file = parts / f"{part}.parquet"
        archived = parsed_copy.without(pl.scan_parquet(file, glob=False, hive_partitioning=False))
        new = archived.filter(pl.col(ROW) >= first_row)
        left[part] = new.select(pl.len()).collect().item()
        if 0 < left[part] < count:
            new.sink_parquet(cut := file.with_suffix(".cut"), compression_level=1, statistics=False)
            cut.replace(file)
    return {part: count for part, count in left.items() if count}


def _forget_removed_files(store: Store, state: State) -> None:
    for name in state.problems.keys() - still_there(state.problems, store.config):
        del state.files[name]

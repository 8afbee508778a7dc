"""Finds the files and table partitions that are new or changed, without reading any."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import polars as pl

from usage_platform.config import Config
from usage_platform.config.source import Source
from usage_platform.core import buckets
from usage_platform.core.errors import ConfigError, SourceError, UsageError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.paths import AnyPath, is_address, locate, spelled
from usage_platform.pipeline.plan import source_settings
from usage_platform.sources.discovery import FoundFile, list_source
from usage_platform.store import members
from usage_platform.store.state import State


@dataclass(frozen=True)
class FileArrival:
    name: str
    source: Source
    location: str
    size: int
    modified: float
    # Named by the user, rather than found in a folder.
    is_named: bool = False

    def is_settled(self, seconds: float) -> bool:
        return abs(time.time() - self.modified) >= seconds

    def local_copy(self, scratch: Path) -> Path:
        """The file on this machine, under a name that polars and Arrow can open."""
        copy = scratch / "download"
        if is_address(self.location):
            buckets.download(buckets.open_address(self.location), copy)
        elif self.location.isprintable():
            return Path(self.location)
        else:
            copy.symlink_to(Path(self.location).absolute())
        return copy

    def has_changed(self) -> bool:
        """Whether it was written to since it was listed. An object in a bucket is only ever replaced."""
        if is_address(self.location):
            return False
        try:
            info = Path(self.location).stat()
        except FileNotFoundError:
            return True
        return (info.st_size, info.st_mtime) != (self.size, self.modified)


@dataclass(frozen=True)
class PartitionArrival:
    name: str
    source: Source
    version: str

    @property
    def delivery_id(self) -> str:
        return fingerprint(self.name, self.version)


Arrival = FileArrival | PartitionArrival


def find_arrivals(
    config: Config, state: State, paths: Sequence[str] = (), again: Collection[str] = ()
) -> list[Arrival]:
    """What `paths`, or else every source, holds that the store has not seen, or needs `again`.

    Without `again`, a source whose path does not exist is an error, unless it has delivered before.
    """
    incomplete = [key for key, delivery in state.deliveries.items() if delivery.is_incomplete]
    wanted = {state.lineage_of(key) for key in (*again, *incomplete) if key in state.deliveries}
    needed = {key for key in state.deliveries if state.lineage_of(key) in wanted} if wanted else set()
    arrivals: list[Arrival] = []
    for location in paths:
        listing = list_source(location)
        files = _by_name(config, listing.files)
        if not files and not listing.exists:
            raise UsageError(f"{location} does not exist. Name a file, a folder or a glob of hits.")
        arrivals += _describe(files, _sources_of(config, files), listing.is_file)
    if not paths:
        files, sources, absent = _in_sources(config)
        for location in () if again else absent:
            _require_path(config, state, location)
        for source in config.sources:
            if source.table:
                arrivals += _changed_partitions(config, state, source, needed)
        arrivals += _describe(files, sources, is_named=False)
    packed = _unchanged_in_batches(state, arrivals, again)
    return [
        each
        for each in arrivals
        if isinstance(each, PartitionArrival) or (each.name not in packed and _is_news(each, state, needed))
    ]


def name_of(config: Config, path: AnyPath | Path | str) -> str:
    """A file's name in the store: relative to the project, so that the project can move."""
    if is_address(str(path)):
        return str(path)
    whole, project = Path(str(path)).resolve(), config.directory.resolve()
    return spelled((whole.relative_to(project) if whole.is_relative_to(project) else whole).as_posix())


def _by_name(config: Config, files: Iterable[FoundFile]) -> dict[str, FoundFile]:
    """Names the files, without the project's own, which `run .` must not take for hits."""
    store = name_of(config, config.store.path).rstrip("/") + "/"
    settings = config.file and name_of(config, config.file)
    named = {name_of(config, file.location): file for file in files}
    return {name: file for name, file in named.items() if not name.startswith(store) and name != settings}


def _in_sources(config: Config) -> tuple[dict[str, FoundFile], dict[str, Source], list[str]]:
    """Every source's files, the source of each, and the paths at which there is nothing.

    Where paths overlap, the longest has the file.
    """
    files: dict[str, FoundFile] = {}
    sources: dict[str, Source] = {}
    absent = []
    for source in sorted(config.sources, key=lambda source: len(source.path or "")):
        if source.path and not source.table:
            listing = list_source(source.path)
            found = _by_name(config, listing.files)
            files |= found
            sources |= dict.fromkeys(found, source)
            absent += [] if found or listing.exists else [source.path]
    return files, sources, absent


def _require_path(config: Config, state: State, location: str) -> None:
    """Refuses a mistyped path, which would pass for a source that has nothing new."""
    path = locate(location)
    name = name_of(config, path)
    seen = (
        *state.files,
        *(each for delivery in state.deliveries.values() for each in members.file_names(delivery)),
    )
    if any(each.startswith(f"{name}/") or each == name or fnmatch(each, name) for each in seen):
        return
    # A glob may wait for the first file in an empty folder. So may a bucket's folder, which that file makes.
    if is_address(location) or set(path.name) & set("*?["):
        # A role may be limited to the source's own folder.
        with suppress(SourceError):
            around = list_source(str(path.parent))
            if (around.exists or is_address(location)) and not _by_name(config, around.files):
                return
    raise ConfigError(
        f"source.path is {location}, which does not exist or matches no file. Correct or create it."
    )


def _describe(
    files: Mapping[str, FoundFile], sources: Mapping[str, Source], is_named: bool
) -> list[FileArrival]:
    return [
        FileArrival(name, sources[name], file.location, file.size, file.modified, is_named)
        for name, file in files.items()
    ]


def _unchanged_in_batches(state: State, arrivals: Sequence[Arrival], again: Collection[str]) -> set[str]:
    files = [
        (each.name, each.size, each.modified)
        for each in arrivals
        if isinstance(each, FileArrival) and not each.is_named
    ]
    if not files or not any(delivery.files for delivery in state.deliveries.values()):
        return set()
    listed = pl.DataFrame(
        files, {name: members.SCHEMA[name] for name in ("name", "size", "modified")}, orient="row"
    )
    packed = members.all_members(state).filter(~pl.col("batch").is_in(list(again)))
    return set(listed.join(packed, on=listed.columns, how="semi")["name"])


def _is_news(arrival: FileArrival, state: State, needed: Collection[str]) -> bool:
    seen = state.files.get(arrival.name)
    if seen is None or (seen.size, seen.modified) != (arrival.size, arrival.modified):
        return True
    if seen.problem is not None:
        return arrival.is_named or seen.source_settings != source_settings(arrival.source)
    return seen.delivery in needed or (arrival.is_named and seen.delivery not in state.deliveries)


def _sources_of(config: Config, names: Collection[str]) -> dict[str, Source]:
    if len(config.sources) == 1:
        return dict.fromkeys(names, config.sources[0])
    _, sources, _ = _in_sources(config)
    if stray := next((name for name in names if name not in sources), None):
        raise UsageError(
            f"There are several sources, and {stray} lies under the path of none of them. "
            "Put it under its source's path, or run without naming files."
        )
    return sources


def _changed_partitions(
    config: Config, state: State, source: Source, needed: set[str]
) -> list[PartitionArrival]:
    from usage_platform.store.bigquery.source import SourceTable

    listed = (
        PartitionArrival(name, source, version)
        for name, version in SourceTable(source, config).versions().items()
    )
    known = (state.deliveries.keys() | state.withdrawn) - needed
    return [each for each in listed if each.delivery_id not in known]

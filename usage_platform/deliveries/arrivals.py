"""Finds the files and table partitions that are new or changed, without reading any."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from upath import UPath

from usage_platform.config import Config
from usage_platform.config.source import Source
from usage_platform.core.errors import ConfigError, UsageError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.paths import is_local, locate, spelled
from usage_platform.pipeline.plan import source_settings
from usage_platform.sources import find_files
from usage_platform.store.state import State


@dataclass(frozen=True)
class FileArrival:
    name: str
    source: Source
    path: UPath
    size: int
    modified: float
    # Named by the user, rather than found in a folder.
    is_named: bool = False

    def is_settled(self, seconds: float) -> bool:
        return abs(time.time() - self.modified) >= seconds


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
        files = _list(config, location)
        if not files and not locate(location).exists():
            raise UsageError(f"{location} does not exist. Name a file, a folder or a glob of hits.")
        arrivals += _describe(files, _sources_of(config, files), is_named=locate(location).is_file())
    if not paths:
        files, sources = _in_sources(config)
        for source in config.sources:
            if source.table:
                arrivals += _changed_partitions(config, state, source, needed)
            elif source not in sources.values() and not again:
                _require_path(config, state, str(source.path))
        arrivals += _describe(files, sources, is_named=False)
    return [each for each in arrivals if isinstance(each, PartitionArrival) or _is_news(each, state, needed)]


def name_of(config: Config, path: UPath | Path) -> str:
    """A file's name in the store: relative to the project, so that the project can move."""
    if isinstance(path, UPath) and not is_local(path):
        return str(path)
    whole, project = Path(str(path)).resolve(), config.directory.resolve()
    return spelled((whole.relative_to(project) if whole.is_relative_to(project) else whole).as_posix())


def stat(path: UPath) -> tuple[int, float]:
    info = path.stat()
    return info.st_size, info.st_mtime


def _list(config: Config, location: str) -> dict[str, UPath]:
    """The files by name. `run .` must not take the project's own files for hits."""
    store = name_of(config, locate(config.store.path)) + "/"
    settings = config.file and name_of(config, config.file)
    files = {name_of(config, path): path for path in find_files(location)}
    return {name: path for name, path in files.items() if not name.startswith(store) and name != settings}


def _in_sources(config: Config) -> tuple[dict[str, UPath], dict[str, Source]]:
    """Every source's files, and the source of each. Where paths overlap, the longest has the file."""
    files: dict[str, UPath] = {}
    sources: dict[str, Source] = {}
    for source in sorted(config.sources, key=lambda source: len(source.path or "")):
        if source.path and not source.table:
            found = _list(config, source.path)
            files |= found
            sources |= dict.fromkeys(found, source)
    return files, sources


def _require_path(config: Config, state: State, location: str) -> None:
    """Refuses a mistyped path, which would pass for a source that has nothing new."""
    path = locate(location)
    name = name_of(config, path)
    seen = (*state.files, *(delivery.name for delivery in state.deliveries.values()))
    if path.exists() or any(
        each.startswith(f"{name}/") or each == name or fnmatch(each, name) for each in seen
    ):
        return
    # A glob may wait for the first file in an empty folder.
    if not (set(path.name) & set("*?[") and path.parent.exists() and not _list(config, str(path.parent))):
        raise ConfigError(
            f"source.path is {location}, which does not exist or matches no file. Correct or create it."
        )


def _describe(files: Mapping[str, UPath], sources: Mapping[str, Source], is_named: bool) -> list[FileArrival]:
    arrivals = []
    for name, path in files.items():
        with suppress(FileNotFoundError):
            arrivals.append(FileArrival(name, sources[name], path, *stat(path), is_named))
    return arrivals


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
    _, sources = _in_sources(config)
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

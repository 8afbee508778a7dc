"""Finds the files that a source's `path` names, with their sizes and times, in one listing."""

import glob
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from usage_platform.config import Config
from usage_platform.core import buckets
from usage_platform.core.errors import SourceError
from usage_platform.core.paths import AnyPath, is_address, locate, locate_spelled

# Hidden files, writers' markers and scratch folders, office lock files, and downloads in progress.
_SKIPPED = re.compile(
    r"^(\.|_[^=]*$|~\$)|(\.(tmp|temp|part|partial|filepart|crdownload|download|inprogress|gstmp|swp|crc|lock)"
    r"|\._copying_|~|_\$folder\$)$|^(thumbs\.db|desktop\.ini|lost\+found)$",
    re.IGNORECASE,
)


@dataclass(frozen=True, order=True)
class FoundFile:
    # A local path, or an address in a bucket.
    location: str
    size: int
    modified: float

    def __str__(self) -> str:
        return self.location

    @property
    def path(self) -> AnyPath:
        return locate(self.location)


class Listing(NamedTuple):
    # The finished files, sorted.
    files: list[FoundFile]
    # Whether anything has the very name that was asked for, if only an empty folder.
    exists: bool
    is_file: bool


def list_source(location: str) -> Listing:
    """What lies at a path, below a folder or matches a glob. A place that may not be listed is an error."""
    return _list_bucket(location) if is_address(location) else _list_local(Path(location))


def find_files(location: str) -> list[FoundFile]:
    return list_source(location).files


def still_there(names: Collection[str], config: Config) -> set[str]:
    """Those of the store's file names whose files still exist. In buckets, only the sources' files count."""
    remote = {name for name in names if is_address(name)}
    found = {name for name in set(names) - remote if locate_spelled(name, config.directory).exists()}
    for source in config.sources if remote else ():
        if source.path and is_address(source.path):
            found |= remote & {file.location for file in find_files(source.path)}
    return found


def _list_bucket(location: str) -> Listing:
    from fsspec.utils import glob_translate

    path = buckets.open_address(location)
    name = path.path.rstrip("/")
    fixed = re.split(r"[*?[]", name, maxsplit=1)[0]
    folder, _, start = (name, "", "") if fixed == name else fixed.rpartition("/")
    objects = buckets.list_objects(buckets.open_address(f"{path.protocol}://{folder}"), "source.path", start)

    def found(key: str) -> FoundFile:
        return FoundFile(f"{path.protocol}://{key}", *objects[key])

    if name in objects:
        return Listing([found(name)], exists=True, is_file=True)
    # A folder may have a name such as `data [old]`, so the pattern starts below the deepest that exists.
    base = name
    while base != folder and not any(key.startswith(f"{base}/") for key in objects):
        base = base.rpartition("/")[0]
    rest = name[len(base) + 1 :]
    pattern = re.compile(f"{glob_translate(rest)}|{glob_translate(f'{rest}/**')}" if rest else "")
    inside = {key: key[len(base) + 1 :] for key in objects if key.startswith(f"{base}/")}
    exists = not rest and (bool(inside) or "/" not in name)
    keys = (
        key
        for key, below in inside.items()
        if pattern.match(below) and not key.endswith("/") and _is_finished(below.split("/"))
    )
    return Listing(sorted(map(found, keys)), exists, is_file=False)


def _list_local(path: Path) -> Listing:
    with _explained():
        if path.exists() or not glob.has_magic(str(path)):
            return Listing(sorted(set(_files_below(path))), path.exists(), path.is_file())
        # A project's own folder may have a name such as `data [old]`.
        base = next((parent for parent in path.parents if parent.exists()), path.parent)
        if base.is_dir():
            # `glob` takes a folder that it may not read for an empty one.
            os.scandir(base).close()
        pattern = path.relative_to(base).as_posix()
        matches = (each for each in base.glob(pattern) if _is_finished(each.relative_to(base).parts))
        files = {file for match in matches for file in _files_below(match)}
        return Listing(sorted(files), exists=False, is_file=False)


def _files_below(path: Path, above: tuple[Path, ...] = ()) -> Iterator[FoundFile]:
    # Files come and go while they are listed, and a link may lead nowhere.
    with suppress(FileNotFoundError):
        if not path.exists():
            return
        info = path.stat()
        if S_ISREG(info.st_mode):
            yield FoundFile(str(path), info.st_size, info.st_mtime)
        # A link to a folder above would never end.
        elif S_ISDIR(info.st_mode) and not any(each.is_relative_to(path.resolve()) for each in above):
            above = (*above, path.resolve())
            for entry in path.iterdir():
                if _is_finished([entry.name]):
                    yield from _files_below(entry, above)


def _is_finished(parts: Collection[str]) -> bool:
    return not any(map(_SKIPPED.search, parts))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise SourceError(f"{error.filename} may not be read. Give this user read permission.") from None

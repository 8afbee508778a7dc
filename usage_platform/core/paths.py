"""Paths that may be local or in a bucket."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Union

from usage_platform.core import buckets

if TYPE_CHECKING:
    from upath import UPath

# Importing upath and fsspec would add a tenth to a short command, so local paths do without them.
AnyPath = Union[Path, "UPath"]


def is_address(location: str) -> bool:
    """Whether it names a place in a bucket."""
    return re.match(r"\w+://", location) is not None


def locate(location: str) -> AnyPath:
    return buckets.open_address(location) if is_address(location) else Path(location)


def is_local(path: AnyPath) -> bool:
    return isinstance(path, Path)


def spelled(path: str) -> str:
    """A path as valid text, in which a byte that is not UTF-8 stands as `\\xe9`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def locate_spelled(name: str, directory: Path) -> AnyPath:
    """The file that `spelled` named, relative to a folder."""
    raw = re.sub(rb"\\x([89a-f][0-9a-f])", lambda found: bytes.fromhex(found[1].decode()), name.encode())
    return locate(name if is_address(name) else str(directory / os.fsdecode(raw)))


def make_folder(folder: AnyPath) -> None:
    """Makes a local folder. A bucket has none, and the attempt would try to create the bucket."""
    if is_local(folder):
        folder.mkdir(parents=True, exist_ok=True)


def write_atomically(file: AnyPath, content: bytes) -> None:
    """Replaces a file in one step, and through to the disk."""
    if not isinstance(file, Path):
        file.write_bytes(content)
        return
    draft = Path(f"{file}.new")
    with draft.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)


def copy_file(source: AnyPath, target: AnyPath) -> None:
    make_folder(target.parent)
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer)


def move_file(source: AnyPath, target: AnyPath) -> None:
    """Moves a file within one file system or bucket."""
    make_folder(target.parent)
    if isinstance(source, Path):
        source.replace(str(target))
    else:
        source.fs.mv(source.path, str(target))


def list_files(folder: AnyPath) -> dict[str, int]:
    """The size of each file below a folder, by its path within it."""
    if isinstance(folder, Path):
        return dict(_sizes_below(str(folder), ""))
    start = folder.path.rstrip("/") + "/"
    found = buckets.list_objects(folder, "store.path")
    return {name.removeprefix(start): size for name, (size, _) in found.items() if not name.endswith("/")}


def _sizes_below(folder: str, prefix: str) -> Iterator[tuple[str, int]]:
    # A writer may delete files while a reader lists them.
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _sizes_below(entry.path, f"{prefix}{entry.name}/")
            else:
                with suppress(FileNotFoundError):
                    yield prefix + entry.name, entry.stat().st_size

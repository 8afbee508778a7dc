"""Finds the files that a source's `path` names."""

import glob
import re
from pathlib import Path

from upath import UPath

from usage_platform.core.paths import locate

# Hidden files, writers' markers and scratch folders, office lock files, and downloads in progress.
_SKIPPED = re.compile(
    r"^(\.|_[^=]*$|~\$)|(\.(tmp|temp|part|partial|filepart|crdownload|download|inprogress|gstmp|swp|crc|lock)"
    r"|\._copying_|~|_\$folder\$)$|^(thumbs\.db|desktop\.ini)$",
    re.IGNORECASE,
)


def find_files(location: str) -> list[UPath]:
    """The finished files at a path, below a folder or matching a glob, local or `gs://`, sorted."""
    root = locate(location)
    if root.is_file():
        return [root]
    matches = [root]
    if glob.has_magic(location) and not root.exists():
        # A project's own folder may have a name such as `data [old]`.
        base = next((parent for parent in root.parents if parent.exists()), root.parent)
        matches = list(base.glob("/".join(root.parts[len(base.parts) :])))
        root = base
    found = {file for match in matches for file in _files_below(match)}
    return sorted(
        (file for file in found if not any(map(_SKIPPED.search, file.parts[len(root.parts) :]))), key=str
    )


def _files_below(path: UPath, above: tuple[UPath, ...] = ()) -> list[UPath]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        return []
    if path.protocol not in ("", "file"):
        return [file for file in path.rglob("*") if file.is_file()]
    # `rglob` passes over linked folders without a word. A link to a folder above would never end.
    real = Path(path.path).resolve()
    if any(Path(parent.path).resolve().is_relative_to(real) for parent in above):
        return []
    return [file for entry in path.glob("*") for file in _files_below(entry, (*above, path))]

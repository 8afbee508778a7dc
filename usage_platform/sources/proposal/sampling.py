"""Reads the first rows of some of the files that `init` is given, and sorts them by format."""

import glob
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import gettempdir

import polars as pl

from usage_platform.core import buckets
from usage_platform.core.errors import UsageError
from usage_platform.core.paths import is_address
from usage_platform.sources import containers, limits
from usage_platform.sources.columns import Columns, among
from usage_platform.sources.discovery import FoundFile, find_files
from usage_platform.sources.formats import FORMATS
from usage_platform.sources.proposal.columns import is_header
from usage_platform.sources.reading import LOG_LINE
from usage_platform.sources.split import scratch_for
from usage_platform.sources.survey import recognise

# Of small files more are read, since a large one may have to be fetched and unpacked whole.
_FILES, _SMALL_FILES, _SMALL_BYTES = 8, 64, 2 * limits.MB
_ROWS = 40_000


@dataclass(frozen=True)
class Sample:
    name: str
    format: str
    rows: pl.DataFrame  # as they would be archived


def samples_by_path(locations: Sequence[str], encoding: str, project: Path) -> dict[str, list[Sample]]:
    """For each format among the files, folders and globs: a `source.path`, and samples of its files."""
    samples: dict[str, list[Sample]] = {}
    members: dict[str, list[str]] = {}
    for location in dict.fromkeys(locations):
        files = find_files(location)
        if not files:
            raise UsageError(f"{location} holds no file. Name a file, a folder or a glob of hits.")
        spread = _spread(files, _FILES)
        if all(file.size < _SMALL_BYTES for file in spread):
            spread = _spread(files, _SMALL_FILES)
        most = max(_ROWS // (len(spread) * len(locations)), 500)
        found = [sample for file in spread if (sample := _sample(file, encoding, most)).rows.width]
        formats = sorted({sample.format for sample in found})
        if len(formats) > 1:
            raise UsageError(
                f"{location} mixes {' and '.join(formats)} files. Name a folder or glob for each."
            )
        for form in formats:
            samples[form] = [*samples.get(form, []), *found][: 2 * _SMALL_FILES]
            members.setdefault(form, []).append(location)
    if locations and not samples:
        raise UsageError(f"{locations[0]} is empty. Name a file that holds some hits.")
    return {_one_path(members[form], project): _joined(samples[form]) for form in samples}


def _spread(files: list[FoundFile], most: int) -> list[FoundFile]:
    return files[:: -(-len(files) // most)]


def _joined(samples: list[Sample]) -> list[Sample]:
    """Joins those of one table with the same columns, since reading even a small sample takes a while."""
    alike = defaultdict(list)
    for sample in samples:
        alike[FORMATS[sample.format].table_in(sample.name), *sample.rows.schema.items()].append(sample)
    return [replace(each[0], rows=pl.concat(sample.rows for sample in each)) for each in alike.values()]


def _sample(file: FoundFile, encoding: str, most: int) -> Sample:
    with scratch_for(str(file), Path(gettempdir())) as scratch:
        local = Path(file.location)
        if is_address(file.location):
            buckets.download(buckets.open_address(file.location), local := scratch / "download")
        rows = _first_rows(containers.open_file(local, scratch, encoding, _is_header), most)
        # Parsing holds the rows to the limits, here where the file's name is known.
        names = Columns(rows, among(())).names
        limits.check_columns(len(names))
        return Sample(str(file), "access_log" if LOG_LINE in rows else recognise(names), rows)


def _is_header(names: Sequence[str]) -> bool:
    return is_header(names) or recognise(names) != "native"


def _first_rows(opened: containers.Container, most: int) -> pl.DataFrame:
    batches: list[pl.DataFrame] = []
    for batch in opened.batches():
        batches += [batch.head(most)] if batch.height else []
        if sum(map(len, batches)) >= most:
            break
    if not batches:
        return pl.DataFrame(schema=dict.fromkeys(opened.names or (), pl.String))
    return pl.concat(batches, how="diagonal_relaxed").head(most)


def _one_path(locations: list[str], project: Path) -> str:
    """A source has one path, so files that a shell's `*` listed become a glob again."""
    names = [name if "://" in name else str(Path(name).absolute()) for name in locations]
    path = names[0]
    if len(names) > 1:
        start = _shared_start(names)
        end = _shared_start([name[len(start) :][::-1] for name in names])[::-1]
        # Cut at whole words, so that tomorrow's file matches too.
        wide = f"{start.rstrip('0123456789-')}*{end.lstrip('0123456789-')}"
        named = {str(file) for name in names for file in find_files(name)}
        fits = (each for each in (wide, f"{start}*{end}") if set(map(str, find_files(each))) == named)
        if glob.has_magic(start.rpartition("/")[2]) or not (path := next(fits, "")):
            raise UsageError(
                "A source has one path, and no glob matches just these files. Put them in a folder of their "
                "own and name that, or name one of them and pass the others to `usage-platform run`."
            )
    if "://" in path or not Path(path).is_relative_to(project.parent):
        return path
    return Path(os.path.relpath(path, project)).as_posix()


def _shared_start(names: list[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 (letter by letter is what a glob needs)

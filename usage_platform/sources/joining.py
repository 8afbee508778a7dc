"""Reads many small files as one, since a file costs far more to judge than a few rows do."""

import gzip
import io
import re
import zlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

from usage_platform.config.source import Source
from usage_platform.core.errors import InputError
from usage_platform.sources import text
from usage_platform.sources.hits import to_hits
from usage_platform.sources.limits import MB
from usage_platform.sources.reading import FILE_STRIDE, ROW, UNDATED
from usage_platform.sources.split import Split, split_file
from usage_platform.sources.survey import Survey

_MOST_UNPACKED_BYTES = 8 * MB
_NO_VERDICTS = pl.DataFrame(schema={"file": pl.Int64, "is_hit": pl.Boolean, "is_odd": pl.Boolean})
_CLOCK = re.compile(rb"\d:\d\d:\d\d")


@dataclass(frozen=True)
class SmallFile:
    """A file's rows, in a form that can be put after those of another of its `kind`."""

    kind: Hashable
    header: bytes
    rows: bytes | pl.DataFrame

    @property
    def length(self) -> int:
        return self.rows.count(b"\n") if isinstance(self.rows, bytes) else self.rows.height

    @property
    def last_row(self) -> int:
        return self.length + bool(self.header)

    @property
    def size(self) -> int:
        return len(self.rows) if isinstance(self.rows, bytes) else int(self.rows.estimated_size())


@dataclass(frozen=True)
class Joined:
    split: Split
    # How many rows each file has.
    rows: list[int]
    # The places of the files that must be read alone. If there are any, the split is of no use.
    misfits: list[int]


def open_small(content: bytes, source: Source, name: str) -> SmallFile | None:
    """None unless the file plainly holds one row a line, or is Parquet."""
    # A file's name can give its rows columns, or say which of a maker's tables they are.
    naming = (
        Survey(source, "UTC", name).reading.table,
        *(each for each in name.split("/")[:-1] if "=" in each),
    )
    try:
        if content.startswith(b"PAR1"):
            rows = pl.read_parquet(content)
            return SmallFile((naming, str(rows.schema)), b"", rows)
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(_MOST_UNPACKED_BYTES)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, EOFError, zlib.error):
        return None
    content = content.removeprefix(text.BOM)
    is_plain = content.count(b"\r") == content.count(b"\r\n") and b"\0" not in content
    if not (content and is_plain and source.encoding == "utf-8" and len(content) < _MOST_UNPACKED_BYTES):
        return None
    first, _, rest = (content := content.removesuffix(b"\n") + b"\n").partition(b"\n")
    if first.startswith(b'{"') and first.rstrip().endswith(b"}"):
        return SmallFile((naming, "json"), b"", content)
    if first.startswith(b"#"):
        return None
    if _CLOCK.search(first):
        return SmallFile((naming, first.count(b"\t")), b"", content)
    if b"\\" in rest or any(line.count(b'"') % 2 for line in rest.split(b"\n")):
        return None
    return SmallFile((naming, first), first + b"\n", rest)


def split_joined(
    files: Sequence[SmallFile], source: Source, timezone: str, into: Path, *, name: str
) -> Joined:
    """As `split_file`, for files of one kind. A row's number also holds its file's: see FILE_STRIDE."""
    everyone = Joined(Split({}, {}), [], list(range(len(files))))
    joint, has_header = into / "joint", bool(files[0].header)
    if frames := [each.rows for each in files if isinstance(each.rows, pl.DataFrame)]:
        pl.concat(frames, rechunk=True).write_parquet(joint)
    else:
        joint.write_bytes(
            b"".join([files[0].header, *(each.rows for each in files if isinstance(each.rows, bytes))])
        )
    try:
        split = split_file(joint, source, timezone, into, name=name)
    except InputError:
        return everyone
    # How dates, amounts and ids are written is for each file to show by itself.
    if split.reading != asdict(Survey(source, timezone, name).reading):
        return everyone

    lengths = pl.Series([each.length for each in files], dtype=pl.Int64)
    ends = lengths.cum_sum()
    # Judged together, since most of what a few rows cost is the call.
    alike: dict[tuple[str, bool], list[pl.DataFrame]] = defaultdict(list)
    for part in split.rows:
        rows = pl.read_parquet(into / f"{part}.parquet", glob=False, hive_partitioning=False)
        place = rows.get_column(ROW, default=pl.int_range(1, rows.height + 1, eager=True)) - has_header
        file = ends.search_sorted(place).cast(pl.Int64)
        numbers = (file + 1) * FILE_STRIDE + place - (ends - lengths).gather(file) + has_header
        rows = rows.with_columns(numbers.alias(ROW))
        rows.write_parquet(into / f"{part}.parquet", compression_level=1, statistics=False)
        alike[str(rows.schema), part != UNDATED].append(rows)
    verdicts = [
        _judge(pl.concat(parts, rechunk=True), split, is_dated, has_header)
        for (_, is_dated), parts in alike.items()
    ]
    found = (
        pl.concat([_NO_VERDICTS, *verdicts])
        .group_by("file")
        .agg(pl.len(), pl.any("is_hit"), pl.any("is_odd"))
    )
    # A title above the header would come again with each file, as rows that are none.
    is_titled = has_header and found.height > 0 and not _starts_below_header(into, split)
    counts = dict(found.select("file", "len").rows())
    misfits = found.filter(~pl.col("is_hit") | pl.col("is_odd"))["file"].sort().to_list()
    return (
        everyone
        if is_titled
        else Joined(split, [counts.get(place, 0) for place in range(len(files))], misfits)
    )


def _judge(rows: pl.DataFrame, split: Split, is_dated: bool, is_delimited: bool) -> pl.DataFrame:
    """Alone, a file without a hit may be refused, and one with ids like `7.0` may be read as meaning `7`."""
    ids = pl.selectors.matches(r"^(client_id|hit_id|ids\..*)$")
    return to_hits(rows, split.reading, b"").select(
        file=rows[ROW] // FILE_STRIDE - 1,
        is_hit=pl.col("client_id").is_not_null() & is_dated,
        is_odd=pl.any_horizontal(ids.str.ends_with(".0")).fill_null(False) & is_delimited,
    )


def _starts_below_header(folder: Path, split: Split) -> bool:
    scans = (
        pl.scan_parquet(folder / f"{part}.parquet", glob=False, hive_partitioning=False)
        for part in split.rows
    )
    return any(scan.filter(pl.col(ROW) == FILE_STRIDE + 2).head(1).collect().height for scan in scans)

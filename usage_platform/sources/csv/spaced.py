"""Tables whose cells are separated by spaces, one or as many as it takes to line them up."""

import io
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from usage_platform.sources import limits, text

_CELL = r'"(?:[^"]|"")*"|\S+'
# A time is often written with spaces, and without quotes.
_TIME = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4} [0-9]{1,2}:\S+(?: (?:[AP]M|UTC|[+-][0-9]{2}:?[0-9]{2})\b)*"
_OTHER_SEPARATOR = re.compile(r"[,;\t|]")


def as_tab_separated(file: Path, scratch: Path, is_header: Callable[[Sequence[str]], bool]) -> Path:
    """A copy with tabs between the cells, or the file itself if it has any other separator."""
    start = text.head(file, 1 << 18).removeprefix(text.BOM).decode(errors="replace")
    lines = [
        re.sub('"[^"]*"', lambda cell: re.sub(r"\W", "", cell[0]), line)
        for line in islice(io.StringIO(start), 30)
    ]
    lines = [line for line in lines if line.strip()]
    plain = [line.split() for line in lines if not _OTHER_SEPARATOR.search(line)]
    is_usual = any(is_header(_OTHER_SEPARATOR.split(line)) for line in lines if _OTHER_SEPARATOR.search(line))
    header = next(filter(is_header, plain), plain[0] if len(plain) > len(lines) / 2 else [])
    if is_usual or len(header) < 2 or "\0" in start:
        return file

    copy = scratch / "tabs"
    with file.open("rb") as stream, copy.open("wb") as sink:
        while block := stream.read(text.BLOCK_BYTES) + stream.readline(limits.LINE_BYTES + 1):
            # As Latin-1 every byte stays what it is, and is judged with the table.
            rows = pl.Series(block.decode("latin-1").removesuffix("\n").split("\n"))
            cells, with_times = (
                rows.str.extract_all(each.replace(r"\S", r"[^ \t\r]")) for each in (_CELL, f"{_TIME}|{_CELL}")
            )
            cells = cells.zip_with(cells.list.len() <= len(header), with_times)
            sink.write(("\n".join(cells.list.join("\t")) + "\n").encode("latin-1"))
    return copy

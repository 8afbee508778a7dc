"""Tab-separated lines without a header or quotes, whose many columns are mostly empty."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from usage_platform.sources import text
from usage_platform.sources.csv import delimited
from usage_platform.sources.reading import ROW, SEPARATOR


def read(file: Path, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Batches of rows, as `delimited.read` gives. A column is left out until some line has filled it."""
    layout, header = delimited.Layout("\t", "", None, names), "\t".join(names)
    filled: list[str] = []
    is_utf8 = False
    for block, lines in text.blocks_with_lines(file, header):
        content = b"".join((f"{header}\n".encode(), block))
        # A byte outside UTF-8 has been spelled so.
        if not is_utf8 and b"\\" in content and b"\\x" in content:
            delimited.check_utf8(file)
            is_utf8 = True
        rows = _cut_if_all_within(filled, content, lines[header], names)
        if rows is None:
            widths = lines[header].str.count_matches("\t", literal=True) + 1
            is_whole = widths == len(names)
            others = lines.select(ROW, lines[header], widths.alias("width")).filter(~is_whole)
            yield delimited.malformed_rows({n: (line, width) for n, line, width in others.rows()}, layout)
            lines, whole = lines.filter(is_whole), io.BytesIO()
            lines.drop(ROW).write_csv(whole, quote_style="never")
            rows = _cut(names, whole.getvalue(), names)
            filled = [name for name in names if name in filled or rows[name].count()]
        yield rows.select(*filled, lines[ROW], pl.lit("\t").alias(SEPARATOR))


def _cut(wanted: Sequence[str], content: bytes, names: Sequence[str]) -> pl.DataFrame:
    schema = dict.fromkeys(names, pl.String)
    return pl.scan_csv(content, separator="\t", quote_char=None, schema=schema).select(wanted).collect()


def _cut_if_all_within(
    wanted: Sequence[str], content: bytes, lines: pl.Series, names: Sequence[str]
) -> pl.DataFrame | None:
    """The wanted columns, if every line has the full width and fills no other. Polars checks neither.

    A line that is longer than its wanted cells by just the tabs of a full line cannot have more tabs than
    that. If all the lines together have the full count, then none has fewer, or room for another value.
    """
    tabs = len(names) - 1
    found_tabs = np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\t"))
    if not wanted or found_tabs != tabs * (lines.len() + 1):
        return None
    rows = _cut(wanted, content, names)
    cell_bytes = rows.select(pl.sum_horizontal(pl.all().str.len_bytes())).to_series()
    return rows if (cell_bytes + tabs).equals(lines.str.len_bytes()) else None

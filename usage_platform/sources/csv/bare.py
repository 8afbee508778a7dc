"""Tab-separated lines without a header or quotes, whose many columns are mostly empty."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from usage_platform.sources import text
from usage_platform.sources.csv import delimited
from usage_platform.sources.reading import ROW, SEPARATOR

_FILLED = r"[^\s\x1a]"


def read(file: Path, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Batches of rows, as `delimited.read` gives. A column is left out until some line has filled it."""
    layout, header = delimited.Layout("\t", "", None, names), "\t".join(names)
    filled: list[str] = []
    next_row = 1
    for block in delimited.utf8_blocks(file):
        if not block.isascii():
            # Files joined with `cat` have a byte order mark at the start of any line.
            block = block.removeprefix(text.BOM).replace(b"\n" + text.BOM, b"\n")
        content = f"{header}\n".encode() + block
        lines = pl.read_lines(content, name=header).slice(1)
        lines = lines.with_columns((pl.int_range(pl.len()) + next_row).alias(ROW))
        next_row += lines.height
        rows = _cut_if_all_within(filled, content, lines[header], names)
        if rows is None:
            widths = lines[header].str.count_matches("\t", literal=True) + 1
            is_whole, is_filled = widths == len(names), lines[header].str.contains(_FILLED)
            others = lines.with_columns(widths.alias("width")).filter(~is_whole & is_filled)
            yield delimited.malformed_rows({n: (line, width) for line, n, width in others.rows()}, layout)
            lines, whole = lines.filter(is_whole & is_filled), io.BytesIO()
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
    if not wanted or found_tabs != tabs * (lines.len() + 1) or not lines.str.contains(_FILLED).all():
        return None
    rows = _cut(wanted, content, names)
    cell_bytes = rows.select(pl.sum_horizontal(pl.all().str.len_bytes())).to_series()
    return rows if (cell_bytes + tabs).equals(lines.str.len_bytes()) else None

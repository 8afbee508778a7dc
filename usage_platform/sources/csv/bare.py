"""Tab-separated lines without a header or quotes, whose many columns are mostly empty."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from usage_platform.sources import limits, text
from usage_platform.sources.csv import delimited
from usage_platform.sources.reading import ROW, SEPARATOR

# A further column, which is added to every line.
_END = "."


def read(file: Path, names: Sequence[str], on_read: text.OnRead | None = None) -> Iterator[pl.DataFrame]:
    """Batches of rows, as `delimited.read` gives. A column is left out until some line has filled it."""
    layout, header = delimited.Layout("\t", "", None, names), "\t".join(names)
    filled: list[str] = []
    next_row, is_utf8 = 1, False
    for block in text.blocks(file, on_read):
        content = b"".join((f"{header}\n".encode(), block))
        # That is how `blocks` spells a byte outside UTF-8.
        if not is_utf8 and b"\\" in content and b"\\x" in content:
            delimited.check_utf8(file)
            is_utf8 = True
        if (rows := _cut_if_all_within(filled, content, names)) is not None:
            numbers = pl.int_range(next_row, next_row + rows.height, dtype=pl.Int64, eager=True)
            next_row += rows.height
        else:
            lines, next_row = text.lines_in(block, header, next_row)
            widths = lines[header].str.count_matches("\t", literal=True) + 1
            others = lines.with_columns(widths.alias("width")).filter(widths != len(names))
            yield delimited.malformed_rows({n: (line, width) for n, line, width in others.rows()}, layout)
            lines, whole = lines.filter(widths == len(names)), io.BytesIO()
            lines.drop(ROW).write_csv(whole, quote_style="never")
            rows, numbers = _cut(names, whole.getvalue(), names), lines[ROW]
            filled = [name for name in names if name in filled or rows[name].count()]
        yield rows.select(*filled, numbers.alias(ROW), pl.lit("\t").alias(SEPARATOR))


def _cut(wanted: Sequence[str], content: bytes, names: Sequence[str]) -> pl.DataFrame:
    """Polars fills up a short line, and may cut off a long one."""
    schema = dict.fromkeys(names, pl.String)
    rows = pl.scan_csv(content, separator="\t", quote_char=None, schema=schema, truncate_ragged_lines=True)
    return rows.select(wanted).collect()


def _cut_if_all_within(wanted: Sequence[str], content: bytes, names: Sequence[str]) -> pl.DataFrame | None:
    """The wanted columns, if every line is plain, has the full width and fills no other column.

    A line that reaches `_END` is not short. If the cells and the tabs then add up to all the bytes, no line
    is long, and no value was passed over.
    """
    content = content.replace(b"\r\n", b"\n") if b"\r" in content else content
    # A search for one byte is far quicker than one for several.
    has_bom = text.BOM[:1] in content and text.BOM in content
    if not wanted or has_bom or b"\r" in content or not content.endswith(b"\n"):
        return None
    content = content.replace(b"\n", f"\t{_END}\n".encode())
    rows = _cut([*wanted, _END], content, [*names, _END])
    # Each cell has a tab or a line break after it.
    sizes = rows.select(pl.sum_horizontal(pl.all().str.len_bytes()) + len(names) + 1).to_series()
    is_whole = not rows[_END].null_count() and sizes.sum() == len(content) - content.index(b"\n") - 1
    rows = rows.drop(_END)
    return (
        rows
        if is_whole and (sizes <= limits.LINE_BYTES).all() and delimited.has_filled_column(rows)
        else None
    )

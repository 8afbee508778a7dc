"""Cuts CSV and its kin into text columns. DuckDB sniffs the dialect and Arrow reads it."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from usage_platform.sources import limits, text
from usage_platform.sources.limits import Refusal
from usage_platform.sources.reading import FAULT, MALFORMED, RESERVED, ROW, SEPARATOR, UNNAMED
from usage_platform.sources.values.series import all_start_visibly

_SAMPLE_LINES = 100
_TITLE_LINES = 30


@dataclass(frozen=True)
class Layout:
    separator: str
    quote: str
    escape: str | None
    names: Sequence[str]
    skipped_lines: int = 0  # the header, and all above it


def find_layout(file: Path, scratch: Path, is_header: Callable[[Sequence[str]], bool]) -> Layout:
    """The dialect, and the header: the first line that `is_header` accepts, else the first full one."""
    start = text.head(file, limits.LINE_BYTES + 1)
    if len(start) > limits.LINE_BYTES and b"\n" not in start:
        raise limits.line_too_long("line 1")
    if b"\0" in start[:1024].partition(b"\n")[0] or start[:1024].count(b"\0") > 20:
        raise Refusal("it is neither Parquet nor UTF-8 text. If it is text, set source.encoding.")
    sample = [
        line.decode(errors="replace")
        for line in islice(io.BytesIO(start.removeprefix(text.BOM)), _SAMPLE_LINES)
    ]
    limits.check_columns(max(map(sample[0].count, ",;\t|")))
    csv.field_size_limit(limits.LINE_BYTES + 1)

    # A title misleads the sniffer.
    headers = (n for n, line in enumerate(sample[:_TITLE_LINES]) if is_header(re.split(r"[,;\t|]", line)))
    separator, quote, escape = _sniff(sample[next(headers, 0) :], scratch)
    records = csv.reader((line.replace("\r", "") for line in sample), delimiter=separator, quotechar=quote)
    rows = [([cell.strip() for cell in cells], records.line_num) for cells in records]
    rows = [(cells, end) for cells, end in rows if any(cells)] or [([], len(sample))]
    widest = max(sum(map(bool, cells)) for cells, _ in rows)
    full = next((row for row in rows if sum(map(bool, row[0])) > widest / 2), rows[0])
    header, end = next((row for row in rows[:_TITLE_LINES] if is_header(row[0])), full)

    # Some programs end every row, or only the header, with one more separator.
    below = [cells for cells, line in rows if line > end]
    if below and all(len(cells) == len(header) + 1 and not cells[-1] for cells in below):
        header = [*header, ""]
    elif below and not header[-1] and all(len(cells) == len(header) - 1 for cells in below):
        header = header[:-1]
    limits.check_columns(len(header))
    return Layout(separator, quote, escape, _distinct(header), end)


def _sniff(sample: list[str], scratch: Path) -> tuple[str, str, str | None]:
    import duckdb

    file = scratch / "sample.csv"
    file.write_text("".join(line.rstrip("\r\n") + "\n" for line in sample if line.strip()), encoding="utf-8")
    query = """
        SELECT Delimiter, Quote, Escape FROM sniff_csv(
            $file, all_varchar = true, header = false, ignore_errors = true, comment = '',
            max_line_size = $size
        )
    """
    settings = {
        "file": re.sub(r"[*?\[]", r"[\g<0>]", str(file)),
        "size": limits.LINE_BYTES + 2,
    }
    try:
        separator, quote, escape = duckdb.cursor().execute(query, settings).fetchall()[0]
    except duckdb.Error as error:
        # DuckDB's message quotes rows.
        raise Refusal(
            "its separator and quotes fit no CSV dialect. Check its first lines for an open quote."
        ) from error
    # An apostrophe at both ends of one value does not make a quote character: the header must have it too.
    quote = "'" if quote == "'" and sample[0].startswith("'") else '"'
    return separator, quote, escape if escape == "\\" else None


def with_plain_backslashes(file: Path, layout: Layout, scratch: Path) -> Path:
    """Arrow drops every escape character, which would turn `\\N` into `N`. So those in text are doubled."""
    if layout.escape is None:
        return file
    escapes = re.compile(rf"""(\\["'\\\r\n{re.escape(layout.separator)}])|(\\)""".encode())
    copy = scratch / "escaped"
    with file.open("rb") as stream, copy.open("wb") as sink:
        while block := stream.read(limits.MB) + stream.readline(limits.LINE_BYTES + 1):
            sink.write(escapes.sub(rb"\1\2\2", block))
    return copy


def _distinct(header: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell or f"{UNNAMED}{position}"
        while name in names or name in RESERVED:
            name += "_"
        names[name] = None
    return list(names)


def read(file: Path, layout: Layout) -> Iterator[pl.DataFrame]:
    """Batches of rows, numbered as a spreadsheet shows them. Rows of another width are kept as text."""
    malformed: dict[int, tuple[str, int]] = {}
    next_row, quotes_checked = layout.skipped_lines + 1, False

    for batch in _arrow_batches(file, layout, malformed):
        rows = pl.DataFrame(batch)
        # The parser may be ahead of the batch that it hands over.
        end, skipped = next_row + rows.height, {}
        for number in sorted(malformed):
            if number <= end:
                skipped[number] = malformed.pop(number)
                end += 1
        numbers = pl.int_range(next_row, end, dtype=pl.Int64, eager=True)
        numbers = numbers.filter(~numbers.is_in(list(skipped))) if skipped else numbers
        rows = rows.hstack([numbers.alias(ROW)])
        next_row = end
        if not quotes_checked and (
            _has_line_break(batch) or any("\n" in line for line, _ in skipped.values())
        ):
            _check_quotes(file, layout)
            quotes_checked = True
        yield _without_blanks(rows, layout).with_columns(pl.lit(layout.separator).alias(SEPARATOR))
        yield malformed_rows(skipped, layout)
    yield malformed_rows(malformed, layout)


def _arrow_batches(
    file: Path, layout: Layout, malformed: dict[int, tuple[str, int]]
) -> Iterator[pa.RecordBatch]:
    def keep(row: pyarrow.csv.InvalidRow) -> str:
        malformed[row.number + layout.skipped_lines] = (row.text, row.actual_columns)
        return "skip"

    with file.open("rb") as stream:
        offset = sum(map(len, islice(stream, layout.skipped_lines)))
    if offset == file.stat().st_size:
        return
    check_utf8(file)
    with pa.OSFile(str(file)) as stream:
        stream.seek(offset)
        try:
            yield from pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=layout.names, block_size=limits.LINE_BYTES, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    quote_char=layout.quote,
                    escape_char=layout.escape or False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=keep,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(layout.names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            _check_quotes(file, layout)
            raise limits.line_too_long("a row") from None


def check_utf8(file: Path) -> None:
    """Refuses a line that is too long, or is not UTF-8."""
    with file.open("rb") as stream:
        while block := stream.read(limits.MB) + stream.readline(limits.LINE_BYTES + 1):
            if len(block) - block.rfind(b"\n", 0, -1) > limits.LINE_BYTES:
                raise limits.line_too_long(f"line {_line_at(file, stream.tell() - 1):,}")
            try:
                if not block.isascii():
                    block.decode()
            except UnicodeDecodeError as error:
                line = _line_at(file, stream.tell() - len(block) + error.start)
                raise Refusal(
                    f"line {line:,} is not UTF-8 text. Save the file as UTF-8, or set source.encoding "
                    "(Excel on Windows writes cp1252)."
                ) from None


def _line_at(file: Path, offset: int) -> int:
    with file.open("rb") as stream:
        blocks = (stream.read(min(limits.MB, offset - start)) for start in range(0, offset, limits.MB))
        return 1 + sum(block.count(b"\n") for block in blocks)


def _has_line_break(batch: pa.RecordBatch) -> bool:
    return any(
        b"\n" in column.buffers()[2].to_pybytes()
        for column in batch.columns
        if column.null_count < len(column)
    )


def _check_quotes(file: Path, layout: Layout) -> None:
    """Arrow lets a stray quote swallow the rows after it, so a file with line breaks in values is checked."""
    with file.open(encoding="utf-8-sig", newline="") as stream:
        records = csv.reader(
            islice(stream, layout.skipped_lines, None),
            delimiter=layout.separator,
            quotechar=layout.quote,
            escapechar=layout.escape,
            strict=True,
        )
        while True:
            line = records.line_num + 1
            try:
                if (cells := next(records, None)) is None:
                    return
                if records.line_num > line and _are_whole_rows(cells, layout):
                    raise Refusal(
                        f"a quote on line {line + layout.skipped_lines:,} and one on line "
                        f"{records.line_num + layout.skipped_lines:,} join several rows into one. "
                        "Export it with quoted values, in which a quote is written twice."
                    )
            except csv.Error:
                if records.line_num > line:
                    raise Refusal(
                        f"line {line + layout.skipped_lines:,} opens a quote that is never closed, "
                        "which hides the rows after it. Close it, and write a quote within a value twice."
                    ) from None


def _are_whole_rows(cells: list[str], layout: Layout) -> bool:
    """Many programs write tab-separated text without quoting, so two stray quotes can look like a pair."""
    lines = "\t".join(cells).split("\n")
    return layout.separator == "\t" and all(line.count("\t") == len(layout.names) - 1 for line in lines)


def has_filled_column(rows: pl.DataFrame) -> bool:
    """Whether one column plainly shows that no row is blank."""
    return any(map(all_start_visibly, rows))


def _without_blanks(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Drops rows of empty cells, and empty columns without a name."""
    if not has_filled_column(rows.drop(ROW)):
        rows = rows.filter(pl.any_horizontal(pl.nth(range(len(layout.names))).str.contains(r"\S")))
    return rows.drop(c.name for c in rows if c.name.startswith(UNNAMED) and c.null_count() == rows.height)


def malformed_rows(found: dict[int, tuple[str, int]], layout: Layout) -> pl.DataFrame:
    """The rows for lines of another width, from each one's number, text and width."""
    rows = [
        (number, line, f"malformed row: it has {width} columns, not {len(layout.names)}")
        for number, (line, width) in found.items()
        if line.strip(f'{layout.separator}" \t\r\x1a')
    ]
    return pl.DataFrame(rows, {ROW: pl.Int64, MALFORMED: pl.String, FAULT: pl.String}, orient="row")

"""From a file's bytes to UTF-8 lines, within the limits."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow as pa

from usage_platform.sources import limits
from usage_platform.sources.limits import MB, Refusal
from usage_platform.sources.reading import ROW

BOM = b"\xef\xbb\xbf"
BLOCK_BYTES = 8 * MB

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"} | {
    b"BZh%d1AY" % level: "bz2" for level in range(1, 10)
}
_FOREIGN = {
    b"PK\x03\x04": "it is a zip archive or a spreadsheet within an archive. Unpack it, or save it as CSV.",
    b"\xd0\xcf\x11\xe0": "it is a spreadsheet. Save it as CSV.",
    b"\xfd7zXZ": "it is compressed with xz. Unpack it, or use gzip, zstd or bzip2.",
    b"Obj\x01": "it is an Avro file. Export it as Parquet, NDJSON or CSV.",
    b"\xff\xfe": "it is UTF-16 text. Save it as UTF-8, or set source.encoding: utf-16.",
    b"\xfe\xff": "it is UTF-16 text. Save it as UTF-8, or set source.encoding: utf-16.",
}


def head(file: Path, size: int) -> bytes:
    with file.open("rb") as stream:
        return stream.read(size)


def decompressed(file: Path, scratch: Path) -> Path:
    """The file itself, or its content in `scratch` if it is compressed."""
    start = head(file, 8)
    codec = next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)
    if codec is None:
        return file
    packed = file.stat().st_size
    plain = scratch / "decompressed"
    with plain.open("wb") as sink:
        for block in _decompressed_blocks(file, codec):
            limits.check_expansion(sink.tell() + len(block), packed)
            sink.write(block)
    return plain


def _decompressed_blocks(file: Path, codec: str) -> Iterator[bytes]:
    with pa.input_stream(str(file), compression=codec) as stream:
        try:
            yield from iter(lambda: stream.read(MB), b"")
        except OSError as error:
            raise Refusal(f"its {codec} data is cut off or damaged ({error}). Deliver it again.") from error


def as_utf8(file: Path, encoding: str, scratch: Path) -> Path:
    """The file itself, or a copy in `scratch` if it has another encoding or ends lines with a bare CR."""
    start = head(file, 1 << 16)
    if encoding == "utf-8":
        for magic, mend in _FOREIGN.items():
            if start.startswith(magic):
                raise Refusal(mend)
        if b"\n" in start or b"\r" not in start:
            return file
    copy = scratch / "utf8"
    try:
        with file.open(encoding=encoding) as stream, copy.open("w", encoding="utf-8", newline="") as sink:
            shutil.copyfileobj(stream, sink)
    except UnicodeError as error:
        raise Refusal(f"it is not {encoding} text. Set source.encoding to the one that it has.") from error
    return copy


def lines(file: Path, column: str) -> Iterator[pl.DataFrame]:
    """Batches of the lines that are not blank, with their numbers. Bytes outside UTF-8 become `\\xe9`."""
    number = 1
    with file.open("rb") as stream:
        while block := _whole_lines(stream):
            if not block.isascii():
                # Files joined with `cat` have a byte order mark at the start of any line.
                block = block.removeprefix(BOM).replace(b"\n" + BOM, b"\n")
                block = block.decode(errors="backslashreplace").encode()
            # After a line break, polars takes no text such as `x^` for the start of compressed data.
            batch = pl.read_lines(b"\n" + block, name=column, row_index_name=ROW).slice(1)
            batch = batch.with_columns(pl.col(ROW).cast(pl.Int64) + number - 1)
            number += batch.height
            too_long = batch[ROW].filter(batch[column].str.len_bytes() > limits.LINE_BYTES)
            if too_long.len():
                raise limits.line_too_long(f"line {too_long[0]:,}")
            yield batch.filter(batch[column].str.contains(r"[^\s\x1a]"))


def _whole_lines(stream: BinaryIO) -> bytes:
    """Finds the end first, since adding the last line's rest would copy the block."""
    start = stream.tell()
    stream.seek(start + BLOCK_BYTES)
    size = BLOCK_BYTES + len(stream.readline(limits.LINE_BYTES + 1))
    stream.seek(start)
    return stream.read(size)

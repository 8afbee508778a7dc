"""From a file's bytes to UTF-8 lines, within the limits."""

import io
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from usage_platform.sources import limits
from usage_platform.sources.limits import MB, Refusal
from usage_platform.sources.reading import ROW
from usage_platform.sources.values.series import all_start_visibly

BOM = b"\xef\xbb\xbf"
BLOCK_BYTES = 8 * MB
# Is shown a file, a place in it, and the bytes that were just read there.
OnRead = Callable[[Path, int, memoryview], None]
_LF, _CR = b"\n\r"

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


def unpacked_head(file: Path, size: int) -> bytes:
    """The start of a file's content, whether or not it is compressed."""
    with _unpacking(file) as stream:
        return stream.read(size)


def decompressed(file: Path, scratch: Path) -> Path:
    """The file itself, or its content in `scratch` if it is compressed."""
    if _codec(file) is None:
        return file
    plain = scratch / "decompressed"
    with plain.open("wb") as sink:
        for block in _raw_blocks(file):
            sink.write(block.data)
    return plain


def _codec(file: Path) -> str | None:
    start = head(file, 8)
    return next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)


@contextmanager
def _unpacking(file: Path) -> Iterator[io.BufferedReader]:
    codec = _codec(file)
    with io.BufferedReader(pa.input_stream(str(file), codec)) if codec else file.open("rb") as stream:
        try:
            yield stream
        except OSError as error:
            if codec is None:
                raise
            raise Refusal(f"its {codec} data is cut off or damaged ({error}). Deliver it again.") from error


def is_plain(start: bytes, encoding: str) -> bool:
    """Whether content that starts so can be cut into lines as it stands."""
    start = start[: 1 << 16]
    is_utf8 = encoding == "utf-8" and not start.startswith(tuple(_FOREIGN))
    return is_utf8 and (b"\n" in start or b"\r" not in start)


def as_utf8(file: Path, encoding: str, scratch: Path) -> Path:
    """The file itself, or a copy in `scratch` if it has another encoding or ends lines with a bare CR."""
    start = head(file, 1 << 16)
    if is_plain(start, encoding):
        return file
    for magic, mend in _FOREIGN.items():
        if encoding == "utf-8" and start.startswith(magic):
            raise Refusal(mend)
    copy = scratch / "utf8"
    try:
        with file.open(encoding=encoding) as stream, copy.open("w", encoding="utf-8", newline="") as sink:
            shutil.copyfileobj(stream, sink)
    except UnicodeError as error:
        raise Refusal(f"it is not {encoding} text. Set source.encoding to the one that it has.") from error
    return copy


def lines(file: Path, column: str, on_read: OnRead | None = None) -> Iterator[pl.DataFrame]:
    """Batches of the lines that are not blank, with their numbers. The file may be compressed."""
    number = 1
    for block in blocks(file, on_read):
        found, number = lines_in(block, column, number)
        yield found


def lines_in(block: pa.Buffer, column: str, number: int) -> tuple[pl.DataFrame, int]:
    """The `lines` of a block that starts at this line's number, and the number of the line after it."""
    found = _lines_of(block)
    numbers = pl.int_range(number, number + found.len(), dtype=pl.Int64, eager=True)
    if (too_long := numbers.filter(found.str.len_bytes() > limits.LINE_BYTES)).len():
        raise limits.line_too_long(f"line {too_long[0]:,}")
    rows = pl.DataFrame({ROW: numbers, column: found})
    if not all_start_visibly(found):
        # Files joined with `cat` have a byte order mark at the start of any line.
        found = found.str.strip_prefix(BOM.decode()) if found.str.starts_with(BOM.decode()).any() else found
        rows = rows.with_columns(found.alias(column)).filter(found.str.contains(r"[^\s\x1a]"))
    return rows, number + found.len()


def blocks(file: Path, on_read: OnRead | None = None) -> Iterator[pa.Buffer]:
    """A file's content in blocks that end with a line, unless that is too long.

    Bytes outside UTF-8 become `\\xe9`.
    """
    offset, on_read = 0, None if _codec(file) else on_read
    for block in _raw_blocks(file):
        if on_read:
            on_read(file, offset, block.data)
        content, offset = pa.py_buffer(block), offset + block.size
        try:
            _between(np.array([0, block.size]), content).validate(full=True)
        except pa.ArrowInvalid:
            content = pa.py_buffer(block.tobytes().decode(errors="backslashreplace").encode())
        yield content


def _raw_blocks(file: Path) -> Iterator[NDArray[np.uint8]]:
    packed, unpacked = file.stat().st_size, 0
    with _unpacking(file) as stream:
        while stream.peek(1):
            # With room for the rest of the last line, so that adding it copies nothing.
            # Arrow's allocator reuses freed blocks, where numpy's has the system clear new ones.
            block = np.frombuffer(pa.allocate_buffer(BLOCK_BYTES + limits.LINE_BYTES + 1), np.uint8)
            size = stream.readinto(block[:BLOCK_BYTES].data)
            rest = stream.readline(limits.LINE_BYTES + 1)
            block = block[: size + len(rest)]
            block.data[size:] = rest
            unpacked += block.size
            limits.check_expansion(unpacked, packed)
            yield block if size == BLOCK_BYTES else block.copy()


def _lines_of(block: pa.Buffer) -> pl.Series:
    """Without their line breaks. They point into the block, where polars' reader would copy it twice."""
    content = np.frombuffer(block, np.uint8)
    breaks = np.append(np.flatnonzero(content[:-1] == _LF), content.size - (content[-1] == _LF))
    starts = np.append(0, breaks[:-1] + 1)
    ends = breaks - ((content[breaks - 1] == _CR) & (breaks > starts))
    return pl.Series(_between(np.column_stack([starts, ends]).ravel(), block)).gather_every(2)


def _between(offsets: NDArray[np.int64], block: pa.Buffer) -> pa.Array:
    return pa.LargeStringArray.from_buffers(offsets.size - 1, pa.py_buffer(offsets), block)

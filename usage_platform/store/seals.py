"""Seals, which tell stored Parquet files from cut-off or older copies of them without reading them whole."""

import zlib
from collections.abc import Iterable

from usage_platform.core.paths import AnyPath

# A Parquet file ends with the place and size of each compressed column, which any change to a row moves.
_SEALED_BYTES = 1 << 16


def seal_of(files: Iterable[AnyPath]) -> str:
    """The files' total size, and a checksum of their ends."""
    total = checksum = 0
    for file in files:
        with file.open("rb") as stream:
            size = stream.seek(0, 2)
            stream.seek(max(size - _SEALED_BYTES, 0))
            total, checksum = total + size, zlib.crc32(stream.read(), checksum)
    return f"{total}:{checksum:x}"


def size_of(seal: str) -> int:
    return int(seal.partition(":")[0])

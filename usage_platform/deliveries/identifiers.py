"""A file's id as a delivery, which follows from its bytes."""

import hashlib
import os
import re
import sys
from pathlib import Path

from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.hit import FIELDS
from usage_platform.deliveries.arrivals import FileArrival

_BLOCK_BYTES = 1 << 20
_LENGTH = 24


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_LENGTH]


def digests(file: Path, start: int) -> tuple[str, str]:
    """Identifies a file's bytes, and its first `start` bytes."""
    digest = Digest(file)
    of_start = digest.up_to(start)
    return digest.up_to(), of_start


class Digest:
    """Identifies a file's bytes, and reads only those that no other reader has offered."""

    def __init__(self, file: Path) -> None:
        self._file, self._digest, self._size = file, hashlib.sha256(), 0

    def offer(self, file: Path, offset: int, content: memoryview) -> None:
        if (file, offset) == (self._file, self._size):
            self._add(content)
            # Nobody reads these bytes again. The system reuses their cache sooner than it finds new memory.
            if hasattr(os, "posix_fadvise"):
                with file.open("rb", buffering=0) as stream:
                    os.posix_fadvise(stream.fileno(), 0, self._size, os.POSIX_FADV_DONTNEED)

    def up_to(self, size: int = sys.maxsize) -> str:
        with self._file.open("rb") as stream:
            stream.seek(self._size)
            while block := stream.read(min(size - self._size, _BLOCK_BYTES)):
                self._add(block)
        return self._digest.hexdigest()[:_LENGTH]

    def _add(self, content: bytes | memoryview) -> None:
        self._digest.update(content)
        self._size += len(content)


def delivery_id(digest: str, arrival: FileArrival) -> str:
    """Equal bytes are other hits under a folder such as `site_id=shop`, which gives them a field."""
    fields = {*FIELDS, *re.findall(r"[^\s+]+", " ".join(arrival.source.columns.values()).lower())}
    folders = [
        part
        for part in arrival.name.split("/")[:-1]
        if "=" in part and part.partition("=")[0].lower() in fields
    ]
    return fingerprint(digest, folders) if folders else digest

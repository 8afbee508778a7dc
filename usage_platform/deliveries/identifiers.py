"""A file's id as a delivery, which follows from its bytes."""

import hashlib
import re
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
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(min(start - stream.tell(), _BLOCK_BYTES)):
            digest.update(block)
        of_start = digest.hexdigest()
        return hashlib.file_digest(stream, lambda: digest).hexdigest()[:_LENGTH], of_start[:_LENGTH]


def delivery_id(digest: str, arrival: FileArrival) -> str:
    """Equal bytes are other hits under a folder such as `site_id=shop`, which gives them a field."""
    fields = {*FIELDS, *re.findall(r"[^\s+]+", " ".join(arrival.source.columns.values()).lower())}
    folders = [
        part
        for part in arrival.name.split("/")[:-1]
        if "=" in part and part.partition("=")[0].lower() in fields
    ]
    return fingerprint(digest, folders) if folders else digest

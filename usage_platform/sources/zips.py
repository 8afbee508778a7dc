"""The files within a zip archive."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from usage_platform.sources import limits, text
from usage_platform.sources.limits import Refusal

_NO_DATA = re.compile(
    r"(?i)(^|/)(\.[^./]|__MACOSX/|_[^=/]*$|readme|licen[cs]e|thumbs\.db)|/$|\.(md|pdf|html?)$"
)


def is_zip(file: Path) -> bool:
    return text.head(file, 4) in (b"PK\x03\x04", b"PK\x05\x06")


def members(file: Path) -> list[str]:
    """The names of its files of data, sorted."""
    with _opened(file) as archive:
        entries = archive.infolist()
    names = [entry.filename for entry in entries]
    if {"[Content_Types].xml", "mimetype", "Index/Document.iwa"}.intersection(names):
        raise Refusal("it is a spreadsheet. Save it as CSV.")
    if len(set(names)) < len(names):
        raise Refusal("it holds two files of one name. Unpack it, and deliver both.")
    limits.check_expansion(sum(entry.file_size for entry in entries), file.stat().st_size)
    if not (found := sorted(name for name in names if not _NO_DATA.search(name))):
        raise Refusal("it is a zip archive that holds no file of hits.")
    return found


def extract(file: Path, member: str, scratch: Path) -> Path:
    """A copy of one of them in `scratch`, under a name of our own."""
    copy = scratch / "unzipped"
    with _opened(file) as archive, archive.open(member) as stream, copy.open("wb") as sink:
        shutil.copyfileobj(stream, sink)
    return copy


@contextmanager
def blamed(member: str) -> Iterator[None]:
    """Names the file within the archive in a refusal."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"in its file {member!r}, {refusal}") from None


@contextmanager
def _opened(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise Refusal(f"its zip data is cut off or damaged ({error}). Deliver it again.") from error
    except RuntimeError as error:
        raise Refusal("it needs a password or a rare method of compression. Unpack it yourself.") from error

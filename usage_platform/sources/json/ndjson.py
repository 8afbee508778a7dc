"""Cuts a file of JSON into lines, each with one object as it stands."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from usage_platform.sources import limits, text
from usage_platform.sources.limits import Refusal
from usage_platform.sources.reading import JSON_LINE, ROW
from usage_platform.sources.values.series import only

_OBJECT_LINE = re.compile(rb'^\s*\{\s*["}]', re.MULTILINE)
_DOCUMENT = re.compile(rb"\s*(\[\s*[{\]]|\{\s*\n)")


def is_json(start: bytes) -> bool:
    return bool(_DOCUMENT.match(start) or _OBJECT_LINE.search(b"\n".join(start.lstrip().split(b"\n", 2)[:2])))


def is_lines(start: bytes) -> bool:
    """Whether it is JSON with an object on each line."""
    return is_json(start) and not _DOCUMENT.match(start[:1024])


def read(file: Path) -> Iterator[pl.DataFrame]:
    start = text.head(file, 1024).removeprefix(text.BOM)
    return _document(file) if _DOCUMENT.match(start) else text.lines(file, JSON_LINE)


def _document(file: Path) -> Iterator[pl.DataFrame]:
    """The objects of a JSON array, or indented objects one after another."""
    if file.stat().st_size > limits.JSON_DOCUMENT_BYTES:
        raise Refusal(
            f"a JSON array may have {limits.JSON_DOCUMENT_BYTES // limits.MB} MB at most. "
            "Write one object per line instead: jq -c '.[]'"
        )
    content = file.read_text(encoding="utf-8-sig", errors="backslashreplace")
    decoder, item, end = json.JSONDecoder(parse_int=str), re.compile(r"[^\s,\[\]]"), 0
    objects: list[str] = []
    while found := item.search(content, end):
        try:
            _, end = decoder.raw_decode(content, found.start())
        except json.JSONDecodeError as error:
            raise Refusal(f"line {error.lineno:,} is not valid JSON ({error.msg}). Mend it.") from None
        except RecursionError:
            raise limits.too_deep(f"object {len(objects) + 1:,}") from None
        objects.append(content[found.start() : end].replace("\n", " "))
    numbers = pl.int_range(1, len(objects) + 1, dtype=pl.Int64, eager=True)
    yield from pl.DataFrame({ROW: numbers, JSON_LINE: pl.Series(objects, dtype=pl.String)}).iter_slices(
        50_000
    )


def in_cells(name: str, cells: pl.Series) -> pl.Series:
    """Lines that hold each cell's JSON under `name`; null where a cell holds no object or list."""
    lines = f"{{{json.dumps(name)}:" + cells.str.replace_all(r"[\r\n]", " ") + "}"
    return only(lines, cells.str.contains(r"^\s*[{\[]"))

"""Bytes give the same lines however they are packed, and wherever a block ends."""

import gzip

import polars as pl
import pytest

from usage_platform.core.errors import InputError
from usage_platform.sources import text

CONTENT = b"\n" + text.BOM + b"a\r\n\r\n" + "é😀".encode() + b"\r\r\n \n" + text.BOM + b"caf\xe9\nb\rc"


@pytest.mark.parametrize("end", [b"", b"\n", b"\r", b"\r\n\n"])
@pytest.mark.parametrize("block_bytes", [1, 2, 12, 1000])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_lines_keep_their_text_and_numbers(tmp_path, monkeypatch, pack, block_bytes, end):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    (tmp_path / "file").write_bytes(pack(CONTENT + end))
    found = pl.concat(text.lines(tmp_path / "file", "line"))
    assert found.rows() == [(2, "a"), (4, "é😀\r"), (6, "caf\\xe9"), (7, "b\rc")]


def test_gzipped_json_that_is_cut_off_after_its_start_is_refused(take):
    lines = "".join(f'{{"tstamp":"2026-01-31","client_id":"{number}"}}\n' for number in range(20_000))
    with pytest.raises(InputError, match="gzip data is cut off or damaged"):
        take(gzip.compress(lines.encode())[:-100])

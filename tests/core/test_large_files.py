"""Large files are read ahead of their turn, and digested in the same pass. Neither may show."""

import gzip
import hashlib
import json
from concurrent.futures import CancelledError
from threading import Event

import pytest

from tests.support import hit
from usage_platform.config.source import Source
from usage_platform.core.errors import InputError
from usage_platform.deliveries.intake import take_in
from usage_platform.sources import split_file


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr("usage_platform.deliveries.batches.SMALL_BYTES", 0)
    monkeypatch.setattr("usage_platform.sources.text.BLOCK_BYTES", 100)


def lines(*hits):
    return "".join(json.dumps(each, default=str) + "\n" for each in hits).encode()


LINES = lines(*map(hit, "abcdefgh"))
LOG = b'10.0.0.1 - - [02/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "Mozilla/5.0"\n' * 5


@pytest.mark.parametrize(
    ("form", "content", "rows"),
    [
        pytest.param("native", LINES, 8, id="plain"),
        pytest.param("native", b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n").rstrip(), 8, id="windows"),
        pytest.param("native", LINES.replace(b'"c"', b'"\xe9"'), 8, id="not UTF-8"),
        pytest.param("native", gzip.compress(LINES), 8, id="gzip"),
        pytest.param("native", LINES + lines({**hit("i"), "tstamp": "13/03/2026"}) * 2, 10, id="dates"),
        pytest.param("native", b"client_id,tstamp\na,2026-03-02 12:00:00\n", 1, id="CSV"),
        pytest.param("access_log", LOG, 5, id="log"),
        pytest.param("access_log", gzip.compress(LOG), 5, id="gzipped log"),
    ],
)
def test_a_delivery_is_named_after_the_bytes_of_its_file(project, form, content, rows):
    project.configure(source={"format": form})
    (project.folder / "inbox" / "day").write_bytes(content)
    assert take_in(project.store, print).taken == {"inbox/day": rows}
    assert list(project.store.state.read().deliveries) == [hashlib.sha256(content).hexdigest()[:24]]


def test_large_files_are_known_by_their_own_bytes(project):
    files = [project.deliver(hit(client)) for client in "aba"]
    receipt = take_in(project.store, print)
    assert (len(receipt.taken), receipt.repeated) == (2, ["inbox/003.ndjson"])
    for file, client in zip(files[:2], "cd", strict=True):
        file.write_bytes(file.read_bytes() + lines(hit(client)))
    assert take_in(project.store, print).taken == {"inbox/001.ndjson": 1, "inbox/002.ndjson": 1}


def test_an_unreadable_file_holds_back_no_other_unless_it_is_named(project):
    files = [project.deliver(hit(client)) for client in "abcde"]
    files[1].write_text("who,when\na,2026-03-02\n")
    with pytest.raises(InputError, match=r"002\.ndjson: it has no column 'tstamp'"):
        take_in(project.store, print, list(map(str, files)))
    assert not project.store.state.read().deliveries
    assert not list(project.folder.glob("warehouse/**/*.parquet"))

    receipt = project.run()
    assert list(receipt.unreadable) == ["inbox/002.ndjson"]
    assert sorted(project.table("hits")["client_id"]) == list("acde")


def test_a_reading_can_be_stopped(tmp_path):
    (file := tmp_path / "day").write_bytes(LINES)
    stop, offsets = Event(), []

    def on_read(file, offset, content):
        offsets.append(offset)
        stop.set()

    with pytest.raises(CancelledError):
        split_file(file, Source(), "UTC", tmp_path / "parts", name="day", on_read=on_read, stop=stop)
    assert offsets == [0]
    assert not list((tmp_path / "parts").iterdir())

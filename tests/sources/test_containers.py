"""Zip archives and space-separated tables."""

import gzip
import io
import zipfile

import pytest

from usage_platform.core.errors import InputError

TABLE = "client_id,tstamp\na,2026-01-31\n"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_the_files_of_a_zip_are_one_delivery(take):
    files = {
        "x/2.csv.gz": gzip.compress(b"tstamp;client_id;plan\n2026-01-31;b;pro\nsoon;c;\n"),
        "x/1.csv": TABLE,
        "__MACOSX/x/._1.csv": b"\0\5",
        "README.txt": "Our hits, as promised",
    }
    taken = take(zipped(files))
    assert taken.hits.select("client_id", "properties.plan").rows() == [("a", None), ("b", "pro")]
    assert [number for number, _, _ in taken.rejected] == [5]
    assert take(zipped({"../1.csv": TABLE})).hits["client_id"].to_list() == ["a"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"[Content_Types].xml": "", "xl/workbook.xml": ""}, "spreadsheet. Save it as CSV"),
        ({"a.csv": TABLE, "b.json": '{"client_id": "b"}'}, "'b.json', it is another kind of file"),
        ({"a.csv": TABLE, "b.zip": zipped({"c.csv": TABLE})}, "'b.zip', it is a zip archive"),
        ({"a.csv": TABLE + "a,2026-01-31\n" * 50_000}, "over 200 times its size"),
        ({"a.csv": TABLE, "b.csv": "who,tstamp\nb,2026-01-31\n"}, "'b.csv', it lacks the column of the time"),
        ({"notes.md": "nothing"}, "holds no file of hits"),
    ],
)
def test_a_zip_that_cannot_be_read_is_refused_with_the_cause(take, monkeypatch, files, message):
    monkeypatch.setattr("usage_platform.sources.limits.EXPANSION_FLOOR_BYTES", 10_000)
    with pytest.raises(InputError, match=message):
        take(zipped(files))


@pytest.mark.parametrize(
    "content",
    [
        'client_id tstamp note\na 2026-01-31T12:00:00 "caf\xe9, \xe0 2"\nb 2026-01-31T12:00:00 x\n',
        'client_id   tstamp                note\r\na   2026-01-31 12:00:00   "caf\xe9, \xe0 2"\r\n'
        "b   2026-01-31 12:00:00 UTC   x\r\n",
        'Our hits\n\n"Client ID" "tstamp" "note"\n"a" "2026-01-31 12:00" "caf\xe9, \xe0 2"\nb 1769860800 x',
    ],
)
def test_spaces_may_separate_the_cells(take, content):
    hits = take(content).hits
    assert hits.select("client_id", "properties.note").rows() == [("a", "caf\xe9, \xe0 2"), ("b", "x")]
    assert hits["tstamp"].dt.hour().to_list() == [12, 12]

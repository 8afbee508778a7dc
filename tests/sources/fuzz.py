"""Checks that hold for any bytes, and a coverage-guided search for bytes that break them.

    python -m tests.sources.fuzz TARGET -max_total_time=180   # needs atheris

What it finds goes into test_fuzz.py.
"""

import re
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

if __name__ == "__main__":
    import atheris

    # Before the readers are imported, and for as long as the process runs.
    atheris.instrument_imports(include=["usage_platform"]).__enter__()

import polars as pl

from usage_platform.config.source import Source
from usage_platform.core.errors import InputError
from usage_platform.core.sparse import as_column
from usage_platform.sources import explain, split_file, text, to_hits
from usage_platform.sources.columns import Columns
from usage_platform.sources.csv import bare
from usage_platform.sources.json import parsing
from usage_platform.sources.limits import Refusal
from usage_platform.sources.logs import combined
from usage_platform.sources.values.numbers import read_numbers
from usage_platform.sources.values.times import read_times


def _lines(content):
    return content.decode(errors="backslashreplace").split("\n")


def json_lines(content):
    """Lines that are cut together read as they do one by one."""
    rows = pl.DataFrame({"_json": _lines(content)})

    def read(many_lines):
        with patch.object(parsing, "MANY_LINES", many_lines):
            try:
                columns = Columns(rows, ids=("id", "ids.*"))
            except Refusal as refusal:
                return str(refusal)
        return columns.faults.to_list(), {n: as_column(v).to_list() for n, v in columns.rest() if v.count()}

    assert read(1) == read(sys.maxsize)


def log_lines(content):
    """The parts of a line that fits the combined layout stand in it side by side."""
    lines = pl.Series(_lines(content))
    parts, fits = combined.parse(lines)
    for line, part in zip(lines.filter(fits), parts.filter(fits).to_dicts(), strict=True):
        tail = '[{time}] "{request}" {status} {bytes}'.format(**part)
        assert tail + ("" if part["agent"] is None else ' "{referrer}" "{agent}"'.format(**part)) in line


def bare_lines(content):
    """Tab-separated lines that are cut in blocks give the cells that `split` does, or are set aside."""
    expected, found = {}, {}
    for number, line in enumerate(_lines(content), 1):
        line = line.removesuffix("\r").removeprefix("\ufeff")
        # What counts as blank, and where a lone CR stays, is tested by example.
        if re.fullmatch(r"[^\r]*\w[^\r]*", line):
            expected[number] = line.split("\t") if line.count("\t") == 2 else line
    with TemporaryDirectory() as folder, patch.object(text, "BLOCK_BYTES", 8), suppress(Refusal):
        (file := Path(folder, "file")).write_bytes(content)
        for row in (row for rows in bare.read(file, tuple("abc")) for row in rows.to_dicts()):
            found[row["_row"]] = row.get("_malformed") or [row.get(name) or "" for name in "abc"]
        assert {number: found.get(number) for number in expected} == expected


def values(read, content):
    """A value reads the same among others."""
    texts = pl.Series(_lines(content)[:3])
    assert read(texts).to_physical().to_list() == [read(pl.Series([each])).to_physical()[0] for each in texts]


def whole_file(source, content):
    """A file is refused, or each row is a hit of its part's day or has a reason why not."""
    with TemporaryDirectory() as folder, suppress(InputError):
        (file := Path(folder, "file")).write_bytes(content)
        split = split_file(file, source, "UTC", Path(folder), name="file")
        for part, count in split.rows.items():
            rows = pl.read_parquet(Path(folder, f"{part}.parquet"))
            if part == "undated":
                assert explain(rows, split.reading)["reason"].count() == count
            else:
                days = to_hits(rows, split.reading, b"")["tstamp"].dt.date().cast(pl.String)
                assert days.to_list() == [part] * count


_REQUEST = '203.0.113.7 - ann [31/Jan/2026:12:00:00 +0100] "GET /a?b=\\"c\\\\ HTTP/1.1" 200 512'
_COMBINED = f'{_REQUEST} "-" "Mozilla/5.0 (X11)" "198.51.100.1, 10.0.0.1"\nshop.example:443 {_REQUEST}\n'
# Each target's check, and the inputs that the search starts from.
TARGETS = {
    "json": (
        json_lines,
        [
            '{"id":1.10,"a":{"b":"\\u00e9\\n","c":[1.0,{"d":null}]},"a.b":true}\n{"a":-2e3,"id":7.0}',
            '{"ids":[{"key":"a","value":1.50},{"key":"a"}],"ids.a":"x"}\n{"ids":{"a":1,"A":[2],"":{"b":0.5}}}',
            '{"event_params":[{"key":"k","value":{"string_value":"","int_value":"1","double_value":2.0}}]}',
            '{"properties":"{\\"a\\":[1]}","context":"[1]"}\n{"properties":[{"key":1,"value":"v"}]}',
        ],
    ),
    "combined": (log_lines, [_COMBINED]),
    "bare": (
        bare_lines,
        [
            "first\t\tline\n" + rest
            for rest in (
                "a\t\tb\r\nc\t\td\ne\tfills\tf\n\n\ufeffg\t\th",
                "a\t\nc\t\td\t\n",
                "a\t1\tb\nc\t\td\t.",
            )
        ],
    ),
    "times": (
        partial(values, partial(read_times, zone="Europe/Berlin", day_zone="UTC", date_order="dmy")),
        [
            "2026-01-31T12:00:00.123+01:00\n2026-03-29 02:30:00",
            "2026-01-31 12:00:00.123456Z\n2026-01-31T12:00:01Z\n2026-01-31 12:00Z",
            "1769860800\n1769860800123",
            "31 Jan 2026 1:05 pm",
        ],
    ),
    "numbers": (
        partial(values, partial(read_numbers, decimal=",")),
        ["1.234,50 €\n(12)\n-1e3", "USD 5\nNULL"],
    ),
    "tables": (
        partial(whole_file, Source()),
        [
            'Title\n\ntstamp;client_id;revenue;ids\n31.01.2026 12:00;"a;""b""\n";1,5;"{""u"":1}"\nsoon;b\n',
            "tstamp\tclient_id\n2026-01-31\t\\N\n",
            "tstamp      client_id\n2026-01-31  a\n",
            '[\n {"tstamp": 1769860800, "client_id": "a"},\n {"tstamp": "2026-01-31", "revenue": "x"}\n]',
        ],
    ),
    "logs": (
        partial(whole_file, Source(format="access_log")),
        [
            _COMBINED,
            "#Fields: date time c-ip cs-uri-stem cs(User-Agent)\n2026-01-31 12:00:00 ::1 /a A+b\n",
            "h2 2026-01-31T12:00:00.000000Z app/a/1 203.0.113.7:1 10.0.0.1:80 0.001 0.001 0.000 200 200 1 2 "
            '"GET https://shop.example:443/ HTTP/2.0" "Mozilla/5.0" - -\n',
        ],
    ),
    "log-format": (
        lambda content: _with_log_format(*content.partition(b"\n")[::2]),
        [
            f'$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent\n{_REQUEST}\n',
            f'%h %l %u %t \\"%r\\" %>s %b\n{_REQUEST}\n',
            '%a [%{%Y-%m-%d %T}t] "%{User-Agent}i" %U\n::1 [2026-01-31 12:00:00] "A" /\n',
        ],
    ),
}


def _with_log_format(template, lines):
    try:
        source = Source(format="access_log", log_format=template.decode())
    except ValueError:
        return
    whole_file(source, lines)


if __name__ == "__main__":
    check, seeds = TARGETS[sys.argv[1]]
    with TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_text(seed, encoding="utf-8")
        atheris.Setup([sys.argv[0], corpus, "-max_len=400", *sys.argv[2:]], check)
        atheris.Fuzz()

import bz2
import gzip
from datetime import UTC, date, datetime

import pytest

from usage_platform.core.errors import InputError
from usage_platform.sources import limits

CLEAN = (
    "tstamp,client_id,page.url.raw,revenue,plan\n"
    "2026-01-31 10:00:00,007,/a,12.5,pro\n"
    "2026-01-31 11:00:00,7,/b,,Café\n"
    "2026-02-01 09:00:00,007,/c,1234.5,\n"
)
HEADER, BODY = CLEAN.split("\n", 1)
VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": CLEAN.replace(",", ";")
    .replace("12.5", "12,5")
    .replace("1234.5", "1.234,50"),
    "money": CLEAN.replace("12.5", "$12.50").replace("1234.5", '"$1,234.50"'),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "bare cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "all quoted": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Hits, by time\nExported 2026-02-02\n\n" + CLEAN,
    "padded title": "Hits,,,,\n,,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "header case": " TStamp ,Client ID,PAGE_URL_RAW,Revenue, Plan\n" + BODY,
    "space before quotes": CLEAN.replace(",007", ', "007"'),
    "padded cells": CLEAN.replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "database nulls": CLEAN.replace(",,", ",\\N,").replace(",\n", ",NULL\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "two gzip members": gzip.compress(f"{HEADER}\n".encode()) + gzip.compress(BODY.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
}


def test_a_clean_file_is_split_by_day_and_ids_stay_text(take):
    taken = take(CLEAN)
    assert taken.split.rows == {"2026-01-31": 2, "2026-02-01": 1}
    assert taken.part("2026-01-31").select("client_id", "revenue", "_row").rows() == [
        ("007", "12.5", 2),
        ("7", None, 3),
    ]
    assert taken.filled[0] == {
        "tstamp": datetime(2026, 1, 31, 10, tzinfo=UTC),
        "client_id": "007",
        "event": "pageview",
        "page.url.raw": "/a",
        "user_agent.is_crawler": False,
        "revenue": 12.5,
        "properties.plan": "pro",
    }


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_hits(take, variant):
    taken = take(VARIANTS[variant])
    assert taken.hits.drop("currency").to_dicts() == take(CLEAN).hits.drop("currency").to_dicts()
    assert not taken.rejected


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_until_it_is_named(take, encoding):
    with pytest.raises(InputError, match=r"source\.encoding"):
        take(CLEAN.encode(encoding))
    assert take(CLEAN.encode(encoding), encoding=encoding).filled == take(CLEAN).filled


def test_quotes_hold_line_breaks_and_separators_and_a_stray_one_is_text(take):
    taken = take(
        'tstamp,client_id,note\n2026-01-31,a,"one,\n""two"""\n2026-01-31,b,5" disk\n2026-01-31,c,\'x\'\n'
    )
    assert taken.hits["properties.note"].to_list() == ['one,\n"two"', '5" disk', "'x'"]


@pytest.mark.parametrize("later", ["plain", '"quoted"'])
def test_an_open_quote_does_not_swallow_the_rows_after_it(take, later):
    with pytest.raises(InputError, match="line 3 opens a quote"):
        take(
            f'tstamp,client_id,note\n2026-01-31,a,x\n2026-01-31,b,"open\n2026-01-31,c,{later}\n2026-01-31,d,y\n'
        )


def test_bad_rows_are_kept_with_their_number_and_reason(take):
    taken = take(
        "tstamp,client_id,revenue,active_seconds,profile_creation_date\n"
        "2026-01-31,a\n"
        "2026-01-31,b,NaN,,2026-01-02\n"
        "soon,c,,,\n"
        "\n"
        ",d,,,\n"
        "2026-01-31,e,1,2,3,4\n"
        "2026-01-31,f,inf,,\n"
        "2026-01-31,g,1e16,,\n"
        "2026-01-31,h,,-1,\n"
        "2026-01-31,i,,,2026-02-30\n"
        "2026-01-31,,-5,,\n"
        "2026-01-31,j,1,2"
    )
    assert taken.hits.select("client_id", "revenue", "profile_creation_date").rows() == [
        ("b", None, date(2026, 1, 2)),
        (None, -5, None),
    ]
    assert [row[:2] for row in taken.rejected] == [
        (2, "malformed row: it has 2 columns, not 5"),
        (4, "unreadable time: soon"),
        (6, "missing time"),
        (7, "malformed row: it has 6 columns, not 5"),
        (8, "unreadable revenue: inf"),
        (9, "unreadable revenue: 1e16"),
        (10, "unreadable active_seconds: -1"),
        (11, "unreadable profile_creation_date: 2026-02-30"),
        (13, "malformed row: it has 4 columns, not 5"),
    ]
    assert [row[2] for row in taken.rejected[:2]] == ["2026-01-31,a", '{"tstamp": "soon", "client_id": "c"}']


def test_row_numbers_hold_across_the_parsers_blocks(take, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 200)
    taken = take(
        "tstamp,client_id\n" + "".join(f"2026-01-31,{n}\n" if n % 7 else f"{n}\n" for n in range(2, 200))
    )
    assert taken.part("2026-01-31").select("_row", "client_id").rows() == [
        (n, str(n)) for n in range(2, 200) if n % 7
    ]
    assert [(number, text) for number, _, text in taken.rejected] == [(n, str(n)) for n in range(7, 200, 7)]


@pytest.mark.parametrize(
    "content", ["", "\n\n", "\ufeff", "tstamp,client_id", "tstamp,client_id\n\n", gzip.compress(b"")]
)
def test_a_file_without_rows_gives_none(take, content):
    assert take(content).split.rows == {}


def test_an_ambiguous_date_needs_the_setting_or_another_row(take):
    content = "tstamp,client_id\n03/04/2026 10:00,a\n"
    with pytest.raises(InputError, match=r"'03/04/2026' is ambiguous.*source\.date_order"):
        take(content)
    assert list(take(content, date_order="mdy").split.rows) == ["2026-03-04"]
    assert list(take(content + "13/04/2026 10:00,a\n").split.rows) == ["2026-04-03", "2026-04-13"]
    assert list(take(content.replace("/", ".")).split.rows) == ["2026-04-03"]
    with pytest.raises(InputError, match="ambiguous"):
        take(content + "13/04/2026,a\n04/13/2026,a\n")
    with pytest.raises(InputError, match="ambiguous"):
        take("tstamp,client_id\n26/01/15,a\n")


def test_an_ambiguous_amount_needs_the_setting_or_another_row(take):
    content = "tstamp;client_id;revenue\n2026-01-31;a;1.234\n"
    with pytest.raises(InputError, match=r"'1\.234' is ambiguous.*source\.decimal"):
        take(content)
    assert take(content, decimal=",").hits["revenue"][0] == 1234
    assert take(content + "2026-01-31;a;2,5\n").hits["revenue"][0] == 1234
    assert take(content + "2026-01-31;a;2.5\n").hits["revenue"][0] == 1.234
    assert take(content.replace(";", ",")).hits["revenue"][0] == 1.234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("tstamp,client\n2026-01-31,a\n", r"shop\.csv: it has no column 'client_id'.*\{client_id: client\}"),
        ("2026-01-31,secret\n2026-01-31,b\n", r"^(?!.*secret).*does not start with a header"),
        ("tstamp,client_id,client_id\n2026-01-31,a,b\n", "2 columns named 'client_id'"),
        ("tstamp,client_id\n2026-01-31,1.23457E+18\n", "spreadsheet has rounded the ids"),
        ("tstamp,client_id\n" + "46053.5,a\n" * 10, r"none of its rows is a hit.*46053\.5"),
        ("tstamp,client_id\n" + "secret-1,a\n" * 10, r"^(?!.*secret).*unreadable time"),
        ("collector_tstamp,event_id\n2026-01-31,a\n", r"source\.format: snowplow"),
        (gzip.compress(CLEAN.encode())[:-12], "cut off or damaged"),
        (b"PAR1" + bytes(40), "cut off or damaged"),
        (b"PK\x03\x04" + bytes(40), "zip data is cut off"),
        (b"\x89PNG" + bytes(40), "neither Parquet nor UTF-8 text"),
    ],
    ids=range(11),
)
def test_a_refusal_names_its_cause_and_no_id(take, content, message):
    with pytest.raises(InputError, match=message):
        take(content, name="shop.csv")


def test_cells_may_hold_records_as_json(take):
    taken = take(
        "tstamp,client_id,ids,page\n"
        '2026-01-31,a,"{""email"": ""x""}","{""url"": {""raw"": ""/a""}}"\n'
        '2026-01-31,b,"[{""key"": ""email"", ""value"": 7}]",{oops\n'
    )
    assert taken.hits.select("ids.email", "page.url.raw", "properties.page").rows() == [
        ("x", "/a", None),
        ("7", None, "{oops"),
    ]

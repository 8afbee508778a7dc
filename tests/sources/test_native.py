import gzip
import io
import json
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from usage_platform.config.source import Source
from usage_platform.core.errors import InputError
from usage_platform.core.hit import FIELDS
from usage_platform.sources import (
    containers,
    explain,
    find_files,
    limits,
    parts,
    split,
    split_parts,
    text,
    to_hits,
)

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
HIT = {"tstamp": "2026-01-31T12:00:00Z", "client_id": "a"}
READING = {"format": "native", "columns": {}, "site_id": None}


@pytest.mark.parametrize("small_file_bytes", [0, 1 << 20])
def test_a_parquet_file_of_one_day_is_copied_byte_for_byte(take, tmp_path, monkeypatch, small_file_bytes):
    monkeypatch.setattr(split, "_SMALL_FILE_BYTES", small_file_bytes)
    taken = take(
        pl.DataFrame({"tstamp": [NOON] * 2, "client_id": ["a", None], "revenue": [1.0, float("nan")]})
    )
    assert (taken.folder / "2026-01-31.parquet").read_bytes() == (tmp_path / "file0").read_bytes()
    assert dict(taken.hits.schema) == FIELDS
    assert taken.hits["revenue"].to_list() == [1.0, None]
    assert explain(taken.part("2026-01-31"), taken.split.reading).select("row_number", "reason").rows() == [
        (1, None),
        (2, None),
    ]


def test_days_begin_in_the_projects_time_zone(take):
    rows = pl.DataFrame(
        {"tstamp": [NOON + timedelta(hours=3.5), NOON + timedelta(hours=4.5)], "client_id": "a"}
    )
    assert take(rows, days_in="Asia/Singapore").split.rows == {"2026-01-31": 1, "2026-02-01": 1}


def test_typed_columns_are_read_whatever_their_type(take):
    rows = pl.DataFrame(
        {
            "tstamp": pl.Series([datetime(2026, 1, 31, 13)], dtype=pl.Datetime("ns")),
            "client_id": [123.0],
            "hit_id": [UUID(int=255).bytes],
            "event": pl.Series(["Page_View"], dtype=pl.Categorical),
            "country": [""],
            "revenue": [Decimal("19.99")],
            "active_seconds": [timedelta(seconds=1.5)],
            "profile_creation_date": [date(2026, 1, 2)],
            "user_agent.is_crawler": [1],
            "ids": [[{"key": "User ID", "value": "007"}]],
            "properties": pl.Series([{"plan": "pro"}], dtype=pl.Map(pl.String, pl.String)),
            "tags": [[{"id": b"\x01"}]],
            "_row": [9],
        }
    )
    assert take(rows, timezone="Europe/Berlin", site_id="web").filled == [
        {
            "tstamp": NOON,
            "client_id": "123",
            "hit_id": str(UUID(int=255)),
            "site_id": "web",
            "event": "pageview",
            "user_agent.is_crawler": True,
            "active_seconds": 1.5,
            "revenue": 19.99,
            "profile_creation_date": date(2026, 1, 2),
            "ids.user_id": "007",
            "properties.plan": "pro",
            "properties.row": "9",
            "properties.tags": '[{"id":"01"}]',
        }
    ]


def test_typed_values_out_of_range_are_undated(take):
    times = pl.Series([0, 2**62, -(2**62), 0]).cast(pl.Datetime("ms"))
    taken = take(
        pl.DataFrame({"tstamp": times, "client_id": "a", "revenue": [1.0, 1.0, 1.0, float("inf")]}),
        timezone="Asia/Tokyo",
    )
    assert taken.split.rows == {"1969-12-31": 1, "undated": 3}
    assert [reason.partition(":")[0] for _, reason, _ in taken.rejected] == [
        *["unreadable time"] * 2,
        "unreadable revenue",
    ]


def test_gzipped_parquet_is_read(take):
    pl.DataFrame([HIT]).write_parquet(buffer := io.BytesIO())
    assert take(gzip.compress(buffer.getvalue())).split.rows == {"2026-01-31": 1}


def test_a_mapped_column_takes_the_place_of_ours(take):
    columns = {"client_id": "who.cookie", "ids.email": "Mail"}
    (hit,) = take([{**HIT, "who": {"cookie": "c"}, "mail": "m"}], columns=columns).filled
    assert (hit["client_id"], hit["ids.email"], hit["properties.client_id"]) == ("c", "m", "a")


def test_json_keys_may_come_and_go_and_change_their_shape(take):
    taken = take(
        [
            {**HIT, "ids": {"email": "x"}, "page": {"url": {"raw": "/a"}}, "extra": {"n": 1}},
            {**HIT, "ids": [{"key": "email", "value": 7}], "page.url.raw": "/b", "extra": "flat"},
            {"tstamp": 1769860800, "clientId": 12345678901234567890, "page": {"url": "/c"}, "extra": [1]},
        ]
    )
    assert taken.hits.select("client_id", "ids.email", "page.url.raw", "^properties.*$").rows() == [
        ("a", "x", "/a", None, "1"),
        ("a", "7", "/b", "flat", None),
        ("12345678901234567890", None, "/c", "[1]", None),
    ]
    assert taken.hits["tstamp"].to_list() == [NOON] * 3


def test_a_bad_json_line_costs_only_itself(take):
    good = json.dumps(HIT)
    lines = [
        good[20:],
        good,
        "",
        "[1]",
        good + good,
        good[:-1] + ', "revenue": NaN, "note": "\\ud83d"}',
        good[:30],
    ]
    taken = take("\ufeff" + "\r\n".join(lines))
    assert taken.split.rows == {"2026-01-31": 2, "undated": 4}
    assert [(number, line) for number, _, line in taken.rejected] == [(n, lines[n - 1]) for n in (1, 4, 5, 7)]
    assert all(reason.startswith("malformed JSON") for _, reason, _ in taken.rejected)


@pytest.mark.parametrize(
    "content", [json.dumps([HIT] * 2), json.dumps([HIT] * 2, indent=2), json.dumps(HIT, indent=1) * 2]
)
def test_json_arrays_and_indented_objects_are_read(take, content):
    assert take(content).filled == take([HIT] * 2).filled


def test_names_are_valid_in_bigquery_and_no_column_is_lost(take):
    names = [
        "plan",
        "Plan",
        "plan_2",
        "1st visit",
        "Größe",
        "名前",
        "住所",
        "a.b",
        "a-b",
        "_TABLE_x",
        "x" * 400,
        "%",
        "^a$",
        "*",
    ]
    (hit,) = take([{**HIT, **{name: name for name in names}}]).filled
    found = {name.removeprefix("properties."): value for name, value in hit.items() if "properties" in name}
    assert sorted(found.values()) == sorted(names)
    assert all(re.fullmatch(r"(?!_table_)[a-z_][a-z0-9_]{0,200}", name) for name in found)
    assert (found["plan"], found["_1st_visit"], found["grosse"]) == ("plan", "1st visit", "Größe")


def test_a_word_for_no_hit_id_is_none(take):
    assert take([{**HIT, "hit_id": value} for value in ("None", "", 0)]).hits["hit_id"].to_list() == [
        None,
        None,
        "0",
    ]


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["{}", '{"a":1}', "[", "1,5"])
)
KEYS = st.sampled_from(
    [
        *("tstamp", "client_id", "ids", "page", "url", "raw", "revenue", "user_agent"),
        *("key", "value", "a", "A", "a.a", "", "properties"),
    ]
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None, phases=["generate"])
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4), min_size=2, max_size=3))
def test_any_json_gives_hits_that_do_not_depend_on_other_rows(objects):
    def filled(rows):
        return [
            {k: v for k, v in hit.items() if v is not None} for hit in to_hits(rows, READING, b"").to_dicts()
        ]

    rows = pl.DataFrame({"_json": [json.dumps(each) for each in objects]})
    assert filled(rows) == [hit for row in rows.iter_slices(1) for hit in filled(row)]


def test_hive_folders_become_columns(take):
    name = "inbox/site_id=my%20shop/client_id=b/os=__HIVE_DEFAULT_PARTITION__/x=1.parquet"
    hits = take(pl.DataFrame([HIT]), name=name).hits
    assert hits.select("site_id", "client_id", "^properties.*$").rows() == [("my shop", "a", None)]


def test_archived_parts_are_read_again_under_new_settings(take, tmp_path):
    taken = take(
        "tstamp;client_id;seen;revenue\n2026-01-31;a;2026-03-01 00:30; 1,5\nbad;b;2026-03-02 12:00;\nbroken\n"
    )
    source = Source(columns={"tstamp": "seen"}, timezone="Europe/Berlin")
    again = split_parts(
        sorted(map(str, taken.folder.iterdir())), source, "UTC", tmp_path / "again", name="hits"
    )
    assert again.rows == {"2026-02-28": 1, "2026-03-02": 1, "undated": 1}
    rows = pl.read_parquet(tmp_path / "again/2026-02-28.parquet")
    assert (rows["_row"][0], to_hits(rows, again.reading, b"")["revenue"][0]) == (2, 1.5)


def test_parquet_rows_keep_their_numbers_across_batches(take, monkeypatch):
    monkeypatch.setattr(containers, "_BATCH_ROWS", 2)
    taken = take(pl.DataFrame({"tstamp": [NOON, None] * 3, "client_id": "a"}))
    assert taken.part("2026-01-31")["_row"].to_list() == [1, 3, 5]
    assert [number for number, *_ in taken.rejected] == [2, 4, 6]


@pytest.mark.parametrize("order", [lambda n: n % 3, lambda n: n // 20, lambda n: n // 10 % 3])
@pytest.mark.parametrize(
    "sizes",
    [
        {"BUFFER_BYTES": 1000},
        {"GROUP_BYTES": 0, "GROUP_ROWS": 1},
        {"GROUP_BYTES": 0, "GROUP_ROWS": 1, "OPEN_FILES": 1, "BUFFER_BYTES": 1000},
        {"GROUP_BYTES": 200, "BUFFER_BYTES": 600},
    ],
)
def test_a_file_larger_than_the_buffer_gives_the_same_parts(take, monkeypatch, order, sizes):
    rows = [{"tstamp": f"2026-01-0{order(n) + 1}", "client_id": n, f"p{n // 20}": n} for n in range(60)]
    rows[7] = rows[50] = "oops"
    whole = take(rows)
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)
    monkeypatch.setattr(split, "BATCH_BYTES", 0)
    for name, size in sizes.items():
        monkeypatch.setattr(parts, name, size)
    taken = take(rows)
    assert taken.split == whole.split
    assert all(taken.part(name).equals(whole.part(name)) for name in whole.split.rows)


def test_a_growing_part_takes_rows_with_other_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "GROUP_BYTES", 0)
    batches = [pl.DataFrame({"_row": [n], name: [name]}) for n, name in enumerate("aaba")]
    sorted_rows = parts.Parts(tmp_path)
    for rows in batches:
        sorted_rows.add(rows, pl.Series([NOON.date()]))
    sorted_rows.write(tmp_path)
    (file,) = tmp_path.iterdir()
    assert pl.read_parquet(file).equals(pl.concat(batches, how="diagonal"))


def test_a_file_that_is_read_again_has_each_row_once(take, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 10)
    monkeypatch.setattr(split, "BATCH_BYTES", 0)
    monkeypatch.setattr(parts, "GROUP_BYTES", 0)
    taken = take([{**HIT, "tstamp": day} for day in ("03/04/2026", "03/04/2026", "13/04/2026")])
    assert {name: taken.part(name)["_row"].to_list() for name in taken.split.rows} == {
        "2026-04-03": [1, 2],
        "2026-04-13": [3],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: json.dumps(HIT) + '\n{"a":' + "[" * 100_000, "line 2 is nested more than 64"),
        (lambda: "[" + '{"a":' * 100_000, "nested more than 64"),
        (lambda: json.dumps({**HIT, "a": "x" * limits.LINE_BYTES}), "line 1 is longer than 4 MB"),
        (lambda: "tstamp,client_id\n2026-01-31," + "x" * 2 * limits.LINE_BYTES, "line 2 is longer than 4 MB"),
        (lambda: [{**HIT, "properties": {f"p{n}": 1}} for n in range(20_000)], "over 2,000 columns"),
        (lambda: [{**HIT, "ids": [{"key": n, "value": 1}]} for n in range(2100)], "over 2,000 columns"),
        (lambda: "tstamp,client_id" + ",a" * 2100, "over 2,000 columns"),
        (lambda: gzip.compress(b"\n" * (3 << 20)), "unpacks to over 200 times"),
    ],
)
def test_past_a_limit_a_file_is_refused(take, monkeypatch, content, message):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR_BYTES", 1 << 20)
    with pytest.raises(InputError, match=message):
        take(content())


def test_long_lists_and_brackets_in_text_are_not_deep(take):
    assert take([{**HIT, "items": [{"a": [{}]}] * 200, "note": "[" * 200}]).split.rows == {"2026-01-31": 1}


def test_folders_and_globs_list_finished_files(tmp_path):
    root = tmp_path / ".hidden [old]"
    finished = ["a.csv", "day=1/b.csv", "day=2/c.parquet"]
    for name in [*finished, ".d.csv", "e.csv.tmp", "f.crdownload", "_SUCCESS", "_temporary/g.csv", "~$h.csv"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()

    def found(pattern):
        return [str(file).removeprefix(f"{root}/") for file in find_files(f"{root}/{pattern}")]

    assert found("") == finished
    assert found("**/*.csv") == finished[:2]
    assert found("day=*") == finished[1:]
    assert found("a.csv") == ["a.csv"]
    assert found("missing") == found("missing/*.csv") == []


def test_a_key_that_only_one_of_many_lines_has_is_found(take):
    rows = [{**HIT, "page": {"url": {"raw": "/"}}, "ids": [{"key": "a", "value": "1"}]}] * 3000
    rows[1001] = {**HIT, "page": {"url": {"raw": "/", "page": "new"}}}
    rows[1002] = {**HIT, "ids": [{"key": "b", "value": "2"}]}
    rows[1003] = {**HIT, "Revenue": "oops"}
    taken = take(rows)
    assert taken.hits[1001:1003].select("properties.page_url_page", "ids.b").rows() == [
        ("new", None),
        (None, "2"),
    ]
    assert [row[:2] for row in taken.rejected] == [(1004, "unreadable revenue: oops")]


def test_pairs_read_alike_beside_a_bad_line(take):
    rows = [
        {**HIT, "ids": [{"key": n, "value": value}]}
        for n, value in enumerate([1, 1.0, 1.5, True, "x", 1e20, None])
    ]
    assert take(rows).filled == take([*rows, "oops"]).filled

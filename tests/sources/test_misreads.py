"""Files that could be read without a fault and still give wrong hits."""

from datetime import UTC, datetime

import polars as pl
import pytest

from usage_platform.core.errors import InputError
from usage_platform.sources import split

DAY = "2026-03-02"


@pytest.mark.parametrize("bad_line", ["", "oops\n"])
def test_json_numbers_stay_as_written_in_ids(take, bad_line):
    written = ["1234567890.1234567890", "1234567890.1234567891", "1.10", "1.1", "7", '"2.50"']
    lines = "".join(
        f'{{"tstamp":"{DAY}","client_id":{n},"hit_id": {n} ,"ids":[{{"key":"a","value":{n}}}],"p":1.50}}\n'
        for n in written
    )
    hits = take(lines + bad_line).hits
    for field in ("client_id", "hit_id", "ids.a"):
        assert hits[field].to_list() == [n.strip('"') for n in written]
    assert set(hits["properties.p"]) == {"1.5"}


def test_json_numbers_in_a_cell_stay_as_written_in_ids(take):
    assert take(f'tstamp,client_id,ids\n{DAY},a,"{{""ga"":1.10}}"\n').hits["ids.ga"].to_list() == ["1.10"]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "column",
    [
        pl.Series("client_id", [2.0**53]),
        pl.Series("client_id", [1234567890.123456789]),
        pl.Series("hit_id", [2.0**24], pl.Float32),
        pl.Series("ids", [{"user": 1e18}]),
    ],
)
def test_inexact_parquet_floats_are_no_ids(take, monkeypatch, column, is_large):
    if is_large:
        monkeypatch.setattr(split, "_SMALL_FILE_BYTES", 0)
    with pytest.raises(InputError, match=f"ids in column '{column.name}.*floating-point.*as text"):
        take(pl.DataFrame({"tstamp": [DAY], "client_id": "a"}).with_columns(column))


def test_exact_parquet_floats_are_ids(take):
    rows = pl.DataFrame({"tstamp": DAY, "client_id": [2.0**53 - 1, float("nan")], "idsize": 0.5})
    assert take(rows).hits["client_id"].to_list() == ["9007199254740991", None]


@pytest.mark.parametrize("rounded", ["1.2345678901234568e+18", "9007199254740994.0"])
@pytest.mark.parametrize("file", ["tstamp,client_id\n%s,%s\n", '{"tstamp":"%s","client_id":%s}\n'])
def test_ids_that_pandas_rounded_are_refused(take, file, rounded):
    with pytest.raises(InputError, match="rounded the ids in column 'client_id'"):
        take(file % (DAY, rounded))


@pytest.mark.parametrize(
    ("joint", "line"),
    [
        ("\ntstamp,event,client_id", 3),
        ("\n\ufeffClient ID,tstamp,event", 3),
        ("\ntstamp,client_id,country", 3),
        ("tstamp,event,client_id", 2),
    ],
)
def test_another_header_is_refused(take, joint, line):
    with pytest.raises(InputError, match=f"line {line} is another header"):
        take(f"tstamp,client_id,event\n{DAY},a,click{joint}\n{DAY},click,b\n")


def test_a_column_named_like_a_pattern_beside_a_bad_row(take):
    taken = take("tstamp,client_id,^a.*$\n2026-01-31,a,x\nsoon,b,y\n")
    assert [row[:2] for row in taken.rejected] == [(3, "unreadable time: soon")]
    assert taken.filled[0]["properties.a"] == "x"


def test_the_same_header_again_is_a_bad_row(take):
    taken = take(f",tstamp,client_id\n0,{DAY},7.0\n" * 2, name="os=Linux/hits")
    assert taken.hits["client_id"].to_list() == ["7", "7"]
    assert [row[0] for row in taken.rejected] == [3]


@pytest.mark.parametrize("dtype", [pl.String, pl.Int64, pl.Float64])
def test_a_date_and_hour_is_no_epoch(take, dtype):
    times = pl.Series([2026030212, 2026030223, 2026030299]).cast(dtype)
    rows = pl.DataFrame({"tstamp": times, "client_id": "a", "profile_creation_date": times})
    for taken in (take(rows), take(rows.write_csv()), take(rows.to_dicts())):
        assert taken.hits["tstamp"].to_list() == [datetime(2026, 3, 2, hour, tzinfo=UTC) for hour in (12, 23)]
        assert set(taken.hits["profile_creation_date"].cast(pl.String)) == {DAY}
        assert len(taken.rejected) == 1


def test_epochs_of_2034_stay_epochs(take):
    rows = pl.DataFrame({"tstamp": [2026030212, 2026030260, 2026039000], "client_id": "a"})
    assert take(rows).split.rows == {"2034-03-15": 3}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["7.0", "", "10.0"], ["7", None, "10"]),
        (["7.0", "1.10"], ["7.0", "1.10"]),
        (["007.0", "7.0"], ["007.0", "7.0"]),
        (["007", "7"], ["007", "7"]),
    ],
)
def test_a_column_of_whole_floats_holds_integer_ids(take, written, read):
    lines = "".join(f"2026-03-0{day},{n},{n},2.0\n" for day, n in enumerate(written, 1))
    hits = take("tstamp,client_id,ids.user,app_version\n" + lines).hits
    assert hits["client_id"].to_list() == hits["ids.user"].to_list() == read
    assert set(hits["app_version"]) == {"2.0"}


def test_objects_on_one_line_are_called_that(take):
    hit = f'{{"tstamp":"{DAY}","client_id":"a"}}'
    ((_, reason, _),) = take(f"{hit}\n{hit}{hit}\n").rejected
    assert "several objects share one line" in reason


def test_whole_floats_with_a_decimal_comma_are_integer_ids_too(take):
    assert take("client_id;tstamp\n7,0;2026-01-31\n").hits["client_id"].to_list() == ["7"]

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from usage_platform.sources.values.agents import FIELDS, describe
from usage_platform.sources.values.numbers import decimal_clues, read_numbers
from usage_platform.sources.values.times import date_clues, local_days, read_times

seeded = settings(max_examples=40, derandomize=True, database=None, deadline=None)


def times(*values, zone="UTC", day_zone="UTC", order=None):
    return read_times(pl.Series(values), zone, day_zone, order).to_list()


def test_usual_spellings_of_one_time():
    spellings = [
        *(
            "2026-01-31T14:05:00Z",
            "2026-01-31 14:05:00",
            "2026-01-31 14:05:00.000000 UTC",
            "2026-01-31 14:05",
        ),
        *(
            "2026-01-31T15:05:00+01:00",
            "2026-01-31 09:05:00-05",
            "2026-01-31 19:35:00 +0530",
            " 2026/1/31 14:05 ",
        ),
        *("20260131T140500Z", "20260131140500", "202601311405", "31/01/2026 14:05", "1/31/2026 2:05:00 PM"),
        *(
            "31.01.2026, 14:05",
            "31/Jan/2026:15:05:00 +0100",
            "Sat, 31 Jan 2026 14:05:00 GMT",
            "31-Jan-26 14:05",
        ),
        *("January 31, 2026 at 2:05\u202fpm", "Sat Jan 31 2026 15:05:00 GMT+0100 (Central European Time)"),
        *("1769868300", "1769868300.0", "1769868300000", "1769868300000000", "1769868300000000000"),
    ]
    expected = datetime(2026, 1, 31, 14, 5, tzinfo=UTC)
    assert dict(zip(spellings, times(*spellings), strict=True)) == dict.fromkeys(spellings, expected)
    assert times(1769868300, 1769868300000) + times(1769868300.0) + times(1.7698683e15) == [expected] * 4


def test_what_is_no_time_is_null():
    values = [
        *(
            "",
            "soon",
            "14:05",
            "0",
            "46053.5",
            "-1",
            "2026-02-30",
            "2026-01-31 25:00:00",
            "0000-01-01",
            "20261301",
        ),
        *(
            "2026-01-31 14:05 EST",
            "2026-01-31 13:05 pm",
            "2026-01-31T14:05:00+99:00",
            "9" * 20,
            "1.76987E+12",
        ),
    ]
    assert dict(zip(values, times(*values), strict=True)) == dict.fromkeys(values)


def test_a_date_alone_is_that_day_in_the_project():
    read = read_times(pl.Series(["2026-01-31", "20260131"]), "UTC", "America/New_York", None)
    assert read.to_list() == [datetime(2026, 1, 31, 5, tzinfo=UTC)] * 2


def test_local_times_survive_changes_of_the_clock():
    assert times(
        "2026-03-29 02:30:00", "2026-10-25 02:30:00", "2026-07-01T12:00:00Z", zone="Europe/Berlin"
    ) == [
        datetime(2026, 3, 29, 1, 30, tzinfo=UTC),
        datetime(2026, 10, 25, 0, 30, tzinfo=UTC),
        datetime(2026, 7, 1, 12, tzinfo=UTC),
    ]


@seeded
@given(st.datetimes(datetime(1974, 1, 1), datetime(2200, 1, 1)), st.integers(-48, 56))
def test_a_written_time_reads_back(moment, quarters):
    moment = moment.replace(tzinfo=UTC)
    local = moment.astimezone(timezone(timedelta(minutes=15 * quarters)))
    micros = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    written = [
        local.isoformat(),
        local.strftime("%d/%m/%Y %I:%M:%S.%f %p %z"),
        str(micros),
        str(micros * 1000),
    ]
    assert times(*written, order="dmy") == [moment] * 4


PIECES = st.sampled_from(
    [*"0123456789-/.,: TZ+e(٣", "2026-01-31", "0001-01-01", "9999-12-31", "23:59:60", "00:00:00", "Jan"]
)


@seeded
@given(st.lists(st.lists(PIECES, max_size=8).map("".join) | st.text(), min_size=20, max_size=40))
def test_no_text_crashes_the_parsers(values):
    column = pl.Series(values, dtype=pl.String)
    days = local_days(read_times(column, "Pacific/Apia", "America/New_York", None), "Asia/Tokyo")
    assert len(days.to_list()) == read_numbers(column, ",").len() == len(values)
    assert date_clues(column)[0] <= {"dmy", "mdy"}
    assert decimal_clues(column)[0] <= {".", ","}


def test_usual_spellings_of_amounts():
    unreadable = float("inf")
    expected = {
        **{
            "1234.5": 1234.5,
            "1,234.50": 1234.5,
            "1.234,50 €": 1234.5,
            "1\xa0234,5": 1234.5,
            "CHF 1'234.50": 1234.5,
        },
        **{"1,23,456.5": 123456.5, "(12.50)": -12.5, "\u221212,5": -12.5, "-$12.50": -12.5, "12.50-": -12.5},
        **{"1e3": 1000, "0,125": 0.125, "1,234": 1234, "N/A": None, "NaN": None, " ": None},
        **dict.fromkeys(("12 5", "1,2,3", "12%", "1.2k", "free", "00:01:30"), unreadable),
    }
    assert dict(zip(expected, read_numbers(pl.Series(list(expected)), "."), strict=True)) == expected


WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0"


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (
            f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) {WEBKIT} Safari/537.36",
            ("Windows", "Chrome", "desktop", False),
        ),
        (
            f"Mozilla/5.0 (Linux; Android 10; CUBOT X30) {WEBKIT} Mobile Safari/537.36",
            ("Android", "Chrome Mobile", "mobile", False),
        ),
        (
            f"Mozilla/5.0 (Linux; Android 9; SM-X200) {WEBKIT} Safari/537.36",
            ("Android", "Chrome", "tablet", False),
        ),
        (
            f"Mozilla/5.0 (X11; Linux x86_64) {WEBKIT.replace('Chrome', 'HeadlessChrome')}",
            ("Linux", "HeadlessChrome", "desktop", True),
        ),
        (
            "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
            (None, "Googlebot", None, True),
        ),
        ("Dalvik/2.1.0 (Linux; U; Android 9; My Bot 2)", ("Android", "Android", "mobile", False)),
        ("okhttp/4.12.0", (None, "okhttp", None, False)),
        ("python-requests/2.31.0", (None, "Python Requests", None, False)),
        ("analytics-node/6.2.0", (None, None, None, False)),
    ],
)
def test_user_agents(agent, expected):
    described = pl.DataFrame(describe(pl.Series([None, agent, agent]), list(FIELDS)))
    assert described.rows() == [(None,) * 4, expected, expected]


def test_crawlers_are_known_in_a_locale_without_utf8():
    script = (
        "from usage_platform.sources.values import agents; print(agents._parse(['Googlebot-Image'])[0][3])"
    )
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([sys.executable, "-c", script], env=ascii_only).strip() == b"True"

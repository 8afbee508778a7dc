from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from usage_platform.core.dates import WEEKDAYS, resolve, resolve_day
from usage_platform.core.errors import UsageError

# A Tuesday, two days after Amsterdam's clocks went forward.
NOW = datetime(2026, 3, 31, 8, 45, tzinfo=UTC)
ZONES = st.sampled_from(
    ["UTC", "Europe/Amsterdam", "America/Santiago", "Asia/Kathmandu", "Pacific/Kiritimati"]
)
MOMENTS = st.datetimes(datetime(2000, 1, 1), datetime(2035, 1, 1), timezones=st.just(UTC))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("today", "2026-03-31T00:00:00+02:00"),
        (" Yesterday ", "2026-03-30T00:00:00+02:00"),
        ("tomorrow", "2026-04-01T00:00:00+02:00"),
        ("current_hour", "2026-03-31T10:00:00+02:00"),
        ("monday", "2026-03-30T00:00:00+02:00"),
        ("tuesday", "2026-03-24T00:00:00+01:00"),
        ("first", "2026-03-01T00:00:00+01:00"),
        ("last", "2026-02-28T00:00:00+01:00"),
        ("today -3 days", "2026-03-28T00:00:00+01:00"),
        ("today -72 hours", "2026-03-27T23:00:00+01:00"),
        ("today-1month", "2026-02-28T00:00:00+01:00"),
        ("first + 1 week -1 years +6 hours", "2025-03-08T06:00:00+01:00"),
        ("2024-02-29 +1 year", "2025-02-28T00:00:00+01:00"),
        ("2026-01-31 -3 days", "2026-01-28T00:00:00+01:00"),
        ("2026/1/5 8:30", "2026-01-05T08:30:00+01:00"),
        ("20260105", "2026-01-05T00:00:00+01:00"),
        ("2026-01-05T23:30:00Z", "2026-01-06T00:30:00+01:00"),
        ("2026-01-05 23:30:00 UTC", "2026-01-06T00:30:00+01:00"),
        ("2026-01-05 10:00-05:00 +1 hours", "2026-01-05T17:00:00+01:00"),
        ("2026-03-29 02:30", "2026-03-29T03:30:00+02:00"),
    ],
)
def test_a_date_stands_for_a_moment_in_the_zone(text, expected):
    assert resolve(text, "Europe/Amsterdam", NOW).isoformat() == expected


def test_today_is_the_zones_day():
    assert resolve_day("today", "Pacific/Pago_Pago", NOW) == date(2026, 3, 30)


@pytest.mark.parametrize(
    "text",
    [
        *("", "03/04/2026", "2026-02-30", "2026-01", "2026-01-31+01", "2026-01-31 -3", "-3 days"),
        *("today 3 days", "today -3", "today -1.5 days", "today -3 fortnights", "3 days ago", "1767225600"),
    ],
)
def test_anything_else_is_refused_with_the_forms(text):
    with pytest.raises(UsageError, match=r"is no date.*year first.*yesterday"):
        resolve(text, "UTC", NOW)


@pytest.mark.parametrize("text", ["today +9000 years", "today -999999999 days", "today +999999999 years"])
def test_a_date_off_the_calendar_is_refused(text):
    with pytest.raises(UsageError, match="years 1 to 9999"):
        resolve(text, "UTC", NOW)


@seeded
@given(st.sampled_from(WEEKDAYS), ZONES, MOMENTS)
def test_a_weekday_is_the_last_complete_one(weekday, zone, now):
    day = resolve_day(weekday, zone, now)
    assert WEEKDAYS[day.weekday()] == weekday
    assert timedelta(1) <= now.astimezone(ZoneInfo(zone)).date() - day <= timedelta(7)


@seeded
@given(
    MOMENTS,
    st.lists(st.tuples(st.integers(-40, 40), st.sampled_from(["hour", "day", "week", "month", "year"]))),
)
def test_steps_agree_with_duckdb(start, steps):
    start, steps = start.replace(tzinfo=None), steps[:5]
    text = start.isoformat() + "".join(f" {count:+} {unit}s" for count, unit in steps)
    sql = f"SELECT TIMESTAMP '{start}'" + "".join(f" + INTERVAL ({count}) {unit}" for count, unit in steps)
    assert resolve(text, "UTC").replace(tzinfo=None) == duckdb.execute(sql).fetchone()[0]


PIECES = ["today", "last", "0001-01-01", "9999-12-31", "2026-03-29", "T", " ", "24:00", "2:30", "Z", "+14:00"]
PIECES += ["+", "-", "1", "999999999", " hours", " months", " years", " weeks", "\u0663", "\0"]


@settings(seeded, max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join), ZONES)
def test_any_text_gives_a_moment_or_a_clear_error(text, zone):
    try:
        assert resolve(text, zone, NOW).tzinfo == ZoneInfo(zone)
    except UsageError as error:
        assert text in str(error)

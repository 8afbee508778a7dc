"""Absolute and relative dates, such as `2026-01-31 08:00` and `today -3 days`, and time zones."""

import calendar
import re
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from usage_platform.core.errors import UsageError
from usage_platform.core.names import nearest

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_STEP = r"([+-])\s*([0-9]{1,9})\s*(hour|day|week|month|year)s?"
_DATE = re.compile(rf"(?P<base>.*?)(?P<steps>(?:\s*{_STEP})*)")
_YEAR_FIRST = re.compile(r"^([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})(?![0-9])")
_LONE_HOUR_DIGIT = re.compile(r"(?<=[ T])(?=[0-9]:)")
_MAX_LENGTH = 200
_FORMS = (
    "Write a date with the year first (2026-01-31, or 2026-01-31 08:00), or one of today, yesterday, "
    "tomorrow, current_hour, first, last and the weekdays. Steps such as `-3 days` may follow, in hours, "
    "days, weeks, months or years."
)


def resolve(text: str, timezone: str, now: datetime | None = None) -> datetime:
    """The moment that a date stands for, in `timezone`."""
    zone = ZoneInfo(timezone)
    words = " ".join(text.lower().split())
    parts = _DATE.fullmatch(words) if len(words) <= _MAX_LENGTH else None
    try:
        moment = parts and (_named(parts["base"], now, zone) or absolute(parts["base"], timezone))
        if not parts or not moment:
            raise UsageError(f"`{text}` is no date. {_FORMS}")
        for sign, count, unit in re.findall(_STEP, parts["steps"]):
            moment = _step(moment, int(sign + count), unit)
        # Going through UTC moves a time that the clocks skipped to the one they showed.
        return moment.astimezone(UTC).astimezone(zone)
    except (OverflowError, ValueError):
        raise UsageError(f"`{text}` lies outside the years 1 to 9999.") from None


def resolve_day(text: str, timezone: str, now: datetime | None = None) -> date:
    """The day, in `timezone`, of the moment that a date stands for."""
    return resolve(text, timezone, now).date()


def absolute(text: str, timezone: str) -> datetime | None:
    """Reads a date with the year first, with or without a time and an offset. None if it is none."""
    text = _YEAR_FIRST.sub(lambda day: f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}", text.strip().upper())
    text = re.sub(r" ?UTC$", "Z", _LONE_HOUR_DIGIT.sub("0", text))
    # `fromisoformat` takes any character between date and time, so it would read `2026-01-31+01` as 01:00.
    if not re.fullmatch(r"([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{8})([ T].+)?", text):
        return None
    zone = ZoneInfo(timezone)
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC).astimezone(zone)
    except (OverflowError, ValueError):
        return None


def zone_name(name: str) -> str:
    """The IANA name of a time zone that both Python and polars know."""
    if _is_zone(name):
        return name
    near = nearest(name.replace(" ", "_"), zones := sorted(available_timezones()))
    if near and near.lower() == name.lower() and _is_zone(near):
        return near
    city = [zone for zone in zones if zone.lower().endswith("/" + name.lower().replace(" ", "_"))]
    # `Etc/GMT+2` is two hours behind UTC, so it is a trap as a suggestion for `GMT+2`.
    near = None if re.search("[0-9]", name) else city[0] if city else near
    hint = f" Did you mean `{near}`?" if near else ""
    raise UsageError(f"unknown time zone `{name}`.{hint} Use an IANA name, such as Europe/Amsterdam or UTC.")


# Each delivery in the state names its zone.
@lru_cache
def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
        pl.Series([0], dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(name)
    except (KeyError, ValueError, OSError, pl.exceptions.PolarsError):
        return False
    return True


def _named(word: str, now: datetime | None, zone: ZoneInfo) -> datetime | None:
    now = (now or datetime.now(UTC)).astimezone(zone)
    if word == "current_hour":
        return now.replace(minute=0, second=0, microsecond=0)
    days_back = {"today": 0, "yesterday": 1, "tomorrow": -1, "first": now.day - 1, "last": now.day}
    days_back |= {name: (now.weekday() - number) % 7 or 7 for number, name in enumerate(WEEKDAYS)}
    if word not in days_back:
        return None
    return datetime.combine(now.date() - timedelta(days_back[word]), time(), zone)


def _step(moment: datetime, count: int, unit: str) -> datetime:
    """Hours are elapsed time. The other units keep the time of day across a change of the clocks."""
    if unit == "hour":
        return (moment.astimezone(UTC) + timedelta(hours=count)).astimezone(moment.tzinfo)
    if unit in ("day", "week"):
        return moment + timedelta(count * (7 if unit == "week" else 1))
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * (12 if unit == "year" else 1), 12)
    return moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))

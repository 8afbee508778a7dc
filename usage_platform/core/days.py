"""Calendar arithmetic that planning and the tables share."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

DAY = timedelta(days=1)


def days_between(first: date, last: date) -> list[date]:
    """Every day from `first` to `last`, both included."""
    return [first + DAY * n for n in range((last - first).days + 1)]


def start_of(day: date, timezone: str) -> datetime:
    """The moment at which `day` begins in the zone, in UTC."""
    return datetime.combine(day, time(), ZoneInfo(timezone)).astimezone(UTC)


def day_of(moment: datetime, timezone: str) -> date:
    return moment.astimezone(ZoneInfo(timezone)).date()


def describe_days(days: list[date]) -> str:
    """Names sorted days by their span."""
    if len(days) == 1:
        return str(days[0])
    return f"{len(days)} days, {days[0]} to {days[-1]}"

"""Times as people write them. A value is read on its own, whatever the rows around it hold."""

import re
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import product

import polars as pl

from usage_platform.core.hit import TIMESTAMP
from usage_platform.sources.values.distinct import per_value
from usage_platform.sources.values.series import as_text, first_of, nulls, only

_EARLIEST = int(datetime(1, 1, 1, tzinfo=UTC).timestamp())
_LATEST = int(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp())
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"({'|'.join(_MONTHS)})[a-z]*"

_CLOCK = "[0-9]{2}:[0-9]{2}:[0-5][0-9]"
_OFFSET = "[+-](0[0-9]|1[0-4]):?[0-5][0-9]"
_ISO = rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[ T]{_CLOCK}(\.[0-9]{{1,6}})?(?P<offset>Z|[+]00|{_OFFSET})?"
_FRACTIONS = {"": "", r"\.[0-9]{3}": ".%3f", r"\.[0-9]{6}": ".%6f", r"\.[0-9]{1,9}": "%.f"}
_ZONES = {zone.replace("+", "[+]"): zone for zone in ("", "Z", " UTC", "+00", "+0000", "+00:00")} | {
    _OFFSET: "%z"
}
# Pattern, strptime format and whether it has a zone, for the layouts that machines write.
_LAYOUTS = [
    (
        f"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}{gap}{_CLOCK}{fraction}{zone}$",
        f"%Y-%m-%d{gap}%H:%M:%S{_FRACTIONS[fraction]}{_ZONES[zone]}",
        bool(zone),
    )
    for gap, fraction, zone in product(" T", _FRACTIONS, _ZONES)
] + [(f"^[0-9]{{2}}/[A-Z][a-z]{{2}}/[0-9]{{4}}:{_CLOCK} {_OFFSET}$", "%d/%b/%Y:%H:%M:%S %z", True)]
# An epoch's unit shows in its size: the least number of each, and microseconds as a fraction of it.
_EPOCH_UNITS = ((10**17, 1, 1000), (10**14, 1, 1), (10**11, 1000, 1), (10**8, 10**6, 1))

_NUMBER = r"^\+?0*[0-9]{1,20}([.,][0-9]*)?$"
_COMPACT = r"^(19|20)[0-9]{2}[01][0-9][0-3][0-9]([0-9]{4}|[0-9]{6})?(\.0+)?$"
_TEN_DIGITS = r"^\s*((?:19[7-9]|20[0-9])[0-9]{5})([0-9]{2})(?:\.0+)?\s*$"
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+"
_DAY_AND_MONTH = r"^([0-9]{1,2})[-/. ]+([0-9]{1,2})[-/. ]+"
_WRITTEN = (
    r"^(?<year>[0-9]{4})[-/.](?<month>[0-9]{1,2}|[a-z]{3})[-/.](?<day>[0-9]{1,2})"
    r"(?:(?:t|[ ,:_]+|,? at )(?<hour>[0-9]{1,2})[:.]?(?<minute>[0-9]{2})"
    r"(?:[:.]?(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+))?)? ?(?<half>[ap]\.?m\.?)?"
    r" ?(?<utc>z|utc|gmt)? ?(?:(?<sign>[+-])(?<hours>0?[0-9]|1[0-4])(?::?(?<minutes>[0-5][0-9]))?"
    r"(?: ?\(.*\)|\[.*\]| [a-z]{3,4})?)?|z| utc)?$"
)


def read_times(values: pl.Series, zone: str, day_zone: str, date_order: str | None) -> pl.Series:
    """Instants, null where unreadable. A time without an offset is in `zone`, a date alone in `day_zone`."""
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime) or dtype == pl.Date:
        return _from_typed(values, day_zone if dtype == pl.Date else zone)
    if (epochs := _from_like_epochs(values)) is not None:
        return epochs
    values = as_text(values)
    if dtype.is_float():
        values = values.cast(pl.Decimal(38, 6), strict=False).cast(pl.String)  # without an exponent
    if (like_iso := _from_like_iso(values, zone)) is not None:
        return like_iso
    read = partial(_from_texts, zone=zone, day_zone=day_zone, date_order=date_order)
    # Times without a fraction repeat.
    return read(values) if "." in str(values.first(ignore_nulls=True)) else per_value(read, values)


def _from_like_iso(values: pl.Series, zone: str) -> pl.Series | None:
    """The quick way, for sound times of ISO 8601 that all have their seconds and one offset, or none."""
    import pyarrow as pa

    if not (first := re.fullmatch(_ISO, str(values.first(ignore_nulls=True)))):
        return None
    offset = first["offset"] or ""
    has_seconds = values.str.len_bytes() >= len("2026-01-31 14:05:00") + len(offset)
    if not (has_seconds.all() and values.str.ends_with(offset).all()):
        return None
    try:
        times = values.to_arrow().cast(pa.timestamp("us", "UTC" if offset else None))
    except pa.ArrowInvalid:
        return None
    return _from_typed(pl.Series(times), zone)


def _from_texts(values: pl.Series, zone: str, day_zone: str, date_order: str | None) -> pl.Series:
    times, left = nulls(values.len(), TIMESTAMP), values.is_not_null().arg_true()
    values = values.drop_nulls()
    # Nearly every file has a few machine-written layouts, which are much quicker than the general rule.
    for _ in range(4):
        if values.is_empty() or not (layout := _layout_of(_shape(values[0]))):
            break
        pattern, form, has_zone = layout
        fits = values.str.contains(pattern)
        read = values.filter(fits).str.to_datetime(form, time_unit="us", strict=False, cache=False)
        read = _from_typed(read, "UTC" if has_zone else zone)
        if read.len() == times.len():
            return read
        times.scatter(left.filter(fits), read)
        values, left = values.filter(~fits), left.filter(~fits)
    if values.len():
        times.scatter(left, _from_any_text(values, zone, day_zone, date_order))
    return times


def local_days(times: pl.Series, zone: str) -> pl.Series:
    days = times.dt.convert_time_zone(zone).dt.date()
    return _within(days, _EARLIEST // 86_400, _LATEST // 86_400)


def date_clues(values: pl.Series) -> tuple[set[str], str | None]:
    """The orders of day and month that some value proves, and a value that cannot be read without one."""
    if values.dtype != pl.String or not values.str.contains(r"^\D*\d{1,2}[-/.\s]+\d").any():
        return set(), None
    values = values.str.normalize("NFKC").str.to_lowercase().str.strip_chars().str.replace(_WEEKDAY, "")
    parts = values.str.extract(r"^([0-9]{1,2}[-/.\s]+[0-9]{1,2}[-/.\s]+[0-9]{2,4})").drop_nulls()
    orders, doubtful = set(), None
    for written in parts.unique().sort():
        first, second, year = re.findall("[0-9]+", written)
        one, other = int(first), int(second)
        if len(year) != 4:
            doubtful = written  # may as well start with the year
        elif min(one, other) <= 12 < max(one, other) <= 31:
            orders.add("dmy" if one > 12 else "mdy")
        elif one != other and 0 < min(one, other) <= max(one, other) <= 12:
            if "." in written:
                orders.add("dmy")  # nobody writes the month first with dots
            doubtful = doubtful or written
    return orders, doubtful


def hour_votes(values: pl.Series) -> int:
    """Of the values that may be YYYYMMDDHH or an epoch of the 2030s, the real hours less the others."""
    if values.dtype.is_numeric():
        values = as_text(values.filter(values.cast(pl.Float64).is_between(197e7, 21e8)))
    if values.dtype != pl.String or (values := values.filter(values.str.contains(_TEN_DIGITS))).is_empty():
        return 0
    hours = spell_hours(values).str.to_datetime("%Y%m%dT%H%M", strict=False)
    return hours.len() - 2 * hours.null_count()


def spell_hours(values: pl.Series) -> pl.Series:
    """With YYYYMMDDHH in a form that is no epoch."""
    return as_text(values).str.replace(_TEN_DIGITS, "${1}T${2}00")


def _shape(value: str) -> str:
    """With every digit before the offset as a zero."""
    time, plus, offset = value[:40].partition("+")
    return re.sub("[0-9]", "0", time) + plus + offset


@lru_cache(maxsize=1000)
def _layout_of(shape: str) -> tuple[str, str, bool] | None:
    return next((layout for layout in _LAYOUTS if re.match(layout[0], shape)), None)


def _within(values: pl.Series, low: int, high: int) -> pl.Series:
    numbers = values.to_physical()
    least, most = numbers.min(), numbers.max()
    if isinstance(least, int) and isinstance(most, int) and (least < low or most > high):
        return only(values, numbers.cast(pl.Int128).is_between(low, high))
    return values


def _from_typed(values: pl.Series, zone: str) -> pl.Series:
    if values.dtype == pl.Date:
        values = _within(values, _EARLIEST // 86_400, _LATEST // 86_400).cast(pl.Datetime("us"))
    assert isinstance(values.dtype, pl.Datetime)
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}[values.dtype.time_unit]
    values = _within(values, _EARLIEST * per_second, (_LATEST + 1) * per_second - 1)
    if values.dtype == TIMESTAMP:
        return values
    assert isinstance(values.dtype, pl.Datetime)
    if values.dtype.time_zone or zone == "UTC":
        return values.cast(TIMESTAMP)
    # The hour that clocks repeat is taken the first time; the one that they skip is read as if they had not.
    values, hour = values.dt.cast_time_unit("us"), pl.duration(hours=1)
    local = values.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    if local.null_count() > values.null_count():
        before = (pl.lit(values) - hour).dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        local = first_of(local, pl.select(before + hour).to_series())
    return _from_typed(local.dt.convert_time_zone("UTC"), "UTC")


def _from_any_text(values: pl.Series, zone: str, day_zone: str, date_order: str | None) -> pl.Series:
    values = values.str.normalize("NFKC").str.strip_chars()
    is_epoch = values.str.contains(_NUMBER) & ~values.str.contains(_COMPACT)
    times = _from_epoch(only(values, is_epoch)) if is_epoch.any() else nulls(values.len(), TIMESTAMP)
    if is_epoch.all():
        return times
    written = values.filter(~is_epoch).unique()
    read = _from_written(written, zone, day_zone, date_order)
    return first_of(times, values.replace_strict(written, read, default=None, return_dtype=TIMESTAMP))


def _from_like_epochs(values: pl.Series) -> pl.Series | None:
    """The quick way, for whole numbers that all have one unit."""
    first = values.first(ignore_nulls=True)
    if not (values.dtype.is_integer() or (isinstance(first, str) and first.isdigit())):
        return None
    numbers = values.cast(pl.Int64, strict=False)
    least, most = numbers.min(), numbers.max()
    if numbers.null_count() == values.null_count() and isinstance(least, int) and isinstance(most, int):
        for smallest, times, over in _EPOCH_UNITS:
            # From September 2001 to 2286, where no number looks like 202601311405.
            if 10 * smallest <= least and most < 100 * smallest:
                return (numbers * times // over).cast(TIMESTAMP)
    return None


def _from_epoch(values: pl.Series) -> pl.Series:
    """A number that would lie before 1973 is more likely a spreadsheet's count of days."""
    parts = values.str.replace(",", ".", literal=True).str.splitn(".", 2).struct.unnest()
    whole = pl.col("field_0").cast(pl.Int64, strict=False)
    millionths = pl.col("field_1").str.head(6).str.pad_end(6, "0").cast(pl.Int64).fill_null(0)
    micros = pl.coalesce(
        pl.when(whole >= smallest).then((whole * times + millionths * times // 10**6) // over)
        for smallest, times, over in _EPOCH_UNITS
    )
    return parts.select(micros.cast(TIMESTAMP)).to_series()


def _from_written(values: pl.Series, zone: str, day_zone: str, date_order: str | None) -> pl.Series:
    parts = _year_first(values, date_order).str.extract_groups(_WRITTEN).struct.unnest()
    hour, minute, second, hours, minutes = (
        pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    month = pl.col("month").replace(_MONTHS, [str(number) for number in range(1, 13)])
    day = pl.format("{}-{}-{}", "year", month, "day").str.to_date("%Y-%m-%d", strict=False)
    half = pl.col("half").str.head(1)
    is_sound = (hour < pl.when(half.is_null()).then(24).otherwise(13)) & (minute < 60) & (second <= 60)
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + (half == "p") * 12)
    offset = (hours * 60 + minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    micros = pl.col("fraction").str.head(6).str.pad_end(6, "0").cast(pl.Int64).fill_null(0)
    clock = pl.duration(hours=hour, minutes=minute - offset, seconds=second, microseconds=micros)
    read, has_zone, has_clock = parts.select(
        read=pl.when(is_sound).then(day.cast(pl.Datetime("us")) + clock),
        has_zone=pl.col("utc").is_not_null() | pl.col("sign").is_not_null(),
        has_clock=pl.col("hour").is_not_null(),
    )
    return first_of(
        _from_typed(only(read, has_zone), "UTC"),
        _from_typed(only(read, has_clock & ~has_zone), zone),
        _from_typed(only(read, ~has_clock), day_zone),
    )


def _year_first(values: pl.Series, date_order: str | None) -> pl.Series:
    value = pl.first().str.to_lowercase().str.replace_all(r"\s+", " ")
    for pattern, rewritten in (
        (_WEEKDAY, ""),
        (r"^([0-9]{8})\.0+$", "${1}"),
        (r"^([0-9]{8})([0-9]{4}|[0-9]{6})(\.0+)?$", "${1}t${2}"),
        (r"^([0-9]{4})([0-9]{2})([0-9]{2})($|[t _])", "${1}-${2}-${3}${4}"),
        (rf"^([0-9]{{1,2}})[-/. ]+{_MONTH}[-/., ]+([0-9]{{4}})", "${3}-${2}-${1}"),
        (rf"^([0-9]{{1,2}})-{_MONTH}-([0-9]{{2}})($| )", "20${3}-${2}-${1}${4}"),
        (rf"^{_MONTH}\.? ([0-9]{{1,2}})(?:st|nd|rd|th)?,? ([0-9]{{4}})", "${3}-${1}-${2}"),
        (_DAY_AND_MONTH + r"([0-9]{2})($|[ ,t])", "${1}/${2}/20${3}${4}"),
    ):
        value = value.str.replace(pattern, rewritten)
    values = values.to_frame().select(value).to_series()
    day_first = pl.lit(date_order == "dmy")
    if date_order is None:
        day_first = pl.first().str.contains(r"^(1[3-9]|[23][0-9])[-/. ]")
    date = _DAY_AND_MONTH + "([0-9]{4})"
    return (
        values.to_frame()
        .select(
            pl.when(day_first)
            .then(pl.first().str.replace(date, "${3}-${2}-${1}"))
            .otherwise(pl.first().str.replace(date, "${3}-${1}-${2}"))
        )
        .to_series()
    )

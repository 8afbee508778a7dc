"""The fields that can be unreadable: a row's time, amounts and creation date. One bad value undates it."""

import polars as pl

from usage_platform.core.hit import FIELDS
from usage_platform.sources.columns import Columns
from usage_platform.sources.formats.format import Format
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.numbers import LARGEST, read_numbers
from usage_platform.sources.values.series import as_text, first_of, nulls, only
from usage_platform.sources.values.times import local_days, read_times, spell_hours

TIMES = ("tstamp", "profile_creation_date")
AMOUNTS = ("revenue", "active_seconds")
MEASURES = (*TIMES, *AMOUNTS)

_NO_DATE = r"(?i)^\s*(|-|na[nt]?|n/a|null|none|undefined|0|0000-00-00.*)\s*$"


class Measures:
    """`written` holds each field as the rows have it, `values` as it was read, null where that failed."""

    def __init__(self, columns: Columns, form: Format, reading: Reading) -> None:
        self._columns, self._reading = columns, reading
        self.written = {
            name: form.rules[name].compute(columns, reading, b"")
            if name in form.rules
            else nulls(columns.height)
            for name in MEASURES
        }
        self.values: dict[str, pl.Series] = {}
        self._is_bad: dict[str, pl.Series] = {}
        for name, written in self.written.items():
            if written.null_count() == written.len():
                self.values[name] = nulls(columns.height, FIELDS[name])
            elif name == "tstamp":
                self.values[name] = self._times(name, reading.timezone)
            elif name in AMOUNTS:
                self._read_amount(name, written)
            else:
                self._read_date(name, written)

    def days(self) -> pl.Series:
        """Each row's day, null if the row cannot be a hit."""
        times, zone = self.values["tstamp"], self._reading.day_timezone
        # Most large batches lie within one day, which their two ends show.
        ends = times.gather([times.arg_min() or 0, times.arg_max() or 0]) if times.len() > 20_000 else None
        if ends is not None and not times.null_count() and (days := local_days(ends, zone)).n_unique() == 1:
            days = days.new_from_index(0, times.len())
        else:
            days = local_days(times, zone)
        for is_bad in self._is_bad.values():
            days = only(days, ~is_bad)
        return days if self._columns.faults is None else only(days, self._columns.faults.is_null())

    def reasons(self) -> pl.Series:
        """Why each row has no day; null if it has one."""
        has_no_time = local_days(self.values["tstamp"], self._reading.day_timezone).is_null()
        reasons = [] if self._columns.faults is None else [self._columns.faults]
        reasons.append(
            only(("unreadable time: " + self._shown("tstamp")).fill_null("missing time"), has_no_time)
        )
        reasons += [
            only(f"unreadable {name}: " + self._shown(name), bad) for name, bad in self._is_bad.items()
        ]
        return first_of(*reasons)

    def _times(self, name: str, zone: str) -> pl.Series:
        how, written = self._reading, self.written[name]
        written = spell_hours(written) if name in how.hour_fields else written
        return read_times(written, zone, how.day_timezone, how.date_order)

    def _shown(self, name: str) -> pl.Series:
        written = self.written[name]
        number = written.to_physical() if written.dtype.is_temporal() else written
        return first_of(as_text(written), as_text(number)).str.head(40)

    def _read_amount(self, name: str, written: pl.Series) -> None:
        numbers = read_numbers(written, self._reading.decimal)
        is_bad = (numbers > LARGEST) | (numbers < (0 if name == "active_seconds" else -LARGEST))
        if is_bad.any():
            self._is_bad[name] = is_bad.fill_null(False)
            numbers = only(numbers, ~is_bad)
        self.values[name] = numbers

    def _read_date(self, name: str, written: pl.Series) -> None:
        # A time without an offset keeps the date that it shows.
        zone = self._reading.day_timezone
        dates = local_days(self._times(name, zone), zone)
        if dates.null_count() > written.null_count():
            self._is_bad[name] = (dates.is_null() & ~self._shown(name).str.contains(_NO_DATE)).fill_null(
                False
            )
        self.values[name] = dates

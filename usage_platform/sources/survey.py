"""What only a whole delivery can tell: whether it has the columns, and how it writes dates and amounts."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import polars as pl

from usage_platform.config.source import Source
from usage_platform.core.hit import FIELDS
from usage_platform.sources import float_ids, limits
from usage_platform.sources.columns import holds, key, parse_lines
from usage_platform.sources.csv import headers
from usage_platform.sources.formats import FORMATS
from usage_platform.sources.json.parsing import Parsed
from usage_platform.sources.json.shapes import Shape
from usage_platform.sources.limits import Refusal
from usage_platform.sources.logs import lines as log_lines
from usage_platform.sources.measures import AMOUNTS, MEASURES, TIMES, Measures
from usage_platform.sources.reading import LOG_LINE, MALFORMED, SEPARATOR, VERSION, Reading
from usage_platform.sources.values.numbers import decimal_clues
from usage_platform.sources.values.times import date_clues, hour_votes

REQUIRED = ("tstamp", "client_id")


class Survey:
    """Judges a delivery's batches, several at once, and gathers what they show about the whole."""

    def __init__(self, source: Source, timezone: str, name: str = "") -> None:
        self.source = source
        self.form = FORMATS[source.format].with_columns(source.columns)
        self.reading = Reading(
            format=source.format,
            columns=dict(source.columns),
            site_id=source.site_id,
            timezone=source.timezone,
            day_timezone=timezone,
            date_order=source.date_order,
            decimal=source.decimal or ".",
            heartbeat_seconds=source.heartbeat_seconds,
            passive=source.passive,
            revenue_events=list(source.revenue_events),
            log_format=source.log_format,
            table=self.form.table_in(name),
            version=VERSION,
        )
        self.names: set[str] = set()
        self.has_sound_rows = False
        self._shape: Shape | None = None
        self._separator: str | None = None
        self._header: Sequence[str] = ()
        self._float_ids: set[str] = set()
        self._other_ids: set[str] = set()
        self._hour_votes: dict[str, list[int]] = {name: [] for name in TIMES}
        self._orders: set[str] = set()
        self._doubtful_date: str | None = None
        self._marks: set[str] = set()
        self._doubtful_amounts: dict[str, str] = {}

    def parse(self, rows: pl.DataFrame) -> Parsed:
        """All that the format reads of some lines of JSON or of a log."""
        if LOG_LINE in rows:
            parsed = log_lines.parse(rows, self.reading.log_format)
        else:
            parsed = parse_lines(rows, self.form.reads, self.form.id_inputs, self._shape)
            self._shape = self._shape or parsed.shape
        self.names |= parsed.names
        return parsed

    def days(self, rows: pl.DataFrame) -> pl.Series:
        """Each row's day under the reading so far; null if it cannot be a hit."""
        columns = self.form.columns(rows, self.reading, self.form.judged_inputs(*MEASURES))
        self.names |= columns.names
        limits.check_columns(len(self.names))
        if columns.faults is None or columns.faults.null_count():
            self.has_sound_rows = True
        measures = Measures(columns, self.form, self.reading)
        days = measures.days()
        if self._header and days.null_count() and (SEPARATOR in rows or MALFORMED in rows):
            headers.check_for_another(rows.filter(days.is_null()), self._header)
        id_columns = float_ids.checked(rows, self.form)
        if SEPARATOR in rows and (separator := rows[SEPARATOR].max()):
            self._separator = str(separator)
            for name in id_columns.keys() & set(rows.columns) - self._other_ids:
                # A repeated header is no id.
                cells = columns.cleaned(id_columns[name].filter(days.is_not_null()).drop_nulls()).drop_nulls()
                if cells.len():
                    (self._float_ids if float_ids.are_whole_floats(cells) else self._other_ids).add(name)
        for name in TIMES:
            self._hour_votes[name].append(hour_votes(measures.written[name]))
        for name in TIMES if self.source.date_order is None else ():
            orders, doubtful = date_clues(measures.written[name])
            self._orders |= orders
            if doubtful and (self._doubtful_date is None or _has_short_year(doubtful)):
                self._doubtful_date = doubtful
        amounts = [
            name for name in self.form.judged_inputs(*AMOUNTS) if name not in self.form.inputs("event")
        ]
        for name in amounts if self.source.decimal is None else ():
            if (
                re.search("total|revenue", name)
                or name in self.form.inputs(*self.source.columns)
                or name in AMOUNTS
            ):
                marks, doubtful_amounts = decimal_clues(columns.raw(name))
                self._marks |= marks
                self._doubtful_amounts |= doubtful_amounts
        return days

    def conclude(self) -> bool:
        """Settles the reading. Returns whether days were given under another reading of the times."""
        if self.has_sound_rows:
            self._check_required(self.names)
        before = self.reading
        self.reading = replace(
            before,
            date_order=before.date_order or self._date_order(),
            decimal=self._decimal(),
            hour_fields=[name for name, votes in self._hour_votes.items() if sum(votes) > 0],
            float_ids=sorted(self._float_ids - self._other_ids),
        )
        return (self.reading.date_order, self.reading.hour_fields) != (before.date_order, before.hour_fields)

    def count_properties(self) -> int:
        """About how many of the columns seen become one of the hits' own."""
        named = self.form.inputs(*self.form.rules)
        return sum(self.form.reads(name) and not holds(name, named) for name in self.names)

    def missing(self, names: Iterable[str]) -> list[str]:
        keys = set(map(key, names))
        rules = {field: self.form.rules[field] for field in REQUIRED}
        return [
            field
            for field, rule in rules.items()
            if not any(key(name) in keys for name in rule.inputs if name not in rule.conditions)
        ]

    def check_header(self, names: Sequence[str], folders: Collection[str]) -> None:
        """Refuses early where the names are known before the rows."""
        self._header = names
        self.names.update(names, folders)
        # A required column may lie in a map or a list of pairs, which only the rows show.
        if not any(
            key(wanted).startswith(key(name))
            for name in names
            for wanted in self.form.inputs(*self.missing(self.names))
        ):
            self._check_required(self.names)
        own = (name for name, rule in self.form.rules.items() if name in FIELDS and not rule.is_shared)
        for wanted in self.form.inputs(*own):
            twins = [name for name in names if key(name) == key(wanted)]
            if len(twins) > 1 and (wanted not in twins or f"{wanted}_" in twins):
                raise Refusal(f"it has {len(twins)} columns named {wanted!r}. Rename or remove all but one.")

    def _check_required(self, names: Collection[str]) -> None:
        for field in self.missing(names)[:1]:
            expected = self.form.inputs(field)[0]
            # Without a header these would be a row's values.
            shown = sorted(name for name in names if re.fullmatch(r"[^\d@/:]{1,60}\d?", name))
            has = f"Its columns: {', '.join(shown[:30])}{', ...' * (len(shown) > 30)}."
            if not shown or len(shown) < len(names) * 0.6 or any(map(_is_time, names)):
                shown, has = [], "It does not start with a header that names its columns."
            guess = next(iter(difflib.get_close_matches(expected, shown, 1)), "YOUR_COLUMN")
            maker = recognise(names)
            mend = f"Name the right one in usage.yaml, as source.columns: {{{field}: {guess}}}"
            if maker not in ("native", self.source.format):
                mend = f"It looks like {maker} data: set source.format: {maker}"
            raise Refusal(f"it has no column {expected!r}. {has} {mend}.")

    def _date_order(self) -> str | None:
        if self._doubtful_date is None:
            return None
        if len(self._orders) == 1 and not _has_short_year(self._doubtful_date):
            return next(iter(self._orders))
        raise Refusal(
            f"the date {self._doubtful_date!r} is ambiguous. Set source.date_order: dmy if the day comes "
            "first, or mdy if the month does."
        )

    def _decimal(self) -> str:
        if not self._doubtful_amounts:
            return self.reading.decimal
        # Outside CSV, 1.234 may be a JSON number whatever the texts beside it look like.
        if self._marks == {"."} or (self._marks == {","} and self._separator):
            return next(iter(self._marks))
        if not self._marks and "," not in self._doubtful_amounts and self._separator != ";":
            return "."
        raise Refusal(
            f"the number {max(self._doubtful_amounts.values())!r} is ambiguous. Set source.decimal to the "
            'mark before its fraction: "." or ",".'
        )


def none_is_a_hit(number: int, reason: str) -> str:
    """What to say of a delivery without a hit, given the number and the fault of its first row."""
    if "source.log_format" in reason:
        return (
            f"none of its lines is a request. Line {number:,} is a {reason}: the log_format of nginx or the "
            "LogFormat of Apache, as the server's configuration has it."
        )
    # A time column that was mapped wrongly may hold ids.
    if not re.search(r"^[^:]*$|^malformed|: [\d\s.,:/+-]{1,24}([A-Za-z/_ ]{0,20})$", reason):
        reason = reason.partition(":")[0]
    return (
        f"none of its rows is a hit. Row {number:,} has this fault: {reason}. Check source.format and "
        "source.columns. Write times as 2026-01-31 14:05:00, with or without an offset, or as an epoch."
    )


def recognise(names: Iterable[str]) -> str:
    """The format whose signature is among the column names."""
    keys = {key(part) for name in names for part in (name, name.partition(".")[0])}
    if keys.issuperset(map(key, REQUIRED)):
        return "native"
    return next(
        name
        for name, form in FORMATS.items()
        if all(keys.intersection(map(key, either.split("|"))) for either in form.signature)
    )


def _has_short_year(date: str) -> bool:
    return not re.search("[0-9]{4}$", date)


def _is_time(name: str) -> bool:
    return bool(re.search(r"\d[-/.:]\d+[-/.:]\d|^\d{8,}$", name))

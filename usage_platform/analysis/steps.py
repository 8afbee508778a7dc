"""What users type for something that a person does, and for a length of time."""

import difflib
import re
from datetime import date, timedelta
from typing import NamedTuple

import polars as pl

from usage_platform.analysis.answer import NothingToMeasureError
from usage_platform.analysis.history import History
from usage_platform.analysis.options import condition
from usage_platform.config import Config
from usage_platform.config.rules import HIT_COLUMNS
from usage_platform.core.errors import UsageError
from usage_platform.core.names import nearest

MAX_WINDOW = timedelta(days=3650)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_MAY_BE_SQL = re.compile(r"[=<>(]|\b(is|like|between|true|is_passive|is_crawler)\b", re.IGNORECASE)
_EVENTS_NAMED = 8


class Step(NamedTuple):
    text: str
    # Whether a hit is this step. Never null.
    test: pl.Expr
    is_condition: bool = False
    # Why text that looks like a condition is none, and was taken for an event's name.
    fault: UsageError | None = None

    @property
    def fields(self) -> set[str]:
        return set(self.test.meta.root_names())


def parse_step(text: str, config: Config) -> Step:
    """Reads a condition on hits, or else an event's name, which may hold any character."""
    is_event = pl.col("event") == text
    if not _MAY_BE_SQL.search(text):
        return Step(text, is_event)
    try:
        test = condition("step's", text, HIT_COLUMNS, config, open_fields=True)
    except UsageError as fault:
        return Step(text, is_event, fault=fault)
    return Step(text, test.fill_null(False), is_condition=True)


def require_met(step: Step, history: History, hint: str = "") -> None:
    """Raises, naming the nearest events, if no hit of any day is this step. Reads all hits."""
    hits = history.hits(date.min, date.max, {"event", *step.fields})
    events = hits.with_columns(step.test.alias("#met")).group_by("event").agg(pl.len(), pl.any("#met"))
    found = events.sort("len", "event", descending=[True, False]).collect()
    if found["#met"].any():
        return
    names: list[str] = found["event"].to_list()
    quoted = re.findall(r"""['"]([^'"]+)['"]""", step.text) if step.is_condition else [step.text]
    near = [
        name
        for word in quoted
        if word not in names
        for name in (nearest(word, names), *difflib.get_close_matches(word, names))
        if name
    ]
    listed = ", ".join(f"`{name}`" for name in list(dict.fromkeys(near or names))[:_EVENTS_NAMED])
    cause = f"meets `{step.text}`" if step.is_condition else f"has the event `{step.text}`"
    message = f"no hit {cause}. The {'nearest' if near else 'commonest'} events are: {listed}. {hint}".strip()
    raise NothingToMeasureError(f"{message} Nor is it a condition: {step.fault}" if step.fault else message)


def parse_window(text: str | timedelta) -> timedelta:
    """Reads `30m`, `12h` or `7d`."""
    if isinstance(text, timedelta):
        window = text
    elif found := re.fullmatch(r"\s*([0-9]{1,7}(?:\.[0-9]+)?)\s*([smhdw])\s*", str(text).lower()):
        window = timedelta(**{_UNITS[found[2]]: float(found[1])})
    else:
        raise UsageError(f"`{text}` is no window. Write minutes, hours or days as 30m, 12h or 7d.")
    if not timedelta() < window <= MAX_WINDOW:
        raise UsageError(f"a window must be longer than 0 and at most {MAX_WINDOW.days}d, not `{text}`.")
    return window

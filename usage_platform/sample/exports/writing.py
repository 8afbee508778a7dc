"""What the exports' writers share."""

from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path

import polars as pl

from usage_platform.sample.world import EXPERIMENT

Value = pl.Expr | pl.Series | str | int | bool | None | Mapping[str, "Value"]

EVENT = pl.col("event")
ON_WEB = pl.col("sender").is_in(["web", "crawler"])
IN_APP = pl.col("sender") == "app"
ON_SERVER = pl.col("sender") == "server"
IS_CRAWLER = pl.col("sender") == "crawler"
REFERRING_HOST = pl.col("referrer").str.extract("//([^/]+)")
TAGS = {name: pl.col(name) for name in ("utm_source", "utm_medium", "utm_campaign")}
CLICK_IDS = {name: pl.when(click=name).then("click_id") for name in ("gclid", "fbclid")}
# Events as a tracking plan would name them.
TITLES = {
    "app_opened": "Application Opened",
    "login": "Signed In",
    "signup_started": "Signup Started",
    "signed_up": "Signed Up",
    "experiment_viewed": "Experiment Viewed",
    "note_created": "Note Created",
    "purchase": "Order Completed",
    "renewal": "Subscription Renewed",
    "refund": "Order Refunded",
    "email_delivered": "Email Delivered",
    "uninstall": "Application Uninstalled",
}


def record(fields: Mapping[str, Value]) -> pl.Expr:
    """A struct. Text is a literal, and a mapping a struct within it."""
    return pl.struct(value(each).alias(name) for name, each in fields.items())


def value(given: Value) -> pl.Expr:
    if isinstance(given, Mapping):
        return record(given)
    return given if isinstance(given, pl.Expr) else pl.lit(given)


def only(condition: pl.Expr, given: Value) -> pl.Expr:
    return pl.when(condition).then(value(given))


def by_sender(web: Value, app: Value, server: Value = None) -> pl.Expr:
    return pl.when(ON_WEB).then(value(web)).when(IN_APP).then(value(app)).otherwise(value(server))


def experiment_name() -> pl.Expr:
    return only(pl.col("variant").is_not_null(), EXPERIMENT)


def number_from(ids: str, digits: int = 8) -> pl.Expr:
    """A number that is fixed by the last hex digits of a column of ids."""
    return pl.col(ids).str.tail(digits).str.to_integer(base=16)


def session_start() -> pl.Expr:
    """When the event's visit began. Null on the server."""
    return only(~ON_SERVER, pl.col("time").min().over("device_id", "visit"))


def as_json(fields: Mapping[str, Value], keeps_nulls: bool = False) -> pl.Expr:
    """JSON text. Trackers leave out the keys that have no value."""
    text = record(fields).struct.json_encode()
    return text if keeps_nulls else text.str.replace_all(r',"[^"]+":null|"[^"]+":null,?', "")


def by_day(events: pl.DataFrame, moment: str) -> Iterator[tuple[date, pl.DataFrame]]:
    for (day,), rows in events.group_by(pl.col(moment).dt.date().alias("#day"), maintain_order=True):
        yield day, rows


def write_lines(events: pl.DataFrame, line: pl.Expr, moment: str, folder: Path, name: str) -> None:
    """One file for each day of the column `moment`. `name` holds a format for that day."""
    for day, rows in by_day(events, moment):
        rows.select(line).write_csv(folder / name.format(day), include_header=False, quote_style="never")

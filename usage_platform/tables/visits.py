"""Cuts a day's hits into visits: the part of a session that lies on that day.

Sessions and clients are both sums over visits, so the hits are walked once.
"""

from typing import NamedTuple

import polars as pl

from usage_platform.config import Config
from usage_platform.tables.attribution import CAMPAIGN_FIELDS, attribute, campaign_fields
from usage_platform.tables.client_past import PAST, origin_key
from usage_platform.tables.hit_filter import VERDICTS
from usage_platform.tables.order_reports import PRICED
from usage_platform.tables.ordering import TIMELINE
from usage_platform.tables.table import Day, Step

# Sums in decimals and whole milliseconds do not depend on the order of their terms.
MONEY = pl.Decimal(38, 9)


class Walk(NamedTuple):
    # The sessionized hits in timeline order: `row`, `client`, `is_clients_first`, `visit`.
    steps: pl.DataFrame
    # One row per visit, in the same order.
    visits: pl.DataFrame


def _walk(day: Day) -> Walk:
    rows = day.get(VERDICTS).sessionized
    return walk(day.get(PRICED), rows, day.get(TIMELINE).clients, day.get(PAST), day.config)


WALK = Step(
    "walk",
    compute=_walk,
    reads=[PRICED, TIMELINE, VERDICTS, PAST],
    settings=["sessions.timeout_minutes", "sessions.split_on_campaign", "sessions.own_domains"],
    per_client=True,
    is_large=True,
    shown_as="hits",
)


def sum_or_null(name: str) -> pl.Expr:
    return pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()).alias(name)


def quotient(whole: pl.Expr, divisor: int) -> pl.Expr:
    """Divides alike on every shard.

    By a constant, polars multiplies with the inverse unless there is one row, which moves the last bit.
    """
    return whole / (whole * 0 + divisor)


def walk(raw: pl.DataFrame, rows: pl.Series, clients: pl.Series, known: pl.DataFrame, config: Config) -> Walk:
    """Cuts the sorted hits at `rows` into visits. `known` has each client's past at its number."""
    narrow = raw.select(
        "tstamp",
        client=clients,
        is_pageview=pl.col("event") == "pageview",
        active_ms=(pl.col("active_seconds") * 1000).round().cast(pl.Int64),
        has_url=pl.col("page.url.raw").is_not_null(),
        has_referrer=pl.col("page.referrer.raw").is_not_null(),
        has_campaign=pl.any_horizontal(pl.col(CAMPAIGN_FIELDS).is_not_null()),
        has_revenue=pl.col("revenue").is_not_null(),
    )[rows].with_columns(row=rows, is_clients_first=pl.col("client").ne_missing(pl.col("client").shift()))
    steps = _mark_session_starts(narrow, raw, known, config)
    steps = steps.with_columns(
        visit=((pl.col("opens") | pl.col("is_clients_first")).cum_sum() - 1).set_sorted()
    )
    visits = _sum_up(steps, raw)
    return Walk(steps.select("row", "client", "is_clients_first", "visit"), _number(visits, known))


def _mark_session_starts(
    steps: pl.DataFrame, raw: pl.DataFrame, known: pl.DataFrame, config: Config
) -> pl.DataFrame:
    timeout = pl.duration(microseconds=round(config.sessions.timeout_minutes * 60e6))
    open_until = pl.lit(known["open_end_tstamp"]).gather("client")
    previous = pl.when("is_clients_first").then(open_until).otherwise(pl.col("tstamp").shift())
    steps = steps.with_columns(opens=(pl.col("tstamp") - previous >= timeout).fill_null(True))
    if not config.sessions.split_on_campaign:
        return steps
    entries = raw.select(campaign_fields(), entry_url="page.url.raw", referrer="page.referrer.raw")[
        steps["row"]
    ]
    origin = attribute(entries, config.sessions.own_domains).select(origin_key()).to_series()
    # In an app, a campaign comes without a page.
    is_page = pl.col("has_url") | pl.col("has_campaign")
    stretch = (pl.col("opens") | pl.col("is_clients_first")).cum_sum()
    carried = pl.when(~pl.col("opens").first()).then(pl.col("carried").first())
    # Where the session so far came from: its last outside origin, else "" once it has seen any page.
    so_far = pl.coalesce(
        pl.col("origin").forward_fill().shift(),
        carried,
        pl.when(is_page.cum_sum().shift() > 0).then(pl.lit("")),
    ).over("stretch")
    # Only an instant's first page can split, or two sessions would start together and share an id.
    is_first_page = is_page & pl.struct("client", "tstamp", is_page).is_first_distinct()
    return steps.with_columns(
        stretch=stretch,
        origin=pl.when(is_first_page & (origin != "")).then(origin),
        carried=pl.lit(known["open_origin"]).gather("client"),
    ).with_columns(opens=pl.col("opens") | (pl.col("origin") != so_far).fill_null(False))


def _sum_up(steps: pl.DataFrame, raw: pl.DataFrame) -> pl.DataFrame:
    place = pl.int_range(pl.len(), dtype=pl.UInt32)
    visits = (
        steps.with_columns(
            with_url=pl.when("has_url").then(place), referred=pl.when("has_referrer").then(place)
        )
        .group_by("visit", maintain_order=True)
        .agg(
            pl.col("client", "opens", "row").first(),
            pl.col("tstamp").first().alias("start_tstamp"),
            pl.col("tstamp").last().alias("end_tstamp"),
            pl.len().cast(pl.Int64).alias("hits"),
            pl.col("is_pageview").sum().cast(pl.Int64).alias("pageviews"),
            sum_or_null("active_ms"),
            pl.col("with_url").min().alias("entry"),
            pl.col("with_url").max().alias("exit"),
            pl.col("referred").min(),
        )
    )
    paid = steps.select("visit", "row").filter(steps["has_revenue"])
    revenue = (
        paid.with_columns(raw["revenue"].gather(paid["row"]).cast(MONEY))
        .group_by("visit")
        .agg(pl.sum("revenue"))
    )

    tagged = (
        steps.select("visit", "row")
        .filter(steps["has_campaign"])
        .with_columns(tagged=steps["has_campaign"].arg_true())
    )
    tagged = tagged.unique("visit", keep="first")
    tagged = tagged.drop("row").with_columns(
        raw.select(CAMPAIGN_FIELDS)[tagged["row"]].select(campaign_fields())
    )

    def field_at(field: str, places: pl.Expr) -> pl.Expr:
        return pl.lit(raw[field]).gather(pl.lit(steps["row"]).gather(places))

    def comes_by_entry(name: str) -> pl.Expr:
        return (pl.col(name) <= pl.col("entry")).fill_null(True)

    return (
        visits.join(revenue, on="visit", how="left", maintain_order="left")
        .join(tagged, on="visit", how="left", maintain_order="left")
        .with_columns(
            _campaign_fields=pl.when(comes_by_entry("tagged")).then("_campaign_fields"),
            entry_url=field_at("page.url.raw", pl.col("entry")),
            exit_url=field_at("page.url.raw", pl.col("exit")),
            referrer=field_at("page.referrer.raw", pl.when(comes_by_entry("referred")).then("referred")),
        )
        .drop("entry", "exit", "referred", "tagged")
    )


def _number(visits: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    def past(name: str) -> pl.Expr:
        return pl.lit(known[name]).gather("client")

    opened = pl.col("opens").cast(pl.Int32).cum_sum()
    is_clients_first = pl.col("client").ne_missing(pl.col("client").shift())
    opened_by_others = pl.when(is_clients_first).then(opened - pl.col("opens")).forward_fill()
    started = pl.when("opens").then("start_tstamp").otherwise(past("open_start_tstamp"))
    return visits.with_columns(
        client_id=past("client_id"),
        session_number=(past("session_number").fill_null(0) + opened - opened_by_others).cast(pl.Int32),
        # The time comes last and holds no "@", so no two clients can share an id.
        session_id=pl.concat_str(past("client_id"), started.to_physical(), separator="@"),
    )

"""Requests in a web server's log. `log_lines` cuts the lines into the columns that are named here."""

from hashlib import blake2b

import polars as pl

from usage_platform.sources.columns import Columns
from usage_platform.sources.formats.format import Format, Rule, column, properties
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.series import only

_ASSET = (
    r"(?i)^[^?#]*\.(css|m?js|map|wasm|json|xml|txt|webmanifest|png|jpe?g|gif|svg|ico|webp|avif|bmp|tiff?|xbm"
    r"|woff2?|ttf|otf|eot|mp[34]|m4[as]|webm|og[gv]|wav|mov|m3u8|ts|swf)([?#;]|$)|^/_next/(image|static)"
)
_PAGE = ("request", "status")


def _client(columns: Columns, _: Reading, secret: bytes) -> pl.Series:
    """Keyed, so that nobody can find an address again by trying them all."""
    visitors = columns.text("address") + " " + columns.text("agent").fill_null("")
    distinct, key = visitors.drop_nulls().unique(), blake2b(secret).digest()
    hashes = [blake2b(visitor.encode(), key=key, digest_size=16).hexdigest() for visitor in distinct]
    return visitors.replace_strict(
        distinct, pl.Series(hashes, dtype=pl.String), default=None, return_dtype=pl.String
    )


def _request(columns: Columns, word: int) -> pl.Series:
    return columns.text("request").str.splitn(" ", 3).struct[word]


def _event(columns: Columns, *_: object) -> pl.Series:
    is_shown = (_request(columns, 0) == "GET") & columns.text("status").is_in(["200", "304"])
    is_asset = _request(columns, 1).str.contains(_ASSET)
    return pl.select(
        pl.when(is_asset)
        .then(pl.lit("asset"))
        .when(is_shown)
        .then(pl.lit("pageview"))
        .otherwise(pl.lit("request"))
    ).to_series()


def _url(columns: Columns, *_: object) -> pl.Series:
    """Only a pageview has one, so that no session enters or leaves on a style sheet."""
    origin = "https://" + columns.text("host").str.replace(":[0-9]+$", "")
    return only(origin.fill_null("") + _request(columns, 1), _event(columns) == "pageview")


FORMAT = Format(
    rules={
        "tstamp": column("time"),
        "client_id": Rule(("address", "agent"), _client),
        "event": Rule(_PAGE, _event),
        "page.url.raw": Rule(("host", *_PAGE), _url),
        "page.referrer.raw": Rule(
            ("referrer", *_PAGE), lambda c, *_: only(c.text("referrer"), _event(c) != "asset")
        ),
        "user_agent.raw": column("agent"),
        "ip_address.raw": column("address"),
        "ids.user_id": column("user"),
        "properties.method": Rule(("request",), lambda columns, *_: _request(columns, 0)),
        "properties.path": Rule(("request",), lambda columns, *_: _request(columns, 1)),
        **properties("status", "bytes"),
    },
    signature=("address", "request", "status", "agent"),
)

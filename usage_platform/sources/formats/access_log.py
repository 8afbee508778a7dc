"""Requests in a web server's log, as lines of text or of JSON."""

from hashlib import blake2b

import polars as pl

from usage_platform.sources.columns import Columns
from usage_platform.sources.formats.format import Compute, Format, Rule, conditional, per_distinct
from usage_platform.sources.logs import addresses, w3c
from usage_platform.sources.reading import Reading
from usage_platform.sources.values import agents
from usage_platform.sources.values.series import first_in_list, first_of, only


def _header(name: str) -> tuple[str, ...]:
    """As nginx, Caddy, Traefik and W3C logs name a request's header."""
    return f"http_{name}", f"request.headers.{name}", f"request_{name}", f"cs({name})", name


# Each part of a request, under the names that the layouts and servers give it.
_TIME = ("StartUTC", "time_iso8601", "time_local", "time", "ts", "timestamp", "msec")
_TIME_PARTS = ("time_part_1", "time_part_2", "time_part_3")
_PEER = ("address", "remote_addr", "request.client_ip", "request.remote_ip", "request.remote_addr")
_PEER_TOO = ("ClientHost", "c-ip", "client_ip", "remote_ip", "ip")
_FORWARDED = (*_header("CF-Connecting-IP"), "forwarded", *_header("X-Forwarded-For"), *_header("X-Real-IP"))
_AGENT = ("agent", *_header("User-Agent"))
_HOST = ("x-host-header", *_header("Host"), "request.host", "server_name", "vhost")
_METHOD = ("request_method", "method", "cs-method")
_TARGET = ("request_uri", "RequestPath")
_PATH, _QUERY = (
    ("uri", "cs-uri-stem", "cs-uri", "path", "url"),
    ("args", "query_string", "query", "cs-uri-query"),
)
_STATUS = ("status", "DownstreamStatus", "sc-status", "status_code", "response_status")
_TYPE = ("sc-content-type", "resp_headers.Content-Type", "sent_http_content_type", "downstream_Content-Type")
_REFERRER = ("referrer", *_header("Referer"), "http_referrer")
_USER = ("user", "remote_user", "cs-username", "ClientUsername", "user_id")
_BYTES = ("bytes", "body_bytes_sent", "bytes_sent", "sc-bytes", "size", "DownstreamContentSize")

_ADDRESS = (*_PEER, *_PEER_TOO, *_FORWARDED)
_REQUEST = ("request", *_METHOD, *_TARGET, *_PATH, *_QUERY)
_VISITOR = (*_ADDRESS, *_AGENT)
_PAGE = (*_REQUEST, *_STATUS, *_TYPE, *_HOST)
_ASSET = (
    r"(?i)^[^?#]*\.(css|m?js|map|wasm|json|xml|txt|webmanifest|png|jpe?g|gif|svg|ico|webp|avif|bmp|tiff?|xbm"
    r"|woff2?|ttf|otf|eot|mp[34]|m4[as]|webm|og[gv]|wav|mov|m3u8|ts|swf|rss|atom)([?#;]|$)"
    r"|^/_next/(image|static)"
)
# What a page's scripts and the infrastructure ask for, and downloads.
_NO_PAGE = (
    r"^/(api/[^.?]*(\?|$)|wp-json/|wp-admin/admin-ajax|graphql(\?|$)|\.well-known/|healthz|socket\.io/)"
    r"|(?i:^[^?#]*\.(pdf|zip|t?gz|bz2|xz|zst|7z|rar|tar|exe|msi|dmg|pkg|deb|rpm|apk|iso|jar|whl|bin"
    r"|[ct]sv|ics|epub|docx?|xlsx?|pptx?)([?#;]|$))"
)
_ORIGIN = r"^[A-Za-z]+://([^/]*)"


def _field(columns: Columns, *names: str) -> pl.Series:
    """Caddy logs each header as a list. A dash or a pair of quotes stands for no value."""
    found = (first_in_list(columns.text(name)) for name in names if columns.has(name))
    return first_of(columns.text(), *(only(values, ~values.is_in(["-", '""'])) for values in found))


def _named(*names: str) -> Rule:
    return Rule(names, lambda columns, *_: _field(columns, *names))


def _of_visitor(compute: Compute) -> Rule:
    return Rule(_VISITOR, per_distinct(_VISITOR, compute))


def _of_page(compute: Compute) -> Rule:
    return Rule(_PAGE, per_distinct(_PAGE, compute))


def _time(columns: Columns, *_: object) -> pl.Series:
    """A W3C log has the date apart, and is in UTC."""
    if columns.has(*_TIME_PARTS):
        words = (columns.text(name) for name in _TIME_PARTS if columns.has(name))
        return pl.select(pl.concat_str(words, separator=" ")).to_series()
    if not columns.has("date"):
        return columns.raw(*_TIME)
    clock = columns.text("time")
    clock = only(clock, clock.str.contains("^[0-9]{2}:"))
    return first_of(columns.text("date") + " " + clock + "Z", columns.text(*_TIME))


def _address(columns: Columns) -> pl.Series:
    forwarded = w3c.unescaped(_field(columns, *_FORWARDED)).str.replace_all("+", "", literal=True)
    return addresses.visitor(_field(columns, *_PEER, *_PEER_TOO), forwarded)


def _agent(columns: Columns) -> pl.Series:
    return first_of(w3c.unescaped(_field(columns, "cs(User-Agent)")), _field(columns, *_AGENT))


def _client(columns: Columns, _: Reading, secret: bytes) -> pl.Series:
    """Keyed, so that nobody can find an address again by trying them all."""
    visitors = columns.once(_address) + " " + columns.once(_agent).fill_null("")
    keyed = blake2b(key=blake2b(secret).digest(), digest_size=16)

    def hashed(visitor: bytes) -> str:
        digest = keyed.copy()
        digest.update(visitor)
        return digest.hexdigest()

    return pl.Series([each and hashed(each) for each in visitors.cast(pl.Binary).to_list()], dtype=pl.String)


def _is_script(columns: Columns, *_: object) -> pl.Series:
    """True, or null for the rules of all formats to decide."""
    is_script = agents.are_scripts(columns.once(_agent)) | columns.text(*_AGENT).eq_missing("-")
    return only(is_script, is_script)


def _request(columns: Columns) -> tuple[pl.Series, pl.Series, pl.Series]:
    """The method, the path with its query, and the host if a load balancer logs the whole address."""
    method, target, _ = columns.text("request").str.splitn(" ", 3).struct.unnest()
    query = ("?" + _field(columns, *_QUERY).str.strip_prefix("?")).fill_null("")
    target = first_of(target, _field(columns, *_TARGET), _field(columns, *_PATH) + query)
    path = target.str.replace(_ORIGIN, "") if target.str.contains("://", literal=True).any() else target
    host = only(target, target != path).str.extract(_ORIGIN)
    return first_of(method, _field(columns, *_METHOD)), path, host


def _event(columns: Columns) -> pl.Series:
    """A log that leaves out the method, the status or the content type is given the benefit of the doubt."""
    method, path, _ = columns.once(_request)
    is_shown = (method == "GET").fill_null(True) & columns.text(*_STATUS).is_in(["200", "304"]).fill_null(
        True
    )
    is_html = _field(columns, *_TYPE).str.contains("(?i)html").fill_null(True)
    is_page = is_html & path.str.starts_with("/") & ~path.str.contains(_NO_PAGE)
    return pl.select(
        pl.when(path.str.contains(_ASSET))
        .then(pl.lit("asset"))
        .when(is_shown & is_page)
        .then(pl.lit("pageview"))
        .otherwise(pl.lit("request"))
    ).to_series()


def _url(columns: Columns, *_: object) -> pl.Series:
    """Only a pageview has one, so that no session enters or leaves on a style sheet."""
    _method, path, host = columns.once(_request)
    origin = "https://" + first_of(_field(columns, *_HOST), host).str.replace(":[0-9]+$", "")
    return only(origin.fill_null("") + path, columns.once(_event) == "pageview")


_EVENT = _of_page(lambda columns, *_: columns.once(_event))


def _referrer(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
    return only(_field(columns, *_REFERRER), _EVENT.compute(columns, reading, secret) != "asset")


def _user(columns: Columns, *_: object) -> pl.Series:
    """A refused login is logged with whatever name was tried."""
    return only(_field(columns, *_USER), columns.text(*_STATUS).ne_missing("401"))


FORMAT = Format(
    rules={
        "tstamp": Rule((*_TIME, "date", *_TIME_PARTS), _time),
        "client_id": conditional(_ADDRESS, _AGENT, per_distinct(_VISITOR, _client)),
        "event": _EVENT,
        "page.url.raw": _of_page(_url),
        "page.referrer.raw": Rule((*_REFERRER, *_PAGE), _referrer),
        "user_agent.raw": _of_visitor(lambda columns, *_: columns.once(_agent)),
        "user_agent.is_crawler": _of_visitor(_is_script),
        "ip_address.raw": _of_visitor(lambda columns, *_: columns.once(_address)),
        "country": _named("c-country", *_header("CF-IPCountry"), "geoip_country_code"),
        "is_passive": _of_page(lambda columns, *_: columns.once(_event) != "pageview"),
        "ids.user_id": conditional(_USER, _STATUS, _user),
        "properties.method": _of_page(lambda columns, *_: columns.once(_request)[0]),
        "properties.path": _of_page(lambda columns, *_: columns.once(_request)[1]),
        "properties.status": _named(*_STATUS),
        "properties.bytes": _named(*_BYTES),
    },
    # Of JSON logs and tables. Lines of text are known by their form.
    signature=(
        "|".join((*_PEER[1:], "ClientHost", "c-ip")),
        "|".join(_STATUS),
        "|".join(("request", *_TARGET, *_PATH)),
    ),
)

"""How the peer reads each format of exports.py: with given columns, no sniffing, and one parse.

Each reader selects the hit that peer.sql expects from the file `$input`, and no more of the file than that.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reader:
    query: str
    # Rows that are equal in these columns are one hit. None if no rows are.
    copies: str | None = "client_id, hit_id"


def _hit(source: str, **given: str) -> str:
    """A query for hits, from the SQL of those fields that the format has."""
    texts = [
        "hit_id",
        "site_id",
        "url",
        "referrer",
        "agent",
        "os",
        "ip",
        "country",
        "normalized_channel",
        "email",
        "ga",
    ]
    fields = dict.fromkeys(texts, "NULL::TEXT") | dict.fromkeys(("active_seconds", "revenue"), "NULL::DOUBLE")
    # The product looks for crawlers in a long list. The peer knows the only one that the hits have.
    fields["is_crawler"] = f"coalesce(contains({given.get('agent', 'NULL::TEXT')}, 'Googlebot'), false)"
    return """
        SELECT {hit_id} AS hit_id, {tstamp} AS tstamp, {client_id} AS client_id, {site_id} AS site_id,
          {event} AS event, {{url: {{raw: {url}}}, referrer: {{raw: {referrer}}}}} AS page,
          {{raw: {agent}, os: {os}, is_crawler: {is_crawler}}} AS user_agent, {{raw: {ip}}} AS ip_address,
          {country} AS country, {normalized_channel} AS normalized_channel,
          {active_seconds} AS active_seconds, {revenue} AS revenue, {{email: {email}, ga: {ga}}} AS ids
        FROM {source}""".format(source=source, **fields | given)


def _json(compression: str = "uncompressed", **columns: str) -> str:
    options = f"format = 'newline_delimited', compression = '{compression}'"
    return f"read_json('$input', {options}, columns = {columns})"


def _csv(options: str, columns: dict[str, str]) -> str:
    return f"read_csv('$input', auto_detect = false, {options}, columns = {columns})"


_NATIVE = {
    "hit_id": "TEXT",
    "tstamp": "TIMESTAMP",
    "client_id": "TEXT",
    "site_id": "TEXT",
    "event": "TEXT",
    "page": "STRUCT(url STRUCT(raw TEXT), referrer STRUCT(raw TEXT))",
    "user_agent": "STRUCT(raw TEXT, os TEXT, is_crawler BOOLEAN)",
    "ip_address": "STRUCT(raw TEXT)",
    "country": "TEXT",
    "normalized_channel": "TEXT",
    "active_seconds": "DOUBLE",
    "revenue": "DOUBLE",
    "ids": "STRUCT(email TEXT, ga TEXT)",
}
_FLAT = dict.fromkeys(
    [
        "hit_id",
        "tstamp",
        "client_id",
        "site_id",
        "event",
        "url",
        "referrer",
        "agent",
        "os",
        "is_crawler",
        "ip",
        "country",
        "normalized_channel",
        "active_seconds",
        "revenue",
        "email",
        "ga",
    ],
    "TEXT",
) | {"tstamp": "TIMESTAMP", "is_crawler": "BOOLEAN", "active_seconds": "DOUBLE", "revenue": "DOUBLE"}
# Quicker than a cast, which asks ICU for the offset of the time zone.
_IN_UTC = "make_timestamptz(epoch_us({}))"


def _native(compression: str) -> Reader:
    return Reader(
        f"SELECT * REPLACE ({_IN_UTC.format('tstamp')} AS tstamp) FROM {_json(compression, **_NATIVE)}"
    )


def _ga4(source: str) -> Reader:
    def parameter(key: str, kind: str) -> str:
        return f"values[list_position(keys, '{key}')].{kind}_value"

    lists = "[p.key FOR p IN event_params] AS keys, [p.value FOR p IN event_params] AS values"
    query = _hit(
        f"(SELECT *, {lists} FROM {source})",
        tstamp="make_timestamptz(event_timestamp)",
        client_id="user_pseudo_id",
        event="if(event_name = 'page_view', 'pageview', event_name)",
        url=parameter("page_location", "string"),
        referrer=parameter("page_referrer", "string"),
        os="device.operating_system",
        country="geo.country",
        active_seconds=f"{parameter('engagement_time_msec', 'int')} / 1000",
        revenue="ecommerce.purchase_revenue_in_usd",
        email="user_id",
    )
    return Reader(query, copies="client_id, tstamp, event, page.url.raw")


# The places of the fields that are read, among the 131 of a line.
_SNOWPLOW = {
    **{
        0: "app_id",
        6: "event_id",
        12: "user_id",
        13: "user_ipaddress",
        15: "domain_userid",
        18: "geo_country",
    },
    **{29: "page_url", 31: "page_referrer", 61: "tr_total", 77: "useragent", 124: "derived_tstamp"},
    126: "event_name",
}
_SNOWPLOW_TYPES = {61: "DOUBLE", 124: "TIMESTAMP"}
_LOG = ["ip", "ident", "login", "clock", "zone", "request", "status", "bytes", "referrer", "agent"]

READERS = {
    "ndjson": _native("uncompressed"),
    "gzip": _native("gzip"),
    "csv": Reader(
        _hit(
            _csv("header = true, delim = ',', quote = '\"', escape = '\"'", _FLAT),
            **{name: name for name in _FLAT} | {"tstamp": _IN_UTC.format("tstamp")},
        )
    ),
    "segment": Reader(
        _hit(
            _json(
                **dict.fromkeys(("type", "event", "messageId", "anonymousId", "userId"), "TEXT"),
                timestamp="TIMESTAMP",
                context="STRUCT(ip TEXT, userAgent TEXT, page STRUCT(url TEXT, referrer TEXT))",
                properties="STRUCT(revenue DOUBLE, active_seconds DOUBLE)",
            ),
            hit_id="messageId",
            tstamp=_IN_UTC.format("timestamp"),
            client_id="anonymousId",
            event="if(type = 'page', 'pageview', event)",
            url="context.page.url",
            referrer="context.page.referrer",
            agent="context.userAgent",
            ip="context.ip",
            active_seconds="properties.active_seconds",
            revenue="properties.revenue",
            email="userId",
        )
    ),
    "ga4": _ga4(
        _json(
            **dict.fromkeys(("event_name", "user_pseudo_id", "user_id"), "TEXT"),
            event_timestamp="BIGINT",
            event_params="STRUCT(key TEXT, value STRUCT(string_value TEXT, int_value BIGINT))[]",
            device="STRUCT(operating_system TEXT)",
            geo="STRUCT(country TEXT)",
            ecommerce="STRUCT(purchase_revenue_in_usd DOUBLE)",
        )
    ),
    "ga4-parquet": _ga4("read_parquet('$input')"),
    "snowplow": Reader(
        _hit(
            _csv(
                "header = false, delim = '\t', quote = '', escape = ''",
                {_SNOWPLOW.get(n, f"field_{n}"): _SNOWPLOW_TYPES.get(n, "TEXT") for n in range(131)},
            ),
            hit_id="event_id",
            tstamp=_IN_UTC.format("derived_tstamp"),
            client_id="domain_userid",
            site_id="app_id",
            event="if(event_name = 'page_view', 'pageview', event_name)",
            url="page_url",
            referrer="page_referrer",
            agent="useragent",
            ip="user_ipaddress",
            country="geo_country",
            active_seconds="if(event_name = 'page_ping', 10, NULL)::DOUBLE",
            revenue="tr_total",
            email="user_id",
        )
    ),
    "log": Reader(
        _hit(
            _csv(
                "header = false, delim = ' ', quote = '\"', escape = '\\', nullstr = '-'",
                dict.fromkeys(_LOG, "TEXT"),
            ),
            tstamp="make_timestamptz(epoch_us(strptime(clock, '[%d/%b/%Y:%H:%M:%S')))",
            client_id="md5(ip || ' ' || agent)",
            event="if(starts_with(request, 'GET ') AND status IN ('200', '304'), 'pageview', 'request')",
            url="split_part(request, ' ', 2)",
            referrer="referrer",
            agent="agent",
            ip="ip",
            email="login",
        ),
        copies=None,
    ),
}

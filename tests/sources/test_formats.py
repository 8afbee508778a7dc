import json
from datetime import UTC, date, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from usage_platform.config.source import Source
from usage_platform.core.errors import InputError
from usage_platform.core.hit import FIELDS
from usage_platform.sources import explain, needed_columns, to_hits
from usage_platform.sources.formats import FORMATS
from usage_platform.sources.formats.snowplow import TSV_COLUMNS

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:120.0) Gecko/20100101 Firefox/120.0"


def ga4(event, money=None, value=None, **params):
    def typed(value):
        return {
            "string_value": value if isinstance(value, str) else None,
            "int_value": value if isinstance(value, int) else None,
        }

    return {
        "event_timestamp": 1769860800000000,
        "event_name": event,
        "event_params": [{"key": name, "value": typed(value)} for name, value in params.items()],
        "event_value_in_usd": value,
        "user_pseudo_id": "1.20",
        "user_id": "007",
        "user_first_touch_timestamp": 1767308400000000,
        "device": {"category": "desktop", "operating_system": "Macintosh", "web_info": {"browser": "Safari"}},
        "geo": {"country": "(not set)"},
        "ecommerce": {"purchase_revenue_in_usd": None, "refund_value_in_usd": None, **(money or {})},
        "stream_id": "99",
    }


GA4 = [
    ga4("page_view", page_location="https://a.example/", page_referrer="https://b.example/", ga_session_id=5),
    ga4(
        "add_to_cart",
        value=9.0,
        engagement_time_msec=1500,
        page_referrer="https://pay.example/",
        ignore_referrer="true",
    ),
    ga4("purchase", {"purchase_revenue_in_usd": 9.5}, 9.5),
    ga4("refund", {"refund_value_in_usd": 2.0}),
]


@pytest.mark.parametrize("container", [list, pl.DataFrame])
def test_ga4(take, container):
    taken = take(container(GA4), format="ga4", days_in="Europe/Berlin")
    assert taken.filled[0] == {
        "tstamp": NOON,
        "client_id": "1.20",
        "site_id": "99",
        "event": "pageview",
        "page.url.raw": "https://a.example/",
        "page.referrer.raw": "https://b.example/",
        "user_agent.os": "Mac OS X",
        "user_agent.browser": "Safari",
        "user_agent.device": "desktop",
        "user_agent.is_crawler": False,
        "profile_creation_date": date(2026, 1, 2),
        "ids.user_id": "007",
        "properties.ga_session_id": "5",
    }
    assert taken.hits[1:].select("active_seconds", "revenue", "page.referrer.raw").rows() == [
        (1.5, None, None),
        (None, 9.5, None),
        (None, -2, None),
    ]


def test_a_table_is_read_only_where_the_format_looks():
    unused = ["etl_tstamp", "dvce_screenwidth"]
    assert needed_columns(Source(format="snowplow"), [*WEB, *unused]) == list(WEB)
    mapped = Source(format="snowplow", columns={"properties.width": "dvce_screenwidth"})
    assert needed_columns(mapped, unused) == ["dvce_screenwidth"]
    assert needed_columns(Source(), unused) == unused
    # Two rows of GA4 that differ only in their items are two hits.
    assert needed_columns(Source(format="ga4"), ["items"]) == ["items"]


def contexts(**entities):
    vendors = {"client_session": "snowplow", "screen_summary": "mobile", "transaction": "snowplow.ecommerce"}
    data = [
        {"schema": f"iglu:com.snowplowanalytics.{vendors[name]}/{name}/jsonschema/1-0-2", "data": data}
        for name, data in entities.items()
    ]
    return json.dumps(
        {"schema": "iglu:com.snowplowanalytics.snowplow/contexts/jsonschema/1-0-0", "data": data}
    )


WEB = {
    "app_id": "shop",
    "collector_tstamp": "2026-01-31 12:00:05",
    "derived_tstamp": "2026-01-31 12:00:00.000",
    "domain_userid": "d",
}
SNOWPLOW = [
    {
        **WEB,
        "event": "page_view",
        "event_id": "e",
        "user_id": "u",
        "page_title": '"Open quote',
        "useragent": FIREFOX,
    },
    {**WEB, "event": "page_ping"},
    {**WEB, "event": "transaction", "tr_total": "20.00", "tr_total_base": "18.50"},
    {**WEB, "event": "transaction_item", "ti_price": "20.00"},
    {**WEB, "event": "struct", "event_name": "event", "se_action": "play"},
    {**WEB, "event_name": "snowplow_ecommerce_action", "contexts": contexts(transaction={"revenue": 7.5})},
    {
        "collector_tstamp": "2026-01-31 12:00:00",
        "event_name": "screen_end",
        "contexts": contexts(screen_summary={"foreground_sec": 4.5}, client_session={"userId": "phone"}),
    },
]


@pytest.mark.parametrize("has_header", [True, False])
def test_snowplow(take, has_header):
    rows = pl.DataFrame(SNOWPLOW, dict.fromkeys(TSV_COLUMNS, pl.String))
    tsv = rows.write_csv(separator="\t", include_header=False, quote_style="never")
    hits = take(rows.write_csv() if has_header else tsv, format="snowplow", heartbeat_seconds=15).hits
    assert hits.select("client_id", "event", "active_seconds", "revenue").rows() == [
        ("d", "pageview", None, None),
        ("d", "page_ping", 15, None),
        ("d", "transaction", None, 18.5),
        ("d", "transaction_item", None, None),
        ("d", "play", None, None),
        ("d", "snowplow_ecommerce_action", None, 7.5),
        ("phone", "screen_end", 4.5, None),
    ]
    assert hits["tstamp"].to_list() == [NOON] * 7
    first = hits.select("hit_id", "site_id", "ids.user_id", "user_agent.os", "properties.page_title").row(0)
    assert first == ("e", "shop", "u", "Linux", '"Open quote')


def test_snowplow_contexts_in_a_warehouses_columns(take):
    row = {
        "collector_tstamp": NOON,
        "user_id": None,
        "app_id": "ios",
        "contexts_com_snowplowanalytics_snowplow_client_session_1_0_2": [
            {"session_id": "s", "user_id": "phone"}
        ],
        "contexts_com_iab_snowplow_spiders_and_robots_1_0_0": [{"spider_or_robot": True}],
    }
    hits = take(pl.DataFrame([row]), format="snowplow", site_id="app").hits
    assert hits.select("client_id", "user_agent.is_crawler", "site_id").rows() == [("phone", True, "app")]


def test_segment(take):
    call = {"anonymousId": "a", "timestamp": "2026-01-31T12:00:00Z", "context": {"page": {"url": "/here"}}}
    track = {**call, "type": "track"}
    hits = take(
        [
            {**call, "type": "page", "name": "Home", "properties": {"url": "/home"}},
            {**call, "type": "identify", "userId": 7, "traits": {"email": "m"}},
            {**track, "event": "Checkout Started", "properties": {"revenue": 25, "url": "/product"}},
            {**track, "event": "Order Completed", "properties": {"revenue": "$25.00", "total": 27.5}},
            {**track, "event": "Order Refunded", "properties": {"total": 5}},
            {"type": "track", "event": "Renewed", "userId": "7", "originalTimestamp": call["timestamp"]},
        ],
        format="segment",
    ).hits
    assert hits.select(
        "client_id", "event", "page.url.raw", "revenue", "ids.user_id", "ids.email"
    ).rows() == [
        ("a", "pageview", "/home", None, None, None),
        ("a", "identify", "/here", None, "7", "m"),
        ("a", "Checkout Started", "/here", None, None, None),
        ("a", "Order Completed", "/here", 25, None, None),
        ("a", "Order Refunded", "/here", -5, None, None),
        ("7", "Renewed", None, None, "7", None),
    ]


def test_segment_warehouse_rows(take):
    content = (
        "id,anonymous_id,timestamp,url,context_user_agent\nm,a,2026-01-31 12:00:00 UTC,/home,Googlebot/2.1\n"
    )
    hits = take(content, format="segment").hits
    assert hits.select("hit_id", "event", "page.url.raw", "user_agent.is_crawler").rows() == [
        ("m", "pageview", "/home", True)
    ]


def log_line(request="GET / HTTP/1.1", status=200, address="203.0.113.9 - -", agent=FIREFOX):
    return f'{address} [31/Jan/2026:13:00:00 +0100] "{request}" {status} 512 "https://b.example/" "{agent}"'


def test_access_log(take):
    lines = [
        log_line("GET /a?f=x.css HTTP/2.0"),
        log_line("GET /site.CSS?v=1 HTTP/1.1"),
        log_line("POST /a HTTP/1.1"),
        log_line(status=404),
        log_line("-", 400),
        log_line(agent='Odd \\"agent\\"') + ' "-" 0.003',
        log_line(address="shop.example:443 2001:db8::1 - ann"),
        log_line().partition(' "https')[0],
        log_line()[:-9],
        log_line().replace("31/Jan", "32/Jan"),
    ]
    taken = take("\n".join(lines), format="access_log")
    hits = taken.hits
    assert hits["event"].to_list() == ["pageview", "asset", *["request"] * 3, *["pageview"] * 3]
    assert hits["page.url.raw"].to_list() == ["/a?f=x.css", *[None] * 4, "/", "https://shop.example/", "/"]
    assert hits["tstamp"].to_list() == [NOON] * 8
    assert hits.select("ip_address.raw", "ids.user_id").row(6) == ("2001:db8::1", "ann")
    assert (hits["client_id"][:5].n_unique(), hits["client_id"].n_unique()) == (1, 4)
    assert [(number, line) for number, _, line in taken.rejected] == [(9, lines[8]), (10, lines[9])]
    other_store = to_hits(taken.part("2026-01-31"), taken.split.reading, b"other")
    assert not set(other_store["client_id"]) & set(hits["client_id"])


@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 170), st.integers(0, 9), st.text('"\\[] -é\t0', max_size=4)), min_size=10
    )
)
def test_no_damaged_log_line_crashes_and_each_is_a_hit_or_has_a_reason(edits):
    line = log_line()
    rows = pl.DataFrame({"_log": [line[:start] + new + line[start + cut :] for start, cut, new in edits]})
    reading = {"format": "access_log", "columns": {}, "site_id": None}
    hits, reasons = to_hits(rows, reading, b""), explain(rows, reading)["reason"]
    assert hits.select("tstamp", "client_id").filter(reasons.is_null()).null_count().row(0) == (0, 0)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "rows", [pl.DataFrame({"_json": ["{}", "oops"]}), pl.DataFrame(schema={"tstamp": pl.String})]
)
def test_every_format_gives_the_hit_schema_for_rows_with_nothing_in_them(form, rows):
    hits = to_hits(rows, {"format": form, "columns": {}, "site_id": None}, b"")
    assert (hits.height, hits["event"].null_count(), dict(hits.select(*FIELDS).schema)) == (
        rows.height,
        0,
        FIELDS,
    )


def test_snowplow_lines_that_are_not_utf8_are_refused(take):
    rows = pl.DataFrame([WEB, {**WEB, "page_title": "Café"}], dict.fromkeys(TSV_COLUMNS, pl.String))
    tsv = rows.write_csv(separator="\t", include_header=False, quote_style="never")
    with pytest.raises(InputError, match="line 2 is not UTF-8"):
        take(tsv.encode("cp1252"), format="snowplow")
    spelled = take(tsv.replace("é", "\\xe9"), format="snowplow")
    assert spelled.hits["properties.page_title"].to_list() == [None, "Caf\\xe9"]

"""Snowplow's enriched events: the warehouse table, or the tab-separated lines of the pipeline."""

import re

import polars as pl

from usage_platform.sources.columns import Columns
from usage_platform.sources.formats import accounts
from usage_platform.sources.formats.format import Format, Rule, column, properties
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.numbers import read_numbers
from usage_platform.sources.values.series import as_truths, first_of, matches, nulls, only

_TSV_HEADER = """
    app_id platform etl_tstamp collector_tstamp dvce_created_tstamp event event_id txn_id name_tracker
    v_tracker v_collector v_etl user_id user_ipaddress user_fingerprint domain_userid domain_sessionidx
    network_userid geo_country geo_region geo_city geo_zipcode geo_latitude geo_longitude geo_region_name
    ip_isp ip_organization ip_domain ip_netspeed page_url page_title page_referrer page_urlscheme
    page_urlhost page_urlport page_urlpath page_urlquery page_urlfragment refr_urlscheme refr_urlhost
    refr_urlport refr_urlpath refr_urlquery refr_urlfragment refr_medium refr_source refr_term mkt_medium
    mkt_source mkt_term mkt_content mkt_campaign contexts se_category se_action se_label se_property
    se_value unstruct_event tr_orderid tr_affiliation tr_total tr_tax tr_shipping tr_city tr_state
    tr_country ti_orderid ti_sku ti_name ti_category ti_price ti_quantity pp_xoffset_min pp_xoffset_max
    pp_yoffset_min pp_yoffset_max useragent br_name br_family br_version br_type br_renderengine br_lang
    br_features_pdf br_features_flash br_features_java br_features_director br_features_quicktime
    br_features_realplayer br_features_windowsmedia br_features_gears br_features_silverlight br_cookies
    br_colordepth br_viewwidth br_viewheight os_name os_family os_manufacturer os_timezone dvce_type
    dvce_ismobile dvce_screenwidth dvce_screenheight doc_charset doc_width doc_height tr_currency
    tr_total_base tr_tax_base tr_shipping_base ti_currency ti_price_base base_currency geo_timezone
    mkt_clickid mkt_network etl_tags dvce_sent_tstamp refr_domain_userid refr_dvce_tstamp derived_contexts
    domain_sessionid derived_tstamp event_vendor event_name event_format event_version event_fingerprint
    true_tstamp
"""
TSV_COLUMNS = tuple(_TSV_HEADER.split())
_CONTEXTS = ("contexts", "derived_contexts")
_SCHEMAS: set[str] = set()  # of all entities that a rule reads


def is_enriched_tsv(start: bytes) -> bool:
    """Whether a file starts with the pipeline's lines, which have no header."""
    lines = start.split(b"\n", 5)[:5]
    is_wide = any(line.count(b"\t") == len(TSV_COLUMNS) - 1 for line in lines)
    return is_wide and not any(b"collector_tstamp" in line.lower() for line in lines)


def _field_of(entity: pl.Series, field: str) -> pl.Series:
    """A value in an entity's JSON. `field` is a pattern, which may be written in camel case there."""
    if entity.null_count() == entity.len():
        return nulls(entity.len())
    spellings = "(?i:" + field.replace("_", "_?") + ")"
    value = rf'"{spellings}"\s*:\s*(?:"([^"]*)"|([^\s,}}"n][^\s,}}]*))'
    return first_of(*entity.str.extract_groups(value).struct.unnest())


def _lists(columns: Columns) -> list[pl.Series]:
    """The TSV's two lists of entities, where they hold one that is read. Most hold only others."""
    schemas = "|".join(schema.partition("/")[2] for schema in _SCHEMAS)
    pattern = f"/(?:{schemas}|{'|'.join(accounts.KINDS)})/"
    lists = (only(each, each.str.contains(pattern)) for each in map(columns.text, _CONTEXTS) if each.count())
    return [each for each in lists if each.count()]


def _in_contexts(columns: Columns, schema: str) -> pl.Series:
    """The JSON of the first entity in the TSV's two lists whose vendor and name match the pattern."""
    name = rf'"schema"\s*:\s*"iglu:{schema}/[^"]*"'
    data = r'"data"\s*:\s*\{[^{}]*\}'
    lists = (only(each, each.str.contains(f"iglu:{schema}/")) for each in columns.once(_lists))
    found = [each.str.extract(rf"{name}\s*,\s*{data}|{data}\s*,\s*{name}", 0) for each in lists]
    return first_of(*found or [nulls(columns.height)])


def _entity(schema: str, field: str) -> Rule:
    """A field of a context: in the warehouse's column for its schema, or within the TSV's JSON."""
    _SCHEMAS.add(schema)
    own_column = f"contexts_{schema}_*"

    def compute(columns: Columns, *_: object) -> pl.Series:
        return _field_of(first_of(columns.text(own_column), _in_contexts(columns, schema)), field)

    return Rule((own_column, *_CONTEXTS), compute)


def _screen_name(columns: Columns, *_: object) -> pl.Series:
    is_screen = columns.text("event_name") == "screen_view"
    return _field_of(only(columns.text(*_SCREEN_VIEW), is_screen), "name")


def _account(columns: Columns, *_: object) -> pl.Series:
    """The id in the product's own entity for accounts. Snowplow has none, so any vendor's counts."""
    # One search spares most files a search for each kind.
    is_listed = _in_contexts(columns, f'[^/"]+/(?:{"|".join(accounts.KINDS)})').count() > 0
    found = []
    for kind in accounts.KINDS:
        own = sorted(name for name in columns.names if re.match(rf"(?i)contexts_\w+_{kind}(_[0-9]+)+$", name))
        entity = first_of(
            columns.text(*own), *([_in_contexts(columns, f'[^/"]+/{kind}')] if is_listed else [])
        )
        found += [_field_of(entity, f"{kind}_id"), _field_of(entity, "id")]
    return first_of(*found)


_APP_USER = _entity("com.snowplowanalytics.snowplow/client_session", "user_id")
_APP_SYSTEM = _entity("com.snowplowanalytics.snowplow/mobile_context", "os_type")
_FOREGROUND = _entity("com.snowplowanalytics.mobile/screen_summary", "foreground_sec")
_ORDER = _entity("com.snowplowanalytics.snowplow.ecommerce/transaction", "revenue")
_REFUND = _entity("com.snowplowanalytics.snowplow.ecommerce/refund", "refund_amount")
_ORDER_ID, _ORDER_CURRENCY, _REFUND_ID, _REFUND_CURRENCY = (
    _entity(f"com.snowplowanalytics.snowplow.ecommerce/{kind}", field)
    for kind in ("transaction", "refund")
    for field in ("transaction_id", "currency")
)
_IS_VISIBLE = _entity("com.snowplowanalytics.mobile/application_lifecycle", "is_visible")
_CLICK_IDS = {"google": "gclid", "microsoft": "msclkid", "doubleclick": "dclid", "facebook": "fbclid"}
_SCREEN_VIEW = ("unstruct_event_com_snowplowanalytics_mobile_screen_view_*", "unstruct_event")
_EVENT = ("event", "event_name", "se_action")


def _client(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
    """Not `network_userid`: without third-party cookies it is new on every event."""
    app_user = _APP_USER.compute(columns, reading, secret)
    return first_of(columns.text("domain_userid"), app_user, columns.text("user_id"))


def _event(columns: Columns, *_: object) -> pl.Series:
    action = only(columns.text("se_action"), columns.text("event") == "struct")
    return first_of(action, columns.text("event_name", "event")).fill_null("unknown")


def _active_seconds(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
    """A page ping stands for one heartbeat. An app reports a screen's time when the screen ends."""
    event = columns.text("event_name", "event")
    on_screen = read_numbers(only(_FOREGROUND.compute(columns, reading, secret), event == "screen_end"), ".")
    return on_screen.set((event == "page_ping").fill_null(False), reading.heartbeat_seconds)


def _revenue(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
    """An order counts once: its items and its failed payments do not."""
    event = columns.text("event_name", "event")
    total = read_numbers(
        only(columns.text("tr_total_base", "tr_total"), event == "transaction"), reading.decimal
    )
    action = columns.text("unstruct_event", f"{_ACTION}*")
    order, refund = (read_numbers(rule.compute(columns, reading, secret), ".") for rule in (_ORDER, _REFUND))
    has_failed = action.str.contains("trns_error", literal=True).fill_null(False)
    return first_of(total, only(order, ~has_failed), -refund.abs())


def _currency(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
    """That of the amount which counts: the pipeline converts `tr_total` to `tr_total_base`."""
    is_base = columns.text("tr_total_base").is_not_null() & ("base" in reading.columns.get("revenue", "base"))
    total = columns.text("base_currency").zip_with(is_base, columns.text("tr_currency"))
    return first_of(
        total, *(rule.compute(columns, reading, secret) for rule in (_ORDER_CURRENCY, _REFUND_CURRENCY))
    )


def _order_id(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
    in_entities = (rule.compute(columns, reading, secret) for rule in (_ORDER_ID, _REFUND_ID))
    return first_of(columns.text("tr_orderid"), *in_entities)


def _is_passive(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
    """What a server or a webhook sent, and what an app did out of sight, but for going there."""
    platform = columns.text("platform")
    # Python's tracker calls its platform `pc` unless it is told another.
    is_server = (platform == "srv") | (matches(columns.text("v_tracker"), "^py-") & (platform == "pc"))
    is_leaving = columns.text("event_name").is_in(["application_background", "screen_end"])
    return is_server | (~as_truths(_IS_VISIBLE.compute(columns, reading, secret)) & ~is_leaving)


def _click_id(columns: Columns, *_: object) -> pl.Series:
    network = only(columns.text("mkt_network"), columns.text("mkt_clickid").is_not_null())
    return network.str.to_lowercase().replace_strict(_CLICK_IDS, default=None, return_dtype=pl.String)


def _system(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
    return _APP_SYSTEM.compute(columns, reading, secret).replace({"ios": "iOS", "android": "Android"})


_ACTION = "unstruct_event_com_snowplowanalytics_snowplow_ecommerce_snowplow_ecommerce_action"
_MONEY = ("tr_total_base", "tr_total", "unstruct_event", f"{_ACTION}*", *_ORDER.inputs, *_REFUND.inputs)

FORMAT = Format(
    rules={
        "tstamp": column("derived_tstamp", "collector_tstamp"),
        "client_id": Rule(("domain_userid", "user_id", *_APP_USER.inputs), _client),
        "hit_id": column("event_id"),
        "site_id": column("app_id"),
        "event": Rule(_EVENT, _event),
        "page.url.raw": column("page_url"),
        "page.referrer.raw": column("page_referrer"),
        "user_agent.raw": column("useragent"),
        "user_agent.os": Rule(_APP_SYSTEM.inputs, _system),
        "user_agent.is_crawler": _entity("com.iab.snowplow/spiders_and_robots", "spider_or_robot"),
        "ip_address.raw": column("user_ipaddress"),
        "country": column("geo_country"),
        "app_version": _entity("com.snowplowanalytics.mobile/application", "version"),
        "active_seconds": Rule((*_EVENT, *_FOREGROUND.inputs), _active_seconds),
        "revenue": Rule((*_EVENT, *_MONEY), _revenue),
        "currency": Rule(("tr_total_base", "base_currency", "tr_currency", *_MONEY), _currency),
        "order_id": Rule(("tr_orderid", *_MONEY), _order_id),
        "is_passive": Rule(("platform", "v_tracker", "event_name", *_IS_VISIBLE.inputs), _is_passive),
        "sequence": _entity("com.snowplowanalytics.snowplow/client_session", "event_index"),
        "campaign.source": column("mkt_source"),
        "campaign.medium": column("mkt_medium"),
        "campaign.name": column("mkt_campaign"),
        "campaign.click_id": Rule(("mkt_network", "mkt_clickid"), _click_id),
        "ids.user_id": column("user_id"),
        "ids.account_id": Rule(_CONTEXTS, _account),
        "properties.screen_name": Rule((*_SCREEN_VIEW, "event_name"), _screen_name),
        **properties("platform", "page_title", "geo_region", "geo_city", "br_lang", "domain_sessionid"),
        **properties("mkt_source", "mkt_medium", "mkt_campaign", "tr_orderid", "tr_currency"),
        **properties("se_category", "se_label", "se_property", "se_value"),
    },
    unread=rf"(?!contexts_\w+_({'|'.join(accounts.KINDS)})(_[0-9]+)+$)",
    signature=("collector_tstamp", "event_id"),
)

"""Amplitude's events, as its Export API and its warehouse exports give them."""

from collections.abc import Iterator

import polars as pl

from usage_platform.core.sparse import Values
from usage_platform.sources.columns import Columns
from usage_platform.sources.formats import accounts, campaigns, orders, senders
from usage_platform.sources.formats.format import Format, Rule, column, properties, shared, spelled
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.numbers import read_numbers
from usage_platform.sources.values.series import first_in_list, first_of, matches, only

_OWN = "event_properties."
_PAGEVIEWS = ("[Amplitude] Page Viewed", "[Amplitude] Screen Viewed", "Loaded a Page", "Loaded a Screen")
# The location has the query, and so the campaign. The URL does not.
_URL = ("[Amplitude] Page Location", "page_location", "[Amplitude] Page URL", "page_url")
_DEEP_LINK = "[Amplitude] Link URL"
_REVENUE = (f"{_OWN}$revenue", f"{_OWN}revenue", "revenue")
_PRICE, _QUANTITY = (f"{_OWN}$price", "price"), (f"{_OWN}$quantity", "quantity")
_MONEY = ("event_type", *_REVENUE, *_PRICE, *_QUANTITY, f"{_OWN}total")
# Amplitude adds one of these to a purchase, with the same amount.
_RECEIPT_CHECKS = r"^(un)?verified_revenue$|^\[Amplitude\] Revenue \((Unv|V)erified\)$"
_DEVICE = ("platform", "os_name", "device_family", "device_type")
_SYSTEMS = {"ios": "iOS", "ipados": "iOS", "android": "Android", "Mac": "Mac OS X", "macos": "Mac OS X"}
_SYSTEMS |= {"Apple iPhone": "iOS", "Apple iPad": "iOS"}
_GROUPS = tuple(f"groups.{kind}{end}" for kind in accounts.KINDS for end in (" id", ""))


def _revenue(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    """As in Amplitude's own reports, a price times its quantity where the export has not worked it out."""
    event = columns.text("event_type")
    event = only(event, ~matches(event, _RECEIPT_CHECKS))
    with columns.borrowed():
        price, quantity = (
            read_numbers(columns.raw(*names), reading.decimal) for names in (_PRICE, _QUANTITY)
        )
        total = columns.text(f"{_OWN}total")
    product = (price * quantity.fill_null(1)).round(9).cast(pl.String)
    return first_of(
        orders.amount(event, columns.text(*_REVENUE), total, reading.decimal),
        orders.amount(event, product, product.clear(columns.height), "."),
    )


def _is_passive(columns: Columns, *_: object) -> pl.Series:
    event = columns.text("event_type")
    is_server = senders.is_server_library(columns.text("library"))
    return is_server | senders.is_passive_event(event) | matches(event, _RECEIPT_CHECKS)


def _is_web(columns: Columns) -> pl.Series:
    """There, `os_name` is the browser and `device_family` the system."""
    return matches(columns.text("platform"), "(?i)^web$")


def _system(columns: Columns, *_: object) -> pl.Series:
    return columns.text("device_family").zip_with(_is_web(columns), columns.text("os_name")).replace(_SYSTEMS)


def _device(columns: Columns, *_: object) -> pl.Series:
    kinds = dict.fromkeys(("Windows", "Mac OS X", "Linux", "Chrome OS", "Chromium OS"), "desktop")
    kinds |= {"iOS": "mobile", "Android": "mobile"}
    kind = _system(columns).replace_strict(kinds, default=None, return_dtype=pl.String)
    return kind.set(matches(columns.text("device_type", "device_family"), "iPad"), "tablet")


def _traits(columns: Columns, _: Reading) -> Iterator[tuple[str, Values]]:
    found = columns.within("user_properties.")
    return ((f"user_{name}", values) for name, values in found if not name.startswith("initial_"))


FORMAT = Format(
    rules={
        "tstamp": column("event_time", "client_event_time"),
        "client_id": column("device_id", "user_id"),
        "hit_id": column("insert_id", "uuid"),
        "site_id": column("app"),
        "event": spelled(dict.fromkeys(_PAGEVIEWS, "pageview"), "event_type"),
        "page.url.raw": column(*(_OWN + name for name in (*_URL, _DEEP_LINK))),
        # The referrer and the campaign among the user's properties stay until the next ones.
        "page.referrer.raw": column(f"{_OWN}referrer"),
        "user_agent.raw": column("user_agent"),
        "user_agent.os": Rule(_DEVICE, _system),
        "user_agent.browser": Rule(
            _DEVICE, lambda columns, *_: only(columns.text("os_name"), _is_web(columns))
        ),
        "user_agent.device": Rule(_DEVICE, _device),
        "ip_address.raw": column("ip_address"),
        "country": column("country"),
        "app_version": column("version_name"),
        "revenue": Rule(_MONEY, _revenue),
        **orders.details(_OWN, ""),
        "is_passive": Rule(("event_type", "library"), _is_passive),
        "sequence": column("event_id"),
        **campaigns.tags(_OWN),
        "ids.user_id": column("user_id"),
        "ids.email": column("user_properties.email"),
        "ids.account_id": shared(Rule(_GROUPS, lambda columns, *_: first_in_list(columns.text(*_GROUPS)))),
        **properties("platform", "library", "region", "city", "language", "session_id"),
    },
    property_records={"event_properties": "", "groups": "group_"},
    traits=_traits,
    unread=r"(?!event_properties|user_properties|groups)",
    json_cells=("event_properties", "user_properties", "groups"),
    signature=(
        "event_type",
        "event_time|client_event_time",
        "amplitude_id|server_upload_time|client_event_time|user_properties",
    ),
)

"""The exports of PostHog, Mixpanel and Amplitude."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
MADE_UP = "0194bc3e-7a10-7c55-9f00-3b1f6c2d8e41"
PEOPLE = ("client_id", "ids.user_id", "ids.previous_id", "is_passive")


def with_json_cells(rows):
    """As a warehouse's table holds them."""
    return pl.DataFrame(
        [
            {name: json.dumps(cell) if isinstance(cell, dict) else cell for name, cell in row.items()}
            for row in rows
        ]
    )


LAYOUTS = pytest.mark.parametrize(
    "layout",
    [list, with_json_cells, lambda rows: with_json_cells(rows).write_csv()],
    ids=["json", "table", "csv"],
)


def own(**properties):
    """The maker's own properties."""
    return {f"${name}": value for name, value in properties.items()}


def posthog(event, distinct_id, properties):
    return {"event": event, "distinct_id": distinct_id, "timestamp": str(NOON), "properties": properties}


@LAYOUTS
def test_posthog_tells_logins_from_anonymous_ids(take, layout):
    rows = [
        posthog("$pageview", "d", own(device_id="d") | {"user_id": "somebody else"}),
        posthog("$identify", "ann", own(device_id="d", anon_distinct_id="d")),
        posthog("$pageview", MADE_UP, own(device_id="d")),
        posthog("$screen", "phone", own(lib="posthog-ios", is_identified=False)),
        posthog("$screen", "ann", own(lib="posthog-ios", is_identified=True)),
        posthog("Renewed", "ann", own(lib="posthog-node")),
        posthog("$create_alias", "ann", own(lib="posthog-python") | {"alias": "anne"}),
        posthog("$groupidentify", "$company_7", own(lib="posthog-go")),
    ]
    assert take(layout(rows), format="posthog").hits.select(PEOPLE).rows() == [
        ("d", None, None, False),
        ("d", "ann", "d", False),
        ("d", None, None, False),
        ("phone", None, None, False),
        ("ann", "ann", None, False),
        ("ann", "ann", None, True),
        ("ann", "ann", "anne", True),
        ("$company_7", None, None, True),
    ]


@LAYOUTS
def test_posthog_fields(take, layout):
    properties = own(
        current_url="https://a.example/",
        referrer="$direct",
        groups={"company": "acme"},
        set={"email": "m@x", "plan": "pro", "$os": "Linux"},
        sdk_debug_queue=3,
        is_identified=False,
    )
    properties |= {"revenue": 1999, "currency": "usd", "utm_medium": "email", "gclid": "x", "token": "secret"}
    taken = take(layout([posthog("Paid", "d", properties)]), format="posthog")
    assert taken.filled[0] == {
        **{"tstamp": NOON, "client_id": "d", "event": "Paid", "page.url.raw": "https://a.example/"},
        **{"user_agent.is_crawler": False, "revenue": 1999, "currency": "USD"},
        **{
            "campaign.medium": "email",
            "campaign.click_id": "gclid",
            "ids.account_id": "acme",
            "ids.email": "m@x",
        },
        **{"properties.plan": "pro", "properties.currency": "usd", "properties.groups_company": "acme"},
        **{"properties.utm_medium": "email", "properties.gclid": "x"},
    }
    cents = {"revenue": "properties.revenue * 0.01"}
    assert (
        take(layout([posthog("Paid", "d", properties)]), format="posthog", columns=cents).hits["revenue"][0]
        == 19.99
    )


def mixpanel(event, distinct_id, properties):
    times = {"time": int(NOON.timestamp()), "mp_processing_time_ms": 1780000000000}
    return {"event": event, "properties": {**times, "distinct_id": distinct_id, **properties}}


@LAYOUTS
def test_mixpanel_under_both_kinds_of_id_merge(take, layout):
    rows = [
        mixpanel("$mp_web_page_view", "$device:d", {}),
        mixpanel("Saved", "ann", own(device_id="d", user_id="ann")),
        mixpanel("Saved", MADE_UP, own(device_id="d")),
        mixpanel("$identify", "ann", own(identified_id="ann", anon_id="old")),
        mixpanel("$create_alias", "old", own(device_id="old") | {"alias": "ann"}),
        mixpanel("$merge", None, own(distinct_ids=["ann", "anne"]) | {"mp_lib": "ruby"}),
        mixpanel("Renewed", "ann", {"mp_lib": "python"}),
        mixpanel("Saved", "ann", {"$import": True}),
    ]
    hits = take(layout(rows), format="mixpanel").hits
    assert hits.select(PEOPLE).rows() == [
        ("d", None, None, False),
        ("d", "ann", None, False),
        ("d", None, None, False),
        ("ann", "ann", "old", False),
        ("old", "ann", "old", False),
        ("ann", "ann", "anne", True),
        ("ann", "ann", None, True),
        ("ann", "ann", None, False),
    ]
    assert (hits["event"][0], set(hits["tstamp"])) == ("pageview", {NOON})


def test_mixpanel_repeats_campaigns_and_local_times(take):
    same = {"$insert_id": "i", "utm_source": "news"}
    rows = [
        mixpanel("A", "u", same),
        mixpanel("A", "u", same | {"time": int(NOON.timestamp()) * 1000}),
        mixpanel("B", "u", same | {"mp_lib": "web", "$current_url": "https://a.example/"}),
    ]
    hits = take(rows, format="mixpanel").hits
    assert hits["hit_id"][0] == hits["hit_id"][1] != hits["hit_id"][2]
    assert hits["campaign.source"].to_list() == ["news", "news", None]
    assert set(take(rows, format="mixpanel", timezone="Europe/Berlin").hits["tstamp"]) == {
        NOON.replace(hour=11)
    }


def test_a_mixpanel_pipelines_table(take):
    row = {"event_name": "Paid", "time": NOON, "distinct_id": "u", "device_id": "d", "user_id": "u"}
    rows = with_json_cells([row | {"properties": {"revenue": 5, "plan": "pro", "$os": "iOS"}}])
    fields = ("tstamp", "client_id", "ids.user_id", "revenue", "properties.plan", "user_agent.device")
    assert take(rows, format="mixpanel").hits.select(fields).rows() == [(NOON, "d", "u", 5, "pro", "mobile")]


def amplitude(event, properties, library="amplitude-ts/2.1.0"):
    return {
        **{"event_type": event, "event_time": "2026-01-31 12:00:00.000000", "device_id": "d", "event_id": 7},
        **{"server_upload_time": "2026-02-03 00:00:00", "library": library, "event_properties": properties},
        **{"platform": "Web", "os_name": "Firefox", "device_family": "Linux", "groups": {"org id": ["acme"]}},
        "user_properties": {"plan": "pro", "utm_source": "long ago", "referrer": "https://old.example/"},
    }


@LAYOUTS
def test_amplitude(take, layout):
    page = {
        "[Amplitude] Page Location": "https://a.example/?x=1",
        "[Amplitude] Page URL": "https://a.example/",
    }
    rows = [
        amplitude("[Amplitude] Page Viewed", page),
        amplitude("revenue_amount", own(price=2.5, quantity=3, currency="EUR")),
        amplitude("unverified_revenue", own(revenue=7.5)),
        amplitude("Product Viewed", {"price": 9}),
        amplitude("Renewed", own(revenue=4), "http/2.0"),
    ]
    hits = take(layout(rows), format="amplitude").hits
    assert hits.select("revenue", "currency", "is_passive").rows() == [
        (None, None, False),
        (7.5, "EUR", False),
        (None, None, True),
        (None, None, False),
        (4, None, True),
    ]
    expected = {
        **{"tstamp": NOON, "event": "pageview", "page.url.raw": "https://a.example/?x=1", "sequence": 7},
        **{"user_agent.browser": "Firefox", "user_agent.os": "Linux", "user_agent.device": "desktop"},
        **{"campaign.source": None, "page.referrer.raw": None},
        **{"ids.account_id": "acme", "properties.user_plan": "pro"},
    }
    assert hits.select(*expected).row(0, named=True) == expected

"""GA4's export, field by field."""

from datetime import date

import polars as pl
import pytest

from tests.support import Project
from usage_platform.core.hit import IS_COPY

NOON = 1769860800_000000


def event(name="page_view", params=None, **fields):
    params = {"ga_session_id": 1} if params is None else params
    pairs = [{"key": key, "value": {"string_value": str(value)}} for key, value in params.items()]
    return {
        "event_timestamp": NOON,
        "event_name": name,
        "user_pseudo_id": "c",
        "event_params": pairs,
        **fields,
    }


def test_background_events_servers_and_inactive_days_are_passive(take):
    passive = [
        *map(event, ("app_remove", "notification_receive", "os_update", "app_store_subscription_renew")),
        event(is_active_user="false"),
        event("purchase", {}, platform="WEB", is_active_user=True),
        event("purchase", {}, platform="IOS", device={"category": "desktop"}),
        event("purchase", {}, user_pseudo_id=None, user_id="u", event_value_in_usd=9),
    ]
    active = [event(is_active_user=True), event("notification_open"), event("first_open", {}, platform="IOS")]
    hits = take([*active, *passive], format="ga4").hits
    assert hits["is_passive"].to_list() == [False] * len(active) + [True] * len(passive)
    assert hits.select("client_id", "revenue", "currency").row(-1) == ("u", 9, "USD")
    streamed = take([event(is_active_user=False)], "events_intraday_20260131.json", format="ga4")
    assert streamed.hits["is_passive"].to_list() == [False]


def test_a_batch_is_ordered_by_page_then_request_then_place(take):
    places = [(1769860700000, 9, 3), (1769860800000, 1, 2), (1769860800000, 1, 10), (1769860800000, 2, 1)]
    names = ("batch_page_id", "batch_ordering_id", "batch_event_index")
    rows = [event(**dict(zip(names, place, strict=True))) for place in places]
    *sequence, none = take([*rows, event()], format="ga4").hits["sequence"]
    assert (sequence, none) == (sorted(set(sequence)), None)


@pytest.mark.parametrize("kind", ["ndjson", "parquet"])
def test_only_rows_that_are_equal_in_every_field_are_copies_however_far_apart(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("usage_platform.store.pieces.PIECE_ROWS", 2)
    project = Project(tmp_path, source={"format": "ga4"})
    rows = pl.DataFrame([event("view_item", items=[{"item_id": item}]) for item in "abaa"])
    getattr(rows, f"write_{kind}")(tmp_path / "inbox" / "events")
    project.run()
    assert (project.table("hits").height, project.table("trash")[IS_COPY].to_list()) == (2, ["true", "true"])


def test_a_silly_first_touch_time_is_null_and_the_event_stays(take):
    times = [NOON - 86_400_000_000, 1_500_000_000, 1_769_860_800_000, 0, -5, 2**63 - 1, NOON * 2, "soon"]
    taken = take([event(user_first_touch_timestamp=str(time)) for time in times], format="ga4")
    assert taken.hits["profile_creation_date"].to_list() == [date(2026, 1, 30)] + [None] * 7


def test_campaigns_are_the_events_own(take):
    first = {"source": "ads", "medium": "cpc", "name": "launch"}
    organic = {"manual_source": "google", "manual_medium": "organic", "manual_campaign_name": "(organic)"}
    rows = [
        event(collected_traffic_source={"manual_source": "news", "manual_medium": "email"}),
        event("campaign_details", {"source": "push", "campaign": "july"}),
        event("first_open", traffic_source=first),
        event(traffic_source=first),
        event("sign_up", {"source": "header_button"}),
        event(collected_traffic_source={**organic, "gclid": "x"}),
        event(params={"page_referrer": "https://www.google.com/"}, collected_traffic_source=organic),
    ]
    hits = take(rows, format="ga4").hits
    none = (None,) * 3
    assert hits.select("^campaign.*$").rows() == [
        ("news", "email", None, None),
        ("push", None, "july", None),
        ("ads", "cpc", "launch", None),
        *[(*none, None)] * 2,
        (*none, "gclid"),
        (*none, None),
    ]
    assert hits["properties.source"][1] == "push"


def test_an_amount_has_the_currency_that_it_is_read_in(take):
    order = {"purchase_revenue": 10, "transaction_id": "T1"}
    rows = [
        event("purchase", {"currency": "EUR"}, ecommerce={**order, "purchase_revenue_in_usd": 11}),
        event("purchase", {"currency": "EUR"}, ecommerce={**order, "transaction_id": "(not set)"}),
    ]
    money = ("revenue", "currency", "order_id")
    assert take(rows, format="ga4").hits.select(money).rows() == [(11, "USD", "T1"), (10, "EUR", None)]
    local = take(rows, format="ga4", columns={"revenue": "ecommerce.purchase_revenue"})
    assert local.hits.select(money).row(0) == (10, "EUR", "T1")


def test_events_about_items_are_no_copies_in_a_table_without_its_items(tmp_path):
    project = Project(tmp_path, source={"format": "ga4"})
    rows = [event(name, ecommerce={"unique_items": 1}) for name in ("view_promotion", "page_view") * 2]
    pl.DataFrame(rows).write_parquet(tmp_path / "inbox" / "events")
    project.run()
    assert sorted(project.table("hits")["event"]) == ["pageview", "view_promotion", "view_promotion"]

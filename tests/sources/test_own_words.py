"""Orders, accounts and deep links under the names that products give them."""

import json

import polars as pl
import pytest

from tests.sources.test_formats import WEB
from tests.sources.test_product_analytics import amplitude, mixpanel, posthog
from tests.sources.test_segment import track

MAKERS = {
    "segment": lambda event, properties: track(event, properties=properties),
    "posthog": lambda event, properties: posthog(event, "d", properties),
    "mixpanel": lambda event, properties: mixpanel(event, "d", properties),
    "amplitude": amplitude,
}


@pytest.mark.parametrize("maker", MAKERS)
def test_money_counts_only_where_it_changes_hands(take, maker):
    paid = ["Checkout Completed", "Product Purchased", "Ad Viewed", "Cart Purchased", "Refundable Fare Sold"]
    paid += ["Product Add-on Purchased", "Subscription Started", "Failed Payment Recovered"]
    paid += ["Checkout Completed: Starter"]
    back = ["Refunded Order", "refund_created", "purchase_refund", "RefundIssued", "Issued Refund", "REFUND"]
    unpaid = ["Order Canceled", "Cancelled Order", "Updated Order", "Started Checkout", "InitiateCheckout"]
    unpaid += ["Completed Checkout Step", "Added to Cart", "AddToCart", "Product Added", "Product Removed"]
    unpaid += ["view_cart", "Cart Abandoned", "Charge Failed", "Refund Requested", "add_payment_info"]
    expected = dict.fromkeys(paid, 5) | dict.fromkeys(back, -5) | dict.fromkeys(unpaid)
    hits = take([MAKERS[maker](event, {"revenue": 5}) for event in expected], format=maker).hits
    assert dict(hits.select("event", "revenue").rows()) == expected


@pytest.mark.parametrize(
    ("maker", "event", "name"),
    [
        ("segment", "Deep Link Opened", "url"),
        ("posthog", "Deep Link Opened", "url"),
        ("amplitude", "[Amplitude] Deep Link Opened", "[Amplitude] Link URL"),
    ],
)
def test_the_link_that_opened_an_app_is_its_url(take, maker, event, name):
    link = "shop://sale?utm_medium=email"
    rows = [MAKERS[maker](event, {name: link}), MAKERS[maker]("Shared", {"url": link})]
    assert take(rows, format=maker).hits["page.url.raw"].to_list() == [link, None]


def test_mixpanels_group_key_is_the_account(take):
    groups = [{"company_id": "acme"}, {"Workspace ID": ["7"]}, {"company": "Acme Inc."}]
    hits = take([mixpanel("Saved", "ann", each) for each in groups], format="mixpanel").hits
    assert hits["ids.account_id"].to_list() == ["acme", "7", None]
    assert hits["properties.company_id"][0] == "acme"


def test_snowplows_account_is_an_entity_of_any_vendor(take):
    def listed(name, **data):
        return json.dumps({"data": [{"schema": f"iglu:io.shop/{name}/jsonschema/1-0-0", "data": data}]})

    rows = [
        {"contexts": listed("account", id=3, accountId="acme")},
        {"contexts": listed("workspace", owner_id="ann", id=7)},
        {"contexts": listed("account_settings", id="no")},
        {"contexts_io_shop_organization_1_0_0": [{"name": "Corp", "id": "corp"}]},
        {"contexts_io_shop_product_1": [{"id": "no"}]},
    ]
    rows = [WEB | row for row in rows]
    for layout in (rows, pl.DataFrame(rows)):
        hits = take(layout, format="snowplow").hits
        assert hits["ids.account_id"].to_list() == ["acme", "7", None, "corp", None]

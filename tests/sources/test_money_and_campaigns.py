"""Currencies, campaigns and passive hits in native files and in Snowplow's."""

import json

import pytest

from usage_platform.config.loading import parse_config
from usage_platform.core.errors import ConfigError
from usage_platform.sources.formats.campaigns import CLICK_IDS
from usage_platform.tables import channels


def table(columns, *rows):
    return "".join(
        f"{line}\n" for line in (f"client_id,tstamp,{columns}", *(f"a,2026-01-31,{row}" for row in rows))
    )


def test_columns_that_fill_a_field_stay_properties(take):
    columns = "utm_source,UTM Medium,campaign,fbclid,gclid,currency,revenue,order_id,sequence"
    one, other = take(table(columns, "news,email,own,f,g,eur,5,o1,2", "(direct),(none),,f,,,,,x")).filled
    assert {name: value for name, value in one.items() if "properties" not in name} == {
        **{name: one[name] for name in ("tstamp", "client_id", "event", "user_agent.is_crawler")},
        **{"campaign.source": "news", "campaign.medium": "email", "campaign.click_id": "gclid"},
        **{"revenue": 5, "currency": "EUR", "sequence": 2},
    }
    assert {name.removeprefix("properties.") for name in one if "properties" in name} == {
        *("utm_source", "utm_medium", "campaign", "fbclid", "gclid", "currency", "order_id", "sequence")
    }
    assert (other.get("campaign.source"), other["campaign.click_id"], other.get("sequence")) == (
        None,
        "fbclid",
        None,
    )


def test_the_readers_know_every_click_id_of_the_channels():
    assert set(CLICK_IDS) == set(channels.CLICK_IDS)


def test_a_currency_is_named_in_a_column_or_beside_the_amount(take):
    rows = ["5,", "\u20ac5,", "5 gbp,", "$5,CAD", "5,\xa5", "5,gems", "5,N/A", ",USD"]
    found = take(table("revenue,currency", *rows)).hits["currency"]
    assert found.to_list() == [None, "EUR", "GBP", "CAD", "JPY", "XXX", None, None]


def test_revenue_may_be_a_product_and_belong_to_some_events(take):
    rows = ['buy,3,"1,10"', 'view,1,"9,5"', 'Refund,1,"1,10"', "buy,,2", "buy,0,free"]
    taken = take(
        table("event,n,price", *rows), columns={"revenue": "n * price"}, revenue_events=["buy", "refund"]
    )
    assert taken.hits.select("revenue", "properties.n").rows() == [
        (3.3, "3"),
        (None, "1"),
        (-1.1, "1"),
        (None, None),
    ]
    assert [reason.partition(":")[0] for _, reason, _ in taken.rejected] == ["unreadable revenue"]


def test_snowplow(take):
    def context(schema, **data):
        entity = {"schema": f"iglu:com.snowplowanalytics.{schema}/jsonschema/1-0-0", "data": data}
        return json.dumps({"data": [entity]})

    order = {"event": "transaction", "tr_orderid": "o1", "tr_total": "10", "tr_currency": "EUR"}
    hidden = context("mobile/application_lifecycle", isVisible=False)
    refund = context("snowplow.ecommerce/refund", transaction_id="o1", currency="EUR", refund_amount=4)
    rows = [
        {**order, "mkt_source": "news", "mkt_clickid": "x", "mkt_network": "Microsoft"},
        {**order, "tr_total_base": "11", "base_currency": "USD", "platform": "srv"},
        {"contexts": refund, "platform": "pc", "v_tracker": "py-1.0.0"},
        {"contexts": hidden, "event_name": "sync"},
        {"contexts": hidden, "event_name": "application_background"},
    ]
    start = {"collector_tstamp": "2026-01-31 12:00:00", "user_id": "u"}
    hits = take([start | row for row in rows], format="snowplow").hits
    assert hits.select("revenue", "currency", "order_id", "is_passive").rows() == [
        (10, "EUR", "o1", False),
        (11, "USD", "o1", True),
        (-4, "EUR", "o1", True),
        (None, None, None, True),
        (None, None, None, False),
    ]
    assert hits.select("campaign.source", "campaign.click_id", "properties.mkt_source").row(0) == (
        "news",
        "msclkid",
        "news",
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"passive": "yes"}, "`false` or a condition"),
        ({"passive": "evnt = 'x'"}, "source.*passive.*event"),
        ({"log_format": "%h"}, "format: access_log"),
        ({"columns": {"original_revenue": "x"}}, "follows from `revenue`"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, source, message):
    with pytest.raises(ConfigError, match=message):
        parse_config({"source": {"path": "inbox", **source}}, tmp_path)

"""Segment's calls, field by field."""

import polars as pl
import pytest

from usage_platform.core.hit import is_placeholder

AT = {"timestamp": "2026-01-31T12:00:00Z"}


def test_a_groups_traits_are_not_the_persons_and_an_alias_names_both_ids(take):
    call = {**AT, "anonymousId": "a", "userId": "bob"}
    hits = take(
        [
            {**call, "type": "identify", "traits": {"email": "bob@x"}},
            {**call, "type": "group", "groupId": "corp", "traits": {"email": "ann@x"}},
            {**call, "type": "track", "event": "X", "context": {"groupId": "corp"}},
            {**call, "type": "alias", "previousId": "robert"},
        ],
        format="segment",
    ).hits
    assert hits.select("ids.email", "ids.account_id", "ids.previous_id").rows() == [
        ("bob@x", None, None),
        (None, "corp", None),
        (None, "corp", None),
        (None, None, "robert"),
    ]
    assert hits["properties.groupid"][1] == "corp"


def test_a_placeholder_is_one_in_quotes_too():
    none = ['"null"', "'undefined'", r'"\"anonymous\""', ' "0" ', '""', r"\N", '"']
    ids = pl.DataFrame({"id": [*none, '"ann"', "o'null"]})
    assert ids.select(is_placeholder(pl.col("id"))).to_series().to_list() == [True] * 7 + [False] * 2


def track(event="Saved", **more):
    return {**AT, "type": "track", "event": event, "userId": "u", **more}


def library(name, **context):
    return {"library": {"name": name}, **context}


def test_what_a_server_sent_or_what_happens_to_a_user_is_passive(take):
    passive = [
        *(track(context=library(f"analytics-{name}")) for name in ("python", "ruby", "go", "java", "kotlin")),
        *(track(context=library(name)) for name in ("@segment/analytics-node", "Analytics.NET", "unknown")),
        track(channel="server"),
        track(context=library("analytics.js", active=False)),
        *(
            track(name)
            for name in ("Email Delivered", "Application Uninstalled", "push_notification_received")
        ),
    ]
    active = [
        track(),
        track("Push Notification Tapped"),
        *(track(context=library(name)) for name in ("analytics.js", "RudderLabs JavaScript SDK")),
        track(channel="server", context=library("analytics-ios")),
        track(context=library("analytics-kotlin", device={"type": "android"})),
        track(context=library("analytics-ruby", active=True)),
    ]
    hits = take([*passive, *active], format="segment").hits
    assert hits["is_passive"].to_list() == [True] * len(passive) + [False] * len(active)


@pytest.mark.parametrize(
    ("passive", "expected"),
    [
        (None, [True, True, False]),
        ("false", [False, False, False]),
        ("is_passive AND event != 'Saved'", [False, True, False]),
        ("properties.absent = 'x' OR properties.by = 'cron'", [False, False, True]),
    ],
)
def test_source_passive_replaces_or_narrows_the_default(take, passive, expected):
    calls = [track(channel="server"), track("Renewed", channel="server"), track(properties={"by": "cron"})]
    hits = take(calls, format="segment", passive=passive).hits
    assert hits["is_passive"].to_list() == expected
    assert "properties.absent" not in hits


def test_traits_campaigns_and_orders_fill_fields_and_stay_properties(take):
    order = {"revenue": 20, "currency": "eur", "order_id": "o1"}
    hits = take(
        [
            {
                **AT,
                "type": "identify",
                "userId": "u",
                "traits": {"plan": "pro", "revenue": 9},
                "writeKey": "k",
            },
            {**AT, "type": "identify", "userId": "u", "context": {"traits": {"plan": "team"}}},
            {**AT, "type": "group", "userId": "u", "groupId": "g", "traits": {"plan": "big", "email": "a@x"}},
            track("Order Completed", properties=order, context={"campaign": {"source": "news"}}),
            track("Order Completed", properties={"revenue": "\xa35", "order_id": "undefined"}),
        ],
        format="segment",
    ).hits
    assert hits.select("properties.plan", "revenue", "currency", "order_id", "campaign.source").rows() == [
        ("pro", None, None, None, None),
        ("team", None, None, None, None),
        (None, None, None, None, None),
        (None, 20, "EUR", "o1", "news"),
        (None, 5, "GBP", None, None),
    ]
    kept = ("currency", "order_id", "context_campaign_source")
    assert hits.select(f"properties.{name}" for name in kept).row(3) == ("eur", "o1", "news")
    assert hits["properties.group_plan"][2] == "big"
    assert not {"a@x", "k"} & {value for row in hits.rows() for value in row}


@pytest.mark.parametrize(
    ("name", "columns", "cells", "expected"),
    [
        (
            "a",
            "email,revenue",
            "m@x,500",
            {"event": "identify", "ids.email": "m@x", "properties.revenue": None},
        ),
        (
            "a",
            "group_id,email,size",
            "g,m@x,9",
            {"event": "group", "ids.email": None, "properties.group_size": "9"},
        ),
        ("a", "previous_id", "old", {"event": "alias", "ids.previous_id": "old"}),
        ("a", "name", "Home", {"event": "pageview"}),
        (
            "db.app.identifies$20260131",
            "name,plan",
            "Ann,pro",
            {"event": "identify", "properties.plan": "pro"},
        ),
        ("pages/0001.csv", "title", "Home", {"event": "pageview", "properties.title": "Home"}),
        (
            "order_completed.csv",
            "event,event_text,total,currency,order_id,email,context_library_name",
            "order_completed,Order Completed,30,USD,o1,gift@x,analytics-php",
            {
                "revenue": 30,
                "order_id": "o1",
                "is_passive": True,
                "ids.email": None,
                "properties.email": "gift@x",
            },
        ),
    ],
)
def test_a_warehouse_row_is_read_as_the_call_that_it_was(take, name, columns, cells, expected):
    content = f"id,user_id,timestamp,uuid_ts,{columns}\nm,u,2026-01-31 12:00:00,2026-02-01,{cells}\n"
    (hit,) = take(content, name, format="segment").filled
    assert {field: hit.get(field) for field in expected} == expected
    assert "properties.uuid_ts" not in hit

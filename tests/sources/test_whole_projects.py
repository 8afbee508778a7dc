"""Small exports of each kind through `init` and `run`. tests/core/test_story.py has a large one per maker."""

import json
import re

import pytest

from tests.core.checks import rows
from tests.core.conftest import cli, project, real_cli  # noqa: F401
from tests.sources.test_ga4 import event
from tests.sources.test_logs import line
from tests.sources.test_product_analytics import mixpanel, own, posthog
from tests.sources.test_segment import AT, library, track


@pytest.fixture
def start(project, cli):  # noqa: F811
    """Runs both commands on some files, and checks that `init` foretold the people and sessions."""

    def start(**files):
        (project.folder / "usage.yaml").unlink()
        for name, content in files.items():
            lines = (each if isinstance(each, str) else json.dumps(each) for each in content)
            (project.folder / "inbox" / name).write_text("\n".join(lines) + "\n")
        proposed = cli("init")
        assert proposed.code == 0, proposed.err
        project.reload()
        assert cli("run").code == 0
        sessions = project.table("sessions")
        profiles = dict(rows(project, "profiles", "client_id", "profile_id"))
        people = len({profiles.get(client, client) for client in sessions["client_id"]})
        assert re.search(rf"people +{people} active\n +sessions +{sessions.height}\n", proposed.out)
        return people, sessions.sort("client_id"), proposed.out

    return start


def test_a_log_behind_a_proxy(start):
    def request(number, **more):
        return line("10.0.0.2 - -", f' "203.0.113.{number}"', **more)

    others = [request(3, agent="curl/8.5.0"), request(4, request="GET /logo.png"), request(5, status=404)]
    people, sessions, shown = start(log=[request(1), request(2), *others])
    assert (people, sessions["pageviews"].to_list()) == (2, [1, 1])
    assert "40% passive, 20% from crawlers, 0% trashed" in shown


def test_ga4_with_a_batch_a_copy_a_reload_and_an_uninstall(start):
    def page(path, index):
        return event(params={"page_location": f"https://a.example{path}"}, batch_event_index=index)

    order = event(
        "purchase", ecommerce={"transaction_id": "T", "purchase_revenue_in_usd": 40}, batch_event_index=3
    )
    reload = order | {"event_timestamp": order["event_timestamp"] + 9_000_000}
    hits = [page("/a", 2), page("/a", 2), page("/z?utm_medium=email", 1), order, reload]
    people, sessions, shown = start(events=[*hits, event("app_remove", user_pseudo_id="gone")])
    assert (people, sessions.select("pageviews", "revenue", "channel_group").rows()) == (
        1,
        [(2, 40, "Email")],
    )
    assert "40.00 USD" in shown


def test_segments_warehouse_tables(start, project):  # noqa: F811
    first, cells = (
        "id,anonymous_id,user_id,timestamp,received_at",
        "a,u,2026-01-31 12:00:00,2026-01-31 12:00:01",
    )
    order = "order_completed,Order Completed"
    _, sessions, _ = start(
        identifies=[f"{first},name,plan,revenue", f"1,{cells},Ann,pro,5000000"],
        screens=[f"{first},name,context_campaign_medium", f"2,{cells},Home,email"],
        tracks=[f"{first},event,event_text", f"3,{cells},{order}"],
        order_completed=[f"{first},event,event_text,total", f"3,{cells},{order},30"],
    )
    assert sessions.select("hits", "pageviews", "revenue", "plan", "channel_group").rows() == [
        (3, 1, 30, "pro", "Email")
    ]


def test_a_product_that_a_server_tracks(start):
    calls = [
        track(name, userId=user, messageId=user, context=library("analytics-ruby"), **AT)
        for user, name in (
            ("ann", "Report Created"),
            ("bob", "Email Delivered"),
            ("cy", "Subscription Renewed"),
        )
    ]
    assert start(calls=calls)[1]["client_id"].to_list() == ["ann"]


def test_lines_of_orders_with_campaign_columns(start):
    lines = [f"2026-01-31 12:00,7,{count},2.5,google,cpc" for count in (2, 2, -1)]
    _, sessions, _ = start(orders=["InvoiceDate,CustomerID,Quantity,UnitPrice,utm_source,utm_medium", *lines])
    assert sessions.select("revenue", "channel_group").rows() == [(7.5, "Paid Search")]


@pytest.mark.slow
@pytest.mark.parametrize("make", [posthog, mixpanel])
def test_two_who_identify_on_one_device_stay_two_people(start, make):
    hits = [
        make("$identify", user, own(device_id="kiosk", user_id=user, anon_distinct_id="kiosk"))
        for user in ("ann", "bob")
    ]
    hits += [make("Saved", user, own(device_id=f"{user}'s", user_id=user)) for user in ("ann", "bob")]
    assert start(events=hits)[0] == 2

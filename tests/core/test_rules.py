"""Passive hits, money, logins and dimensions, each on a few hits whose right result is plain."""

import polars as pl
import pytest

from tests.core.checks import day, rows
from tests.support import hit
from usage_platform.analysis import active_users, query, retention, write_report
from usage_platform.core.errors import UsageError

LOGINS = {"stitching": [{"key": "user_id"}, {"key": "email"}]}
ORDERS = {"columns": {"order_id": "order_id"}}


def people(project):
    """The clients of each profile, by its id."""
    found = query("SELECT profile_id, client_ids FROM profiles_current", project.config)
    return {name: " ".join(clients) for name, clients in found.rows()}


def login(client, user, day=1, time="12:00", **fields):
    return hit(client, day, time, ids__user_id=user, **fields)


def test_a_passive_hit_links_and_earns_but_is_no_activity(project):
    project.configure(load=LOGINS)
    project.run(
        login("server", "ann", 1, is_passive=True, revenue=49),
        login("web", "ann", 2, "12:00"),
        login("web", "ann", 2, "12:20", is_passive=True),
        login("web", "ann", 2, "12:40"),
        login("web", "ann", 3, is_passive=True),
    )
    assert rows(project, "sessions", "client_id", "session_date", "hits") == [("web", 2, 1), ("web", 2, 1)]
    assert rows(project, "clients_daily", "client_id", "submission_date") == [("web", 2)]
    passive = rows(project, "passive_daily", "client_id", "submission_date", "revenue")
    assert passive == [("server", 1, 49), ("web", 2, None), ("web", 3, None)]
    assert people(project) == {"web": "server web"}


def test_a_client_is_as_old_as_its_first_active_hit(project):
    project.configure(load=LOGINS)
    project.run(login("b", "ann", 1, is_passive=True), login("a", "ann", 1, is_passive=True))
    assert people(project) == {"a": "a b"}
    project.run(hit("b", 2))
    project.run(hit("a", 3))
    assert people(project) == {"b": "a b"}


@pytest.mark.parametrize(
    ("hits", "says"),
    [
        ([hit("a", is_passive=True)], "source.passive"),
        ([hit("undefined"), hit(None)], "no usable client_id"),
    ],
)
def test_a_store_with_nothing_to_count_fails_the_run(project, cli, hits, says):
    project.deliver(*hits)
    for _ in range(2):
        result = cli("run")
        assert result.code != 0
        assert says in result.err
    project.deliver(hit("b"))
    assert cli("run").code == 0


def test_it_is_said_when_most_people_are_only_passive(project, cli):
    project.configure(load=LOGINS)
    project.run(login("web", "ann"), *(login(name, name, is_passive=True) for name in ("ann", "bob", "cy")))
    assert "2 of the 3 people have only passive hits" in cli("status").out
    project.run(login("phone", "bob", 2))
    assert "only passive" not in cli("status").out


def test_the_analyses_take_passive_hits_to_the_person(project):
    clients = {"dimensions": ["properties.plan"], "usage": {"paid": "event = 'paid'"}}
    project.configure(load=LOGINS, clients=clients, analysis={"level": "profile"})
    project.run(
        *(login(f"{name}'s", name, 1, properties__plan="free") for name in ("ann", "bob")),
        login("ann", "ann", 2, is_passive=True, event="paid", revenue=49, properties__plan="pro"),
        login("bob", "bob", 9, is_passive=True, event="paid", revenue=5),
        hit("ann's", 9),
        hit("other", 15),
    )
    config = project.config
    by_plan = active_users(by="plan", start=day(9), end=day(9), config=config)
    assert by_plan.select("plan", "dau", "mau").rows() == [("free", 0, 1), ("pro", 1, 1)]
    week = retention(anchor="baseline", by="revenue > 10", periods=1, config=config)
    assert week.select("revenue > 10", "total", "retained").rows() == [(True, 1, 1), (None, 1, 0)]
    paid = retention(event="event = 'paid'", by="plan", periods=1, config=config)
    assert paid.select("plan", "total", "retained").rows() == [("pro", 1, 1)]
    page = write_report(config, project.folder / "report.html").read_text()
    assert "A user is a person" in page
    assert "-89.8% on a week before (49.00)" in page


def test_retention_by_a_usage_counts_only_days_with_it(project):
    project.configure(clients={"usage": {"wrote": "event = 'note'"}})
    project.run(*(hit(name, 1) for name in "abc"), hit("a", 2, event="note"), hit("b", 2))
    retained = [
        retention(unit="day", periods=1, usage=usage, config=project.config)["retained"].item()
        for usage in ("seen", "wrote", "visited_5_uri")
    ]
    assert retained == [2, 1, 0]


def test_currencies_are_never_added_up(project, cli):
    project.run(hit("a", 1, revenue=7400, currency="JPY"), hit("a", 1, revenue=1))
    assert rows(project, "clients_daily", "revenue") == [7401]
    # Now most amounts are dollars, which changes the day before too.
    project.run(hit("a", 2, revenue=40, currency="USD"), hit("b", 2, revenue=9, currency="usd"))
    assert rows(project, "clients_daily", "revenue") == [1, 9, 40]
    for words in (["status"], ["query", "SELECT SUM(revenue) FROM sessions"]):
        shown = cli(*words)
        assert "no rate to USD: 1 in JPY" in shown.out + shown.err


@pytest.mark.parametrize(
    "text",
    [
        "date,currency,rate\n2026-03-03,EUR,1.5\n2026-03-05,eur,2\n",
        "\ufeffDate;Currency;Rate\r\n2026-03-05;EUR;2\r\n2026-03-03;EUR;1,5\r\n",
    ],
)
def test_a_rate_holds_from_its_date_to_the_next(project, text):
    (project.folder / "rates.csv").write_text(text)
    project.configure(revenue={"currency": "USD", "rates": "rates.csv"})
    project.run(*(hit("a", number, revenue=10, currency="EUR") for number in range(1, 6)))
    converted = project.table("hits").sort("tstamp")
    assert converted["revenue"].to_list() == [None, 15, 15, 20, 20]
    assert set(converted["original_revenue"]) == {10}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("day,EUR\n2026-03-02,1.1\n", "needs the columns"),
        ("date,currency,rate\n2026-03-02,EUR,0\n", "row 2 has no rate"),
        ("date,currency,rate\nsoon,EUR,1\n", "row 2 has no readable date"),
        ("date,currency,rate\n2026-03-02,EUR,1\n2026-03-02,EUR,2\n", "row 3 gives a second rate"),
    ],
)
def test_a_faulty_file_of_rates_is_named(project, text, says):
    (project.folder / "rates.csv").write_text(text)
    project.configure(revenue={"currency": "USD", "rates": "rates.csv"})
    with pytest.raises(UsageError, match=f"rates.csv: .*{says}"):
        project.run(hit("a", revenue=1, currency="EUR"))


def test_an_order_counts_once_and_its_refund_too(project):
    project.configure(source=ORDERS, clients={"usage": {"bought": "event = 'purchase'"}})
    order = {"event": "purchase", "revenue": 40, "order_id": "T1"}
    project.run(hit("a", 3, **order), hit("a", 4, **order | {"event": "refund", "revenue": -40}))
    project.run(hit("a", 1, **order), hit("a", 1, "12:01", **order), hit("b", 1, **order))
    project.run(*(hit("c", 1, time, **order | {"order_id": "undefined"}) for time in ("12:00", "12:01")))
    assert rows(project, "clients_daily", "client_id", "submission_date", "revenue", "used_bought") == [
        ("a", 1, 40, True),
        ("a", 3, None, False),
        ("a", 4, -40, False),
        ("b", 1, 40, True),
        ("c", 1, 80, True),
    ]
    assert project.table("hits")["is_repeat"].sum() == 2


def test_hits_of_one_instant_follow_their_sequence(project):
    project.run(hit("a", page__url__raw="/z", sequence=2), hit("a", page__url__raw="/a", sequence=10))
    assert rows(project, "sessions", "entry_url", "exit_url") == [("/z", "/a")]


def test_two_logins_on_one_device_stay_two_people(project):
    project.configure(load=LOGINS)
    project.run(
        login("kiosk", "zoe", 1, "10:00"),
        login("kiosk", "bob", 1, "11:00", ids__email="bob@x"),
        login("bob's", "bob", 2, ids__email="bob@x"),
        hit("bob's mail", 2, ids__email="bob@x"),
        login("zoe's", "zoe", 2),
    )
    assert people(project) == {"kiosk": "kiosk zoe's", "bob's": "bob's bob's mail"}


def test_a_familys_email_joins_no_two_logins(project):
    project.configure(load=LOGINS)
    project.run(login("a", "ann", ids__email="home@x"), hit("tv", ids__email="home@x"))
    assert people(project) == {"a": "a tv"}
    project.run(login("b", "bob", 2, ids__email="home@x"))
    assert people(project) == {"a": "a", "b": "b", "tv": "tv"}


def test_an_alias_joins_logins_and_they_count_as_one_value(project, cli):
    project.configure(load={"stitching": [{"key": "user_id", "max_values": 1}]})
    project.run(login("a", "old"), login("a", "new", 1, "13:00"), login("b", "new"), login("c", "old"))
    assert people(project) == {"a": "a", "b": "b", "c": "c"}
    project.run(login("server", "new", 2, ids__previous_id="old", is_passive=True))
    assert people(project) == {"a": "a b c server"}
    assert "client_id" not in cli("status", "--ids").out


def test_an_alias_of_a_device_is_a_login_on_it(project):
    project.configure(load=LOGINS)
    project.run(hit("device", 1), login("phone", "bob", 1))
    project.run(
        *(
            login(user, user, 2, time, ids__previous_id="device")
            for user, time in (("ann", "9:00"), ("bob", "10:00"))
        )
    )
    assert people(project) == {"device": "ann device", "phone": "bob phone"}


def test_a_dimension_holds_until_it_changes(project):
    project.configure(clients={"dimensions": ["properties.plan"]})
    project.run(hit("a", 1, "9:00"), hit("a", 1, "12:00"), hit("a", 1, "12:01", properties__plan="pro"))
    project.run(hit("a", 2), hit("a", 2, "23:55"))
    project.run(
        hit("a", 3, "00:05", properties__plan="team"), hit("a", 3, properties__plan="free", is_passive=True)
    )
    project.run(hit("a", 4))
    plans = project.table("sessions").sort("start_tstamp")["plan"]
    assert plans.to_list() == [None, "pro", "pro", "team", "free"]
    assert project.table("clients_daily").sort("submission_date")["plan"].to_list() == [
        "pro",
        "pro",
        "team",
        "free",
    ]


def test_a_campaign_in_an_app_is_kept_past_midnight(project):
    tags = {"campaign__source": "news", "campaign__medium": "email"}
    project.run(hit("a", 1, "23:55", **tags), hit("b", 1, "23:55"))
    project.run(hit("a", 2, "00:05"), hit("b", 2, "00:05", **tags))
    assert project.table("sessions").select(pl.col("hits", "channel_group")).rows() == [(2, "Email")] * 2

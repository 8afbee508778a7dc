"""The commands on small stores whose answers are plain to see, and on questions that have none."""

import json
import re

import pytest

from tests.support import Project, hit
from usage_platform.analysis import active_users, attribution, funnel, pages, query, retention, revenue
from usage_platform.core.errors import UsageError

AD = "https://example.com/?utm_source=google&utm_medium=cpc"
SETTINGS = {
    "source": {"path": "inbox", "passive": "event = 'Paid (yearly)'"},
    "load": {"stitching": [{"key": "user_id"}]},
    "accounts": {"key": "team"},
    "lookups": {"crm": "crm.csv"},
}
HITS = [
    hit("laptop", 1, event="pageview", page__url__raw=AD, ids__user_id="ann", ids__team="007"),
    hit("laptop", 1, "12:01", event="pageview", page__url__raw="https://example.com/pricing?x=1"),
    hit("laptop", 1, "19:00", event="pageview", page__url__raw="https://example.com/pricing"),
    hit("server", 2, event="Paid (yearly)", revenue=49, ids__user_id="ann"),
    hit("phone", 2, event="signed_up", ids__user_id="bob", ids__team="007"),
    hit("tablet", 3, event="signed_up", revenue=5),
]
BY_OWNER = "SELECT owner, SUM(revenue) FROM people JOIN crm ON account = account_id GROUP BY owner"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    built = Project(tmp_path_factory.mktemp("shop"), **SETTINGS)
    built.run(*HITS)
    return built


def test_a_servers_payment_is_credited_to_the_ad(shop, command):
    shown = command(shop, "attribution", "Paid (yearly)", "--format", "json")
    assert json.loads(shown.stdout) == [{"channel_group": "Paid Search", "conversions": 1, "revenue": 49}]
    assert "begins before the tables do" in shown.stderr
    assert attribution("Paid (yearly)", level="client", config=shop.config).rows() == [
        ("(unattributed)", 1, 49)
    ]


def test_huge_amounts_leave_no_trace_in_other_channels(tmp_path):
    project = Project(tmp_path)
    times = [("10:00", 0), ("11:00", 1e13 + 0.1), ("12:00", 0.7), ("13:00", 3e12)]
    project.run(
        *(
            hit(f"whale{n}", 1, time, event="paid", revenue=amount)
            for n in range(20)
            for time, amount in times
        ),
        *(hit(f"c{n}", 1, event="paid", revenue=0.25, page__url__raw=AD) for n in range(100)),
    )
    credited = attribution("paid", model="linear", config=project.config)
    assert credited.row(0) == ("Paid Search", 100, 25)


def test_a_tab_that_is_reopened_adds_no_time(shop, command):
    shown = command(shop, "pages", "--where", "host = 'example.com'", "--format", "csv").stdout
    assert shown.splitlines()[1:] == ["/pricing,2,1,1,2,", "/,1,1,1,0,60.0"]


def test_revenue_says_where_the_rest_is(shop, command):
    shown = command(shop, "revenue", "--unit", "day", "--periods", 0, "--level", "account")
    assert re.search(r"2026-03-01 \(part: 3 of 31 days\), warm-up +day 0 +1 +0 +0.0 +0.0", shown.stdout)
    assert re.findall("Left out: (.*)", shown.stderr) == ["49.00 in later periods.", "5.00 of no account."]


@pytest.mark.parametrize("id", ["ids.team\n007", "ids.user_id\nann"])
def test_an_enrolment_names_accounts_or_their_people(shop, tmp_path, id):
    (file := tmp_path / "enrolled.csv").write_text(id.replace("\n", ",date\n") + ",2026-03-02\n")
    days = retention(enrolment=file, level="account", unit="day", config=shop.config)
    assert days.select("period", "total", "retained").rows() == [(1, 1, 1), (2, 1, 0)]


@pytest.mark.parametrize(
    ("ask", "options", "message"),
    [
        (
            attribution,
            {"step": "signup"},
            "no hit has the event `signup`. The nearest events are: `signed_up`.",
        ),
        (attribution, {"step": "event = 'Pageview'"}, "no hit meets .* nearest events are: `pageview`"),
        (attribution, {"step": "evnt = 'x'"}, "Nor is it a condition: .* Did you mean `event`"),
        (attribution, {"step": "properties.plan = 'x'"}, "no hit has this field"),
        (attribution, {"step": "signed_up", "end": "2026-03-02"}, "but none from 2026-03-02 to 2026-03-02"),
        (attribution, {"step": "signed_up", "where": "os = 'BeOS'"}, "none of the 2 conversions"),
        (attribution, {"step": "signed_up", "window": "7"}, "`7` is no window"),
        (attribution, {"step": "signed_up", "window": "0d"}, "longer than 0"),
        (attribution, {"step": "signed_up", "model": "frist"}, "Did you mean `first`"),
        (revenue, {}, "too young to measure: month 0 .* ends on 2026-04-01"),
        (revenue, {"unit": "day", "where": "first_source = 'bing'"}, "the cohort is empty"),
        (revenue, {"unit": "day", "periods": -1}, "must be 0 to"),
        (pages, {"start": "2026-03-03"}, "have no `pageview` from 2026-03-03 to 2026-03-04"),
        (pages, {"where": "path = '/none'"}, "none of the 3 pageviews"),
        (pages, {"start": "2026-04-01"}, "no built day lies on or after 2026-04-01"),
        (pages, {"start": "2026-03-04", "end": "2026-03-03"}, "runs backwards"),
        (pages, {"by": "first_sorce"}, "Did you mean `first_source`"),
    ],
)
def test_a_question_without_an_answer_says_why(shop, ask, options, message):
    with pytest.raises(UsageError, match=message):
        ask(config=shop.config, **options)


def test_accounts_need_a_key_that_hits_have(young):
    with pytest.raises(UsageError, match=r"needs accounts\.key"):
        active_users(level="account", config=young.config)
    young.configure(accounts={"key": "team"}, analysis={"level": "account"})
    with pytest.raises(UsageError, match=r"no hit has this field: unknown column `ids\.team`"):
        active_users(config=young.config)
    assert query("SELECT COUNT(*), COUNT(account) FROM people", young.config).row(0) == (2, 0)


def test_an_answer_about_accounts_says_who_is_in_none(shop):
    options = {"level": "account", "config": shop.config}
    results = [
        pages(**options),
        active_users(**options),
        retention(unit="day", **options),
        funnel(["pageview", "pageview"], window="1h", **options),
    ]
    for result in results:
        assert any(line.endswith("`ids.team`. People who do name one: 2.") for line in result.answer.left_out)


def test_a_guests_account_is_not_the_owners(tmp_path):
    project = Project(tmp_path, **SETTINGS)
    guest = {"ids__user_id": "bob", "ids__team": "acme"}
    project.run(
        *(hit("home", day, ids__user_id="ann") for day in (1, 2, 3)),
        hit("office", 1, **guest),
        hit("home", 2, "20:00", **guest),
    )
    assert active_users(level="account", config=project.config)["dau"].to_list() == [1, 1, 0]
    accounts = query("SELECT profile_id, account FROM people", project.config)
    assert dict(accounts.rows()) == {"home": None, "office": "acme"}


def test_a_lookup_is_read_as_a_spreadsheet_saves_it(shop):
    with pytest.raises(UsageError, match=r"the lookup `crm`, .*crm\.csv: there is no such file"):
        query(BY_OWNER, shop.config)
    (shop.folder / "crm.csv").write_bytes("\ufeffAccount ID;Owner\r\n007;Zoë\r\n7;Max\r\n".encode())
    assert query(BY_OWNER, shop.config).rows() == [("Zoë", 49)]


@pytest.mark.parametrize(
    ("lookups", "message"), [({"people": "a.csv"}, "is taken"), ({"crm": "inbox/a.csv"}, "take it for hits")]
)
def test_a_lookup_has_its_own_name_and_place(tmp_path, lookups, message):
    with pytest.raises(UsageError, match=message):
        Project(tmp_path, lookups=lookups)


def test_the_retention_table_follows_week_start(tmp_path):
    project = Project(tmp_path, week_start="Tuesday")
    project.run(hit("a", 1), hit("a", 2), hit("b", 8), hit("b", 15))
    stored = project.table("retention").filter(kind="existing", dimension="all")
    asked = retention(anchor="baseline", config=project.config)
    expected = [(hit("a", 2)["tstamp"].date(), 2, 1)]
    assert stored.select("anchor_date", "total_clients", "n_week_clients").rows() == expected
    assert asked.select("cohort", "total", "retained").rows() == expected


def test_people_take_no_quoted_placeholder_for_an_account(tmp_path):
    project = Project(tmp_path, accounts={"key": "team"})
    teams = ["acme", '"undefined"', "\\'NULL\\'", "\u201cnone\u201d", " 0 "]
    project.run([hit("a", 1, f"12:0{minute}", ids__team=team) for minute, team in enumerate(teams)])
    assert query("SELECT account FROM people", project.config)["account"].to_list() == ["acme"]

import json
from pathlib import Path

import pytest

from tests.sources.test_formats import GA4, log_line
from tests.sources.test_logs import LAYOUTS, text_of
from tests.support import SHARED
from usage_platform.cli.init import init
from usage_platform.config import load_config
from usage_platform.core.errors import InputError, UsageError
from usage_platform.sources import split_file

CSV = "Date,Time,Visitor ID,user_id,URL,plan\n2026-01-31,10:00,a,u,/a,pro\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("USAGE_PLATFORM_CONFIG", raising=False)
    # It builds tables, and so has its tests with those of whole projects.
    monkeypatch.setattr("usage_platform.cli.preview.outcome_text", lambda *_: "")


def proposed(content, name="hits"):
    Path(name).write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
    init([name])
    return load_config()


def test_columns_are_proposed_and_the_login_is_stitched(capsys):
    Path("no: #1.csv").write_text(CSV)
    init(["no: #1.csv"])
    config = load_config()
    assert config.sources[0].path == str(Path("no: #1.csv").absolute())
    assert config.sources[0].columns == {
        "tstamp": "Date + Time",
        "client_id": "Visitor ID",
        "page.url.raw": "URL",
        "ids.user_id": "user_id",
    }
    assert [key.key for key in config.stitching_keys] == ["user_id"]
    assert "2026-01-31 10:00:00 UTC" in capsys.readouterr().out


def test_each_format_becomes_a_source_and_listed_files_a_glob():
    Path("app.json").write_text("\n".join(map(json.dumps, GA4)))
    inner = log_line("GET /a HTTP/1.1").replace("b.example/", "www.shop.example/a")
    for day in ("01-30", "01-31"):
        Path(f"web-{day}.log").write_text("\n".join([log_line(), log_line(), inner]))
    init(["app.json", "web-01-30.log", "web-01-31.log"])
    config = load_config()
    assert [(Path(source.path).name, source.format) for source in config.sources] == [
        ("app.json", "ga4"),
        ("web*.log", "access_log"),
    ]
    assert config.sessions.own_domains == ("shop.example",)


def test_without_files_it_makes_an_inbox_and_it_overwrites_nothing():
    init()
    assert Path(load_config().sources[0].path).is_dir()
    Path("usage.yaml").write_text("mine")
    with pytest.raises(UsageError, match="overwrites nothing"):
        init()
    assert Path("usage.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("when,who\n2026-01-31,a\n", "# client_id: YOUR_COLUMN"),
        ("tstamp,client_id\n03/04/2026,a\n", "# date_order:"),
    ],
)
def test_what_it_cannot_decide_is_left_to_the_user(content, line):
    Path("hits.csv").write_text(content)
    with pytest.raises(InputError, match=r"Wrote usage\.yaml, but"):
        init(["hits.csv"])
    assert line in Path("usage.yaml").read_text()
    assert load_config().sources[0].format == "native"


def test_a_missing_file_leaves_no_settings():
    with pytest.raises(UsageError, match=r"gone\.csv holds no file"):
        init(["gone.csv"])
    assert not Path("usage.yaml").exists()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[" * 100 + "]" * 100, "nested more than 64"),
        (json.dumps(dict.fromkeys(range(5000))), "2,000 columns"),
    ],
    ids=["deep", "wide"],
)
def test_a_file_past_a_limit_is_refused_by_name(value, message):
    Path("hits.json").write_text(f'{{"tstamp": "2026-01-31", "client_id": "a", "more": {value}}}')
    with pytest.raises(InputError, match=rf"hits\.json: .*{message}"):
        init(["hits.json"])


@pytest.mark.skipif(not SHARED.exists(), reason="the public samples are not here")
@pytest.mark.parametrize(
    ("sample", "form", "rows"),
    [
        ("wikipedia_readers/events.csv.gz", "native", 63_524),
        ("snowplow_web/snowplow_web_events.csv", "snowplow", 160),
        ("ga4_export/events.ndjson", "ga4", 16),
        ("segment_spec/events.ndjson", "segment", 7),
    ],
)
def test_public_samples_need_nothing_but_init(sample, form, rows):
    init([str(SHARED / sample)])
    (source,) = load_config().sources
    split = split_file(SHARED / sample, source, "UTC", Path("parts"), name=sample)
    assert (source.format, sum(split.rows.values()), "undated" in split.rows) == (form, rows, False)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            "timestamp,processed_at,moment,client_id,anonymous_id,visitor_id\n"
            ",2026-02-09,2026-01-31 10:00,,null,a\n",
            {"tstamp": "moment", "client_id": "visitor_id"},
        ),
        (
            "created_at,sent,uuid,device_id,signup\n"
            "2026-03-01 00:00:01,2026-01-01,1,a,2020-01-01\n2026-03-01 00:00:02,2026-01-09,2,a,2020-01-01\n",
            {"tstamp": "sent", "client_id": "device_id"},
        ),
        (
            "date,moment,uuid,user_id,account_id\n2026-01-31,2026-01-31 10:00,1,u,c\n",
            {"tstamp": "moment", "client_id": "user_id", "ids.account_id": "account_id"},
        ),
        (
            "ts,visitor_id,user_id,event_id,agent\n2026-01-31,a,,4,Ann\n2026-01-31,,u,4,Bo\n",
            {"tstamp": "ts", "client_id": "visitor_id or user_id", "ids.user_id": "user_id"},
        ),
        ("time user\n2026-01-31 10:00:00 a\n", {"tstamp": "time", "client_id": "user"}),
    ],
    ids=["empty and processing columns", "a load time", "a row's uuid", "gaps and false friends", "spaces"],
)
def test_columns_are_judged_by_what_they_hold(content, columns):
    assert proposed(content).sources[0].columns == columns


@pytest.mark.parametrize(
    ("columns", "rows", "revenue", "events"),
    [
        ("Qty,Unit Price", ["2,1.5"], "Qty * Unit Price", ()),
        ("event,price", ["view,9", "purchase,9", "refund,9"], "price", ("purchase", "refund")),
        ("order_id,amount", ["o,9"], "amount", ()),
        ("event,value", ["score,9"], None, ()),
    ],
)
def test_revenue_is_proposed_where_amounts_are_paid(columns, rows, revenue, events):
    content = f"client_id,tstamp,{columns}\n" + "".join(f"a,2026-01-31,{row}\n" for row in rows)
    (source,) = proposed(content).sources
    assert (source.columns.get("revenue"), source.revenue_events) == (revenue, events)
    assert revenue or "revenue: value  # if" in Path("usage.yaml").read_text()


def call(kind, user, **more):
    return {"type": kind, "userId": user, "messageId": kind, "timestamp": "2026-01-31T10:00:00Z", **more}


def test_people_accounts_dimensions_and_the_currency_are_proposed():
    traits = {"plan": "pro", "industry": "mining", "first_name": "Ann", "os": "Linux", "seats": 3}
    calls = [call("identify", user, traits=traits | {"motto": user}) for user in "abcd"]
    calls += [call("group", "a", groupId="g")]
    calls += [
        call("track", "a", event="Paid", properties={"revenue": 5, "currency": code})
        for code in ("USD", "SEK", "SEK")
    ]
    config = proposed(calls)
    assert (config.analysis.level, config.accounts.key, config.revenue.currency) == (
        "profile",
        "account_id",
        "SEK",
    )
    assert config.clients.dimensions == ("properties.plan", "properties.industry")
    assert "# rates: {USD: RATE}" in Path("usage.yaml").read_text()
    assert config.sources[0].passive is None


def test_a_product_that_only_a_server_tracks_keeps_its_activity(take):
    events = ["Report Created", "Email Changed", "Email Delivered", "Subscription Renewed", "Invoice Paid"]
    calls = [call("track", "a", event=event, channel="server") for event in events]
    passive = proposed(calls).sources[0].passive
    assert (
        take(calls, format="segment", passive=passive).hits["is_passive"].to_list()
        == [False] * 2 + [True] * 3
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_known_log_is_recognised(layout):
    assert proposed(text_of(layout)).sources[0].format == "access_log"


def test_a_log_of_an_unknown_layout_gets_the_mend_that_reads_it(take):
    line = "2026-01-31T10:00:00Z|192.0.2.1|GET /a HTTP/1.1|200\n"
    with pytest.raises(InputError, match=r"source\.log_format"):
        proposed(line)
    assert "# log_format:" in Path("usage.yaml").read_text()
    assert load_config().sources[0].format == "access_log"
    mended = take(line, format="access_log", log_format="$time_iso8601|$remote_addr|$request|$status")
    assert mended.hits["page.url.raw"].to_list() == ["/a"]

"""Access logs in each layout."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

from usage_platform.config.source import Source
from usage_platform.core.errors import InputError
from usage_platform.sources import split_parts, to_hits
from usage_platform.sources.reading import is_outdated

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:120.0) Gecko/20100101 Firefox/120.0"
VISITOR, FROM = "203.0.113.9", "https://b.example/"
TIME = "31/Jan/2026:13:00:00 +0100"


def line(head=f"{VISITOR} - -", tail="", request="GET /a?b=1", status=200, agent=FIREFOX):
    return f'{head} [{TIME}] "{request} HTTP/1.1" {status} 512 "{FROM}" "{agent}"{tail}'


def read(take, lines, **settings):
    return take("\n".join(lines) + "\n", format="access_log", **settings)


def test_the_visitor_is_found_in_each_arrangement(take):
    host = "https://a.example"
    cases = [
        (line(), "", None),
        (line(f"{VISITOR}:51234 - -"), "", None),
        (line(f"{VISITOR} 51234 - -"), "", None),
        (line(f"{VISITOR} - Ann Lee"), "", "Ann Lee"),
        (line(f"{VISITOR} - ann@b.example"), "", "ann@b.example"),
        (line(f"{VISITOR} identd ann"), "", "ann"),
        (line(f"{VISITOR} - Zoë"), "", "Zoë"),
        (line(f"a.example {VISITOR} - -"), host, None),
        (line(f"a.example:443 {VISITOR} - Ann Lee"), host, "Ann Lee"),
        (line(f"a.example 443 {VISITOR} - -"), host, None),
        (line(f"{VISITOR} a.example -"), host, None),
        (line(f"{VISITOR} a.example - ann"), host, "ann"),
        (line(f"{VISITOR} - - a.example"), host, None),
        (line(f"198.51.100.1:80 {VISITOR} - -"), "https://198.51.100.1", None),
        (line(f"{VISITOR}, 198.51.100.1 - -"), "", None),
        (line(f"192.168.0.7, {VISITOR} - -"), "", None),
        (line(f"{VISITOR} 10.0.0.2 - -"), "", None),
        (line(f"10.0.0.2 ({VISITOR}) - -"), "", None),
        (line(f"10.0.0.2 {VISITOR} - -"), "", None),
        (line(f"- {VISITOR} - -"), "", None),
        (line(f"Jan 31 12:00:00 web nginx: {VISITOR} - -"), "", None),
        (line(f"web-1  | {VISITOR} - -"), "", None),
        (line("10.0.0.2 - -", f' "{VISITOR}"'), "", None),
        (line("198.51.100.1 - -", f' "{VISITOR}, 198.51.100.2" 0.003'), "", None),
        (line("::1 - -", f' rt=0.1 xff="{VISITOR}"'), "", None),
        (line(tail=' "-"'), "", None),
        (line(tail=' "10.1.1.1"'), "", None),
        (line(tail=" 198.51.100.1:8080"), "", None),
        (line(tail=" 87 0.002 [app-80] [] 198.51.100.1:80 512"), "", None),
        (line(f"{VISITOR} - guess", status=401), None, None),
    ]
    taken = read(take, [text for text, _, _ in cases])
    assert not taken.rejected
    assert taken.hits.select("ip_address.raw", "page.url.raw", "ids.user_id").rows() == [
        (VISITOR, None if origin is None else f"{origin}/a?b=1", user) for _, origin, user in cases
    ]
    assert taken.hits["client_id"].n_unique() == 1


def test_a_line_of_another_layout_is_rejected(take):
    start = f'{VISITOR} - - [{TIME}] "GET / HTTP/1.1" 200'
    others = [
        f'{start} 512 "{FIREFOX}" "{FROM}"',
        f'{start} 512 "198.51.100.1" "{FROM}" "{FIREFOX}"',
        f'{start} 512 "-" "-" "{FIREFOX}"',
        f'{start} 512 "{FROM}" "198.51.100.1" "{FIREFOX}"',
        f'{start} 512 0.003 "{FROM}" "{FIREFOX}"',
        line(f"198.51.100.1 {VISITOR} - -"),
        line(f"10.0.0.2 - - {VISITOR}"),
        line(f"10.0.0.2 - ann {VISITOR}"),
    ]
    taken = read(take, [line(), *others])
    assert [text for _, reason, text in taken.rejected if "source.log_format" in reason] == others
    with pytest.raises(InputError, match=r"none of its lines is a request.*source\.log_format"):
        read(take, others * 2)


def test_only_a_persons_page_is_activity(take):
    requests = [("GET /a.png", 200), ("GET /api/me", 200), ("POST /a", 200), ("GET /a", 301), ("HEAD /", 200)]
    scripts = [
        "curl/8.5.0",
        "Go-http-client/2.0",
        "Newsboat/2.34 (Linux)",
        "NetNewsWire (RSS Reader)",
        "node",
        "-",
    ]
    lines = [line(request=request, status=status) for request, status in requests]
    lines += [line(agent=agent) for agent in (*scripts, FIREFOX, "Lynx/2.9.0 libwww-FM/2.14")]
    hits = read(take, [*lines, line().partition(f' "{FROM}')[0]]).hits
    assert hits.select("is_passive", "user_agent.is_crawler").rows() == (
        [(True, False)] * len(requests) + [(False, True)] * len(scripts) + [(False, False)] * 3
    )
    apps = [
        {"tstamp": "2026-01-31", "client_id": "a", "user_agent": name} for name in ("okhttp/4", "Overcast/3")
    ]
    assert not take(apps).hits["user_agent.is_crawler"].any()


LAYOUTS = {
    "cloudfront": "#Version: 1.0\n#Fields: date time c-ip cs-method cs(Host) cs-uri-stem sc-status "
    "cs(Referer) cs(User-Agent) cs-uri-query x-host-header x-forwarded-for sc-content-type\n"
    f"2026-01-31\t12:00:00\t{VISITOR}\tGET\td1.cloudfront.net\t/a\t200\t{FROM}\t"
    f"{FIREFOX.replace(' ', '%2520')}\tb=1\ta.example\t- \ttext/html \t",
    "iis": "#Software: IIS\r\n#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query cs-username c-ip "
    "cs(User-Agent) cs(Referer) cs-host sc-status X-Forwarded-For\r\n"
    f"2026-01-31 12:00:00 10.0.0.1 GET /a b=1 - 10.0.0.2 {FIREFOX.replace(' ', '+')} {FROM} a.example 200 "
    f"{VISITOR}:5000,+10.0.0.3\r",
    "load balancer": f"h2 2026-01-31T12:00:00.000000Z app/web/1 {VISITOR}:2817 10.0.0.1:80 0.000 0.001 -1 "
    f'200 200 34 366 "GET https://a.example:443/a?b=1 HTTP/2.0" "{FIREFOX}" - - arn "Root=1"',
    "nginx": {
        **{"time_local": TIME, "remote_addr": "10.0.0.2", "http_x_forwarded_for": VISITOR, "remote_user": ""},
        **{"request": "GET /a?b=1 HTTP/1.1", "status": "200", "host": "a.example"},
        **{"http_referer": FROM, "http_user_agent": FIREFOX},
    },
    "caddy": {
        "ts": NOON.timestamp(),
        "status": 200,
        "request": {
            **{"remote_ip": VISITOR, "method": "GET", "host": "a.example", "uri": "/a?b=1"},
            "headers": {"User-Agent": [FIREFOX], "Referer": [FROM]},
        },
        "resp_headers": {"Content-Type": ["text/html; charset=utf-8"]},
    },
    "traefik": {
        **{"StartUTC": "2026-01-31T12:00:00Z", "time": "2026-01-31T12:00:09Z", "ClientHost": VISITOR},
        **{
            "ClientUsername": "-",
            "RequestMethod": "GET",
            "RequestHost": "a.example",
            "RequestPath": "/a?b=1",
        },
        **{"DownstreamStatus": 200, "request_User-Agent": FIREFOX, "request_Referer": FROM},
    },
}


def text_of(layout):
    return LAYOUTS[layout] if isinstance(LAYOUTS[layout], str) else json.dumps(LAYOUTS[layout])


def assert_is_the_request(hits, referrer=FROM):
    fields = ("tstamp", "ip_address.raw", "event", "page.url.raw", "page.referrer.raw", "user_agent.raw")
    assert hits.select(*fields, "ids.user_id").rows() == [
        (NOON, VISITOR, "pageview", "https://a.example/a?b=1", referrer, FIREFOX, None)
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_request(take, layout):
    taken = read(take, [text_of(layout)], timezone="Asia/Tokyo")
    assert taken.split.rows == {"2026-01-31": 1}
    assert_is_the_request(taken.hits, None if layout == "load balancer" else FROM)


def test_w3c_fields_may_change_within_a_file(take, monkeypatch):
    monkeypatch.setattr("usage_platform.sources.text.BLOCK_BYTES", 40)
    lines = [
        *("#Fields: date time c-ip cs-uri-stem", f"2026-01-31 12:00:00 {VISITOR} /a"),
        *(
            "#Fields: date time cs-uri-stem c-ip",
            f"2026-01-31 12:00:00 /b {VISITOR}",
            "2026-01-31 12:00:00 /c",
        ),
    ]
    taken = read(take, lines)
    assert taken.hits.select("ip_address.raw", "page.url.raw").rows() == [(VISITOR, "/a"), (VISITOR, "/b")]
    assert [number for number, _, _ in taken.rejected] == [5]


@pytest.mark.parametrize(
    "log_format",
    [
        '$http_x_forwarded_for $remote_addr $host [$time_local] "$http_user_agent" '
        '$request $status "$http_referer"',
        "log_format own '$http_x_forwarded_for $remote_addr ${host} [$time_local] '\n"
        """    '"$http_user_agent" $request_method $uri?$args $server_protocol $status "$http_referer"';""",
        r'LogFormat "%{X-Forwarded-For}i %h %V %t \"%{User-Agent}i\" %m %U%q %H %>s \"%{Referer}i\"" own',
        '%{X-Forwarded-For}i %a %v [%{%d/%b/%Y:%T %z}t] "%{User-agent}i" %r %s "%{Referer}i"',
    ],
)
def test_any_other_layout_is_read_by_its_format_string(take, log_format):
    own = f'{VISITOR}, 10.0.0.9 10.0.0.2 a.example [{TIME}] "{FIREFOX}" GET /a?b=1 HTTP/1.1 200 "{FROM}"'
    taken = read(take, [own, line()], log_format=log_format)
    assert_is_the_request(taken.hits)
    assert taken.rejected == [(2, "malformed line: it does not fit source.log_format", line())]


def test_a_format_string_without_fields_is_refused(take):
    with pytest.raises(InputError, match="names no field"):
        read(take, [line()], log_format="combined")


def test_rows_that_the_release_archived_are_read_and_those_it_set_aside_come_back(tmp_path):
    reading = {"format": "access_log", "columns": {}, "site_id": None}
    dated = pl.DataFrame({"_row": [1, 2], "_log": [line(), line(f"198.51.100.1 {VISITOR} - -")]})
    assert is_outdated(reading)
    assert to_hits(dated, reading, b"").select("tstamp", "ip_address.raw").rows() == [
        (NOON, VISITOR),
        (NOON, None),
    ]

    fault = "malformed line: it is not in the combined log format"
    aside = pl.DataFrame(
        {"_row": [3], "_malformed": [line(f"{VISITOR} a.example - Ann Lee")], "_fault": [fault]}
    )
    files = [str(tmp_path / name) for name in "ab"]
    for rows, file in zip((dated, aside), files, strict=True):
        rows.write_parquet(file)
    split = split_parts(files, Source(format="access_log"), "UTC", tmp_path / "anew", name="log")
    assert (split.rows, is_outdated(split.reading)) == ({"2026-01-31": 2, "undated": 1}, False)


def test_a_download_is_no_pageview(take):
    paths = ["/app.dmg", "/v1.tar.gz?from=home", "/Terms.PDF", "/zip", "/view?file=a.pdf", "/a.pdf/about"]
    hits = read(take, [line(request=f"GET {path}") for path in paths]).hits
    assert hits["event"].to_list() == ["request"] * 3 + ["pageview"] * 3

import json
from pathlib import Path

import pytest

from tests.sources.test_formats import GA4, log_line
from usage_platform.cli.init import init
from usage_platform.config import load_config
from usage_platform.core.errors import InputError, UsageError
from usage_platform.sources import split_file

SAMPLES = Path(__file__).parents[3] / "shared" / "data"
CSV = "Date,Time,Visitor ID,user_id,URL,plan\n2026-01-31,10:00,a,u,/a,pro\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("USAGE_PLATFORM_CONFIG", raising=False)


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


@pytest.mark.skipif(not SAMPLES.exists(), reason="the public samples are not here")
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
    init([str(SAMPLES / sample)])
    (source,) = load_config().sources
    split = split_file(SAMPLES / sample, source, "UTC", Path("parts"), name=sample)
    assert (source.format, sum(split.rows.values()), "undated" in split.rows) == (form, rows, False)

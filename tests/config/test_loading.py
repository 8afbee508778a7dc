import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
import yaml

from tests.support import SHARED, needs_shared_data
from usage_platform.config import Config, load_config, parse_config
from usage_platform.core.errors import ConfigError
from usage_platform.sql.functions import NAMES
from usage_platform.tables.catalog import Catalog


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "usage.yaml").write_bytes(text.encode(encoding))
        return Catalog(load_config(tmp_path / "usage.yaml")).config

    return load


def test_the_argument_comes_before_the_variable_the_working_directory_and_the_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("USAGE_PLATFORM_CONFIG", raising=False)
    defaults = load_config()
    assert (defaults.file, defaults.sources[0].path) == (None, str(tmp_path / "inbox"))
    for weeks, name in enumerate(["usage.yaml", "variable.yaml", "argument.yaml"], 1):
        Path(name).write_text(f"retention: {{weeks: {weeks}}}")
    assert load_config().retention.weeks == 1
    monkeypatch.setenv("USAGE_PLATFORM_CONFIG", "variable.yaml")
    assert load_config().retention.weeks == 2
    assert load_config("argument.yaml").file == tmp_path / "argument.yaml"


def test_a_file_that_is_missing_or_misnamed_does_not_mean_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("USAGE_PLATFORM_CONFIG", raising=False)
    with pytest.raises(ConfigError, match=r"other\.yaml: No such file"):
        load_config("other.yaml")
    Path("usage.yml").touch()
    with pytest.raises(ConfigError, match=r"usage\.yml: rename it"):
        load_config()


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load("""
source:
  - {site_id: a, path: ../exports/*.csv}
  - {site_id: b, path: ~/hits}
  - {site_id: c, path: "gs://bucket/hits/"}
  - {site_id: d, table: my-project.analytics_1.events_*}
  - {site_id: e}
store: {path: tables}
""")
    assert [source.path for source in config.sources] == [
        f"{tmp_path.parent}/exports/*.csv",
        str(Path.home() / "hits"),
        "gs://bucket/hits/",
        None,
        str(tmp_path / "inbox"),
    ]
    assert (config.store.path, config.directory) == (str(tmp_path / "tables"), tmp_path)


@needs_shared_data
def test_the_documented_task_file_loads_unchanged(load):
    page = (SHARED.parent / "background" / "do-sessionize.txt").read_text()
    text = "".join(
        re.findall(r"Example usage\n\n(.*?\n)\n(?:Root properties|Transform types)", page, re.DOTALL)
    )
    config = load(text)
    assert (config.task.start_date, config.load.table_id) == ("today -3 days", "hits3_1")
    assert [transform.values[0] for transform in config.transforms] == [
        "::ffff:127.0.0.1",
        ".*HeadlessChrome.*",
        "file:///.*",
    ]
    assert config.stitching_keys[0].regexp == "^[0-9a-f]{64}$"
    with_where = load(re.sub(r"# (where:|  - field|    operator|    value|end_date)", r"\1", text))
    assert (with_where.load.where[0].value, with_where.task.end_date) == ("yes", "today +1 days")


def test_scalars_stay_as_typed(load):
    typed = ["NO", "010", "1.10", "1e3", "12:30", "0x1F", "2026-01-01", "null", "~", "=", "True"]
    config = load(f"transforms: [{{field: country, values: [{', '.join(typed)}]}}]\nload: {{site_id: 007}}")
    assert (list(config.transforms[0].values), config.load.site_id) == (typed, "007")


@pytest.mark.parametrize(
    "text", ["", "# nothing\n", "---\n", "task:\nload:\n  ids:\n  site_id: null\nsource:\n"]
)
def test_what_is_empty_is_not_given(load, tmp_path, text):
    assert load(text).model_copy(update={"file": None}) == parse_config({}, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(load, encoding):
    assert load("load:\r\n  site_id: café\r\n", encoding).load.site_id == "café"


def test_names_are_brought_to_one_spelling(load):
    config = load("""
timezone: europe/amsterdam
first_day: 2026/9/1
source: {format: GA4, columns: {IDS.E-Mail: Mail}}
load: {ids: [User ID, ids.user_id, GA], stitching: [{key: E-Mail}]}
clients: {dimensions: [properties.Plan Name, os, event]}
retention: {by: [properties.Plan Name, user_agent.os, OS]}
""")
    assert (config.timezone, config.first_day) == ("Europe/Amsterdam", date(2026, 9, 1))
    assert (config.sources[0].format, config.sources[0].columns) == ("ga4", {"ids.e_mail": "Mail"})
    assert (config.load.ids, config.stitching_keys[0].key) == (("user_id", "ga"), "e_mail")
    assert list(config.dimensions.items())[-2:] == [("plan_name", "properties.plan_name"), ("event", "event")]
    assert config.retention.by == ("plan_name", "os")


def test_anchors_and_merges_work(load):
    config = load("source:\n- &web {site_id: web, timezone: Asia/Tokyo}\n- {<<: *web, site_id: app}")
    assert [(each.site_id, each.timezone) for each in config.sources] == [
        ("web", "Asia/Tokyo"),
        ("app", "Asia/Tokyo"),
    ]


def test_python_values_mean_what_they_mean_in_a_file(load, tmp_path):
    settings = {
        "first_day": date(2026, 1, 5),
        "task": {"start_date": date(2026, 2, 1), "slack_on_failure": False},
        "load": {"site_id": 7, "where": [{"field": "user_agent.is_crawler", "value": False}]},
    }
    assert parse_config(settings, tmp_path) == load(yaml.safe_dump(settings)).model_copy(
        update={"file": None}
    )


FILTER = "transforms:\n- field: country\n"
WHERE = "load:\n  where:\n  - field: country\n"
FAULTS = [
    ("timezone: UTC\nsesions: {}", 2, "unknown key `sesions`. Did you mean `sessions`"),
    ("sessions:\n  timeout: 5", 2, "sessions.timeout: unknown key `timeout`. Did you mean `timeout_minutes`"),
    ("load:\nstitching: []", 2, "Did you mean `load.stitching`? Indent"),
    ("sessions.crawlers: yes", 1, "Did you mean `sessions.crawlers`? Indent"),
    ("sources: []", 1, "Did you mean `source`"),
    ("\ndirectory: /", 2, "unknown key `directory`"),
    ("source:\n  pth: x", 2, "source.pth: unknown key `pth`. Did you mean `path`"),
    ("timezone: UTC\n\ntimezone: CET", 3, "`timezone` is already set on line 1"),
    ("load:\n\tsite_id: a", 2, "Use spaces, not tabs"),
    ("load:\n  site_id: 'a\n\n\n", 2, "not valid YAML"),
    ("timezone: UTC\n---\ntask:", 2, "Remove the `---`"),
    ("load:\n  site_id:\xa0a\n  ids: [a]", 2, "no-break"),
    ("load:\n\xa0\xa0site_id: a", 2, "no-break"),
    ("load:\n  site_id: a\xa0", 2, "no-break"),
    ("```yaml\nload:\n```", 1, "Remove the backticks"),
    ("load: &a {ids: *a}", 1, "levels deep"),
    ("timezone: Amsterdam", 1, "Did you mean `Europe/Amsterdam`"),
    ("source: {timezone: GMT+2}", 1, "unknown time zone `GMT+2`. Use an IANA name"),
    ("first_day: today", 1, "no fixed date"),
    ("task:\n  start_date: 03/04/2026", 2, "task.start_date: `03/04/2026` is no date"),
    ("task:\n  slack_channel: #alerts\n", 2, "Put the channel in quotes"),
    ("task: {slack_on_failure: maybe}", 1, "needs yes or no, not `maybe`"),
    ("sessions: {timeout_minutes: 30m}", 1, "needs a number"),
    ("sessions: {timeout_minutes: 0}", 1, "greater than 0"),
    ("source: {format: snowplough}", 1, "Did you mean `snowplow`? Choose from: native, snowplow, ga4"),
    ("source: inbox", 1, "source: this needs `key: value` lines"),
    ("source: {path: a, table: p.d.t}", 1, "both `path` and `table`"),
    ("source: {path: 'az://bucket'}", 1, "no local path, gs:// or s3://"),
    ("source: {path: 'gs://*/hits'}", 1, "no local path, gs:// or s3://"),
    ("store: {type: bigquery, path: 's3://bucket'}", 1, "only sources can be on S3"),
    ("source: {path: warehouse/hits}", 1, "lies in the store"),
    ("source:\n- path: a\n- path: b", 3, "source[2]: an earlier source has the same `site_id`"),
    ("source:\n  columns:\n    uuid: client_id", 3, "unknown field `uuid`"),
    ("source: {columns: {ids.a: x, ids.A: y}}", 1, "name one thing"),
    ("source: {table: 'p.d.t`; --'}", 1, "project.dataset.table"),
    ("load: {dataset_id: my-data}", 1, "no dataset id"),
    ("load: {table_id: sessions}", 1, "another table is called `sessions`"),
    ("load: {table_id: a, table_id_trash: A}", 1, "another table is called"),
    ("store: {type: bigquery}", 1, "Set `load.dataset_id`"),
    ("store: {path: 'gs://bucket'}", 1, "local folder"),
    ("load: {stitching: [{key: a, regexp: '(a'}]}", 1, "no valid regular expression: unclosed group"),
    ("load:\n  stitching:\n  - key: a\n  - key: A", 4, "listed twice"),
    ("load:\n  ids: ga, email", 2, "needs a list"),
    ("extract:\n  custom_where: AND is_crawler", 2, "Did you mean `user_agent.is_crawler`"),
    ("extract:\n  custom_where: OR country = 'NO'", 2, "Start with AND"),
    ("extract:\n  custom_where: >\n    -- bots\n    AND FALSE\n", 2, "Start with `|`"),
    ("transforms:\n- field: ip_address\n  values: [a]", 2, "Did you mean `ip_address.raw`"),
    (FILTER, 2, "transforms[1].values: this key is missing"),
    (FILTER + "  value: [a]", 3, "Did you mean `values`"),
    (FILTER + "  values:\n  - a\n  - #b\n", 5, "values[2]: this is empty"),
    (FILTER + "  values:\n  - a\n    - b\n", 4, "Line up the dashes"),
    (FILTER + "  values:\n  - [0-9]", 4, "'single quotes'"),
    (FILTER + '  values: ["\\d"]', 3, "backslashes in 'single quotes'"),
    (FILTER + "  values: [\u201cNO\u201d]", 3, "typographic quotes"),
    (FILTER + "  values: []\n  exclude: no", 3, "every hit would be trashed"),
    (FILTER + "  type: filter_regexp\n  values: ['*bot*']", 4, "`*bot*` is no valid regular expression"),
    ("transforms: [{field: revenue, values: [free]}]", 1, "`free` is no FLOAT64"),
    (WHERE, 3, "`value` is missing"),
    (WHERE + "    operator: !=\n    value: a", 4, "reads `!=` as a tag"),
    (WHERE + "    operator: >\n    value: a", 4, "Put symbols in quotes"),
    (WHERE + "    operator: '>'\n    value: 9", 3, "SAFE_CAST(country AS FLOAT64) > 9"),
    (WHERE + "    operator: in\n    value: NO, DE", 3, "takes a list"),
    ("clients: {dimensions: [plan]}", 1, "write `properties.plan`"),
    ("clients: {dimensions: [revenue]}", 1, "is not text"),
    ("clients: {dimensions: [properties.source]}", 1, "already have a column `source`"),
    ("clients: {dimensions: [properties.ids_a, ids.a]}", 1, "already have a column `ids_a`"),
    ("clients: {dimensions: [properties.used_x], usage: {x: 'TRUE'}}", 1, "already have a column `used_x`"),
    ("clients: {usage: {first_seen: 'TRUE'}}", 1, "already have a column `days_since_first_seen`"),
    ("clients: {usage: {made a sale: 'TRUE'}}", 1, "part of column names"),
    ("clients:\n  usage:\n    sold: event = sale", 3, "clients.usage.sold: unknown column `sale`"),
    ("retention:\n  by:\n  - os\n  - plan", 4, "unknown dimension `plan`"),
    ("deduplicate: {type: redo}", 1, "needs a `start_date`"),
    ("engine: {address: 'tcp://scheduler:8786'}", 1, "Add `type: dask`"),
]


@pytest.mark.parametrize(("text", "line", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_fault_is_told_with_its_file_line_and_mend(load, tmp_path, text, line, message):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert str(raised.value).startswith(f"{tmp_path / 'usage.yaml'}, line {line}: ")
    assert message in str(raised.value)


def test_another_encoding_is_refused(load):
    with pytest.raises(ConfigError, match=r"line 2: .*Save it as UTF-8"):
        load("load:\n  site_id: café\n", "cp1252")


def test_settings_without_a_condition_load_no_sql_parser(tmp_path):
    code = f"""
import sys
from usage_platform.config import parse_config
parse_config({{"load": {{"where": [{{"field": "country", "value": "NO"}}]}}}}, {str(tmp_path)!r})
print(sorted({{"sqlglot", "pandera", "dagster"}} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_manual_names_every_key_and_function_and_its_examples_load(load):
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    sections = Config.model_json_schema()["$defs"].values()
    keys = {key for section in sections for key in section["properties"]}
    assert sorted(name for name in {*keys, *NAMES} if not re.search(rf"\b{name}\b", page)) == []
    first, second = map(load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    assert (first.retention.by, len(second.load.where)) == (("os", "plan"), 2)

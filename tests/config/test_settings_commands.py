"""`validate`, `schema`, `--version` and `${NAME}`."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from usage_platform.cli import make_app
from usage_platform.config import load_config
from usage_platform.core.errors import ConfigError, UsageError

ROOT = Path(__file__).parents[2]


def call(*words):
    return CliRunner().invoke(make_app(), [*map(str, words)], catch_exceptions=False)


def written(folder, text):
    (folder / "usage.yaml").write_text(text)
    return folder / "usage.yaml"


def test_version():
    assert call("--version").output == f"usage-platform {version('usage-platform')}\n"


def test_validate_checks_names_and_own_tables_and_creates_nothing(tmp_path, monkeypatch):
    assert "client_events" in call("validate", "--config", ROOT / "examples/own_tables/usage.yaml").output
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("USAGE_PLATFORM_CONFIG", raising=False)
    with pytest.raises(UsageError, match=r"no usage\.yaml here"):
        call("validate")
    file = written(tmp_path, "store: {type: bigquery}\nload: {dataset_id: nowhere}")
    assert call("validate").output == f"{file} is valid.\n"
    for text in ("clients: {dimensions: [properties.medium]}", "tables: [absent.py]"):
        with pytest.raises(ConfigError, match="line 2: "):
            call("validate", "--config", written(tmp_path, f"timezone: UTC\n{text}"))
    assert list(tmp_path.iterdir()) == [file]


def test_variables_come_from_the_environment_as_plain_text(tmp_path, monkeypatch):
    monkeypatch.setenv("SITE", "a: ${WEEKS} #b")
    monkeypatch.setenv("WEEKS", "3")
    text = "load:\n  site_id: ${SITE}/$${SITE}/$SITE/${1}\nretention: {weeks: '${WEEKS}'}"
    config = load_config(written(tmp_path, text))
    assert (config.load.site_id, config.retention.weeks) == ("a: ${WEEKS} #b/${SITE}/$SITE/${1}", 3)
    monkeypatch.setenv("WEEKS", "")
    with pytest.raises(
        ConfigError, match=r"line 3: retention\.weeks: the environment variable WEEKS is unset"
    ):
        load_config(tmp_path / "usage.yaml")


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(call("schema").output)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_schema_accepts_the_examples_and_the_loose_spellings(validator):
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("configuration.md", "extending.md"))
    texts = [
        *re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL),
        *(file.read_text() for file in ROOT.glob("examples/*/usage.yaml")),
        "source: {format: GA4}\nload: {ids: email, site_id: 7, where: {field: event, value: }}\ntask:",
        "sessions: {crawlers: 'Yes', timeout_minutes: '${MINUTES}'}\nstore: {type: '${STORE}'}",
    ]
    for text in texts:
        validator.validate(json.loads(json.dumps(yaml.safe_load(text), default=str)))


@pytest.mark.parametrize(
    "text",
    [
        "timezon: UTC",
        "directory: here",
        "source: {format: ga5}",
        "retention: {weeks: 0}",
        "sessions: {crawlers: maybe}",
        "transforms: [{values: [a]}]",
        "clients: {dimensions: [{name: a}]}",
    ],
)
def test_the_schema_refuses_what_loading_does(validator, tmp_path, text):
    assert not validator.is_valid(yaml.safe_load(text))
    with pytest.raises(ConfigError):
        load_config(written(tmp_path, text))

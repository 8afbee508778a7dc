import re
import shlex
from pathlib import Path

import yaml

from tests.support import Project
from usage_platform.core.dates import resolve_day
from usage_platform.sample import SETTINGS, write_sample

COOKBOOK = Path(__file__).parents[2] / "docs" / "cookbook.md"


def test_every_example_gives_a_result(tmp_path, monkeypatch, capsys, command):
    write_sample(tmp_path, resolve_day("yesterday", "UTC"), days=23)
    demo = Project(tmp_path, **yaml.safe_load(SETTINGS))
    demo.run()
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"(?s)```(\w*)\n(.*?)```", COOKBOOK.read_text())
    assert {language for language, _ in examples} == {"sh", "python"}
    for language, code in examples:
        if language == "python":
            exec(code, {})
            assert re.search(r"0\.\d", capsys.readouterr().out), code
            continue
        for words in map(shlex.split, code.split("usage-platform ")[1:]):
            result = command(demo, *words)
            assert result.exit_code == 0, words
            shown = (
                Path(words[words.index("--output") + 1]).read_text() if "--output" in words else result.stdout
            )
            assert re.search(r"(?m)^.*\d\.\d|^.*,control$", shown), words

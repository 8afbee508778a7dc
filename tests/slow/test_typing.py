"""`assets/` and `resources/` lie outside the package's folder, where mypy could take them for untyped."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

WRONG = """\
from usage_platform.assets.tables import table_assets
from usage_platform.resources.failures import PlainFailures

table_assets(1, 2, 3, 4, 5)
PlainFailures().no_such_method()
"""


def test_a_wrong_call_into_assets_or_resources_fails_mypy(tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG)
    mypy = [
        sys.executable,
        "-m",
        "mypy",
        "--shadow-file",
        "usage_platform/__main__.py",
        tmp_path / "wrong.py",
    ]
    result = subprocess.run(mypy, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 1
    assert 'Too many arguments for "table_assets"' in result.stdout
    assert '"PlainFailures" has no attribute "no_such_method"' in result.stdout

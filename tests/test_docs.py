import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_the_tables_page_is_what_the_schemas_say():
    render = runpy.run_path(str(ROOT / "docs" / "write_tables.py"))["render"]
    assert (ROOT / "docs" / "tables.md").read_text() == render(), "run: python docs/write_tables.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_page_on_dagster_lists_every_notice_and_no_other():
    from usage_platform.pipeline.notices import TOPICS

    page = (ROOT / "docs" / "dagster.md").read_text().partition("### Notices")[2]
    listed = re.findall(r"^\| `(\w+)` \| `(\w+)` \|", page, re.MULTILINE)
    assert set(listed) == {("runs_can_start", "intake"), *((topic.name, topic.asset) for topic in TOPICS)}

import re
import runpy
from pathlib import Path

import pytest
import typer

from usage_platform.cli import make_app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def test_the_tables_page_is_what_the_schemas_say():
    render = runpy.run_path(str(ROOT / "docs" / "write_tables.py"))["render"]
    assert (ROOT / "docs" / "tables.md").read_text() == render(), "run: python docs/write_tables.py"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = (page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md"))
    assert [page for page in pages if page not in readme] == []


def test_every_command_is_listed_and_every_option_shown_exists():
    commands = typer.main.get_command(make_app()).commands
    listed = (ROOT / "docs" / "running.md").read_text()
    assert [name for name in commands if not re.search(rf"`{name}[ `]", listed)] == []
    for page in PAGES:
        for name, rest in re.findall(r"(?m)(?:^|`)usage-platform ([a-z][\w-]*)([^`#\n]*)", page.read_text()):
            options = {option for each in commands[name].params for option in each.opts + each.secondary_opts}
            assert set(re.findall(r" (--[\w-]+)", rest)) <= options, f"{page.name}: {name}{rest}"


def test_the_page_on_dagster_lists_every_notice_and_no_other():
    from usage_platform.pipeline.notices import TOPICS

    page = (ROOT / "docs" / "dagster.md").read_text().partition("### Notices")[2]
    listed = re.findall(r"^\| `(\w+)` \| `(\w+)` \|", page, re.MULTILINE)
    assert set(listed) == {("runs_can_start", "intake"), *((topic.name, topic.asset) for topic in TOPICS)}

"""Every command of the tutorial and the guides works, and prints what its page shows."""

import shutil

import pytest

from tests.manual import DOCS, follow

ON_BIGQUERY = DOCS / "guides" / "moving-to-bigquery.md"
LOCAL = sorted(set(DOCS.glob("guides/*.md")) - {ON_BIGQUERY})


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    follow((DOCS / "tutorial.md").read_text(), folder)
    return folder


@pytest.fixture
def folder(tutorial, tmp_path):
    """A copy of what the tutorial leaves."""
    return shutil.copytree(tutorial, tmp_path / "project")


@pytest.mark.slow
def test_the_tutorial_ends_with_a_chart_and_a_report(tutorial):
    assert "Organic Search" in (tutorial / "funnel.html").read_text()
    assert "Organic Search" in (tutorial / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("page", LOCAL, ids=lambda page: page.stem)
def test_a_guide_can_be_followed(page, folder):
    follow(page.read_text(), folder)


@pytest.mark.bigquery
def test_the_move_to_bigquery_can_be_followed(folder, client, new_dataset):
    page = ON_BIGQUERY.read_text().replace("my-project", client.project).replace("my_dataset", new_dataset())
    follow(page, folder)

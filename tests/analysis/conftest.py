import pytest
from typer.testing import CliRunner

from tests.analysis import journeys
from tests.analysis.reference import SETTINGS, Reference, random_hits
from tests.support import Project, hit
from usage_platform.analysis import conversion_credit, history, outcomes, page_usage
from usage_platform.cli import make_app


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Shared, so no test may change it."""
    built = Project(tmp_path_factory.mktemp("analysis"), **SETTINGS)
    built.run(*random_hits())
    return built


@pytest.fixture(scope="session", params=["client", "profile"])
def reference(request):
    return Reference(random_hits(), request.param)


@pytest.fixture
def young(tmp_path):
    built = Project(tmp_path)
    built.run(hit("a", 1), hit("b", 1), hit("a", 2), hit("a", 3), hit("b", 3))
    return built


@pytest.fixture
def command():
    def call(project, *words):
        config = ["--config", str(project.config.file)]
        return CliRunner().invoke(make_app(), [*map(str, words), *config], catch_exceptions=False)

    return call


@pytest.fixture(scope="session", params=[1, pytest.param(2, marks=pytest.mark.slow)])
def travelled(request, tmp_path_factory):
    hits = journeys.random_journeys(request.param)
    project = Project(tmp_path_factory.mktemp("journeys"), **journeys.SETTINGS)
    project.run(*(hit.delivered() for hit in hits))
    return hits, history.History(project.config)


@pytest.fixture(scope="module")
def world(travelled):
    """The hits, and the built days. Batches of a few days make every analysis carry its state."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "BATCH_ROWS", 500)
        for module in (conversion_credit, outcomes):
            patch.setattr(module, "BATCH_ROWS", 100)
        patch.setattr(page_usage, "_PART_ROWS", 700)
        yield travelled


@pytest.fixture(scope="module", params=["client", "profile", "account"])
def truth(request, world):
    return journeys.Journeys(world[0], request.param)


@pytest.fixture
def options(world, truth):
    return {"config": world[1], "level": truth.level}

"""Both stores. BigQuery is the emulator, or the project that USAGE_PLATFORM_TEST_PROJECT names."""

import itertools
import os
import secrets

import pytest

from tests.stores import emulator
from tests.support import Project

REAL_PROJECT = os.environ.get("USAGE_PLATFORM_TEST_PROJECT")


def _no_credentials(*arguments, **options):
    raise AssertionError("A test looked for Google credentials.")


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """The tests' own BigQuery client."""
    from usage_platform.store.bigquery.connection import Connection

    if REAL_PROJECT:
        yield Connection(REAL_PROJECT).client
        return
    assert emulator.is_installed(), "Run `make test-bigquery`, which installs the emulator."
    with (
        emulator.running(tmp_path_factory.mktemp("emulator")) as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("google.auth.default", _no_credentials)
        for name, value in variables.items():
            patch.setenv(name, value)
        found = Connection("local").client
        found.query_and_wait("SELECT 1")
        yield found


@pytest.fixture
def wire(client, monkeypatch):
    """Whatever statement a test makes the product send must be valid GoogleSQL."""
    from tests.stores.wire import Wire

    watcher = Wire(monkeypatch, client)
    yield watcher
    watcher.check_statements()


@pytest.fixture
def new_dataset(client, wire):
    made = []

    def make():
        made.append(client.create_dataset(f"usage_platform_test_{secrets.token_hex(6)}").dataset_id)
        return made[-1]

    yield make
    for name in made:
        client.delete_dataset(name, delete_contents=True, not_found_ok=True)


class StoreProject(Project):
    """Stays on its store when its other settings change."""

    def __init__(self, folder, base, **settings):
        self.base = base
        super().__init__(folder, **settings)

    def configure(self, **settings):
        merged = {key: section | settings.get(key, {}) for key, section in self.base.items()}
        super().configure(**settings | merged)

    def path(self, table):
        return self.store.tables.dataset.path(table)


@pytest.fixture
def local(tmp_path):
    """Makes projects on the local store."""
    numbers = itertools.count()
    base = {"load": {"table_id_longterm": "hits_longterm"}}
    return lambda **settings: StoreProject(tmp_path / f"local{next(numbers)}", base, **settings)


@pytest.fixture
def remote(tmp_path, client, new_dataset):
    """Makes projects on BigQuery. With `beside`, on that project's dataset, as on a fresh container."""
    numbers = itertools.count()

    def make(beside=None, **settings):
        place = beside.base["load"] if beside else {"project_id": client.project, "dataset_id": new_dataset()}
        base = {"store": {"type": "bigquery"}, "load": place}
        return StoreProject(tmp_path / f"remote{next(numbers)}", base, **settings)

    return make


@pytest.fixture(params=["local", pytest.param("remote", marks=pytest.mark.bigquery)])
def either(request):
    return request.getfixturevalue(request.param)

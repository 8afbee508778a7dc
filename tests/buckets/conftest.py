from contextlib import contextmanager

import pytest

from tests.buckets.service import Bucket
from tests.offline import escapes, nothing_escapes  # noqa: F401
from tests.orchestration.conftest import instance, project, slack  # noqa: F401
from tests.stores.conftest import client, local  # noqa: F401


@contextmanager
def _in_use(running):
    with running() as service, pytest.MonkeyPatch.context() as patch:
        for name, value in service.variables.items():
            patch.setenv(name, value)
        yield service


@pytest.fixture(scope="session")
def gs(escapes):  # noqa: F811
    from tests.buckets import cloud_storage

    with _in_use(cloud_storage.running) as service:
        yield service


@pytest.fixture(scope="session")
def s3(escapes):  # noqa: F811
    from tests.buckets import s3

    with _in_use(s3.running) as service:
        yield service


@pytest.fixture(params=["gs", "s3"])
def bucket(request):
    service = request.getfixturevalue(request.param)
    service.requests.clear()
    return Bucket(service)

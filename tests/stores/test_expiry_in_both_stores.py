import pytest

from tests.core.checks import ledger_of, rows
from tests.core.test_expiry import forget, keeping, let_expire
from tests.stores.helpers import STITCHED, day, people
from tests.support import hit
from usage_platform.deliveries.verification import verify


@pytest.mark.slow
def test_days_expire_and_a_person_is_forgotten_on_them(either):
    project = either(**STITCHED, store=keeping(3))
    project.run(*people(1))
    assert let_expire(project) == [day(1), day(2)]
    assert [project.table(name).height for name in ("raw_hits", "hits_all", "trash")] == [1, 1, 0]

    forget(project, email="ann@example.com")
    project.run(hit("bob", 5), hit("late", 2))
    assert rows(project, "sessions", "client_id", "session_number") == [("bob", 1), ("bob", 2), ("bob", 3)]
    for name in ("profiles", "user_history", "clients_daily", "clients_last_seen"):
        assert set(rows(project, name, "client_id")) == {"bob"}
    assert (project.table("id_links").height, ledger_of(project).expired) == (0, 6)
    assert verify(project.store, print) == []

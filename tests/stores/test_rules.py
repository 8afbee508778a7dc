"""What later days look up in the newer tables comes back from either store."""

from tests.core.checks import assert_like_reference
from tests.reference import DIMENSIONS, Key, Rules
from tests.stores.helpers import ago
from tests.support import hit
from usage_platform.analysis import active_users


def test_orders_dimensions_aliases_and_passive_clients_are_remembered(either):
    project = either(
        source={"columns": {"order_id": "order_id"}},
        load={"stitching": [{"key": "user_id"}]},
        clients={"dimensions": ["properties.plan"]},
        revenue={"currency": "USD", "rates": {"EUR": 1.25}},
    )
    order = {"event": "purchase", "revenue": 8.0, "currency": "EUR", "order_id": "T1"}
    first = [
        hit("web", ago(3), ids__user_id="old", properties__plan="free", **order),
        hit("app", ago(3), "13:00", ids__user_id="new", is_passive=True, properties__plan="pro", revenue=5.0),
    ]
    second = [hit("web", ago(2), **order), hit("app", ago(2), ids__user_id="new", ids__previous_id="old")]
    project.run(*first)
    project.run(*second)
    rules = Rules(
        stitching={"user_id": Key()},
        dimensions=DIMENSIONS | {"plan": "properties.plan"},
        currency="USD",
        rates={"EUR": 1.25},
    )
    assert_like_reference(project, [first, second], rules)
    people = active_users(level="profile", by="plan", where="revenue = 15", config=project.config)
    assert people.select("plan", "dau").rows() == [("pro", 1)]

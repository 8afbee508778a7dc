from tests.offline import escapes, nothing_escapes  # noqa: F401
from tests.stores.conftest import client, local  # noqa: F401

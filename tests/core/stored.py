"""Writes a small project with today's code, for later releases to open.

    python -m tests.core.stored

Do so once for each store format. Keep the earlier files: users have such stores.
"""

import shutil
import tarfile
import tempfile
from pathlib import Path

import polars as pl

from tests.reference import Key, Rules
from tests.support import Project, at, hit
from usage_platform.deliveries import corrections, forgetting
from usage_platform.store.migration import FORMAT_VERSION

FOLDER = Path(__file__).with_name("stores")
SETTINGS = {
    "load": {"stitching": [{"key": "email"}], "ids": ["email"], "table_id_longterm": "old"},
    "transforms": [{"type": "filter", "field": "country", "values": ["XX"]}],
    "clients": {"usage": {"bought": "event = 'purchase'"}},
}
RULES = Rules(
    stitching={"email": Key()},
    ids=("email",),
    transforms=[(1, lambda hit: hit.get("country") == "XX")],
    usage={"bought": lambda hit: hit.get("event") == "purchase"},
)
# The stored files hold these hits, so they may not change.
AS_JSON = [
    hit("a", 1, ids__email="a@x", user_agent__os="Linux", event="purchase", revenue=2.5),
    hit("b", 2, country="NO", profile_creation_date=at(1).date()),
    hit("b", 2, country="XX"),
]
AS_CSV = [
    hit("b", 9, page__url__raw="https://shop.test/"),
    hit("c", 9, page__url__raw="https://shop.test/cart"),
]
AS_PARQUET = [hit("a", 13, "23:50", active_seconds=7.0)]
FORGOTTEN = hit("forgotten", 2)
WITHDRAWN = hit("withdrawn", 3)


def write(folder):
    project = Project(folder, **SETTINGS)
    project.deliver(*AS_JSON, FORGOTTEN, {"client_id": "undated"})
    wrong = project.deliver(WITHDRAWN)
    pl.DataFrame(AS_CSV).write_csv(folder / "inbox" / "hits.csv")
    project.run()
    found = corrections.find_deliveries(project.config, project.store.state.read(), [str(wrong)])
    corrections.withdraw(project.store, found, print)
    forgetting.forget(project.store, forgetting.find_person(project.store, ["forgotten"], []), print)
    project.run()
    project.configure(**SETTINGS, engine={"shards": 2})
    pl.DataFrame(AS_PARQUET).write_parquet(folder / "inbox" / "hits.parquet")
    project.run()
    project.configure(**SETTINGS)
    shutil.rmtree(folder / "inbox")


def _without_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(FOLDER / f"format-{FORMAT_VERSION}.tar.xz", "w:xz") as packed,
    ):
        write(Path(scratch))
        packed.add(Path(scratch, "warehouse"), "warehouse", filter=_without_owner)

"""The BigQuery store with its folder on gs://, through gcsfs and polars' own cloud code."""

import io
import itertools
import secrets

import polars as pl
import pytest

from tests.buckets.service import Bucket
from tests.buckets.support import command, lines
from tests.stores.conftest import StoreProject
from tests.stores.helpers import EVERY_TABLE, STITCHED, ago, assert_same_stores, people
from tests.support import assert_same_tables, hit
from usage_platform.core.errors import StoreError
from usage_platform.deliveries import forgetting, repair

pytestmark = pytest.mark.buckets


@pytest.fixture
def bucket(gs):
    return Bucket(gs)


@pytest.fixture
def container(bucket, client, tmp_path):
    """Makes projects that share the dataset and the bucket, and no disk."""
    dataset, numbers = client.create_dataset(f"usage_{secrets.token_hex(6)}").dataset_id, itertools.count()
    base = {
        "source": {"path": f"{bucket.url}/inbox"},
        "store": {"type": "bigquery", "path": f"{bucket.url}/store"},
        "load": {"project_id": client.project, "dataset_id": dataset, **STITCHED["load"]},
    }
    return lambda **settings: StoreProject(tmp_path / f"container{next(numbers)}", base, **settings)


def stored_text(bucket):
    files = [
        content for key, content in bucket.service.contents(bucket.name).items() if key.endswith("parquet")
    ]
    return "".join(pl.read_parquet(io.BytesIO(file)).write_json() for file in files).replace("channel", "")


def test_first_run_next_day_shards_forget_and_verify(bucket, container, local):
    clean, first = local(**STITCHED), ago(9)
    assert "No hits yet" in command(container().folder, "run")
    bucket.put("inbox/a.ndjson", lines(*people(first)))
    command(container().folder, "run")
    later = [hit("cy", first + 1, ids__email="cy@example.com"), hit("cy", first + 4, plan="paid")]
    bucket.put("inbox/b.ndjson", lines(*later))
    container(engine={"shards": 2}).run()
    clean.deliver(*people(first))
    clean.run(*later)
    tables = [name for name in EVERY_TABLE if name != "rejected"]
    project = container()
    assert_same_tables(project, clean, ["sessions", "clients_last_seen"])
    assert {"read", "write"} <= {each.kind for each in bucket.service.requests if each.is_by_polars}
    assert "bucket" not in bucket.take_requests()

    assert "ann@" in stored_text(bucket)
    command(project.folder, "forget", "--client", "ann-phone", "--yes")
    forgetting.forget(clean.store, forgetting.find_person(clean.store, ["ann-phone"], []), print)
    clean.run()
    assert "cy@" in stored_text(bucket)
    assert "ann" not in stored_text(bucket)
    keys = list(bucket.service.contents(bucket.name))
    assert not [key for key in keys if "/staging/" in key]

    assert "The store is sound" in command(project.folder, "verify")
    part = next(key for key in keys if "/archive/" in key and key.endswith(".parquet"))
    bucket.delete(part)
    assert "verify --repair" in command(project.folder, "verify", code=1)
    repair.repair(project.store, print)
    project.run()
    assert_same_stores(project, clean, tables)
    assert "ann" not in stored_text(bucket)


def test_a_mistyped_bucket_is_not_created_by_a_role_that_could(bucket, container, client, monkeypatch):
    monkeypatch.setattr(bucket.service, "may_manage_buckets", True)
    bucket.put("inbox/a.ndjson", lines(hit("a")))
    project = container(store={"path": f"{bucket.url}x/store"})
    assert f"The bucket {bucket.url}x does not exist. Correct store.path" in command(
        project.folder, "run", code=1
    )
    assert f"{bucket.name}x" not in bucket.service.buckets()
    assert list(client.list_tables(project.config.load.dataset_id)) == []


@pytest.mark.parametrize(
    ("status", "kinds", "cause"),
    [
        (401, "list read write", "no valid credentials"),
        (403, "list read write", "denied"),
        (403, "write", "denied"),
    ],
)
def test_a_store_that_refuses_names_the_role(bucket, container, status, kinds, cause):
    bucket.refuse(status, lambda request: request.kind in kinds)
    with pytest.raises(StoreError, match=f"{cause}.*roles/storage.objectUser on {bucket.url}"):
        container().run()

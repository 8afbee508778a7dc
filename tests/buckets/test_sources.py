"""Sources on gs:// and s3://, through gcsfs and s3fs."""

import dagster as dg
import pytest
import yaml

from tests.buckets.support import command, lines
from tests.orchestration.support import Daemon, latest_check
from tests.stores.helpers import people
from tests.support import assert_same_tables, hit
from usage_platform.core.errors import ConfigError, SourceError
from usage_platform.sources import find_files

pytestmark = pytest.mark.buckets


@pytest.fixture
def shop(project, bucket):
    project.configure(source={"path": f"{bucket.url}/inbox"}, task={"slack_channel": "alerts"})
    return project


def test_init_a_first_run_and_the_next_day(bucket, tmp_path, local):
    (folder := tmp_path / "shop").mkdir()
    clean, first, second = local(), people(1), [hit("cy", 5), hit("bob", 4, "23:59")]
    bucket.put("inbox/2026/a.ndjson", lines(*first))
    command(folder, "init", f"{bucket.url}/inbox")
    assert bucket.take_requests() == ["list", "read"]
    source = yaml.safe_load((folder / "usage.yaml").read_text())["source"]
    assert source["path"] == f"{bucket.url}/inbox"

    project = local(source={"path": source["path"]})
    command(project.folder, "run")
    assert bucket.take_requests() == ["list", "read"]
    bucket.put("inbox/2026/b #1?+é%20.ndjson", lines(*second))
    project.run()
    assert bucket.take_requests() == ["list", "read"]
    command(project.folder, "run")
    assert bucket.take_requests() == ["list"]
    clean.run(*first, *second)
    assert_same_tables(project, clean)


def test_an_object_that_is_replaced_counts_once(bucket, shop):
    for age, clients in ((20, "a"), (10, "ab")):
        bucket.put("inbox/today.ndjson", lines(*map(hit, clients)), age)
        shop.run()
    assert sorted(shop.table("hits")["client_id"]) == ["a", "b"]


def test_folders_and_globs_find_what_they_find_on_a_disk(bucket, tmp_path):
    names = ["in/a.csv", "in/day=1/b.csv", "in/day=2/c.parquet", "in [old]/d.csv", "inbox/e.csv", "f.csv"]
    for name in [*names, "in/.d.csv", "in/e.csv.tmp", "in/_SUCCESS", "in/_temporary/g.csv", "_own/h.csv"]:
        bucket.put(name, name.encode())
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    bucket.put("in/day=3/", b"")
    paths = ["", "in", "in/", "in/a.csv", "in/a", "in [old]", "in [old]/*.csv", "_own", "missing/*.csv"]
    for path in [*paths, "*.csv", "in*", "in/**/*.csv", "in/day=*", "in/day=?/*", "*/[ae].csv"]:
        remote, on_disk = (
            [(file.location.removeprefix(f"{root}/"), file.size) for file in find_files(f"{root}/{path}")]
            for root in (bucket.url, tmp_path)
        )
        assert remote == on_disk, path
        assert bool(remote) != (path in ("in/a", "missing/*.csv")), path


def test_an_inbox_of_10_000_files_takes_a_request_per_1_000(bucket, shop, instance, tmp_path):
    for number in range(10_000):
        bucket.put(f"inbox/{number // 500}/{number}.ndjson", lines(hit(f"client-{number}")))
    (request,) = Daemon(shop, instance).tick().run_requests
    assert request.run_key
    assert bucket.take_requests() == ["list"] * 10
    assert len(find_files(f"{bucket.url}/inbox/*/*.ndjson")) == 10_000
    bucket.take_requests()
    command(tmp_path, "init", f"{bucket.url}/inbox")
    assert bucket.take_requests() == ["list"] * 10 + ["read"] * 64


@pytest.mark.parametrize(("status", "cause"), [(403, "access is denied"), (401, "no valid credentials")])
def test_a_refusal_is_an_error_an_alert_and_a_red_check(
    bucket, shop, slack, instance, tmp_path, status, cause
):
    bucket.put("inbox/a.ndjson", lines(hit("a")))
    # Once a source has delivered, it may well be empty.
    shop.run()
    daemon = Daemon(shop, instance)
    bucket.refuse(status)
    said = command(shop.folder, "run", code=1)
    with pytest.raises(dg.Failure):
        daemon.tick()
    check = latest_check(instance, "intake", "runs_can_start")
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.ERROR)
    by_init = command(tmp_path, "init", f"{bucket.url}/inbox/*.ndjson", code=1)
    of_run, of_sensor = (message["all text"] for message in slack.messages)
    for text in (said, by_init, check.description.replace("\\", ""), of_run, of_sensor):
        assert cause in text
        assert f"{bucket.service.role} on {bucket.url}" in text

    bucket.refuse(None)
    daemon.tick()
    assert latest_check(instance, "intake", "runs_can_start").passed


def test_a_file_that_may_not_be_read_holds_back_no_other_and_is_tried_again(bucket, shop):
    for name in "ab":
        bucket.put(f"inbox/{name}.ndjson", lines(hit(name)))
    bucket.refuse(403, lambda request: request.key == "inbox/a.ndjson")
    assert list(shop.run().taken) == [f"{bucket.url}/inbox/b.ndjson"]
    assert f"{bucket.url}/inbox/a.ndjson: access is denied" in command(shop.folder, "run", code=1)
    bucket.refuse(None)
    assert list(shop.run().taken) == [f"{bucket.url}/inbox/a.ndjson"]


def test_broken_files_cost_a_tick_no_request_each(bucket, shop, instance):
    for number in range(5):
        bucket.put(f"inbox/{number}.csv", b"colour,size\nred,%d\n" % number)
    assert len(shop.run().unreadable) == 5
    bucket.delete("inbox/0.csv")
    bucket.take_requests()
    Daemon(shop, instance).tick()
    assert bucket.take_requests() == ["list", "list"]
    shown = latest_check(instance, "intake", "files_are_readable").description
    assert "1.csv" in shown
    assert "0.csv" not in shown


def test_an_empty_bucket_waits_and_a_mistyped_folder_or_bucket_is_refused(bucket, shop):
    assert "No hits yet" in command(shop.folder, "run")
    bucket.put("in-box/a.ndjson", lines(hit("a")))
    with pytest.raises(ConfigError, match="does not exist or matches no file"):
        shop.run()
    bucket.put("inbox/", b"")
    assert not shop.run().taken
    shop.configure(source={"path": f"{bucket.url}x/inbox"})
    with pytest.raises(SourceError, match=f"The bucket {bucket.url}x does not exist"):
        shop.run()
    assert f"{bucket.name}x" not in bucket.service.buckets()

"""What each request to BigQuery carries."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.stores.helpers import ago, people
from usage_platform import analysis

pytestmark = pytest.mark.bigquery


def test_every_request_has_a_time_out_and_every_job_the_datasets_location(remote, client, monkeypatch):
    from requests.adapters import HTTPAdapter

    project, sent, send = remote(), [], HTTPAdapter.send
    location = client.get_dataset(project.config.load.dataset_id).location

    def watched(adapter, request, **options):
        sent.append((request, options["timeout"]))
        return send(adapter, request, **options)

    with monkeypatch.context() as patch:
        patch.setattr(HTTPAdapter, "send", watched)
        # The watcher of statements makes requests of its own.
        patch.setattr("tests.stores.wire.Wire._note", lambda *_: None)
        project.run(*people(ago(4)))
        assert analysis.query("SELECT COUNT(*) AS n FROM sessions", project.config).item() > 0

    assert [request.url for request, timeout in sent if timeout is None] == []
    started = [
        each for each, _ in sent if each.method == "POST" and urlsplit(each.url).path.endswith("/jobs")
    ]
    expected = f'"location": {json.dumps(location)}'
    assert location and started
    assert all(expected in repr(request.body) for request in started)
    polled = [urlsplit(each.url) for each, _ in sent if "/jobs/" in each.url or "/queries/" in each.url]
    assert all(parse_qs(url.query)["location"] == [location] for url in polled)

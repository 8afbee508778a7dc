"""Keeps tests that run real cloud clients from any real credentials, host or metadata address.

The environment gives the clients nothing to find. An audit hook stops Python code that looks anyway, and a
proxy that forwards nothing catches polars' and gRPC's own code. `python -m tests.offline` also takes the
network away.
"""

import json
import os
import socketserver
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.offline.site import sitecustomize

_INHERITED = (
    "AWS_",
    "BOTO_",
    "GOOGLE_",
    "GCE_",
    "GCLOUD_",
    "CLOUDSDK_",
    "GCSFS_",
    "FSSPEC_",
    "STORAGE_EMULATOR",
)
_INHERITED += ("BIGQUERY_", "DAGSTER_", "SLACK_", "PG", "XDG_CONFIG", "USAGE_PLATFORM_")


@contextmanager
def sealed(folder):
    """Seals this process and its children. Yields the file that records what tries to get out."""
    escapes, decoy = folder / "escapes", folder / "decoy.json"
    escapes.touch()
    decoy.write_text(
        json.dumps({"type": "authorized_user", "client_id": "", "client_secret": "", "refresh_token": ""})
    )

    class Trap(socketserver.StreamRequestHandler):
        def handle(self):
            with escapes.open("ab") as log:
                log.write(b"proxy: " + self.rfile.readline())

    with socketserver.TCPServer(("127.0.0.1", 0), Trap) as trap, pytest.MonkeyPatch.context() as patch:
        proxy = f"http://127.0.0.1:{trap.server_address[1]}"
        for name in list(os.environ):
            if name.startswith(_INHERITED) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        variables = {
            "HOME": str(folder),
            "PYTHONPATH": str(Path(sitecustomize.__file__).parent),
            sitecustomize.LOG: str(escapes),
            # Google's search for credentials starts with this file, and so ends there.
            sitecustomize.DECOY: str(decoy),
            # On Google's machines, gcsfs asks the metadata server even when it needs no credentials.
            "GCSFS_NO_TELEMETRY": "true",
            "NO_GCE_CHECK": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "BOTO_CONFIG": os.devnull,
            # Until a test starts a server, these lead to the trap.
            **dict.fromkeys(
                ("STORAGE_EMULATOR_HOST", "AWS_ENDPOINT_URL", "http_proxy", "https_proxy"), proxy
            ),
            "no_proxy": "127.0.0.1,localhost",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        sys.addaudithook(sitecustomize.guard)
        threading.Thread(target=trap.serve_forever, args=(0.05,), daemon=True).start()
        yield escapes
        trap.shutdown()


@pytest.fixture(scope="session", autouse=True)
def escapes(tmp_path_factory):
    with sealed(tmp_path_factory.mktemp("home")) as file:
        yield file
        assert file.read_text() == ""


@pytest.fixture(autouse=True)
def nothing_escapes(escapes):
    yield
    assert escapes.read_text() == ""

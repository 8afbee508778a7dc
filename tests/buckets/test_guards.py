"""The guards are tried on made-up events and on our own decoy and trap. Nothing here aims at another host."""

import os
import subprocess
import sys
from contextlib import suppress
from urllib.request import urlopen

import pytest

from tests.offline.site.sitecustomize import DECOY, escape_in

pytestmark = pytest.mark.buckets


def taken(escapes):
    found = escapes.read_text()
    escapes.write_text("")
    return found


def test_only_loopback_is_within_bounds():
    assert escape_in("socket.connect", (None, ("127.0.0.1", 80))) is None
    assert escape_in("socket.connect", (None, ("elsewhere.invalid", 80))) == "elsewhere.invalid"
    assert escape_in("socket.getaddrinfo", ("elsewhere.invalid", 80)) == "elsewhere.invalid"


def test_loading_credentials_is_stopped_here_and_in_a_child(escapes):
    code = f"import os; open(os.environ['{DECOY}'])"
    with pytest.raises(RuntimeError, match="credentials"):
        exec(code)
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 1
    assert taken(escapes) == "open: Google's credentials\n" * 2


def test_the_proxy_records_what_reaches_it(escapes):
    with suppress(OSError):
        urlopen(os.environ["https_proxy"] + "/knock")
    assert "proxy: GET /knock" in taken(escapes)

"""Stops and records every attempt to reach another host or to load credentials.

Python imports this at start-up in each process that has the folder on PYTHONPATH.
"""

import os
import sys
from pathlib import Path

LOG, DECOY = "USAGE_PLATFORM_TEST_ESCAPES", "GOOGLE_APPLICATION_CREDENTIALS"
_LOOPBACK = {"127.0.0.1", "::1", "localhost", None}


def escape_in(event, arguments):
    """What an audit event is trying to reach, if it is out of bounds."""
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return (
            "Google's credentials" if event == "open" and arguments[0] == os.environ.get(DECOY, "") else None
        )
    return None if host in _LOOPBACK else str(host)


def guard(event, arguments):
    if (target := escape_in(event, arguments)) and LOG in os.environ:
        with Path(os.environ[LOG]).open("a") as log:
            print(f"{event}: {target}", file=log)
        raise RuntimeError(f"A test tried to reach {target}.")


if __name__ == "sitecustomize":
    sys.addaudithook(guard)

"""A PostgreSQL of the tests' own, on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running():
    """Yields the URL of an empty database, without a scheme."""
    # Debian keeps the server's programs off PATH.
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert initdb, "Run `make test-postgres`, which installs PostgreSQL."
    # It refuses to run as root, and its own user may not enter pytest's folders.
    user = "postgres" if os.geteuid() == 0 else None
    port, password = free_port(), secrets.token_hex(8)
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:

        def call(program, *words):
            words = [Path(initdb).with_name(program), "--pgdata", "data", *words]
            subprocess.run(words, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(password)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)
        login = ["--username=dagster", "--pwfile=password", "--auth=scram-sha-256"]
        call("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        call("pg_ctl", "start", "--log=log", "--options", options)
        try:
            yield f"dagster:{password}@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "--mode=immediate")

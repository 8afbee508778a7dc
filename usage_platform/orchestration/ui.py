"""Runs Dagster's webserver and daemon for one project, and leaves no process behind."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from logging.handlers import RotatingFileHandler
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from usage_platform.config import Config, load_config
from usage_platform.core.errors import UsageError, UsagePlatformError
from usage_platform.orchestration.dagster_names import RELOADED_VARIABLE
from usage_platform.orchestration.home import dagster_home
from usage_platform.pipeline.plan import make_plan
from usage_platform.store import open_store

HOST = "127.0.0.1"
_LOCATION = "usage_platform"
_WORKSPACE = {
    "load_from": [
        {"python_module": {"module_name": "usage_platform.definitions", "location_name": _LOCATION}}
    ]
}
_RELOAD = (
    "mutation ($name: String!) { reloadRepositoryLocation(repositoryLocationName: $name) { __typename } }"
)
_STATUS = """query ($name: String!) { workspaceLocationEntryOrError(name: $name) {
    ... on WorkspaceLocationEntry { locationOrLoadError { __typename } } } }"""
_WATCH_SECONDS = {"parquet": 3, "bigquery": 30}
_MEND_SECONDS = 60
_RELOAD_SECONDS = 180
_GRACE_SECONDS = 20
_LOG_BYTES = 10_000_000
_QUOTED_LINES = 15


def serve(config: Config, port: int, on_ready: Callable[[str], None], notify: Callable[[str], None]) -> None:
    """Returns on SIGINT, SIGTERM or SIGHUP. `on_ready` gets the UI's address once it answers."""
    shown = _what_definitions_follow(config)
    _require_free(port)
    # Signals raise in the main thread, so that they also end a long reload.
    with (
        dagster_home(config) as home,
        _only_ui(home),
        suppress(KeyboardInterrupt),
        _Dagster(config, home, port) as dagster,
    ):
        while not _ask(port, "{ version }", seconds=5):
            dagster.watch(0.5)
        on_ready(f"http://{HOST}:{port}{_graph_page(config)}")
        trouble, checked = None, time.monotonic()
        while True:
            dagster.watch(_WATCH_SECONDS[config.store.type])
            try:
                latest = _what_definitions_follow(load_config(config.file))
            except (UsagePlatformError, OSError) as error:
                if str(error) != trouble:
                    notify(f"Error: {error}")
                trouble = str(error)
                continue
            trouble = None
            # Dagster never retries a load that failed, as in an outage, and has no sensor until it is done.
            if time.monotonic() - checked > _MEND_SECONDS:
                checked = time.monotonic()
                if "PythonError" in _ask(port, _STATUS, seconds=30):
                    shown = None
            if latest != shown and _ask(port, _RELOAD, _RELOAD_SECONDS):
                shown = latest


class _Dagster:
    """`dagster dev` and all that it starts, in a process group of their own."""

    def __init__(self, config: Config, home: Path, port: int) -> None:
        self._config, self._home, self._port = config, home, port
        self._last_lines: deque[str] = deque(maxlen=_QUOTED_LINES)

    def __enter__(self) -> "_Dagster":
        workspace = self._home / "ui-workspace.yaml"
        workspace.write_text(yaml.safe_dump(_WORKSPACE))
        variables = {
            "DAGSTER_HOME": str(self._home),
            "DAGSTER_DISABLE_TELEMETRY": "1",
            RELOADED_VARIABLE: "1",
        }
        if self._config.file:
            variables["USAGE_PLATFORM_CONFIG"] = str(self._config.file)
        options = ["--workspace", str(workspace), "--host", HOST, "--port", str(self._port)]
        # A handler, unlike the ignoring that a shell gives background jobs, does not pass on to children.
        _on_signals(signal.default_int_handler)
        self._process = subprocess.Popen(
            [sys.executable, "-m", "dagster", "dev", *options, "--log-level", "warning"],
            cwd=self._config.directory,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        # Every process inherits the pipe, so this thread ends when the last of them does.
        self._reader = threading.Thread(target=self._keep_log, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        _on_signals(signal.SIG_IGN)
        # SIGINT lets a run record that it was stopped. SIGKILL is safe too: the next run repairs the store.
        for number in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)
            self._reader.join(_GRACE_SECONDS)
        self._process.wait()

    def watch(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
            self._reader.join(1)
            raise UsagePlatformError(
                f"Dagster stopped. {self._home.resolve() / 'ui.log'} ends with:\n"
                + "\n".join(self._last_lines)
            )

    def _keep_log(self) -> None:
        log = RotatingFileHandler(self._home / "ui.log", maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8")
        for line in self._process.stdout or ():
            self._last_lines.append(line.rstrip())
            log.emit(logging.makeLogRecord({"msg": line.rstrip()}))
        log.close()


def _what_definitions_follow(config: Config) -> object:
    """The settings, the code of the user's tables, and the days that are partitions."""
    store = open_store(config)
    plan = make_plan(store, store.state.read())
    return config, store.catalog.user_tables, plan.first_day, plan.days


def _graph_page(config: Config) -> str:
    """The path of the asset graph, with every group expanded."""
    groups = dict.fromkeys(
        table.group for table in open_store(config).catalog.tables.values() if not table.is_internal
    )
    return "/asset-groups?expanded=" + ",".join(f"global@global:{group}" for group in groups)


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise UsageError(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from None


@contextmanager
def _only_ui(home: Path) -> Iterator[None]:
    """Two daemons on one history would each start every run."""
    try:
        lock = FileLock(home / "ui.lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"Another `usage-platform ui` is running on {home.resolve()}. Use it, or stop it."
        ) from None
    with lock:
        yield


def _on_signals(handler: Callable[..., object] | signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # `nohup` has asked to outlive the terminal.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def _ask(port: int, query: str, seconds: float) -> str:
    """The webserver's answer, or nothing."""
    body = json.dumps({"query": query, "variables": {"name": _LOCATION}})
    try:
        with closing(HTTPConnection(HOST, port, timeout=seconds)) as connection:
            connection.request("POST", "/graphql", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.read().decode() if response.status == HTTPStatus.OK else ""
    except (OSError, HTTPException):
        return ""

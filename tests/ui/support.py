"""The real `usage-platform ui`, as a process."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, Request, build_opener

import psutil

DEADLINE_SECONDS = 240
_CHECKS = """{ assetNodes { assetKey { path } assetChecksOrError { ... on AssetChecks { checks { name
    executionForLatestMaterialization { status evaluation { description metadataEntries { label
        ... on TextMetadataEntry { text } } } } } } } } }"""
_HISTORY = """query ($key: AssetKeyInput!, $name: String!) {
    assetCheckExecutions(assetKey: $key, checkName: $name, limit: 1000) { status } }"""
_SYNC = """query ($keys: [AssetKeyInput!], $days: [String!]) {
    assetNodes(assetKeys: $keys) { assetKey { path } staleStatusByPartition(partitions: $days) } }"""
_LOG = """query ($id: ID!) {
    logsForRun(runId: $id) { ... on EventConnection { events { ... on MessageEvent { message } } } } }"""


def _environment():
    return {key: value for key, value in os.environ.items() if not key.startswith(("DAGSTER", "SLACK"))}


def command(project, *words):
    """Runs a command as a process, and returns all that it printed."""
    words = [sys.executable, "-m", "usage_platform", *words]
    done = subprocess.run(words, cwd=project.folder, env=_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def eventually(look, what):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}"
        time.sleep(1)
    return found


class Ui:
    def __init__(self, project):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.project, self.url = project, f"http://127.0.0.1:{self.port}"
        self.process = subprocess.Popen(
            [sys.executable, "-m", "usage_platform", "ui", "--port", str(self.port)],
            cwd=project.folder,
            env=_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def ask(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=DEADLINE_SECONDS) as response:
            (answer,) = json.load(response)["data"].values()
        return answer

    def runs(self, of_report=False):
        """The latest first. Those of the report's job come at any time, so they are listed apart."""
        found = self.ask(
            "{ runsOrError { ... on Runs { results { id status jobName tags { key value } } } } }"
        )
        runs = [run for run in found["results"] if run["jobName"].endswith("update_report") == of_report]
        return [run | {tag["key"]: tag["value"] for tag in run["tags"]} for run in runs]

    def partitions(self):
        node = self.ask(
            '{ assetNodeOrError(assetKey: {path: ["hits"]}) { ... on AssetNode { partitionKeys } } }'
        )
        return node.get("partitionKeys", [])

    def checks(self):
        """What each check shows, by its asset and name. None stands for "Not evaluated"."""
        return {
            (node["assetKey"]["path"][0], check["name"]): check["executionForLatestMaterialization"]
            for node in self.ask(_CHECKS)
            for check in node["assetChecksOrError"]["checks"]
        }

    def failing(self):
        """The names of the checks that do not show as passed."""
        return {
            name for (_, name), shown in self.checks().items() if not shown or shown["status"] != "SUCCEEDED"
        }

    def history(self, asset, check):
        return [each["status"] for each in self.ask(_HISTORY, key={"path": [asset]}, name=check)]

    def unsynced(self, days):
        """Each daily asset's days that show as "Unsynced"."""
        found = {
            node["assetKey"]["path"][0]: [
                day
                for day, status in zip(days, node["staleStatusByPartition"], strict=True)
                if status != "FRESH"
            ]
            for node in self.ask(_SYNC, days=days, keys=[{"path": [name]} for name in self.tables])
        }
        return {name: days for name, days in found.items() if days}

    def log(self, run_id):
        return "\n".join(event.get("message", "") for event in self.ask(_LOG, id=run_id)["events"])

    @property
    def tables(self):
        return [table.name for table in self.project.store.catalog.assets]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, number):
        """Sends a signal, which must end every process. Returns what `ui` said after its greeting."""
        started = self.descendants()
        assert len(started) >= 3
        self.process.send_signal(number)
        assert self.process.wait(DEADLINE_SECONDS) == 0
        assert [process for process in started if is_alive(process)] == []
        return self.process.stderr.read().splitlines()[1:]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def running_ui(project):
    ui = Ui(project)
    try:
        ui.address = ui.process.stdout.readline().strip()
        assert ui.address.startswith(ui.url), ui.process.stderr.read()
        yield ui
    finally:
        ui.process.terminate()
        ui.process.communicate(timeout=DEADLINE_SECONDS)

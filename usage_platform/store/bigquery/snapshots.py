"""Keeps the state in a table of its own, which never changes. The lock's row only names the current one.

The state grows with every file, while a row is capped, and billed whole each time that the lease is renewed.
"""

import base64
import json
import secrets
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from google.api_core.exceptions import NotFound
from google.cloud import bigquery

from usage_platform.core.errors import DamagedStoreError
from usage_platform.store.bigquery.dataset import LABEL, STATE, Dataset
from usage_platform.store.bigquery.lease import read_row
from usage_platform.store.bigquery.schema import fields_of
from usage_platform.store.migration import FORMAT_VERSION
from usage_platform.store.state import State

_ROLE = f"{STATE}_snapshot"
CHUNK_CHARACTERS = 1 << 20


class Snapshots:
    """Writes, reads and deletes the tables `usage_platform_state_*`."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        # The name and text of the last one read or written.
        self._last = "", ""

    def add(self, state: State) -> str:
        """Stores a state, and returns the pointer that makes it the current one once the row holds it."""
        name, text = f"{STATE}_{secrets.token_hex(8)}", _pack(state.model_dump_json())
        starts = range(0, len(text), CHUNK_CHARACTERS)
        chunks = pl.DataFrame({"start": starts, "text": [text[at : at + CHUNK_CHARACTERS] for at in starts]})
        table = bigquery.Table(f"{self._dataset.id}.{name}", fields_of(chunks.schema, {}))
        table.labels, table.description = {LABEL: _ROLE}, "Build records. Do not edit or delete."
        # It is made anew at every write, so a default that the dataset got later would apply to it.
        if self._dataset.client.create_table(table, exists_ok=True).expires:
            table.expires = None
            self._dataset.client.update_table(table, ["expires"])
        with tempfile.TemporaryDirectory() as scratch:
            chunks.write_parquet(file := Path(scratch, "state.parquet"), statistics=False)
            self._dataset.load(file, table, chunks.height)
        self._last = name, text
        # Packed like a state, so that a release that expects one here asks to be upgraded.
        return _pack(json.dumps({"format_version": FORMAT_VERSION, "snapshot": name}))

    def state_of(self, row: dict[str, Any]) -> State:
        """The state that a row names, or a later one if a writer has replaced it since."""
        place = self._dataset.path(STATE)
        if not row.get("state"):
            return State()
        if (name := _named_in(row)) is None:
            # Format 1 kept the state in the row itself.
            return State.parse(_unpack(row["state"]), place)
        if self._last[0] != name:
            try:
                chunks = self._dataset.client.list_rows(self._dataset.client.get_table(self._path(name)))
                self._last = name, "".join(each["text"] for each in sorted(chunks, key=lambda c: c["start"]))
            except NotFound:
                if _named_in(row := read_row(self._dataset)) == name:
                    raise DamagedStoreError(f"The store's state, {self._path(name)}, was deleted.") from None
                return self.state_of(row)
        return State.parse(_unpack(self._last[1]), self._path(name))

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        """Deletes the snapshots that are not current after a block which takes or renews the lock.

        They are listed before it, so none is a later holder's. An old one may hold ids that were forgotten.
        """
        tables = self._dataset.client.list_tables(self._dataset.id)
        listed = {table.table_id for table in tables if table.labels.get(LABEL) == _ROLE}
        yield
        for name in listed - {_named_in(read_row(self._dataset))}:
            self._dataset.client.delete_table(self._path(name), not_found_ok=True)

    def _path(self, name: str) -> str:
        return f"{self._dataset.id}.{name}"


def _named_in(row: dict[str, Any]) -> str | None:
    try:
        return str(json.loads(_unpack(row["state"]))["snapshot"])
    except (KeyError, TypeError, ValueError):
        return None


def _pack(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _unpack(packed: str) -> bytes:
    """Empty if the text is damaged, which parsing then reports."""
    try:
        return zlib.decompress(base64.b64decode(packed))
    except (zlib.error, ValueError):
        return b""

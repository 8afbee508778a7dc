"""Writes the DuckDB file of `connect`, and writes it again when the settings change what it defines."""

import hashlib
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from usage_platform.core.errors import UsageError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.hit import nest
from usage_platform.core.paths import locate, write_atomically
from usage_platform.store import Store

_RECORD = "connections.json"
# BI tools bring their own DuckDB, which may be older than ours.
_STORAGE_VERSION = "v1.0.0"


class _Written(BaseModel):
    # A copy of a store must leave the original's files alone.
    store: str
    definitions: str
    content: str


class _Record(BaseModel):
    files: dict[Path, _Written] = {}


def write_file(store: Store, file: Path) -> None:
    """Writes the file, in place of one that `connect` wrote and of no other."""
    if store.config.store.type == "bigquery":
        raise UsageError(
            f"connect is for the local store. Point your tool at the dataset {store.config.load.dataset_id}, "
            "which has the tables and the views."
        )
    if not store.state.read().days:
        raise UsageError("nothing is built in this project yet. `usage-platform run` builds the tables.")
    with _record(store) as record:
        _write(store, file.resolve(), record, is_forced=True)


def refresh_files(store: Store, notify: Callable[[str], None]) -> None:
    """Writes again those of the store's files that are out of date. A failure stops no build."""
    if store.config.store.type == "bigquery" or not (store.root / _RECORD).exists():
        return
    with _record(store) as record:
        for file, written in list(record.files.items()):
            try:
                if written.store == store.config.store.path and file.exists():
                    _write(store, file, record, is_forced=False)
            except (UsageError, OSError) as error:
                notify(f"Warning: {file} does not follow today's settings: {error}")


@contextmanager
def _record(store: Store) -> Iterator[_Record]:
    """The files that `connect` has written. It has a lock of its own, so `connect` waits for no build."""
    place = store.root / _RECORD
    with FileLock(f"{place}.lock"):
        try:
            record = _Record.model_validate_json(place.read_bytes())
        except (FileNotFoundError, ValidationError):
            record = _Record()
        before = dict(record.files)
        yield record
        if record.files != before:
            write_atomically(place, record.model_dump_json().encode())


def _write(store: Store, file: Path, record: _Record, *, is_forced: bool) -> None:
    import duckdb

    from usage_platform.analysis.duckdb_script import Script

    script = Script(store.catalog)
    statements, placeholders = script.statements(), script.placeholders()
    definitions = fingerprint(statements, [rows.schema for rows in placeholders.values()])
    if not is_forced and record.files[file].definitions == definitions:
        return
    known = {written.content for written in record.files.values()}
    if file.exists() and (_digest(file) not in known or Path(f"{file}.wal").exists()):
        raise UsageError(
            f"{file} holds what `connect` did not write, so it is left as it is. Move or delete it, and run "
            "`usage-platform connect` again."
        )
    for place, rows in placeholders.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        nest(rows).write_parquet(content := io.BytesIO())
        write_atomically(locate(str(place)), content.getvalue())
    # A rename leaves a tool that has the old file open undisturbed.
    with TemporaryDirectory(prefix=".usage-platform-", dir=file.parent) as folder:
        draft = Path(folder) / "draft.duckdb"
        with duckdb.connect(draft, config={"storage_compatibility_version": _STORAGE_VERSION}) as connection:
            connection.execute(";\n".join(statements))
        draft.replace(file)
    record.files[file] = _Written(
        store=store.config.store.path, definitions=definitions, content=_digest(file)
    )


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()

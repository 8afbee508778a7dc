"""Runs a day's per-client work in `sample_id` shards, one after another or on a Dask cluster."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl
from upath import UPath

from usage_platform.config.models import Engine
from usage_platform.core.errors import StoreError
from usage_platform.pipeline.clients import ClientPass, ClientsOfDay, Recipe
from usage_platform.pipeline.desk import Desk, Files
from usage_platform.pipeline.raw import combine, read_piece
from usage_platform.pipeline.stager import Stager
from usage_platform.store.archive import Piece
from usage_platform.store.files import ALL_SAMPLES, remove_folder
from usage_platform.tables.ordering import number_values
from usage_platform.tables.user_history import sample_ids

# Without `engine.shards`, a day is split so that a shard has about this many rows.
SHARD_ROWS = 2_000_000
_DASK_SHARDS = 8
_DASK_RETRIES = 2
# Left to itself, a local cluster serves its dashboard on every interface.
_ON_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}

# Calls a function on each item, somewhere, and returns the results in order.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


def choose_shards(engine: Engine, rows: int) -> list[range]:
    fewest = _DASK_SHARDS if engine.type == "dask" else 1
    count = engine.shards or min(max(math.ceil(rows / SHARD_ROWS), fewest), len(ALL_SAMPLES))
    return [range(*bounds) for bounds in pairwise(len(ALL_SAMPLES) * n // count for n in range(count + 1))]


@contextmanager
def connect(engine: Engine) -> Iterator[Mapper]:
    if engine.type == "local":
        yield lambda function, items: [function(item) for item in items]
        return
    try:
        from distributed import Client, LocalCluster
    except ImportError as error:
        raise StoreError(
            "engine.type is dask, but Dask is not installed. Install the `dask` extra."
        ) from error
    with ExitStack() as stack:
        cluster: Any = engine.address or stack.enter_context(LocalCluster(**_ON_LOOPBACK))  # type: ignore[no-untyped-call]
        try:
            client: Any = stack.enter_context(Client(cluster, set_as_default=False))  # type: ignore[no-untyped-call]
        except OSError as error:
            raise StoreError(
                f"No Dask scheduler answers at {engine.address}. Start one there, or change engine.address."
            ) from error
        yield lambda function, items: client.gather(
            client.map(function, items, pure=False, retries=_DASK_RETRIES)
        )


@dataclass(frozen=True)
class ShardedDay:
    """Travels to the workers. They read and stage through `folder`, so no hits come back."""

    recipe: Recipe
    day: date
    pieces: list[Piece]
    key: bytes
    shards: list[range]
    folder: UPath
    files: Files

    def run(self, mapper: Mapper) -> tuple[ClientsOfDay, Files, Counter[tuple[str, date]]]:
        """Returns the shards' joint result, the files that they staged, and rows by table and day."""
        mapper(partial(_deal, self), range(len(self.pieces)))
        results = mapper(partial(_build_shard, self), range(len(self.shards)))
        remove_folder(self.folder / "dealt")
        written: Files = {}
        rows: Counter[tuple[str, date]] = Counter()
        counts: Counter[str] = Counter()
        for result, shard_files, shard_rows in results:
            counts.update(result.counts)
            rows.update(shard_rows)
            for table, days in shard_files.items():
                for day, files in days.items():
                    written.setdefault(table, {}).setdefault(day, []).extend(files)
        joint = ClientsOfDay(
            counts,
            pl.concat(result.newcomers for result, _, _ in results),
            pl.concat(result.ids for result, _, _ in results),
            pl.concat(result.tally for result, _, _ in results),
        )
        return joint, written, rows

    def dealt_file(self, piece: int, shard: int) -> str:
        return str(self.folder / "dealt" / f"{piece}-{shard}.parquet")


def _deal(task: ShardedDay, piece: int) -> None:
    """Splits a piece of the archive by shard, so that each row is decoded once and not once per shard."""
    hits = read_piece(task.pieces[piece], task.day, task.key)
    client_ids, clients = number_values(hits["client_id"])
    samples = sample_ids(client_ids).gather(clients)
    for number, shard in enumerate(task.shards):
        dealt = hits.filter(samples.is_between(shard[0], shard[-1]))
        dealt.write_parquet(task.dealt_file(piece, number), compression="lz4", statistics=False, mkdir=True)


def _read_shard(task: ShardedDay, shard: int) -> pl.DataFrame:
    files = [task.dealt_file(piece, shard) for piece in range(len(task.pieces))]
    frames = (pl.read_parquet(file, glob=False, hive_partitioning=False) for file in files)
    return combine([(piece.delivery, frame) for piece, frame in zip(task.pieces, frames, strict=True)])


def _build_shard(task: ShardedDay, shard: int) -> tuple[ClientsOfDay, Files, dict[tuple[str, date], int]]:
    config = task.recipe.config
    # Each shard adds its own files, and a worker may run several at once.
    files = {table: dict(days) for table, days in task.files.items()}
    with Stager(config) as stager:
        desk = Desk(config, task.folder, files, stager, task.shards[shard])
        client_pass = ClientPass(task.recipe, desk)
        result = client_pass.roll_up(task.day, client_pass.sessionize(task.day, _read_shard(task, shard)))
    return result, desk.written, desk.rows

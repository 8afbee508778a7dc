"""Runs a day's per-client work in `sample_id` shards, one after another or on a Dask cluster."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from usage_platform.config.models import Engine
from usage_platform.core import rare
from usage_platform.core.errors import StoreError
from usage_platform.pipeline.context import BuildContext
from usage_platform.pipeline.day_cache import DayCache, Files, Written
from usage_platform.pipeline.day_pass import DayPass, DayResults
from usage_platform.pipeline.plan import Plan
from usage_platform.pipeline.raw import combine, pieces_of, read_piece
from usage_platform.pipeline.writer import BackgroundWriter
from usage_platform.store import Store
from usage_platform.store.files import ALL_SAMPLES, remove_folder
from usage_platform.store.manifest import weight_of
from usage_platform.store.pieces import Piece
from usage_platform.store.state import State
from usage_platform.tables.client_past import samples_of_rows

# Without `engine.shards`, a day is split so that a shard has about this many rows.
SHARD_ROWS = 2_000_000
_SAMPLE_ROWS = 2_000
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


def weighed_rows(store: Store, state: State, plan: Plan, day: date) -> int:
    """As how many plain hits a day's count in memory. Where properties may tip that, a sample tells."""
    rows, deliveries = plan.rows(day), {key: state.deliveries[key] for key in plan.inputs.get(day, {})}
    wide = [key for key, each in deliveries.items() if each.is_wide]
    if not wide or rows * weight_of(max(each.properties for each in deliveries.values())) <= SHARD_ROWS:
        return rows
    pieces = pieces_of(store, state, day, wide)
    piece = max(pieces[len(pieces) // 2 :], key=lambda each: each.rows)
    sample = read_piece(replace(piece, rows=min(piece.rows, _SAMPLE_ROWS)), day, state.key)
    return round(rows * weight_of(rare.cells_per_hit(sample)))


def in_turn(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The mapper of this process."""
    return [function(item) for item in items]


@contextmanager
def connect(engine: Engine) -> Iterator[Mapper]:
    if engine.type == "local":
        yield in_turn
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
    """Travels to the workers. They read and stage through the context's folder, so no hits come back."""

    context: BuildContext
    day: date
    pieces: list[Piece]
    key: bytes
    shards: list[range]
    files: Files

    def run(self, mapper: Mapper) -> tuple[DayResults, Written]:
        """Runs the steps that are per client. Returns the shards' joint results, and what they staged."""
        mapper(partial(_split_by_shard, self), range(len(self.pieces)))
        parts = mapper(partial(_build_shard, self), range(len(self.shards)))
        remove_folder(self.context.folder / "split.by_shard")
        return DayResults.join([results for results, _ in parts]), Written.join([each for _, each in parts])

    def split_file(self, piece: int, shard: int) -> str:
        return str(self.context.folder / "split.by_shard" / f"{piece}-{shard}.parquet")


def _split_by_shard(task: ShardedDay, piece: int) -> None:
    """Splits a piece of the archive, so that each row is decoded once and not once per shard."""
    hits = read_piece(task.pieces[piece], task.day, task.key)
    samples = samples_of_rows(hits["client_id"])
    for number, shard in enumerate(task.shards):
        own = hits.filter(samples.is_between(shard[0], shard[-1]))
        own.write_parquet(task.split_file(piece, number), compression="lz4", statistics=False, mkdir=True)


def _read_shard(task: ShardedDay, shard: int) -> pl.DataFrame:
    files = [task.split_file(piece, shard) for piece in range(len(task.pieces))]
    frames = (pl.read_parquet(file, glob=False, hive_partitioning=False) for file in files)
    return combine([(piece.lineage, frame) for piece, frame in zip(task.pieces, frames, strict=True)])


def _build_shard(task: ShardedDay, shard: int) -> tuple[DayResults, Written]:
    with BackgroundWriter() as writer:
        cache = DayCache(task.context, task.files, writer, task.shards[shard], is_for_one_day=True)
        day_pass = DayPass(task.context, cache)
        results = day_pass.per_client(day_pass.over_hits(task.day, _read_shard(task, shard)))
    return results, cache.written

"""Runs a day's per-client work in `sample_id` shards, one after another or on a Dask cluster."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from usage_platform.config.models import Engine
from usage_platform.core import sparse
from usage_platform.core.errors import StoreError
from usage_platform.pipeline.context import BuildContext
from usage_platform.pipeline.day_cache import DayCache, Files, Written
from usage_platform.pipeline.day_pass import DayPass, DayResults
from usage_platform.pipeline.plan import Plan
from usage_platform.pipeline.raw import combine, read_piece
from usage_platform.pipeline.writer import BackgroundWriter
from usage_platform.sources.values.series import first_of
from usage_platform.store.files import ALL_SAMPLES, remove_folder
from usage_platform.store.pieces import Piece
from usage_platform.store.state import State
from usage_platform.tables.client_past import samples_of_rows

# Without `engine.shards`, a day is split so that a shard has about this many rows.
SHARD_ROWS = 2_000_000
_RARE = "_rare_properties"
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


def weighed_rows(state: State, plan: Plan, day: date) -> int:
    """As how many plain hits a day's count. Each has a cell for every property that any of them has."""
    deliveries = (state.deliveries[key] for key in plan.inputs.get(day, {}))
    return round(plan.rows(day) * max((each.weight for each in deliveries), default=1))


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
    hits = _packed(read_piece(task.pieces[piece], task.day, task.key))
    samples = samples_of_rows(hits["client_id"])
    for number, shard in enumerate(task.shards):
        own = hits.filter(samples.is_between(shard[0], shard[-1]))
        own.write_parquet(task.split_file(piece, number), compression="lz4", statistics=False, mkdir=True)


def _read_shard(task: ShardedDay, shard: int) -> pl.DataFrame:
    files = [task.split_file(piece, shard) for piece in range(len(task.pieces))]
    frames = (pl.read_parquet(file, glob=False, hive_partitioning=False) for file in files)
    return _unpacked(
        combine([(piece.lineage, frame) for piece, frame in zip(task.pieces, frames, strict=True)])
    )


def _packed(hits: pl.DataFrame) -> pl.DataFrame:
    """Holds the properties that few hits have in one column, since each costs time in every shard's file."""
    rare = {
        each.name: each
        for each in hits
        if each.name.startswith("properties.") and each.count() * 10 < hits.height
    }
    return hits.drop(*rare).with_columns(sparse.as_lists(sparse.cells_of(rare), hits.height).alias(_RARE))


def _unpacked(hits: pl.DataFrame) -> pl.DataFrame:
    if _RARE not in hits:
        return hits
    columns = hits.drop(_RARE).to_dict()
    for (name,), cells in sparse.from_lists(hits[_RARE]).partition_by("key", as_dict=True).items():
        values = sparse.as_column(cells, hits.height)
        columns[name] = first_of(columns[name], values) if name in columns else values
    return combine([("", pl.DataFrame(columns))])  # in the usual order


def _build_shard(task: ShardedDay, shard: int) -> tuple[DayResults, Written]:
    with BackgroundWriter() as writer:
        cache = DayCache(task.context, task.files, writer, task.shards[shard], is_for_one_day=True)
        day_pass = DayPass(task.context, cache)
        results = day_pass.per_client(day_pass.over_hits(task.day, _read_shard(task, shard)))
    return results, cache.written

"""What many small files cost: cases of `benchmarks.compare`."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.timing import PRODUCT, median, timed

FILES, ROUNDS = 10_000, 10
TICK = """
import time, dagster as dg
from usage_platform.definitions import build_definitions
definitions = build_definitions(prefix=None)
sensor = definitions.resolve_sensor_def("keep_up_to_date")
instance = dg.DagsterInstance.ephemeral()
with dg.build_sensor_context(instance, definitions=definitions, resources=definitions.resources) as context:
    start = time.perf_counter()
    assert not sensor.evaluate_tick(context).run_requests
    open("tick", "w").write(f"{time.perf_counter() - start:.2f} s")
"""


def write_files(hits: pl.DataFrame, inbox: Path, count: int, start: int = 0) -> None:
    lines = hits.write_ndjson().splitlines(keepends=True)
    for number in range(count):
        own = lines[len(lines) * number // count : len(lines) * (number + 1) // count]
        (inbox / f"{start + number:06}.ndjson").write_text("".join(own))


def megabytes(project: Path) -> float:
    return sum(file.stat().st_size for file in (project / "warehouse").rglob("*") if file.is_file()) / 1e6


def small_files(bench) -> Iterator[tuple[str, object, object, str]]:
    count, days = max(round(FILES * bench.scale), 40), bench.hits(ROUNDS, 100_000)
    hits, figures = pl.read_parquet(days[0]), []
    for files in (1, count):
        project = bench.project("files", [])
        write_files(hits, project / "inbox", files)
        run, size = timed(*PRODUCT, "run", cwd=project), megabytes(project)
        client = hits.filter(pl.col("ids").struct["email"].is_null())["client_id"][0]
        figures.append((run, size, timed(*PRODUCT, "forget", "--client", client, "--yes", cwd=project)))
    (one, one_size, one_forget), (many, size, forget) = figures
    yield (
        f"100,000 hits in {count:,} files",
        f"{many}; a store of {size:.1f} MB",
        f"one file: {one}; {one_size:.1f} MB",
        f"{many.seconds / one.seconds:.2f}x the time, {size / one_size:.2f}x the store",
    )
    yield (
        "`forget` there",
        forget,
        f"one file: {one_forget}",
        f"{forget.seconds / one_forget.seconds:.2f}x the time",
    )

    for number in range(1, ROUNDS + 1):
        shutil.rmtree(project / "inbox")
        (project / "inbox").mkdir()
        if number < ROUNDS:
            write_files(pl.read_parquet(days[number]), project / "inbox", count, number * count)
            timed(*PRODUCT, "run", cwd=project)
    title = f"after {count * ROUNDS:,} files have come and gone"
    for word in ("run", "status"):
        yield (
            f"an idle `{word}` {title}",
            median([timed(*PRODUCT, word, cwd=project) for _ in range(5)]),
            "",
            "",
        )
    timed(PRODUCT[0], "-c", TICK, cwd=project)
    yield f"a tick {title}", (project / "tick").read_text(), "", ""
    shutil.rmtree(project)

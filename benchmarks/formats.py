"""The cases of compare.py for each format of exports.py, and for files that are sparse or unclean."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import yaml

from benchmarks.exports import EXPORTS, export
from benchmarks.peer_readers import READERS
from benchmarks.projects import REPEATS, Bench, Row, peer, require_agreement, run
from benchmarks.timing import Timing, median


def project_for(bench: Bench, name: str) -> Path:
    """An empty project whose source has this format."""
    project = bench.project(name, [])
    settings = yaml.safe_load((project / "usage.yaml").read_text())
    source = {"format": EXPORTS[name].format, "columns": EXPORTS[name].columns}
    (project / "usage.yaml").write_text(yaml.safe_dump(settings | {"source": source}))
    return project


def deliver_as(project: Path, name: str, files: list[Path]) -> None:
    """Writes the files in this format, two at a time, in processes that take their memory with them."""
    outs = [project / "inbox" / f"{file.stem}.{name}" for file in files]
    with ProcessPoolExecutor(2, get_context("spawn")) as processes:
        list(processes.map(partial(export, name), files, outs))


def month(name: str, bench: Bench) -> Iterator[Row]:
    def row(work: str, theirs: Timing, ours: Timing) -> Row:
        return (
            f"{work} from {name}",
            ours,
            f"peer: {theirs}",
            f"{theirs.seconds / ours.seconds:.2f}x its speed",
        )

    files, project = bench.hits(30 + REPEATS, 1_000_000), project_for(bench, name)
    deliver_as(project, name, files[: bench.days])
    yield row(f"{bench.days} days of 1M hits", peer(project, name), run(project))
    turns = []
    for file in files[bench.days :][:REPEATS]:
        deliver_as(project, name, [file])
        turns.append((peer(project, name), run(project)))
    yield row("one more day", *(median(list(each)) for each in zip(*turns, strict=True)))
    require_agreement(project, name)
    shutil.rmtree(project)


def against(usual: str, others: tuple[str, ...], bench: Bench) -> Iterator[Row]:
    """Three days of each of the other exports, against those of the usual one."""
    files, timings = bench.hits(30 + REPEATS, 1_000_000)[: min(bench.days, 3)], []
    for name in (usual, *others):
        project = project_for(bench, name)
        deliver_as(project, name, files)
        timings.append(run(project))
        shutil.rmtree(project)
    base, *timings = timings
    for name, ours in zip(others, timings, strict=True):
        ratios = f"{ours.seconds / base.seconds:.2f}x the time, {ours.peak_gb / base.peak_gb:.2f}x the memory"
        yield f"{len(files)} days of 1M hits, {name}", ours, f"{usual}: {base}", ratios


CASES = {name: partial(month, name) for name in READERS} | {
    "sparse": partial(against, "10-of-10", ("10-of-1000",)),
    "unclean": partial(against, "ndjson", ("bad-lines", "mixed-key")),
}

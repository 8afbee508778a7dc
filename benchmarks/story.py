"""The case `story` of compare.py: `init` and `run` on the sample's story, as each maker exports it.

The peer has no part in it. It takes one file for each day of hits, and these are by day of arrival, with late
hits. It also knows no aliases, passive hits, repeated orders or currencies, so its tables would be others.
"""

import shutil
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import polars as pl

from benchmarks.projects import FIRST_DAY, HERE, Bench, Row, run
from benchmarks.timing import PRODUCT, timed
from usage_platform.sample import tell_story, write_export
from usage_platform.sample.exports import WRITERS

DAYS, SIZE = 14, 20


def story(bench: Bench) -> Iterator[Row]:
    projects, days = bench.folder / "projects" / "story", min(bench.days, DAYS)
    shutil.rmtree(projects, ignore_errors=True)
    # In a process that takes its memory with it.
    timed(sys.executable, "-m", "benchmarks.story", projects, days, SIZE * bench.scale, cwd=HERE.parent)
    for name in WRITERS:
        project = projects / name
        megabytes = sum(file.stat().st_size for file in (project / "inbox").iterdir()) / 1e6
        init, ran = timed(*PRODUCT, "init", cwd=project), run(project)
        hits = pl.scan_parquet(project / "warehouse/hits/*/*.parquet").select(pl.len()).collect().item()
        work = f"{days} days of the story from {name}: {hits:,} hits, {megabytes:,.0f} MB"
        yield work, ran, f"`init`: {init}", f"{hits / ran.seconds:,.0f} hits a second"
        shutil.rmtree(project)


def write_exports(projects: Path, days: int, size: float) -> None:
    told = tell_story(FIRST_DAY + timedelta(days - 1), days, size=size)
    for name in WRITERS:
        write_export(told, name, projects / name / "inbox")


if __name__ == "__main__":
    write_exports(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))

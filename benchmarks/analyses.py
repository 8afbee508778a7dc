"""Times each analysis as a whole command, beside ClickHouse and DuckDB on the same Parquet files.

    python -m benchmarks.analyses speed PROJECT    # built from 30 days of make_hits.py's data
    python -m benchmarks.analyses memory           # builds 30 and 300 days of its own

`speed` needs the extra `bench`. It fails if an answer differs from a peer's. Both fail if a target is missed.
"""

import argparse
import compileall
import itertools
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.projects import HERE, Bench, run
from benchmarks.timing import PRODUCT, Timing, median, timed

PEERS = {"clickhouse": "ClickHouse", "duckdb": "DuckDB"}
MOST_GB = 2


@dataclass(frozen=True)
class Question:
    command: str
    # The peers' query, the columns that name a row of its result, and the figures that must agree.
    query: str
    keys: str
    figures: str
    # The least speed, as a multiple of the faster peer's.
    target: float = 1
    # The parts of the query that an internal table could serve instead.
    internal: str = ""


QUESTIONS = [
    Question("funnel pageview click purchase", "funnel", "step", "users", 2, "+links+client_hits"),
    Question(
        "funnel pageview click purchase --level client", "client_funnel", "step", "users", 2, "+client_hits"
    ),
    Question(
        "revenue --cohorts week --unit week",
        "revenue",
        "cohort period",
        "total payers revenue",
        internal="+links",
    ),
    Question(
        "attribution purchase",
        "attribution",
        "channel_group",
        "conversions revenue",
        internal="+links+client_hits",
    ),
    Question(
        "experiment --exposure scroll --branch normalized_channel --metric purchase revenue --window 7d",
        "experiment",
        "branch",
        "total purchase revenue",
        internal="+links",
    ),
    Question("pages", "pages", "path", "views users entrances exits median_seconds"),
    Question("retention --by os", "retention", "os period", "total retained"),
    Question("active-users", "active_users", "submission_date", "dau wau mau"),
]
# Other ways through the code, which have no peer.
VARIANTS = [
    "funnel \"page.url.raw LIKE '%/c/1/%'\" click purchase",
    "funnel pageview click purchase --window session",
    "funnel pageview click purchase --by first_channel_group,os",
    "attribution purchase --model last",
    "attribution purchase --model linear",
    "retention --level profile --by country",
    "retention --anchor baseline --compare normalized_channel",
    "active-users --by country --usage visited_5_uri --level profile",
    "report",
]


def product(command: str, project: Path, folder: Path) -> Timing:
    output = "report.html" if command == "report" else "ours.csv"
    # Overwriting a file waits for the disk.
    (folder / output).unlink(missing_ok=True)
    return timed(
        *PRODUCT, *shlex.split(command), "--config", project / "usage.yaml", "-o", output, cwd=folder
    )


def peer(engine: str, query: str, project: Path, folder: Path, *database: str) -> Timing:
    script = HERE / "queries" / "run.py"
    (folder / f"{engine}.csv").unlink(missing_ok=True)
    return timed(
        sys.executable, script, engine, query, project / "warehouse", f"{engine}.csv", *database, cwd=folder
    )


def require_agreement(question: Question, folder: Path, engine: str) -> None:
    ours, keys = pl.read_csv(folder / "ours.csv"), question.keys.split()
    if "metric" in ours.columns:
        ours = ours.pivot("metric", index=["branch", "total"], values="mean")
    # Retention keeps its warm-up cohorts apart.
    ours, theirs = (
        each.group_by(keys).agg(pl.col(question.figures.split()).sum().cast(pl.Float64)).sort(keys)
        for each in (ours, pl.read_csv(folder / f"{engine}.csv"))
    )
    assert ours.height
    assert_frame_equal(ours, theirs, rel_tol=1e-9)


def typical(timings: list[Timing]) -> Timing:
    """The median time, and the highest peak."""
    return Timing(median(timings).seconds, max(each.peak_gb for each in timings))


def speed(project: Path, folder: Path, only: str, repeat: int) -> Iterator[tuple[str, bool]]:
    """The lines of a table, and whether each meets its targets."""
    yield f"| Command | usage-platform | {' | '.join(PEERS.values())} | Speed | Target |\n{'|---' * 6}|", True
    for question in (each for each in QUESTIONS if only in each.command):
        labels = {question.query: f"`{question.command}`"}
        labels.setdefault(
            question.query + question.internal, "the same, if the peers read the internal tables"
        )
        timings: defaultdict[str, list[Timing]] = defaultdict(list)
        # In turn, so that a busy machine slows all alike.
        for _ in range(repeat):
            timings["ours"].append(product(question.command, project, folder))
            for query, engine in itertools.product(labels, PEERS):
                timings[query + engine].append(peer(engine, query, project, folder))
                require_agreement(question, folder, engine)
        ours = typical(timings["ours"])
        for query, label in labels.items():
            theirs = [typical(timings[query + engine]) for engine in PEERS]
            ratio = min(each.seconds for each in theirs) / ours.seconds
            cells = [label, ours, *theirs, f"{ratio:.2f}x", f"{question.target}x"]
            yield f"| {' | '.join(map(str, cells))} |", ratio >= question.target and ours.peak_gb <= MOST_GB
        if question.query == "funnel":
            making = peer("clickhouse", "sort", project, folder, "sorted")
            asked = typical(
                [peer("clickhouse", "sorted_funnel", project, folder, "sorted") for _ in range(repeat)]
            )
            require_agreement(question, folder, "clickhouse")
            label = f"the same on ClickHouse's own sorted table, made in {making.seconds:.0f} s"
            yield f"| {label} | {ours} | {asked} | | {asked.seconds / ours.seconds:.2f}x | |", True
    for command in (each for each in VARIANTS if only in each):
        ours = product(command, project, folder)
        yield f"| `{command}` | {ours} | | | | |", ours.peak_gb <= MOST_GB


def memory(bench: Bench, folder: Path, only: str) -> Iterator[tuple[str, bool]]:
    """In the `app` shape most users stay, so the hits grow faster than the users do."""
    files, projects = bench.hits(300, 100_000, "app"), []
    for days in (30, 300):
        projects.append(project := bench.folder / "projects" / f"analyses-{days}")
        if not project.exists():
            bench.project(project.name, files[:days])
        run(project)
    yield "| Command | 30 days | 300 days | Memory |\n|---|---|---|---|", True
    for command in (each.command for each in QUESTIONS if only in each.command):
        short, long = (product(command, project, folder).peak_gb for project in projects)
        yield f"| `{command}` | {short:.2f} GB | {long:.2f} GB | {long / short:.2f}x |", long <= MOST_GB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["speed", "memory"])
    parser.add_argument("project", type=Path, nargs="?", default=Path(".bench/projects/web"))
    parser.add_argument("--folder", type=Path, default=Path(".bench"), help="where `memory` builds")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--only", default="", help="time only the commands that hold this text")
    arguments, missed = parser.parse_args(), 0
    # As in an installed copy, even where Python is told to write no bytecode.
    compileall.compile_dir(HERE.parent / "usage_platform", quiet=1)
    with TemporaryDirectory() as scratch:
        if arguments.case == "speed":
            lines = speed(arguments.project.resolve(), Path(scratch), arguments.only, arguments.repeat)
        else:
            lines = memory(Bench(arguments.folder, scale=1), Path(scratch), arguments.only)
        for line, is_met in lines:
            print(line, flush=True)
            missed += not is_met
    if missed:
        sys.exit(f"Rows that miss a target: {missed}")


if __name__ == "__main__":
    main()

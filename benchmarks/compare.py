"""Times whole commands of the product, and of the DuckDB peer, in turn. Prints a Markdown table.

python -m benchmarks.compare [CASE...] [--folder .bench] [--scale 0.01] [--days 4]

Generated hits are kept in the folder for the next time; all cases need about 20 GB there.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from benchmarks import corrections, formats
from benchmarks.projects import FIRST_DAY, HERE, REPEATS, Bench, Row, deliver, peer, require_agreement, run
from benchmarks.small_files import small_files
from benchmarks.story import story
from benchmarks.timing import PRODUCT, Timing, median, timed


def day_by_day(projects: dict[Path, list[Path]], *commands) -> list[Timing]:
    """Gives each project its next files one at a time: the median for each project and command."""
    timings: dict[tuple, list[Timing]] = {}
    for number in range(REPEATS):
        for project, files in projects.items():
            deliver(project, files[number : number + 1])
            for command in commands:
                timings.setdefault((project, command), []).append(command(project))
    return [median(each) for each in timings.values()]


def month(bench: Bench, shape: str) -> Iterator[Row]:
    files = bench.hits(30 + REPEATS, 1_000_000, shape)
    project = bench.project(shape, files[: bench.days])
    theirs, ours = peer(project), run(project)
    yield (
        f"{bench.days} days of 1M `{shape}` hits",
        ours,
        f"peer: {theirs}",
        f"{theirs.seconds / ours.seconds:.2f}x its speed",
    )
    theirs, ours = day_by_day({project: files[bench.days :]}, peer, run)
    yield (
        f"one more `{shape}` day",
        ours,
        f"peer: {theirs}",
        f"{theirs.seconds / ours.seconds:.2f}x its speed",
    )
    require_agreement(project)
    shutil.rmtree(project / "peer")


def year(bench: Bench) -> Iterator[Row]:
    project = bench.project("year", bench.hits(365, 2000))
    theirs, ours = peer(project), run(project)
    yield "365 days of 2,000 hits", ours, f"peer: {theirs}", f"{ours.seconds / theirs.seconds:.2f}x its time"
    require_agreement(project)
    for word in ("--help", "status", "run"):
        timing = median([timed(*PRODUCT, word, cwd=project) for _ in range(5)])
        yield f"`{word}` on that store{', with nothing to do' if word == 'run' else ''}", timing, "", ""


def history(bench: Bench) -> Iterator[Row]:
    # Both go on with the same weekdays, since Sundays cost more.
    files = bench.hits(371 + REPEATS, 100_000)
    projects = {bench.project(f"after-{days}", files[:days]): files[days:] for days in (35, 371)}
    for project in projects:
        run(project)
    short, long = day_by_day(projects, run)
    ratios = f"{long.seconds / short.seconds:.2f}x the time, {long.peak_gb / short.peak_gb:.2f}x the memory"
    yield "one more day after 371 days of 100,000 hits", long, f"after 35: {short}", ratios
    for project in projects:
        shutil.rmtree(project)


def one_day(bench: Bench, files: list[Path]) -> Timing:
    project = bench.project("day", [])
    for number, file in enumerate(files):
        os.link(file, project / "inbox" / f"{number}.parquet")
    timing = run(project)
    shutil.rmtree(project)
    return timing


def big_days(bench: Bench) -> Iterator[Row]:
    def files(count: int) -> list[Path]:
        # Each seed has clients of its own, and one file at a time fits the generator's memory.
        return [bench.hits(1, 5_000_000, seed=seed)[0] for seed in range(1, count + 1)]

    small, large = one_day(bench, bench.hits(1, 1_000_000)), one_day(bench, files(2))
    yield "a day of 10M hits", large, f"1M: {small}", f"{large.seconds / small.seconds:.1f}x the time"
    yield "a day of 50M hits, in shards", one_day(bench, files(10)), "", ""


def skewed(bench: Bench) -> Iterator[Row]:
    def bent(kind: str, ordinary: Path) -> Path:
        file = ordinary.parent / kind / ordinary.name
        if not file.exists():
            timed(sys.executable, HERE / "skew.py", kind, ordinary, file)
        return file

    def rows(title: str, file: Path, others: dict[str, Path]) -> Iterator[Row]:
        turns = [[one_day(bench, [each]) for each in (file, *others.values())] for _ in range(REPEATS)]
        ours, *usuals = (median(list(timings)) for timings in zip(*turns, strict=True))
        for name, usual in zip(others, usuals, strict=True):
            yield title, ours, f"{name}: {usual}", f"{ours.seconds / usual.seconds:.2f}x the time"

    [five], [two] = bench.hits(1, 5_000_000), bench.hits(1, 2_000_000)
    yield from rows("one client with 5M hits", bent("one_client", five), {"5M ordinary hits": five})
    others = {"the same clients unlinked": bent("unchained", two), "2M ordinary hits": two}
    yield from rows("a chain of 1M clients, 2M hits", bent("chain", two), others)


def backfill(bench: Bench) -> Iterator[Row]:
    from benchmarks.ui_backfill import time_backfill

    files = bench.hits(30 + REPEATS, 1_000_000, "app")[:30]
    cli = run(bench.project("backfill", files))
    project = bench.project("backfill", [])
    seconds = time_backfill(project, lambda: deliver(project, files), FIRST_DAY, FIRST_DAY + timedelta(29))
    shutil.rmtree(project)
    yield (
        "30 `app` days backfilled from the UI",
        f"{seconds:.1f} s",
        f"`run`: {cli}",
        f"{seconds / cli.seconds:.2f}x the time",
    )


CASES = {
    "web": lambda bench: month(bench, "web"),
    "app": lambda bench: month(bench, "app"),
    **formats.CASES,
    "year": year,
    "history": history,
    "big": big_days,
    "skew": skewed,
    "ui": backfill,
    "story": story,
    "files": small_files,
    "late": corrections.one_visitor,
    "age": corrections.by_age,
    "stragglers": corrections.stragglers,
    "upload": corrections.upload,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--folder", type=Path, default=Path(".bench"))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the hits per day, for a trial")
    parser.add_argument(
        "--days", type=int, default=30, help="shortens the months of `web`, `app` and the formats"
    )
    args = parser.parse_args()
    if unknown := set(args.cases) - CASES.keys():
        parser.error(f"no case {', '.join(unknown)}; there are {', '.join(CASES)}")
    bench = Bench(args.folder, args.scale, args.days)
    print("| Work | usage-platform | Against | Ratio |\n|---|---|---|---|")
    for case in args.cases or CASES:
        for row in CASES[case](bench):
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()

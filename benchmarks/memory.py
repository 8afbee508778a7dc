"""Shows that the memory of `run` follows a day's hits and not the number of days, in each format.

python -m benchmarks.memory [FORMAT...] [--days 30] [--scale 1]

Exits with 1 if a run takes over 3 GB, or its last day over 1.2 times what its tenth did.
"""

import argparse
import shutil
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.exports import EXPORTS
from benchmarks.formats import deliver_as, project_for
from benchmarks.projects import REPEATS, Bench, run

MOST_GB, MOST_GROWTH, COMPARED_DAY = 3, 1.2, 10


def watch(project: Path, peaks: dict[int, float], done: threading.Event) -> None:
    """Notes the command's highest resident size by the number of days whose hits it has staged."""
    staged = 0
    while not done.wait(0.02):
        with suppress(psutil.Error, OSError):
            staged = max(staged, len(list(project.glob("warehouse/staging/*/hits/*"))))
            for child in psutil.Process().children(recursive=True):
                peaks[staged] = max(peaks[staged], child.memory_info().rss / 1e9)


def measure(bench: Bench, name: str, days: int) -> bool:
    project = project_for(bench, name)
    deliver_as(project, name, bench.hits(30 + REPEATS, 1_000_000)[:days])
    peaks, done = defaultdict(float), threading.Event()
    watcher = threading.Thread(target=watch, args=(project, peaks, done), daemon=True)
    watcher.start()
    timing = run(project)
    done.set()
    watcher.join()
    shutil.rmtree(project)
    # A day is computed before its hits are staged, and finished after.
    early, last = (max(peaks[day - 1], peaks[day]) for day in (min(COMPARED_DAY, days // 2), days))
    print(
        f"| {name} | {days} | {timing} | {early:.2f} GB | {last:.2f} GB | {last / early:.2f}x |", flush=True
    )
    return timing.peak_gb <= MOST_GB and last <= early * MOST_GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=f"any of: {', '.join(EXPORTS)}")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--folder", type=Path, default=Path(".bench"))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the hits per day, for a trial")
    args = parser.parse_args()
    bench = Bench(args.folder, args.scale)
    print("| Format | Days | Whole run | Tenth day | Last day | Ratio |\n|---|--:|---|--:|--:|--:|")
    results = [measure(bench, name, args.days) for name in args.formats or ("ndjson", "csv")]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

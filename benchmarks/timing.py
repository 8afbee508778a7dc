"""Times whole commands."""

import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PRODUCT = [sys.executable, "-m", "usage_platform"]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.{2 if self.seconds < 2 else 1}f} s, {self.peak_gb:.2f} GB"


def timed(*command: object, cwd: Path | None = None) -> Timing:
    """Wall time and peak resident memory. Stops the benchmark if the command fails."""
    # Writing back what came before is no part of this command.
    os.sync()
    # A process counts its parent's memory as its own peak, so a small one stands in between.
    done = subprocess.run(
        [sys.executable, __file__, *map(str, command)], cwd=cwd, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return Timing(*map(float, done.stdout.split()))


def median(timings: list[Timing]) -> Timing:
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


if __name__ == "__main__":
    start = time.perf_counter()
    code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(time.perf_counter() - start, peak / 1e9)
    sys.exit(code)

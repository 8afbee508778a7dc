"""Generated hits, and projects that are built from them."""

import os
import shutil
import sys
from datetime import date
from pathlib import Path

from benchmarks.timing import PRODUCT, Timing, timed

HERE = Path(__file__).parent
FIRST_DAY = date(2025, 9, 1)
REPEATS = 3
Row = tuple[str, object, object, str]


class Bench:
    def __init__(self, folder: Path, scale: float, days: int = 30) -> None:
        self.folder, self.scale, self.days = folder.resolve(), scale, days

    def hits(self, days: int, per_day: int, shape: str = "web", seed: int = 1) -> list[Path]:
        per_day = max(round(per_day * self.scale), 200)
        out = self.folder / "hits" / f"{shape}-{days}x{per_day}-{seed}"
        if not (out / ".done").exists():
            options = ["--shape", shape, "--days", days, "--hits-per-day", per_day, "--seed", seed]
            timed(sys.executable, HERE / "make_hits.py", out, *options, "--first-day", FIRST_DAY)
            (out / ".done").touch()
        return sorted(out.glob("hits-*.parquet"))

    def project(self, name: str, files: list[Path]) -> Path:
        project = self.folder / "projects" / name
        shutil.rmtree(project, ignore_errors=True)
        (project / "inbox").mkdir(parents=True)
        shutil.copy(HERE / "task.yaml", project / "usage.yaml")
        deliver(project, files)
        return project


def deliver(project: Path, files: list[Path]) -> None:
    for file in files:
        os.link(file, project / "inbox" / file.name)


def peer(project: Path, form: str = "parquet") -> Timing:
    return timed(
        sys.executable, "-m", "benchmarks.peer", project / "inbox", project / "peer", form, cwd=HERE.parent
    )


def require_agreement(project: Path, form: str = "parquet") -> None:
    folders = project / "peer", project / "warehouse"
    timed(sys.executable, "-m", "benchmarks.agreement", *folders, form, cwd=HERE.parent)


def run(project: Path) -> Timing:
    return timed(*PRODUCT, "run", cwd=project)

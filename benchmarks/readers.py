"""Times each reader by itself, from a file to the day's raw hits, and prints a Markdown table.

python -m benchmarks.readers [FORMAT...]          # CPU seconds for a million hits
python -m benchmarks.readers csv --gigabytes 10   # peak memory of one large file of many days
"""

import argparse
import shutil
import sys
import time
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.exports import EXPORTS
from benchmarks.peer_readers import READERS
from benchmarks.projects import HERE, Bench
from benchmarks.timing import timed
from usage_platform.config.source import Source
from usage_platform.pipeline.raw import read_day
from usage_platform.sources import Split, split_file
from usage_platform.store.pieces import Piece

MIXED_DAYS = 60


def take_in(name: str, file: Path) -> Split:
    source = Source(format=EXPORTS[name].format, columns=EXPORTS[name].columns)
    return split_file(file, source, "UTC", file.with_name("parts"), name=name)


def time_reader(name: str, hits: pl.DataFrame, scratch: Path) -> None:
    EXPORTS[name].write(hits, file := scratch / "delivery")
    start = time.process_time()
    split = take_in(name, file)
    archived, day = time.process_time(), min(split.rows)
    part = scratch / "parts" / f"{day}.parquet"
    piece = Piece(name, name, name, str(part), split.reading, 0, split.rows[day], False)
    read_day([piece], date.fromisoformat(day), b"")
    seconds, millions = (archived - start, time.process_time() - archived), hits.height / 1e6
    sizes = (f"{each.stat().st_size / 1e6 / millions:,.0f}" for each in (file, part))
    print("|", " | ".join([name, *(f"{each / millions:.1f}" for each in seconds), *sizes]), "|", flush=True)
    shutil.rmtree(part.parent)


def measure_memory(name: str, hits: pl.DataFrame, gigabytes: float, scratch: Path) -> None:
    """Takes in a file in which every stretch has rows of 60 days: the hardest order for memory."""
    shift = pl.duration(days=pl.int_range(pl.len()) % MIXED_DAYS)
    EXPORTS[name].write(hits.with_columns(pl.col("tstamp") - shift), scratch / "piece")
    piece = (scratch / "piece").read_bytes()
    with (scratch / "large").open("wb") as large:
        large.write(piece)
        piece = piece.partition(b"\n")[2] if name == "csv" else piece
        while large.tell() < gigabytes * 1e9:
            large.write(piece)
    timing = timed(sys.executable, "-m", "benchmarks.readers", name, "--take-in", large.name, cwd=HERE.parent)
    print(f"{gigabytes:g} GB of {name}: {timing}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=f"any of: {', '.join(EXPORTS)}")
    parser.add_argument("--rows", type=int, help="by default a million, or 200,000 that a large file repeats")
    parser.add_argument("--gigabytes", type=float, help="measure memory on a text format instead")
    parser.add_argument("--scratch", type=Path, help="needs twice the file's size")
    parser.add_argument("--take-in", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.take_in:
        take_in(args.formats[0], args.take_in)
        return
    with TemporaryDirectory(dir=args.scratch) as folder:
        scratch, rows = Path(folder).resolve(), args.rows or (200_000 if args.gigabytes else 1_000_000)
        hits = pl.read_parquet(Bench(scratch, 1).hits(1, rows)[0])
        if args.gigabytes:
            measure_memory((args.formats or ["csv"])[0], hits, args.gigabytes, scratch)
            return
        print("| Format | Intake, s | Archive to hits, s | File, MB | Archive, MB |\n|---|" + "--:|" * 4)
        for name in args.formats or ("parquet", *READERS):
            time_reader(name, hits, scratch)


if __name__ == "__main__":
    main()

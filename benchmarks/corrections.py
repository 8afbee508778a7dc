"""The cases of `benchmarks.compare` that time late hits, a re-sent row and `forget`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import polars as pl

from benchmarks.projects import FIRST_DAY, REPEATS, Bench, Row, deliver, run
from benchmarks.timing import PRODUCT, Timing, median, timed


def built(bench: Bench, name: str, files: list[Path]) -> Path:
    project = bench.project(name, files)
    run(project)
    return project


def send(project: Path, name: str, hits: pl.DataFrame) -> None:
    hits.write_parquet(project / "inbox" / f"{name}.parquet")


def forget(project: Path, client: str) -> Timing:
    return timed(*PRODUCT, "forget", "--client", client, "--yes", cwd=project)


def against(title: str, timings: list[Timing], other: str, others: list[Timing]) -> Row:
    ours, theirs = median(timings), median(others)
    return title, ours, f"{other}: {theirs}", f"{ours.seconds / theirs.seconds:.2f}x the time"


def visitors(files: list[Path], day: int, count: int) -> list[pl.DataFrame]:
    """The first hit of each of some ordinary clients that come on that day and no other."""
    hits = pl.read_parquet(files[day])
    is_ordinary = (
        pl.col("user_agent").struct["os"].is_in(["Windows", "iOS"])
        & (pl.col("ip_address").struct["raw"] != "127.0.0.1")
        & pl.col("ids").struct["email"].is_null()
        & pl.col("tstamp").dt.hour().is_between(1, 20)
    )
    chosen = hits.filter(is_ordinary.all().over("client_id")).unique("client_id", maintain_order=True)
    others = pl.scan_parquet([file for file in files if file != files[day]]).select("client_id")
    back = others.filter(pl.col("client_id").is_in(chosen["client_id"].head(2000).implode())).collect()
    return list(chosen.head(2000).join(back, on="client_id", how="anti").head(count).iter_slices(1))


def a_minute_later(hits: pl.DataFrame) -> pl.DataFrame:
    return hits.with_columns(pl.col("tstamp") + pl.duration(minutes=1), pl.col("hit_id") + "-late")


def late_hit_and_forget(project: Path, hit: pl.DataFrame) -> tuple[Timing, Timing]:
    client = hit["client_id"].item()
    send(project, f"late-{hit['hit_id'].item()}", a_minute_later(hit))
    return run(project), forget(project, client)


def table_files(project: Path) -> set[tuple[str, int]]:
    """Each file's table, and its inode, which a rewrite changes."""
    files = (project / "warehouse").glob("*/????-??-??/*.parquet")
    return {(file.parts[-3], file.stat().st_ino) for file in files}


def one_visitor(bench: Bench) -> Iterator[Row]:
    files = bench.hits(30 + REPEATS, 1_000_000)
    project = built(bench, "late", files[:30])
    late, forgotten, resent, daily, changed = [], [], [], [], set()
    # These come first, since a store with forgotten people takes files in more slowly.
    for file in files[30:]:
        deliver(project, [file])
        daily.append(run(project))
    chosen = visitors(files, len(files) - 30, 2 * REPEATS)
    for number, hit in enumerate(chosen[:REPEATS]):
        before = table_files(project)
        send(project, f"again-{number}", hit)
        resent.append(run(project))
        changed |= {table for table, _ in table_files(project) - before}
    for hit in chosen[REPEATS:]:
        timings = late_hit_and_forget(project, hit)
        late.append(timings[0])
        forgotten.append(timings[1])
    yield against("a late hit of a one-day visitor 29 days back, 1M hits a day", late, "a daily run", daily)
    yield against("`forget` of that visitor", forgotten, "a daily run", daily)
    title = f"a re-sent row 29 days back, which rewrites `{'`, `'.join(sorted(changed))}`"
    yield against(title, resent, "a daily run", daily)
    shutil.rmtree(project)


def by_age(bench: Bench) -> Iterator[Row]:
    files = bench.hits(371 + REPEATS, 100_000)[:362]
    project = built(bench, "age", files)
    chosen = {age: visitors(files, len(files) - 1 - age, REPEATS) for age in (30, 360)}
    turns = [
        [late_hit_and_forget(project, hits[turn]) for hits in chosen.values()] for turn in range(REPEATS)
    ]
    for place, title in enumerate(("a late hit", "`forget` of a one-day visitor")):
        young, old = ([turn[age][place] for turn in turns] for age in range(2))
        yield against(f"{title} 360 days back, 100,000 hits a day", old, "30 days back", young)
    shutil.rmtree(project)


def stragglers(bench: Bench) -> Iterator[Row]:
    files = bench.hits(62, 1_000_000, "app")[:60]
    folder = files[0].parent / "stragglers"
    # 5% of a day's hits come one or two days late, so today brings half of that for each of two days.
    lag = pl.col("hit_id").hash(1) % 40 + 1
    days = {59: (lag > 2, None), 58: (lag > 2, lag == 1), 57: (lag != 2, lag == 2)}
    if not (folder / ".done").exists():
        folder.mkdir(exist_ok=True)
        late = []
        for number, (is_on_time, is_due) in days.items():
            hits = pl.read_parquet(files[number])
            hits.filter(is_on_time).write_parquet(folder / files[number].name)
            late += [] if is_due is None else [hits.filter(is_due)]
        for number in range(20):
            # A device that was offline: a day's hits of a client that is known, at another time of day.
            hits = pl.read_parquet(files[number * 3])
            own = hits.filter(pl.col("client_id") == hits["client_id"][hits.height // 2])
            is_early = pl.col("tstamp").dt.hour() < 12
            shift = pl.duration(hours=pl.when(is_early).then(6).otherwise(-6))
            late.append(own.with_columns(pl.col("tstamp") + shift, pl.col("hit_id") + "-late"))
        pl.concat(late).write_parquet(folder / "late.parquet")
        (folder / ".done").touch()
    *earlier, today = [folder / file.name if number in days else file for number, file in enumerate(files)]
    project = built(bench, "stragglers", earlier)
    deliver(project, [today, folder / "late.parquet"])
    ours = run(project)
    rebuild = timed(*PRODUCT, "redo", FIRST_DAY, cwd=project)
    yield (
        "day 60 of 1M `app` hits, with 5% up to 2 days late and 20 clients up to 59 days late",
        ours,
        f"rebuilding from the oldest: {rebuild}",
        f"{rebuild.seconds / ours.seconds:.2f}x its speed",
    )
    shutil.rmtree(project)


@contextmanager
def counting_uploads() -> Iterator[list[int]]:
    """Yields a list that gains the bytes of each load job: tables, patches and the state alike."""
    from google.cloud import bigquery

    sizes, load = [], bigquery.Client.load_table_from_file

    def counted(client, *arguments, size, **options):
        sizes.append(size)
        return load(client, *arguments, size=size, **options)

    with patch.object(bigquery.Client, "load_table_from_file", counted):
        yield sizes


def upload(bench: Bench) -> Iterator[Row]:
    from tests.stores import emulator
    from usage_platform import runner
    from usage_platform.config import load_config
    from usage_platform.deliveries import forgetting
    from usage_platform.store import open_store
    from usage_platform.store.bigquery.connection import default_client

    if not emulator.is_installed():
        emulator.install()
    files = bench.hits(30, 10_000)
    project, [hit] = bench.project("upload", files), visitors(files, 0, 1)
    with (project / "usage.yaml").open("a") as settings:
        settings.write("  project_id: local\n  dataset_id: bench\n\nstore: {type: bigquery}\n")
    (project / "emulator").mkdir()
    with emulator.running(project / "emulator") as variables, patch.dict(os.environ, variables):
        default_client("local").create_dataset("bench")
        config = load_config(project / "usage.yaml")
        with counting_uploads() as rebuild:
            runner.run(config)
        store = open_store(config)
        with counting_uploads() as ours:
            forgetting.forget(store, forgetting.find_person(store, [hit["client_id"].item()], []), print)
            runner.run(config)
    yield (
        "`forget` of a visitor 29 days back on the BigQuery emulator, 10,000 hits a day",
        f"{sum(ours) / 1e6:.2f} MB uploaded",
        f"building the days: {sum(rebuild) / 1e6:.1f} MB",
        f"{sum(ours) / sum(rebuild):.2%} of the bytes",
    )
    shutil.rmtree(project)

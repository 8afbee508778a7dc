"""Times each reader beside DuckDB copying the same file to Parquet, and prints a Markdown table.

python benchmarks/readers.py                  # every format, small and large
python benchmarks/readers.py --gigabytes 10   # peak memory of one large file of many days
"""

import argparse
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import polars as pl

from usage_platform.config.source import Source
from usage_platform.core.hit import flatten
from usage_platform.sources import split_file, to_hits
from usage_platform.sources.formats.snowplow import TSV_COLUMNS

DAYS = 5
URL, REFERRER, AGENT, ADDRESS = "page.url.raw", "page.referrer.raw", "user_agent.raw", "ip_address.raw"


def make_hits(rows: int, scratch: Path) -> pl.DataFrame:
    script, folder = Path(__file__).with_name("make_hits.py"), scratch / f"hits-{rows}"
    options = ["--days", str(DAYS), "--hits-per-day", str(rows // DAYS)]
    subprocess.run([sys.executable, script, folder, *options], check=True)
    return pl.read_parquet(folder / "*.parquet")


def snowplow(hits: pl.DataFrame) -> pl.DataFrame:
    time = pl.col("tstamp").dt.to_string("%Y-%m-%d %H:%M:%S%.3f")
    event = pl.col("event").replace(
        {"pageview": "page_view", "scroll": "page_ping", "purchase": "transaction"}
    )
    web_page = (
        '{"data":[{"schema":"iglu:com.snowplowanalytics.snowplow/web_page/jsonschema/1-0-0","data":{"id":"'
    )
    filled = {
        **dict.fromkeys(("etl_tstamp", "collector_tstamp", "dvce_created_tstamp", "derived_tstamp"), time),
        **{
            "app_id": "site_id",
            "event": event,
            "event_name": event,
            "event_id": "hit_id",
            "user_id": "ids.email",
        },
        **{
            "user_ipaddress": ADDRESS,
            "domain_userid": "client_id",
            "geo_country": "country",
            "useragent": AGENT,
        },
        **{"page_url": URL, "page_referrer": REFERRER, "tr_total": "revenue"},
        "contexts": web_page + pl.col("hit_id") + '"}}]}',
    }
    return flatten(hits).select(**{name: filled.get(name, pl.lit(None, pl.String)) for name in TSV_COLUMNS})


def ga4(hits: pl.DataFrame) -> pl.DataFrame:
    def param(key: str, text: str | None = None, number: pl.Expr | None = None) -> pl.Expr:
        value = pl.struct(
            string_value=pl.col(text) if text else pl.lit(None, pl.String),
            int_value=pl.lit(None, pl.Int64) if number is None else number.cast(pl.Int64),
        )
        return pl.struct(key=pl.lit(key), value=value)

    return flatten(hits).select(
        event_timestamp=pl.col("tstamp").dt.epoch("us"),
        event_name=pl.col("event").replace("pageview", "page_view"),
        event_params=pl.concat_list(
            param("page_location", URL),
            param("page_referrer", REFERRER),
            param("engagement_time_msec", number=pl.col("active_seconds") * 1000),
            param("ga_session_id", number=pl.col("tstamp").dt.epoch("s") // 1800),
        ),
        user_pseudo_id="client_id",
        user_id="ids.email",
        device=pl.struct(operating_system="user_agent.os"),
        geo=pl.struct("country"),
        ecommerce=pl.struct(purchase_revenue_in_usd="revenue"),
    )


def segment(hits: pl.DataFrame) -> pl.DataFrame:
    return flatten(hits).select(
        type=pl.col("event").replace_strict({"pageview": "page"}, default="track"),
        event="event",
        messageId="hit_id",
        anonymousId="client_id",
        userId="ids.email",
        timestamp=pl.col("tstamp").dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"),
        context=pl.struct(ip=ADDRESS, userAgent=AGENT, page=pl.struct(url=URL, referrer=REFERRER)),
        properties=pl.struct("revenue"),
    )


def access_log(hits: pl.DataFrame) -> pl.DataFrame:
    time = pl.col("tstamp").dt.to_string("%d/%b/%Y:%H:%M:%S %z")
    path = pl.col(URL).str.strip_prefix("https://shop.example.com")
    line = '{} - - [{}] "GET {} HTTP/1.1" 200 5120 "{}" "{}"'
    return flatten(hits).select(pl.format(line, ADDRESS, time, path, pl.col(REFERRER).fill_null("-"), AGENT))


def write_bare(rows: pl.DataFrame, file: Path) -> None:
    rows.write_csv(file, separator="\t", include_header=False, quote_style="never")


# Name -> source.format, how to write the file, and how DuckDB reads it.
CASES: dict[str, tuple[str, Callable[[pl.DataFrame, Path], object], str]] = {
    "native Parquet": ("native", pl.DataFrame.write_parquet, "read_parquet($file)"),
    "native CSV": ("native", lambda hits, file: flatten(hits).write_csv(file), "read_csv($file)"),
    "native NDJSON": ("native", pl.DataFrame.write_ndjson, "read_json($file)"),
    "Snowplow CSV": ("snowplow", lambda hits, file: snowplow(hits).write_csv(file), "read_csv($file)"),
    "Snowplow TSV": (
        "snowplow",
        lambda hits, file: write_bare(snowplow(hits), file),
        "read_csv($file, delim = '\t', quote = '', header = false)",
    ),
    "GA4 NDJSON": ("ga4", lambda hits, file: ga4(hits).write_ndjson(file), "read_json($file)"),
    "GA4 Parquet": ("ga4", lambda hits, file: ga4(hits).write_parquet(file), "read_parquet($file)"),
    "Segment NDJSON": ("segment", lambda hits, file: segment(hits).write_ndjson(file), "read_json($file)"),
    "access log": (
        "access_log",
        lambda hits, file: write_bare(access_log(hits), file),
        "read_csv($file, delim = ' ', header = false)",
    ),
}


def time_case(name: str, hits: pl.DataFrame, scratch: Path, rounds: int, clock: Callable[[], float]) -> float:
    """Prints one row of the table, from the best of some rounds, and returns its ratio."""
    form, write, reader = CASES[name]
    file, parts = scratch / "delivery", scratch / "parts"
    write(hits, file)
    copy = f"COPY (FROM {reader}) TO $copy (FORMAT parquet)"
    timings = []
    for _ in range(rounds):
        shutil.rmtree(parts, ignore_errors=True)
        start = clock()
        duckdb.execute(copy, {"file": str(file), "copy": str(scratch / "copy.parquet")})
        copied = clock()
        split = split_file(file, Source(format=form), "UTC", parts, name=name)
        archived = clock()
        mapped = sum(
            to_hits(pl.read_parquet(part), split.reading, b"")["tstamp"].count() for part in parts.iterdir()
        )
        timings.append((copied - start, archived - copied, clock() - archived))
        if mapped != hits.height:
            sys.exit(f"{name}: {mapped:,} hits from {hits.height:,} rows")
    peer, ours, mapping = map(min, zip(*timings, strict=True))
    speeds = " | ".join(f"{hits.height / seconds:,.0f}" for seconds in (ours, peer))
    print(
        f"| {name} | {hits.height:,} | {speeds} | {peer / ours:.2f} | {hits.height / mapping:,.0f} |",
        flush=True,
    )
    return peer / ours


def measure_memory(name: str, gigabytes: float, scratch: Path) -> None:
    """Takes in a file in which every stretch has rows of 60 days: the hardest order for memory."""
    _, write, _ = CASES[name]
    shift = pl.duration(days=pl.int_range(pl.len()) % (60 // DAYS) * DAYS)
    write(make_hits(200_000, scratch).with_columns(pl.col("tstamp") - shift), scratch / "piece")
    piece = (scratch / "piece").read_bytes()
    with (scratch / "large").open("wb") as large:
        large.write(piece)
        piece = piece.partition(b"\n")[2] if "CSV" in name else piece
        while large.tell() < gigabytes * 1e9:
            large.write(piece)
    start = time.perf_counter()
    subprocess.run([sys.executable, __file__, "--only", name, "--take-in", scratch / "large"], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{gigabytes:g} GB of {name}: {time.perf_counter() - start:.0f} s, at most {peak / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    parser.add_argument("--gigabytes", type=float, help="measure memory on the first text format of --only")
    parser.add_argument("--scratch", type=Path, help="needs twice the file's size")
    parser.add_argument("--take-in", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.take_in:
        source = Source(format=CASES[args.only[0]][0])
        split = split_file(args.take_in, source, "UTC", args.take_in.with_name("parts"), name="large")
        print(f"{sum(split.rows.values()):,} rows in {len(split.rows)} parts")
        return
    with TemporaryDirectory(dir=args.scratch) as folder:
        if args.gigabytes:
            measure_memory(
                next(name for name in args.only if "Parquet" not in name), args.gigabytes, Path(folder)
            )
            return
        print("| Format | Rows | Taken in, rows/s | DuckDB, rows/s | Ratio | Archive to hits, rows/s |")
        print("|---|--:|--:|--:|--:|--:|")
        clock, ratios = time.process_time if args.cpu else time.perf_counter, []
        for rows in args.rows:
            hits = make_hits(rows, Path(folder))
            ratios += [time_case(name, hits, Path(folder), args.rounds, clock) for name in args.only]
    if min(ratios) < 0.5:
        sys.exit("A reader is slower than half of DuckDB.")


if __name__ == "__main__":
    main()

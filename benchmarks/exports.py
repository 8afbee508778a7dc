"""Writes the hits of make_hits.py in each format that is timed.

python -m benchmarks.exports FORMAT HITS.parquet OUT
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from usage_platform.core.hit import flatten
from usage_platform.sources.formats.snowplow import TSV_COLUMNS

URL, REFERRER, AGENT, ADDRESS = "page.url.raw", "page.referrer.raw", "user_agent.raw", "ip_address.raw"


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
        properties=pl.struct("revenue", "active_seconds"),
    )


def access_log(hits: pl.DataFrame) -> pl.DataFrame:
    time = pl.col("tstamp").dt.to_string("%d/%b/%Y:%H:%M:%S %z")
    path = pl.col(URL).str.strip_prefix("https://shop.example.com/")
    line = '{} - {} [{}] "GET /{} HTTP/1.1" 200 5120 "{}" "{}"'
    user, referrer = (pl.col(name).fill_null("-") for name in ("ids.email", REFERRER))
    return flatten(hits).select(pl.format(line, ADDRESS, user, time, path, referrer, AGENT))


def write_bare(rows: pl.DataFrame, file: Path) -> None:
    rows.write_csv(file, separator="\t", include_header=False, quote_style="never")


def write_gzipped(hits: pl.DataFrame, file: Path) -> None:
    # Twice as quick to write as gzip's usual level, and as quick to read.
    file.write_bytes(pa.Codec("gzip", compression_level=3).compress(hits.write_ndjson().encode()))


def lines(hits: pl.DataFrame) -> pl.Series:
    return hits.to_struct().struct.json_encode()


def with_properties(hits: pl.DataFrame, keys: int) -> pl.DataFrame:
    """Lines of JSON that each have 10 of so many properties."""
    random, members = np.random.default_rng(1), []
    for tenth in range(10):
        key, value = (pl.Series(random.integers(0, each, hits.height)) for each in (keys // 10, 50))
        members.append(pl.format('"property_{}":"value {}"', key * 10 + tenth, value))
    return pl.select(
        pl.format('{},"properties":{{{}}}}}', lines(hits).str.head(-1), pl.concat_str(members, separator=","))
    )


def with_bad_lines(hits: pl.DataFrame) -> pl.DataFrame:
    """One line in a hundred is cut off."""
    whole = lines(hits)
    return pl.select(
        pl.when(pl.int_range(hits.height) % 100 == 50).then(whole.str.head(300)).otherwise(whole)
    )


def with_mixed_key(hits: pl.DataFrame) -> pl.DataFrame:
    """`normalized_channel` is an object in the lines of clicks."""
    whole = lines(hits)
    nested = whole.str.replace(r'("normalized_channel":)("\w+")', '${1}{"name":${2}}')
    return nested.zip_with(hits["event"] == "click", whole).to_frame()


@dataclass(frozen=True)
class Export:
    format: str
    write: Callable[[pl.DataFrame, Path], object]
    # `source.columns`, for the fields of task.yaml that the format has under another name.
    columns: dict[str, str] = field(default_factory=dict)


def _bare(make: Callable[[pl.DataFrame], pl.DataFrame]) -> Callable[[pl.DataFrame, Path], object]:
    return lambda hits, file: write_bare(make(hits), file)


_GA4 = {"ids.email": "user_id"}
EXPORTS = {
    "parquet": Export("native", pl.DataFrame.write_parquet),
    "ndjson": Export("native", pl.DataFrame.write_ndjson),
    "gzip": Export("native", write_gzipped),
    "csv": Export("native", lambda hits, file: flatten(hits).write_csv(file)),
    "segment": Export(
        "segment",
        lambda hits, file: segment(hits).write_ndjson(file),
        {"ids.email": "userId", "active_seconds": "properties.active_seconds"},
    ),
    "ga4": Export("ga4", lambda hits, file: ga4(hits).write_ndjson(file), _GA4),
    "ga4-parquet": Export("ga4", lambda hits, file: ga4(hits).write_parquet(file), _GA4),
    "snowplow": Export("snowplow", _bare(snowplow), {"ids.email": "user_id"}),
    "log": Export("access_log", _bare(access_log), {"ids.email": "user"}),
    "10-of-10": Export("native", _bare(lambda hits: with_properties(hits, 10))),
    "10-of-1000": Export("native", _bare(lambda hits: with_properties(hits, 1000))),
    "bad-lines": Export("native", _bare(with_bad_lines)),
    "mixed-key": Export("native", _bare(with_mixed_key)),
}


def export(name: str, hits: Path, out: Path) -> None:
    EXPORTS[name].write(pl.read_parquet(hits), out)


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))

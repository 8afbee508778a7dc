"""Works out a source's settings from the first rows of its files, for `init`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

from usage_platform.config.source import Source
from usage_platform.core.hit import FIELDS
from usage_platform.sources import containers, limits
from usage_platform.sources.columns import Columns, key
from usage_platform.sources.formats import FORMATS
from usage_platform.sources.hits import explain, to_hits
from usage_platform.sources.limits import Refusal
from usage_platform.sources.survey import Survey, recognise
from usage_platform.sources.values.times import read_times

_SAMPLE_ROWS = 5_000
_DATE_ALONE = r"^([0-9]{8}|[0-9]+[-/.][0-9A-Za-z]+[-/.][0-9]+)$"
_TIME_OF_DAY = r"^[0-9]{1,2}:[0-9]{2}"
_LOGINS = "user_id login_id account_id customer_id member_id uid username user"
# Other names for our fields, the likeliest first. A bare `price` or `duration` may mean anything.
_SYNONYMS = {
    "tstamp": "timestamp event_time event_timestamp datetime occurred_at time ts created_at server_time date",
    "client_id": (
        "anonymous_id visitor_id device_id cookie_id distinct_id installation_id install_id cid uuid visitor "
        f"cookie client {_LOGINS}"
    ),
    "hit_id": "event_id message_id insert_id",
    "site_id": "site app_id",
    "event": "event_name event_type action",
    "page.url.raw": "url page_location page_path path uri href page",
    "page.referrer.raw": "referrer referer referrer_url http_referer",
    "user_agent.raw": "ua http_user_agent agent",
    "user_agent.os": "os os_name operating_system",
    "user_agent.browser": "browser browser_name",
    "user_agent.device": "device_type device_category",
    "user_agent.is_crawler": "is_crawler is_bot bot",
    "ip_address.raw": "ip client_ip remote_addr",
    "country": "country_code geo_country",
    "active_seconds": "engaged_seconds engagement_seconds",
    "revenue": "purchase_revenue order_total",
    "profile_creation_date": "install_date installed_at",
    "ids.user_id": _LOGINS,
    "ids.email": "email mail user_email email_address",
}


@dataclass(frozen=True)
class Proposal:
    source: Source
    hits: pl.DataFrame  # of the sample's good rows
    rejected: pl.DataFrame  # `explain` of the others
    problem: str | None  # what `run` would stop at


def sample(file: Path, encoding: str, scratch: Path) -> pl.DataFrame:
    """A file's first rows, as they would be archived."""
    opened = containers.open_file(file, scratch, encoding, _is_header)
    rows = next((batch for batch in opened.batches() if batch.height), None)
    if rows is None:
        return pl.DataFrame(schema=dict.fromkeys(opened.names or (), pl.String))
    rows = rows.head(_SAMPLE_ROWS)
    # Parsing holds the rows to the limits, here where the file's name is known.
    limits.check_columns(len(Columns(rows).names))
    return rows


def format_of(rows: pl.DataFrame) -> str:
    return recognise(Columns(rows, wanted=()).names)


def propose(samples: Sequence[pl.DataFrame], encoding: str) -> Proposal:
    """The settings for samples of one format, and what they make of them."""
    form = format_of(samples[0])
    columns = _guess_columns(samples) if form == "native" else {}
    source = Source.model_validate({"format": form, "encoding": encoding, "columns": columns})
    survey, problem = Survey(source, "UTC"), None
    try:
        for rows in samples:
            survey.days(rows)
        survey.conclude()
    except Refusal as refusal:
        problem = str(refusal)
    reading = asdict(survey.reading)
    explained = [explain(rows, reading) for rows in samples]
    hits = [
        to_hits(rows.filter(why["reason"].is_null()), reading, b"")
        for rows, why in zip(samples, explained, strict=True)
    ]
    return Proposal(
        source, pl.concat(hits, how="diagonal"), pl.concat(explained).drop_nulls("reason"), problem
    )


def _is_header(names: Sequence[str]) -> bool:
    keys = set(map(key, names))
    return all(
        keys.intersection(map(key, [field, *_SYNONYMS[field].split()])) for field in ("tstamp", "client_id")
    )


def _guess_columns(samples: Sequence[pl.DataFrame]) -> dict[str, str]:
    columns = [Columns(rows) for rows in samples]
    free = {key(name): name for each in columns for name in sorted(each.names)}
    native = FORMATS["native"]
    present = {field for field in _SYNONYMS for name in native.inputs(field) or [field] if key(name) in free}
    for name in native.inputs(*FIELDS):
        free.pop(key(name), None)

    guessed = {}
    for field, synonyms in _SYNONYMS.items():
        found = [key(name) for name in synonyms.split() if key(name) in free]
        if field == "tstamp":
            # `time` beside `date` is a time of day, and a time column may have any name.
            found = [
                name for name in (*found, *free) if any(_holds_times(c.raw(free[name])) for c in columns)
            ] or found
        if found and field not in present:
            guessed[field] = free.pop(found[0])
    if "tstamp" in guessed or "tstamp" in present:
        day = guessed.get("tstamp", "tstamp")
        clocks = (name for name in free.values() if _all_match(columns[0].text(name), _TIME_OF_DAY))
        if _all_match(columns[0].text(day), _DATE_ALONE) and (clock := next(clocks, None)):
            guessed["tstamp"] = f"{day} + {clock}"
    return guessed


def _all_match(values: pl.Series, pattern: str) -> bool:
    return values.count() > 0 and values.str.contains(pattern).all()


def _holds_times(values: pl.Series) -> bool:
    values = values.drop_nulls().head(50)
    if values.dtype.is_nested():
        return False
    years = read_times(values, "UTC", "UTC", None).dt.year()
    return years.is_between(1995, 2100).sum() > values.len() / 2


def login_keys(hits: pl.DataFrame) -> list[str]:
    """The key to stitch on: the login id, or without one the email address."""
    filled = (name for name in ("user_id", "email") if f"ids.{name}" in hits and hits[f"ids.{name}"].count())
    return list(filled)[:1]


def own_domain(hits: pl.DataFrame) -> str | None:
    """A log seldom names its site, but most referrers in it are the site's own pages."""
    parts = (
        hits["page.referrer.raw"]
        .str.extract_groups(r"^https?://(?:www\.)?([\w.-]+)[^/]*(/[^?#]*)?")
        .struct.unnest()
    )
    host, path = parts
    paths = hits["page.url.raw"].str.extract(r"^(/[^?#]*)").drop_nulls().unique()
    # Every site has a `/`, and search engines send no other path.
    own = host.filter(path.is_in(paths.implode()) & (path != "/"))
    return None if own.is_empty() else str(own.mode().sort()[0])

"""Where a session came from: its entry URL's tags, else its hits' campaign fields, else its referrer."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_plus

import polars as pl

from usage_platform.tables import channels, sites
from usage_platform.tables.channels import CHANNEL_GROUPS, CLICK_IDS, DIRECT, NO_MEDIUM, NOT_SET

__all__ = ["CAMPAIGN_FIELDS", "CHANNEL_GROUPS", "DIRECT", "attribute", "campaign_fields"]

CAMPAIGN_FIELDS = ("campaign.source", "campaign.medium", "campaign.name", "campaign.click_id")
_SEPARATOR = "\x1f"
_COLUMNS = dict.fromkeys(("source", "medium", "campaign", "channel_group"), pl.String)
_HOST = r"^\s*(?:(?:[A-Za-z][A-Za-z0-9+.-]*:)?//(?:[^/?#@]*@)?)?([^/?#:\s]+)"
# Click ids are taken without their value, which differs on every click.
_TAG = rf"(?i)[?&#;](?:utm_(?:source|medium|campaign)=[^&#]*|(?:{'|'.join(CLICK_IDS)})=)"
# What GA4 calls the campaign when it has only guessed source and medium from the referrer.
_GUESSED = ("(organic)", "(referral)")


class _Tags(NamedTuple):
    source: str = ""
    medium: str = ""
    campaign: str = ""
    click: str = ""


def campaign_fields() -> pl.Expr:
    """A hit's `CAMPAIGN_FIELDS` as one text, which is null if they all are."""
    fields = pl.col(*CAMPAIGN_FIELDS)
    joined = pl.concat_str(fields.fill_null("").str.replace_all(_SEPARATOR, " "), separator=_SEPARATOR)
    return pl.when(pl.any_horizontal(fields.is_not_null())).then(joined).alias("_campaign_fields")


def attribute(entries: pl.DataFrame, own_domains: Sequence[str]) -> pl.DataFrame:
    """Each row's source, medium, campaign and channel, from `entry_url`, `referrer` and campaign fields."""
    entries = entries.select(pl.col("entry_url", "referrer", "_campaign_fields").cast(pl.String))
    has_query = pl.col("entry_url").str.contains("=", literal=True)
    is_referred = pl.any_horizontal(pl.col("referrer", "_campaign_fields").is_not_null())
    has_clue = entries.select(is_referred | has_query.fill_null(False)).to_series()
    clues = entries.filter(has_clue).with_columns(pieces=pl.col("entry_url").str.splitn("/", 4))
    piece = pl.col("pieces").struct
    clues = clues.select(
        site=pl.when(piece[1] == "").then(piece[2]).otherwise(piece[0]),
        referrer="referrer",
        query=pl.when(has_query).then("entry_url").str.extract_all(_TAG).list.join("&"),
        fields="_campaign_fields",
    )
    distinct = clues.unique().with_row_index("answer", offset=1)
    named = pl.Series(own_domains, dtype=pl.String).str.extract(_HOST).str.to_lowercase().drop_nulls()
    own = tuple(domain.removeprefix("*.").removeprefix("www.") for domain in named)
    hosts = distinct.select(
        pl.col("site", "referrer").str.extract(_HOST).str.to_lowercase(), "query", "fields"
    )
    answers = [_origin(None, None, None, None, own), *(_origin(*row, own) for row in hosts.iter_rows())]
    found = clues.join(distinct, on=clues.columns, how="left", nulls_equal=True, maintain_order="left")
    positions = pl.zeros(entries.height, pl.UInt32, eager=True).scatter(has_clue.arg_true(), found["answer"])
    return pl.DataFrame(answers, _COLUMNS, orient="row")[positions]


@lru_cache(maxsize=100_000)
def _origin(
    site: str | None, referrer: str | None, query: str | None, fields: str | None, own: tuple[str, ...]
) -> tuple[str, str, str | None, str]:
    tags, reported = _read_query(query or ""), _read_fields(fields or "")
    if reported.campaign in _GUESSED:
        if reported.medium == "referral":
            referrer = referrer or reported.source
        reported = (
            _Tags(click=reported.click) if referrer or reported.click else reported._replace(campaign="")
        )
    if not _names_a_source(tags) and (_names_a_source(reported) or not any(tags)):
        tags = reported._replace(campaign=tags.campaign or reported.campaign)
    host = sites.host_of_app(referrer) if referrer and not _is_internal(referrer, site, own) else None
    source, medium = _source_and_medium(tags, host)
    group = channels.channel_group(source, medium, tags.campaign, sites.kind_of(source))
    return source, medium, tags.campaign or None, group


def _read_query(query: str) -> _Tags:
    values: dict[str, str] = {}
    for pair in query.split("&"):
        name, _, value = pair.lstrip("?#;").partition("=")
        values.setdefault(name.lower(), unquote_plus(value).strip())
    source, medium, campaign = (values.get(f"utm_{name}", "") for name in ("source", "medium", "campaign"))
    return _Tags(
        source.lower(), medium.lower(), campaign, next((name for name in CLICK_IDS if name in values), "")
    )


def _read_fields(fields: str) -> _Tags:
    source, medium, campaign, click = _Tags(*map(str.strip, fields.split(_SEPARATOR)))
    return _Tags(
        source.lower(), medium.lower(), campaign, click.lower() if click.lower() in CLICK_IDS else ""
    )


def _names_a_source(tags: _Tags) -> bool:
    """Meta adds `fbclid` to every link, so it says less than any other tag."""
    return bool(tags.source or tags.medium or tags.click not in ("", "fbclid"))


def _source_and_medium(tags: _Tags, referrer: str | None) -> tuple[str, str]:
    if tags.source or tags.medium or tags.click:
        source, medium = CLICK_IDS.get(tags.click, (NOT_SET, NOT_SET))
        if tags.click == "fbclid" and referrer and sites.domain(referrer) == "instagram.com":
            source = "instagram"
        return tags.source or source, tags.medium or medium
    if referrer is None:
        return (NOT_SET, NOT_SET) if tags.campaign else (DIRECT, NO_MEDIUM)
    kind = sites.kind_of(referrer)
    if kind == "search":
        return sites.domain(referrer).partition(".")[0], "organic"
    return referrer.removeprefix("www."), "email" if kind == "webmail" else "referral"


def _is_internal(referrer: str, site: str | None, own_domains: tuple[str, ...]) -> bool:
    return (
        "." not in referrer
        or (site is not None and sites.domain(site) == sites.domain(referrer))
        or any(f".{referrer}".endswith(f".{domain}") for domain in own_domains)
        or sites.kind_of(referrer) == "pass_through"
    )

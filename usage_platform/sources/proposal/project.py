"""Proposes the settings that hold for all sources, from their first hits."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import polars as pl

from usage_platform.sources.proposal.source import Proposal
from usage_platform.sources.values.currencies import UNKNOWN
from usage_platform.sources.values.series import without_placeholders

_MOST_DIMENSIONS = 5
_MOST_VALUES = 20
_KIND_OF_USER = re.compile(
    r"properties\.(user_)?((subscription|account|user)_)?(plan|tier|role|segment|persona)$"
)
# Traits that tell people apart, and so do not belong in the tables that outlast their hits.
_PERSONAL = re.compile(
    r"(^|[._])(e?mail|\w*name|phone|address|street|zip|postal\w*|birth\w*|age|gender|avatar|website|url|id|ip"
    r"|token|title|description|created\w*|\w+_at|utm|referr\w+|\w*clid)($|_)"
)


def login_keys(proposals: Sequence[Proposal]) -> list[str]:
    """The keys to stitch on: each source's login id, or without one its email address."""
    found = ([key for key in ("user_id", "email") if _has_ids(each.hits, key)] for each in proposals)
    return sorted({keys[0] for keys in found if keys})


def has_accounts(proposals: Sequence[Proposal]) -> bool:
    return any(_has_ids(each.hits, "account_id") for each in proposals)


def currencies(proposals: Sequence[Proposal]) -> list[str]:
    """Those that the amounts name, the commonest first."""
    named = pl.concat([pl.Series("currency", [], pl.String), *(each.hits["currency"] for each in proposals)])
    return [code for code, _ in Counter(named.filter(named != UNKNOWN)).most_common()]


def dimensions(proposals: Sequence[Proposal], may_be_dimension: Callable[[str], bool]) -> list[str]:
    """The traits that sort users into a few groups. A format without traits has them among its properties."""
    found: dict[str, None] = {}
    for each in proposals:
        has_no_traits = each.source.format in ("native", "mixpanel")
        kinds = list(filter(_KIND_OF_USER.match, each.hits.columns if has_no_traits else each.traits))
        others = [name for name in each.traits if not _PERSONAL.search(name) and _recur(each.hits, name)]
        few = (
            name for name in (*kinds, *others) if 0 < each.hits[name].drop_nulls().n_unique() <= _MOST_VALUES
        )
        found |= dict.fromkeys(filter(may_be_dimension, few))
    return list(found)[:_MOST_DIMENSIONS]


def own_domains(proposals: Sequence[Proposal]) -> list[str]:
    """A log seldom names its site, but most referrers in it are the site's own pages."""
    found = []
    for hits in (each.hits for each in proposals if each.source.format == "access_log"):
        referrers = hits["page.referrer.raw"].str.extract_groups(
            r"^https?://(?:www\.)?([\w.-]+)[^/]*(/[^?#]*)?"
        )
        host, path = referrers.struct.unnest()
        paths = hits["page.url.raw"].str.extract(r"^(/[^?#]*)").drop_nulls().unique()
        # Every site has a `/`, and search engines send no other path.
        found += host.filter(path.is_in(paths.implode()) & (path != "/")).mode().sort().head(1).to_list()
    return found


def _has_ids(hits: pl.DataFrame, key: str) -> bool:
    return f"ids.{key}" in hits and without_placeholders(hits[f"ids.{key}"]).count() > 0


def _recur(hits: pl.DataFrame, field: str) -> bool:
    """Whether the values are words that several clients share, and no amounts, dates or lists."""
    held = hits.select("client_id", value=field).drop_nulls().unique()
    is_word = held["value"].str.contains(r"^\pL.{0,39}$").all()
    return is_word and held["value"].n_unique() <= held["client_id"].n_unique() / 2

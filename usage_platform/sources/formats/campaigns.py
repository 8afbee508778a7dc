"""Rules for a campaign that stands in columns or keys named after the URL's tags."""

import polars as pl

from usage_platform.sources.columns import Columns
from usage_platform.sources.formats.format import Rule, column, shared
from usage_platform.sources.values.series import first_of, is_one_of, label, without_placeholders

# Where a hit has several, the first counts.
CLICK_IDS: tuple[str, ...] = ("gclid", "gbraid", "wbraid", "dclid", "msclkid", "yclid", "ttclid", "twclid")
CLICK_IDS += ("li_fat_id", "rdt_cid", "sccid", "fbclid")
_TAGS = {"campaign.source": "utm_source", "campaign.medium": "utm_medium", "campaign.name": "utm_campaign"}


def tags(*prefixes: str, **own: tuple[str, ...]) -> dict[str, Rule]:
    """Reads `utm_source`, `gclid` and so on after each prefix. A format's `own` columns come first."""
    rules = {
        field: shared(column(*own.get(field.partition(".")[2], ()), *(start + tag for start in prefixes)))
        for field, tag in _TAGS.items()
    }
    return rules | {"campaign.click_id": click_id(*prefixes, own=own.get("click_id", ()))}


def opens_link(events: pl.Series) -> pl.Series:
    """Whether an app event's `url` is the link that opened the app, with the tags of its campaign."""
    return is_one_of(events, ("deeplinkopened", "applicationopened"))


def click_id(*prefixes: str, own: tuple[str, ...] = ()) -> Rule:
    """The name of the first click id that has a value, unless an `own` column names one."""
    names = {start + kind: kind for kind in CLICK_IDS for start in prefixes}

    def compute(columns: Columns, *_: object) -> pl.Series:
        ids = {name: without_placeholders(columns.text(name)) for name in names if columns.has(name)}
        return first_of(columns.text(*own), *(label(names[name], ids[name].is_not_null()) for name in ids))

    return shared(Rule((*own, *names), compute))

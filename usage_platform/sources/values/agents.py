"""What a user agent says about the system, browser and device, and whether it is a crawler's."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from usage_platform.sources.values.distinct import distinct_values

if TYPE_CHECKING:
    from ua_parser import Resolver

FIELDS = {
    "user_agent.os": pl.String,
    "user_agent.browser": pl.String,
    "user_agent.device": pl.String,
    "user_agent.is_crawler": pl.Boolean,
}

_LONGEST = 1000
_CACHE_SIZE = 200_000
_known: dict[str, tuple[str | None, str | None, str | None, bool]] = {}

_DEVICES = {
    "tv": re.compile(
        r"(?i)smart-?tv|googletv|android tv|appletv|hbbtv|crkey|roku|web0s|\bAFT[A-Z]|playstation|xbox"
    ),
    "tablet": re.compile(r"iPad|Tablet(?! PC)|Kindle|Silk/|^Mozilla.*Android(?!.*Mobi)"),
    "mobile": re.compile(r"Mobi|iPhone|iPod|Android|Windows Phone|\biOS\b"),
    "desktop": re.compile(r"Windows NT|Macintosh|X11|CrOS"),
}
# A phone's model may be called anything.
_BOT_IN_MODEL = r"(Android [0-9.]+; [^)]*?)(?i:bot)"
_PHONE_MODEL = r"Android [0-9.]+; [^)]*\)|(?i:cubot)"
_SELF_DECLARED = r"(?i:bot[/;)]|\bbot\b|spider|crawler|scrapy|httrack|\+https?://)"
# The published list has these for their link previews, but people browse and use apps under the same names.
_ALSO_PEOPLE = re.compile(
    r"\^?(MetaIAB|Viber|Sogou$|Sonic|Fluid|Daum|Silk|Valve|Tumblr|Notion|Asana|Trae|Podimo|GoPay|Goodreads|Stape)"
)
# An app's own hits can carry these agents. A request for a page that does is a program's.
_ONLY_IN_LOGS = {"http-library", "feed-reader"}
_SCRIPT = (
    r"(?i:rss|feed|podcast|http.?client|powershell|health.?check|^(java|ruby|node|undici|python|php|dart)\b)"
)
_PRODUCT = r"^[^/()]+/v?[0-9]"
_BROWSER = (
    r"(?i)^\W*(mozilla|opera|lynx|e?links|w3m|dillo|netsurf|ucweb|firefox|chrome|safari|mobilesafari|nokia)"
)


def are_scripts(agents: pl.Series) -> pl.Series:
    """Whether each agent is an HTTP library's or a feed reader's, or names a program that is no browser."""
    listed = (
        entry["pattern"] for entry in _published_crawlers() if _ONLY_IN_LOGS & set(entry.get("tags", ()))
    )
    distinct = agents.drop_nulls().unique()
    is_program = distinct.str.contains(_PRODUCT) & ~distinct.str.contains(_BROWSER)
    is_script = is_program | distinct.str.contains("|".join((_SCRIPT, *listed)))
    return agents.is_in(distinct.filter(is_script).implode()).fill_null(False)


def describe(agents: pl.Series, fields: list[str]) -> list[pl.Series]:
    """Those `FIELDS` of each agent, null where it does not say. Each distinct agent is parsed once."""
    texts, places = distinct_values(agents)
    distinct = texts.to_list()
    known = {agent: found for agent in distinct if (found := _known.get(agent))}
    if new := [agent for agent in distinct if agent not in known]:
        known.update(zip(new, _parse([agent[:_LONGEST] for agent in new]), strict=True))
        if len(_known) > _CACHE_SIZE:
            _known.clear()
        _known.update((agent, known[agent]) for agent in new if len(agent) <= _LONGEST)
    described = pl.DataFrame([known[agent] for agent in distinct], FIELDS, orient="row")
    return [described[name].gather(places) for name in fields]


def _parse(agents: list[str]) -> list[tuple[str | None, str | None, str | None, bool]]:
    from ua_parser import Domain

    cleaned = pl.Series(agents).str.replace(_BOT_IN_MODEL, "${1}")
    crawlers = cleaned.str.replace_all(_PHONE_MODEL, "").str.contains(_crawler_pattern())
    described = []
    for agent, is_crawler in zip(cleaned, crawlers, strict=True):
        parsed = _resolver()(agent, Domain.OS | Domain.USER_AGENT)
        device = next((device for device, pattern in _DEVICES.items() if pattern.search(agent)), None)
        system, browser = (part.family if part else None for part in (parsed.os, parsed.user_agent))
        described.append((system, browser, device, is_crawler))
    return described


@cache
def _resolver() -> "Resolver":
    from ua_parser import load_lazy_builtins
    from ua_parser.regex import Resolver

    browsers, systems, _ = load_lazy_builtins()
    # The device models would take most of the start-up time, and only the kind of device is needed.
    return Resolver((browsers, systems, []))


@cache
def _crawler_pattern() -> str:
    listed = (
        entry["pattern"]
        for entry in _published_crawlers()
        if _ONLY_IN_LOGS.isdisjoint(entry.get("tags", ())) and not _ALSO_PEOPLE.match(entry["pattern"])
    )
    return "|".join((_SELF_DECLARED, *listed))


@cache
def _published_crawlers() -> Any:
    """The list of the package crawler-user-agents, whose import would decode it in the locale's encoding."""
    package = find_spec("crawleruseragents")
    assert package and package.origin
    return json.loads(Path(package.origin).with_name("crawler-user-agents.json").read_bytes())

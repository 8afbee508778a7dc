"""Apache's and nginx's combined and common log, with the usual additions before and after."""

from collections.abc import Callable

import polars as pl

from usage_platform.sources.logs.addresses import HOPS, IP, is_public
from usage_platform.sources.values.series import first_of, only

NAMES = ("host", "address", "forwarded", "user", "time", "request", "status", "bytes", "referrer", "agent")

_QUOTED = r'(?:[^"\\]|\\.)*'
_LINE = (
    rf'^[^"]*(?:"[^"]*"[^"]*)?? \[[^\[\]]+\] "{_QUOTED}" [0-9]{{3}} (?:[0-9]+|-)'
    rf'(?: "{_QUOTED}" "{_QUOTED}"(?: .*)?)?$'
)
# Another layout: the referrer and the agent have changed places, or an address has taken one of them.
_DISPLACED = (
    rf'" [0-9]{{3}} [0-9-]+ (?:"(?:Mozilla/|{HOPS}" ")'
    rf'|"{_QUOTED}" "(?:{HOPS}"|(?:-|https?://[^ "]*)".* "Mozilla/))'
)
_NAME = r"[A-Za-z_*][A-Za-z0-9._*-]*|[0-9][A-Za-z0-9._-]*[A-Za-z][A-Za-z0-9._-]*"
_DOMAIN = r"[A-Za-z0-9._-]+\.[A-Za-z]{2,}(?::[0-9]+)?"
_PORT = r"(?:[: ][0-9]{1,5})?"
# What comes before the time. The first arrangement that fits is the line's.
_ARRANGEMENTS = (
    rf'(?:(?<host>(?:{_NAME}|-){_PORT}|(?:{IP}|\[{IP}\])[: ](?:80|443|8080|8443)) )?"?(?<address>{HOPS})"?'
    rf'(?: [0-9]{{1,5}})?(?: (?:["(]?(?<forwarded>{HOPS})[")]?|["(]-[")]))?',
    # The server looked the visitor's name up, or does not know the visitor.
    rf"(?:(?<host>(?:{_NAME}){_PORT}) )?(?<address>{_NAME}|-)",
    # The proxy's header is logged before the address, and there was none.
    rf'"?-"? (?<address>{HOPS})',
)
_USER = r'(?<user>""|-|[^\s"-][^"]*?)'
# After the address: the host or identd's answer, which is nearly always a dash, and the user.
_ENDINGS = (
    rf" - - (?<late_host>{_DOMAIN})",
    rf" (?:- )?- {_USER}",
    rf" (?<late_host>{_DOMAIN}) (?:- )?{_USER}",
    r" [A-Za-z_][\w-]* (?<user>\S+)",
)
# Syslog and Docker put their own words first.
_PREAMBLE = r"(?:.*?(?:[a-z\]]:|\|) +)?"


def parse(lines: pl.Series, is_wanted: Callable[[str], bool]) -> tuple[pl.DataFrame, pl.Series]:
    """The parts of each line, and whether it has this layout. Only the time is read from one that has not."""
    start, tail = lines.str.splitn('] "', 2).struct.unnest()
    time = start.str.split(" [").list.last()
    heads = _heads(start.str.head(-(time.str.len_chars().cast(pl.Int64) + 2)))
    fits = heads["fits"] & lines.str.contains(_LINE) & ~lines.str.contains(_DISPLACED)
    if list(filter(is_wanted, NAMES)) == ["time"]:
        # Sorting a log by day needs no more.
        return time.to_frame("time"), fits
    parts = _tails(tail).hstack(heads.drop("fits"))
    # nginx's own configuration logs X-Forwarded-For right after the agent. Later fields may be upstreams.
    after = parts["rest"].str.extract_groups(
        rf'(?i)^"?({HOPS})"?(?: |$)|(?:xff|forwarded[_-]for)[=:]"?({HOPS})'
    )
    logged = first_of(*after.struct.unnest())
    is_upstream = logged.str.contains(r"^[0-9.]+:[0-9]+$") & ~parts["rest"].str.starts_with('"')
    parts = parts.drop("rest").with_columns(
        forwarded=first_of(parts["forwarded"], only(logged, ~is_upstream))
    )
    return parts.select(pl.when(fits).then(pl.all())).with_columns(time=time), fits


def _tails(tails: pl.Series) -> pl.DataFrame:
    """What follows the time in lines that fit. Cutting at quotes is far quicker than a pattern's groups."""
    has_escapes = tails.str.contains('\\"', literal=True).any()
    if has_escapes:
        # No line holds a line break, so one can stand for an escaped quote.
        tails = tails.str.replace_many(["\\\\", '\\"'], ["\\\\", "\n"])
    request, answer, referrer, _, agent, rest = tails.str.splitn('"', 6).struct.unnest()
    parts = pl.DataFrame(
        {
            "request": request,
            "status": answer.str.slice(1, 3),
            "bytes": answer.str.slice(5).str.strip_suffix(" "),
            "referrer": referrer,
            "agent": agent,
            "rest": only(rest, rest != "").str.slice(1),
        }
    )
    return parts.select(pl.all().str.replace_all("\n", '\\"', literal=True)) if has_escapes else parts


def _heads(heads: pl.Series) -> pl.DataFrame:
    """The host, addresses and user of each line's start, and whether it `fits` one arrangement."""
    left = heads.drop_nulls().unique().to_frame("head")
    found = [pl.DataFrame(schema=dict.fromkeys(("head", "host", "late_host", *NAMES[1:4]), pl.String))]
    for pattern in (f"^{_PREAMBLE}{start}{end}$" for start in _ARRANGEMENTS for end in _ENDINGS):
        if left.is_empty():
            break
        parts = left.with_columns(pl.col("head").str.extract_groups(pattern).struct.unnest())
        found.append(parts.drop_nulls("address"))
        left = left.filter(parts["address"].is_null())
    parts = pl.concat(found, how="diagonal")
    # Of two public addresses, either may be the visitor's, a CDN's or the server's own.
    address, other = parts["address"], parts["forwarded"]
    is_unclear = is_public(only(address, other.is_not_null())) & is_public(other) & (address != other)
    has_more = pl.col("user").str.contains(f" (?:{_DOMAIN}|{HOPS}|-)$|^{HOPS}$")
    parts = parts.select(
        "head",
        *NAMES[1:4],
        host=pl.coalesce("host", "late_host").str.replace(" ", ":"),
        fits=~(is_unclear.fill_null(False) | has_more.fill_null(False)),
    )
    joined = heads.to_frame("head").join(parts, on="head", how="left", maintain_order="left")
    return joined.drop("head").with_columns(pl.col("fits").fill_null(False))

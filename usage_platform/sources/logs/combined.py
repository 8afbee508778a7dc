"""Apache's and nginx's combined and common log, with the usual additions before and after."""

import polars as pl

from usage_platform.sources.logs.addresses import HOPS, IP, is_public
from usage_platform.sources.values.distinct import distinct_values
from usage_platform.sources.values.series import first_of, only

_QUOTED = r'(?:[^"\\]|\\.)*'
_ANSWER = "^ [0-9]{3} (?:[0-9]+|-) ?$"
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
# Most lines start so, and are cut at their spaces.
_USUAL = rf'^{IP} - (?:-|[^\s"-][^\s"]*)$'
# Syslog and Docker put their own words first.
_PREAMBLE = r"(?:.*?(?:[a-z\]]:|\|) +)?"


def parse(lines: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
    """The parts of each line, and whether it has this layout. Only the time is read from one that has not."""
    start, tail = _around(lines, '] "')
    time = start.str.split(" [").list.last()
    distinct, places = distinct_values(start.str.head(-(time.str.len_chars().cast(pl.Int64) + 2)))
    heads, tails = _heads(distinct).select(pl.all().gather(places)), _tails(tail)
    is_bracketed = (time != "") & ~time.str.contains_any(["[", "]"])
    fits = (heads["fits"] & is_bracketed & tails["fits"] & ~lines.str.contains(_DISPLACED)).fill_null(False)
    parts = tails.drop("fits").hstack(heads.drop("fits"))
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


def _around(lines: pl.Series, mark: str) -> tuple[pl.Series, pl.Series]:
    """What stands before and after the first mark; null without one. Unlike `splitn` it copies no text."""
    place = lines.str.find(mark, literal=True)
    return lines.str.head(place), lines.str.slice(place + len(mark))


def _tails(tails: pl.Series) -> pl.DataFrame:
    """What follows the time, and whether it `fits`. Cutting at quotes is far quicker than a pattern."""
    has_escapes = tails.str.contains('\\"', literal=True).any()
    if has_escapes:
        # No line holds a line break, so one can stand for an escaped quote.
        tails = tails.str.replace_many(["\\\\", '\\"'], ["\\\\", "\n"])
    request, answer, referrer, gap, agent, rest = tails.str.splitn('"', 6).struct.unnest()
    is_combined = (gap == " ") & ((rest == "") | rest.str.starts_with(" "))
    fits = answer.str.contains(_ANSWER) & is_combined.zip_with(answer.str.ends_with(" "), referrer.is_null())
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
    if has_escapes:
        parts = parts.select(pl.all().str.replace_all("\n", '\\"', literal=True))
    return parts.with_columns(fits=fits)


def _heads(heads: pl.Series) -> pl.DataFrame:
    """The host, addresses and user of each line's start, and whether it `fits` one arrangement."""
    left = heads.to_frame("head").with_row_index("place")
    is_usual = heads.str.contains(_USUAL)
    words = pl.col("head").str.splitn(" - ", 2).struct.rename_fields(["address", "user"])
    unknown = dict.fromkeys(("host", "late_host", "forwarded"), pl.lit(None, pl.String))
    found = [left.filter(is_usual).with_columns(words.struct.unnest(), **unknown)]
    left = left.filter(~is_usual)
    for pattern in (f"^{_PREAMBLE}{start}{end}$" for start in _ARRANGEMENTS for end in _ENDINGS):
        if left.is_empty():
            break
        parts = left.with_columns(pl.col("head").str.extract_groups(pattern).struct.unnest())
        found.append(parts.drop_nulls("address"))
        left = left.filter(parts["address"].is_null())
    parts = pl.concat([*found, left], how="diagonal").sort("place")
    # Of two public addresses, either may be the visitor's, a CDN's or the server's own.
    address, other = parts["address"], parts["forwarded"]
    is_unclear = is_public(only(address, other.is_not_null())) & is_public(other) & (address != other)
    has_more = pl.col("user").str.contains(f" (?:{_DOMAIN}|{HOPS}|-)$|^{HOPS}$")
    is_quoted_right = pl.col("head").str.count_matches('"', literal=True).is_in([0, 2])
    return parts.select(
        "address",
        "forwarded",
        "user",
        host=pl.coalesce("host", "late_host").str.replace(" ", ":"),
        fits=address.is_not_null()
        & ~is_unclear.fill_null(False)
        & (is_quoted_right & ~has_more.fill_null(False)),
    )

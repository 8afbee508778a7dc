"""Finds the visitor among the addresses that a request passed through."""

import polars as pl

from usage_platform.sources.values.series import first_of, only

IP = r"(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9A-Fa-f]{0,4}(?::[0-9A-Fa-f]{0,4}){2,7}(?:\.[0-9]{1,3}){0,3})"
_HOP = rf"(?:(?:\[{IP}\]|{IP})(?::[0-9]+)?|unknown)"
# As in an X-Forwarded-For header: the visitor, then each proxy.
HOPS = rf"{_HOP}(?:, ?{_HOP})*"
# Private, loopback, link-local and shared ranges, in which proxies and load balancers live.
_INTERNAL = (
    r"(?i)^(?:(?:::ffff:)?(?:10|127|192\.168|169\.254|172\.(?:1[6-9]|2[0-9]|3[01])"
    r"|100\.(?:6[4-9]|[7-9][0-9]|1[01][0-9]|12[0-7]))\.|::1$|f[cd][0-9a-f]{2}:|fe80:|localhost$|unix:)"
)


def visitor(peer: pl.Series, forwarded: pl.Series) -> pl.Series:
    """The first public address among those `forwarded` and the `peer`. In an intranet, the first of all."""
    forwarded = only(forwarded, forwarded.str.contains(f"^{HOPS}$"))
    chains = first_of(forwarded + "," + peer, forwarded, peer)
    # A lone IPv4 address leaves nothing to choose or to cut off.
    distinct = chains.filter(~chains.str.contains("^[0-9.]+$")).unique()
    if distinct.is_empty():
        return chains
    hops = distinct.str.split(",").list.eval(_bare(pl.element()).filter(_bare(pl.element()) != "unknown"))
    public = hops.list.eval(pl.element().filter(~pl.element().str.contains(_INTERNAL)))
    found = first_of(public.list.first(), hops.list.first())
    return chains.replace_strict(distinct, found, default=chains, return_dtype=pl.String)


def is_public(hops: pl.Series) -> pl.Series:
    """Whether any of the hops is."""
    return ~visitor(hops, hops.clear(hops.len())).str.contains(_INTERNAL)


def _bare(hop: pl.Expr) -> pl.Expr:
    """Without a port, which is new for every connection."""
    return hop.str.strip_chars().str.replace(r"^(?:\[(.+)\]|([^:]+))(?::[0-9]+)?$", "${1}${2}")

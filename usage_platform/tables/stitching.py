"""Decides which clients are one person, given all of their links.

Clients and values are the nodes of a graph. Clients come first, and a person's lowest names the profile.
"""

from collections.abc import Sequence

import polars as pl

from usage_platform.config.models import StitchingKey
from usage_platform.tables.client_ids import LOGIN
from usage_platform.tables.ordering import number_values

_NO_EDGES = pl.DataFrame(schema={"left": pl.UInt32, "right": pl.UInt32})


def judge_links(links: pl.DataFrame, keys: Sequence[StitchingKey]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The links with `is_overloaded` and `group`, and their clients' `profile_id` and `first_seen_date`.

    `links` holds whole groups of `id_links`, with `is_crowded` for a value that is over `max_clients`.
    """
    links, clients = _number_nodes(links)
    client_ids = clients["client_id"]
    size = links.select(pl.max_horizontal("node", "former_group").max()).item() + 1
    is_in_use = pl.col("key").is_in([key.key for key in keys]) & ~pl.col("is_crowded")
    aliases = _aliased_logins(links.filter(is_in_use, key=LOGIN)) if links["is_alias"].any() else _NO_EDGES
    # The node of a login stands for all logins that aliases join with it.
    links = links.with_columns(joined=pl.lit(_lowest_connected(aliases, size)).gather("node"))
    values = links.unique(["client", "joined"]) if aliases.height else links
    overloaded = values.group_by("client", "key").len().filter(pl.col("len") > limit(keys, "max_values"))
    links = links.with_columns(is_overloaded=pl.col("client").is_in(overloaded["client"].implode()))

    profile = _lowest_connected(_person_edges(links.filter(is_in_use, ~pl.col("is_overloaded")), size), size)
    ever = [
        links.filter(~pl.col("is_crowded")).select(left="client", right="node"),
        links.drop_nulls("former_group").select(left="client", right="former_group"),
        aliases,
    ]
    group = client_ids.gather(_lowest_connected(pl.concat(ever), size).gather(links["client"]))
    profile_ids = client_ids.gather(profile.head(len(client_ids)))
    return links.with_columns(group=group), clients.with_columns(profile_id=profile_ids)


def limit(keys: Sequence[StitchingKey], name: str) -> pl.Expr:
    """`max_clients` or `max_values` of each row's `key`."""
    limits = {key.key: getattr(key, name) for key in keys}
    return pl.col("key").replace_strict(limits, default=None, return_dtype=pl.Int64)


def _aliased_logins(logins: pl.DataFrame) -> pl.DataFrame:
    """Edges between the two logins of an alias. A previous id that is no login is only a client's."""
    previous = logins.select(client_id="value", right="node")
    return (
        logins.filter("is_alias").join(previous, on="client_id").select(left="node", right="right").unique()
    )


def _person_edges(links: pl.DataFrame, size: int) -> pl.DataFrame:
    """Edges that connect each person's clients, and never two people's logins."""
    is_login = pl.col("key") == LOGIN
    others = links.filter(~is_login).select(left="client", right="node")
    if others.height == links.height:
        return others
    owners = (
        links.filter(is_login)
        .sort("first_tstamp", "value")
        .group_by(left="client")
        .agg(person=pl.first("joined"), is_shared=pl.min("joined") != pl.max("joined"))
    )
    # Clients without a login gather through the other keys, and join a person if they touch just one.
    anonymous = others.join(owners, on="left", how="anti")
    circle = pl.lit(_lowest_connected(anonymous, size)).gather("right")
    touching = others.join(owners.filter(~pl.col("is_shared")), on="left").with_columns(circle=circle)
    claimed = touching.filter((pl.min("person") == pl.max("person")).over("circle"))
    return pl.concat(
        [anonymous, owners.select("left", right="person"), claimed.select(left="circle", right="person")]
    )


def _number_nodes(links: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Numbers clients from the oldest, then values and former groups after them. Also returns the clients."""
    client_ids, client = number_values(links["client_id"])
    # Any of a client's links tells its age.
    row = pl.zeros(len(client_ids), pl.UInt32, eager=True).scatter(
        client, pl.int_range(links.height, eager=True)
    )
    ages = links.select("first_seen_date", ~pl.col("has_hits"))[row].with_columns(client_ids)
    by_age = ages.select(pl.arg_sort_by(ages.columns, nulls_last=True)).to_series()
    values, value = number_values(links["key"] + "=" + links["value"])
    _, group = number_values(links["group_id"])
    numbered = links.with_columns(
        client=by_age.arg_sort().gather(client),
        node=value + len(client_ids),
        former_group=pl.when(pl.col("group_id").is_not_null()).then(group + len(client_ids) + len(values)),
    )
    return numbered, ages.select("client_id", "first_seen_date")[by_age]


def _lowest_connected(edges: pl.DataFrame, size: int) -> pl.Series:
    """For each of `size` nodes, the lowest one that the edges from `left` to `right` connect it with."""
    if edges.is_empty():
        return pl.int_range(size, dtype=pl.UInt32, eager=True)
    import numpy as np
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = edges["left"].to_numpy(), edges["right"].to_numpy()
    graph = coo_array((np.ones(edges.height, dtype=bool), ends), shape=(size, size))
    count, component = connected_components(graph, directed=False)
    lowest = np.full(count, size, np.uint32)
    np.minimum.at(lowest, component, np.arange(size, dtype=np.uint32))
    return pl.Series(lowest[component])

"""`id_links`: which client has which stitching value, and the profiles that follow.

Links can be undone, so a day may have to recompute a profile from all of its links. To find them
in two look-ups, each link carries a `group_id`. A group is everything that ever was connected:
groups only merge, and every profile lies within one.
"""

from collections.abc import Sequence
from datetime import date

import polars as pl

from usage_platform.config import Config
from usage_platform.config.models import StitchingKey
from usage_platform.tables.client_ids import CLIENT_IDS
from usage_platform.tables.lookups import latest_among
from usage_platform.tables.ordering import detached, number_values
from usage_platform.tables.table import ALL_DAYS, Day, Step, Table, required

_LINK = ["client_id", "key", "value"]
_VALUE = ["key", "value"]
_STANDING = ["group_id", "has_too_many_clients", "has_too_many_values"]

_COLUMNS = {
    "submission_date": required(pl.Date, "The day."),
    "client_id": required(pl.String, "The cookie or device."),
    "key": required(pl.String, "The stitching key."),
    "value": required(pl.String, "Its value."),
    "first_seen_date": required(pl.Date, "The client's first day."),
    "group_id": required(pl.String, "The oldest of all clients that were ever connected with this one."),
    "has_too_many_clients": required(pl.Boolean, "The value is over `max_clients` and links nobody."),
    "has_too_many_values": required(pl.Boolean, "The client is over `max_values` and links nobody."),
}


def table(config: Config) -> Table:
    return Table(
        "id_links",
        "One row per client, stitching key and value, on the day it first appears or its standing changes.",
        columns=_COLUMNS,
        rules={"first_seen_date is not ahead": pl.col("first_seen_date") <= pl.col("submission_date")},
        key=tuple(_LINK),
        compute=lambda day: detached(day.get(STITCHED)[0]),
        reads=[STITCHED],
        is_internal=True,
        shown_as="profiles",
    )


def _stitch(day: Day) -> tuple[pl.DataFrame, pl.DataFrame]:
    return stitch(day.date, day.get(CLIENT_IDS), day.earlier("id_links"), day.config.stitching_keys)


STITCHED = Step("stitched", compute=_stitch, reads=[CLIENT_IDS], looks_back={"id_links": ALL_DAYS})


def stitch(
    day: date, ids: pl.DataFrame, history: pl.LazyFrame, keys: Sequence[StitchingKey]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The day's `id_links`, and the `profile_id` of every client that they can affect.

    `ids` holds the day's `client_id`, `first_seen_date`, `key` and `value`; `history` all earlier days.
    """
    today = ids.filter(pl.col("key").is_in([key.key for key in keys]))
    near = latest_among(history, _LINK, today["client_id"], today["value"])
    new = today.join(near, on=_LINK, how="anti")
    if new.is_empty():
        return near.clear(), near.clear().select("client_id", profile_id="client_id")

    sharing = near.join(new, on=_VALUE, how="semi")
    groups = pl.concat(
        [near.join(new, on="client_id", how="semi"), sharing.filter(~pl.col("has_too_many_clients"))]
    )
    old = latest_among(history, _LINK, groups["group_id"])
    crowded = (
        pl.concat([sharing, new], how="diagonal")
        .group_by(_VALUE)
        .agg(pl.len(), pl.any("has_too_many_clients"))
        .filter((pl.col("len") > _limit(keys, "max_clients")) | pl.col("has_too_many_clients"))
        .select(*_VALUE, is_crowded=True)
    )
    links, client_ids = _number_nodes(
        pl.concat([old, new], how="diagonal").join(crowded, on=_VALUE, how="left")
    )
    overloaded = links.group_by("client", "key").len().filter(pl.col("len") > _limit(keys, "max_values"))
    links = links.with_columns(
        is_crowded=(pl.col("is_crowded") | pl.col("has_too_many_clients")).fill_null(False),
        is_overloaded=pl.col("client").is_in(overloaded["client"].implode()),
    )

    is_active = pl.col("key").is_in([key.key for key in keys])
    profile = _oldest_connected(
        links.filter(is_active, ~pl.col("is_crowded"), ~pl.col("is_overloaded")), client_ids
    )
    former_groups = links.drop_nulls("former_group").select("client", node="former_group")
    group = _oldest_connected(
        pl.concat([links.filter(~pl.col("is_crowded")).select("client", "node"), former_groups]), client_ids
    )
    standing = {
        "group_id": pl.lit(group).gather("client"),
        "has_too_many_clients": pl.col("is_crowded"),
        "has_too_many_values": pl.col("is_overloaded"),
    }
    has_changed = pl.any_horizontal(pl.col(name).ne_missing(standing[name]) for name in _STANDING)
    changed = links.filter(has_changed).with_columns(**standing, submission_date=pl.lit(day))
    return changed.select(old.columns), pl.DataFrame({"client_id": client_ids, "profile_id": profile})


def over_limit(links: pl.LazyFrame) -> pl.LazyFrame:
    """The ids that link nobody: `field` and `value`."""
    values = links.filter("has_too_many_clients").select(field="ids." + pl.col("key"), value="value")
    clients = links.filter("has_too_many_values").select(field=pl.lit("client_id"), value="client_id")
    return pl.concat([values, clients]).unique()


def _limit(keys: Sequence[StitchingKey], name: str) -> pl.Expr:
    limits = {key.key: getattr(key, name) for key in keys}
    return pl.col("key").replace_strict(limits, default=None, return_dtype=pl.Int64)


def _number_nodes(links: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Numbers clients from the oldest, then values and former groups after them."""
    client_ids, client = number_values(links["client_id"])
    first_seen = links["first_seen_date"].clear(len(client_ids)).scatter(client, links["first_seen_date"])
    by_age = (
        pl.DataFrame([first_seen, client_ids])
        .select(pl.arg_sort_by("first_seen_date", "client_id"))
        .to_series()
    )
    values, value = number_values(links["key"] + "=" + links["value"])
    _, group = number_values(links["group_id"])
    numbered = links.with_columns(
        client=by_age.arg_sort().gather(client),
        node=value + len(client_ids),
        former_group=pl.when(pl.col("group_id").is_not_null()).then(group + len(client_ids) + len(values)),
    )
    return numbered, client_ids.gather(by_age)


def _oldest_connected(edges: pl.DataFrame, client_ids: pl.Series) -> pl.Series:
    """For each client, the id of the lowest-numbered one that `edges` connect it with."""
    import numpy as np
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    clients, nodes = edges["client"].to_numpy(), edges["node"].to_numpy()
    size = max(len(client_ids), int(nodes.max(initial=0)) + 1)
    graph = coo_array((np.ones(len(clients), dtype=bool), (clients, nodes)), shape=(size, size))
    component = connected_components(graph, directed=False)[1][: len(client_ids)]
    members = pl.DataFrame({"component": component}).with_row_index("client")
    return client_ids.gather(members.select(pl.min("client").over("component")).to_series())

"""A day's new clients, and the ids that its clients carry. `id_links` and `profiles` come from these."""

import polars as pl

from usage_platform.config import Config
from usage_platform.core.hit import TIMESTAMP, is_placeholder
from usage_platform.tables.client_past import PAST
from usage_platform.tables.hit_filter import VERDICTS
from usage_platform.tables.ordering import DELIVERED, TIMELINE
from usage_platform.tables.table import ALL_DAYS, Day, Step
from usage_platform.tables.visits import WALK

# The key whose values are people, and the field by which an alias names another id of the same person.
LOGIN, PREVIOUS_ID = "user_id", "ids.previous_id"
IDS_SCHEMA = {
    # For an alias, the previous id.
    "client_id": pl.String(),
    # Null for an alias, and for a client that has had only passive hits.
    "first_seen_date": pl.Date(),
    "key": pl.String(),
    "value": pl.String(),
    # Only for logins.
    "first_tstamp": TIMESTAMP,
    "is_alias": pl.Boolean(),
}


def id_keys(config: Config) -> list[str]:
    return list(dict.fromkeys([*config.load.ids, *(key.key for key in config.stitching_keys)]))


def id_fields(config: Config) -> list[str]:
    """The fields that the ids are taken from."""
    has_logins = any(key.key == LOGIN for key in config.stitching_keys)
    return [*(f"ids.{key}" for key in id_keys(config)), *([PREVIOUS_ID] if has_logins else [])]


def _usable_ids(day: Day) -> pl.DataFrame:
    """The distinct ids on each client's counted hits, but for placeholders and malformed values."""
    config, raw, rows = day.config, day.get(DELIVERED), day.get(VERDICTS).counted
    clients, known = day.get(TIMELINE).clients.gather(rows), day.get(PAST)
    was_active = known["session_number"].is_not_null().scatter(day.get(WALK).visits["client"], True)
    known = known.select("client_id", first_seen_date=pl.when(was_active).then("first_seen_date"))
    is_clients_first = clients.ne_missing(clients.shift())
    regexps = {key.key: key.regexp for key in config.load.stitching}
    found = [pl.DataFrame(schema=IDS_SCHEMA)]
    for key in id_keys(config):
        value = pl.col("value")
        is_usable = ~is_placeholder(value) & (
            value.str.contains(regexp) if (regexp := regexps.get(key)) else True
        )
        values = raw[f"ids.{key}"].gather(rows)
        # A client mostly repeats its id, and dropping neighbours first leaves little to hash.
        is_fresh = values.is_not_null() & (values.ne_missing(values.shift()) | is_clients_first)
        hits = pl.DataFrame({"client": clients, "value": values, "row": rows}).filter(is_fresh)
        # Only a login's first time matters, and any row is quicker to keep.
        pairs = hits.unique(["client", "value"], keep="first" if key == LOGIN else "any").filter(is_usable)
        ids = known[pairs["client"]].with_columns(pairs["value"], key=pl.lit(key), is_alias=False)
        if key == LOGIN and PREVIOUS_ID in id_fields(config):
            ids = ids.with_columns(first_tstamp=raw["tstamp"].gather(pairs["row"]))
            found.append(_aliases(raw, rows).filter(is_usable))
        found.append(ids)
    return pl.concat(found, how="diagonal")


def _aliases(raw: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    hits = raw.select(client_id=PREVIOUS_ID, value=f"ids.{LOGIN}", first_tstamp="tstamp")
    hits = hits[rows.filter(hits["client_id"].is_not_null().gather(rows))]
    aliases = hits.filter(~is_placeholder(pl.col("client_id")), pl.col("client_id") != pl.col("value"))
    return aliases.with_columns(key=pl.lit(LOGIN), is_alias=True)


def _arrivals(day: Day) -> pl.DataFrame:
    """The clients with their first hit, or their first active one: `is_passive_only`, and `was_passive`."""
    active = day.rows("user_history").select(pl.col("client_id").filter(first_seen_date=day.date))
    passive = day.rows("passive_daily").select("client_id")
    if passive.height:
        unseen = day.get(PAST).select(pl.col("client_id").filter(pl.col("session_number").is_null()))
        passive = passive.join(unseen, on="client_id", how="semi").join(active, on="client_id", how="anti")
    clients = pl.concat(
        [active.with_columns(is_passive_only=False), passive.with_columns(is_passive_only=True)]
    )
    history = day.earlier("passive_daily").select("client_id")
    if history.head(1).collect().is_empty():
        return clients.with_columns(was_passive=False)
    known = history.join(clients.lazy(), on="client_id", how="semi").unique().collect()
    was_passive = pl.col("client_id").is_in(known.to_series().implode())
    return clients.with_columns(was_passive=was_passive).filter(
        ~pl.all_horizontal("is_passive_only", "was_passive")
    )


CLIENT_IDS = Step(
    "client_ids",
    compute=_usable_ids,
    reads=[DELIVERED, TIMELINE, VERDICTS, WALK, PAST],
    settings=["load.ids", "load.stitching"],
    per_client=True,
)
ARRIVALS = Step(
    "arrivals",
    compute=_arrivals,
    reads=[PAST, "user_history", "passive_daily"],
    looks_back={"passive_daily": ALL_DAYS},
    per_client=True,
)

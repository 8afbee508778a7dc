"""`profiles`: a log of which person each client belongs to, and of its listed ids."""

from datetime import date

import polars as pl

from usage_platform.config import Config
from usage_platform.core.hit import is_placeholder
from usage_platform.tables.history import latest_among
from usage_platform.tables.spec import Table, required

PROFILES = Table(
    "profiles",
    "One row per client that is new that day, or whose profile or listed ids changed.",
    lambda config: (
        {
            "submission_date": required(pl.Date, "The day of the change."),
            "client_id": required(pl.String, "The cookie or device."),
            "profile_id": required(pl.String, "The `client_id` of the person's oldest client."),
        }
        | {
            f"ids.{key}": required(pl.List(pl.String), f"Every `{key}` of the client so far, sorted.")
            for key in config.load.ids
        }
    ),
    lambda config: {"profile_id is not empty": pl.col("profile_id") != ""},
    key=("client_id",),
)
IDS_SCHEMA = {
    "client_id": pl.String(),
    "first_seen_date": pl.Date(),
    "key": pl.String(),
    "value": pl.String(),
}


def id_keys(config: Config) -> list[str]:
    return list(dict.fromkeys([*config.load.ids, *(key.key for key in config.stitching_keys)]))


def usable_ids(steps: pl.DataFrame, raw: pl.DataFrame, known: pl.DataFrame, config: Config) -> pl.DataFrame:
    """The distinct ids on each client's sessionized hits, but for placeholders and malformed values."""
    regexps = {key.key: key.regexp for key in config.load.stitching}
    found = [pl.DataFrame(schema=IDS_SCHEMA)]
    for key in id_keys(config):
        values = raw[f"ids.{key}"].gather(steps["row"])
        # A client mostly repeats its id, and dropping neighbours first leaves little to hash.
        is_fresh = values.is_not_null() & (values.ne_missing(values.shift()) | steps["is_clients_first"])
        pairs = pl.DataFrame({"client": steps["client"], "value": values}).filter(is_fresh).unique()
        pairs = pairs.filter(~is_placeholder(pl.col("value")))
        if regexp := regexps.get(key):
            pairs = pairs.filter(pl.col("value").str.contains(regexp))
        clients = known.select("client_id", "first_seen_date")[pairs["client"]]
        found.append(clients.with_columns(key=pl.lit(key), value=pairs["value"]))
    return pl.concat(found)


def changes(
    day: date,
    newcomers: pl.Series,
    ids: pl.DataFrame,
    stitched: pl.DataFrame,
    history: pl.LazyFrame,
    config: Config,
) -> pl.DataFrame:
    """`stitched` holds the `profile_id` of the clients whose profile may have changed."""
    keys = config.load.ids
    listed = ids.filter(pl.col("key").is_in(keys))
    is_new = pl.col("first_seen_date") == day
    returned = listed.filter(~is_new)
    before = latest_among(history, ["client_id"], pl.concat([returned["client_id"], stitched["client_id"]]))

    def values_of(rows: pl.DataFrame, key: str) -> pl.DataFrame:
        return rows.filter(key=key).select("client_id", "value")

    had = {key: before.select("client_id", value=f"ids.{key}").explode("value").drop_nulls() for key in keys}
    gained = {
        key: values_of(returned, key).join(had[key], on=["client_id", "value"], how="anti") for key in keys
    }
    moved = before.join(stitched, on="client_id").filter(pl.col("profile_id") != pl.col("profile_id_right"))
    updated = pl.concat([moved["client_id"], *(frame["client_id"] for frame in gained.values())]).unique()

    rows = (
        pl.concat([newcomers, updated])
        .to_frame()
        .join(stitched, on="client_id", how="left")
        .join(before.select("client_id", former="profile_id"), on="client_id", how="left")
        .select(
            submission_date=pl.lit(day),
            client_id="client_id",
            profile_id=pl.coalesce("profile_id", "former", "client_id"),
        )
    )
    for key in keys:
        kept = had[key].join(updated.to_frame(), on="client_id", how="semi")
        values = pl.concat([kept, gained[key], values_of(listed.filter(is_new), key)])
        lists = values.group_by("client_id").agg(pl.col("value").sort().alias(f"ids.{key}"))
        rows = rows.join(lists, on="client_id", how="left").with_columns(pl.col(f"ids.{key}").fill_null([]))
    return rows

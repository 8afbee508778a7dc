"""`profiles`: a log of which person each client belongs to, and of its listed ids."""

from datetime import date

import polars as pl

from usage_platform.config import Config
from usage_platform.tables.client_ids import CLIENT_IDS, id_keys
from usage_platform.tables.id_links import STITCHED
from usage_platform.tables.lookups import latest_among
from usage_platform.tables.ordering import detached
from usage_platform.tables.table import ALL_DAYS, Day, Step, Table, required

NEWCOMERS = Step(
    "newcomers",
    compute=lambda day: day.rows("user_history").select(pl.col("client_id").filter(first_seen_date=day.date)),
    reads=["user_history"],
    per_client=True,
)


def table(config: Config) -> Table:
    return Table(
        "profiles",
        "One row per client that is new that day, or whose profile or listed ids changed.",
        columns={
            "submission_date": required(pl.Date, "The day of the change."),
            "client_id": required(pl.String, "The cookie or device."),
            "profile_id": required(pl.String, "The `client_id` of the person's oldest client."),
        }
        | {
            f"ids.{key}": required(pl.List(pl.String), f"Every `{key}` of the client so far, sorted.")
            for key in config.load.ids
        },
        rules={"profile_id is not empty": pl.col("profile_id") != ""},
        key=("client_id",),
        group="people",
        compute=_compute,
        reads=[NEWCOMERS, CLIENT_IDS, STITCHED],
        looks_back={"profiles": ALL_DAYS},
        fields=[f"ids.{key}" for key in id_keys(config)],
    )


def _compute(day: Day) -> pl.DataFrame:
    newcomers, (_, stitched) = day.get(NEWCOMERS).to_series(), day.get(STITCHED)
    return detached(
        changes(day.date, newcomers, day.get(CLIENT_IDS), stitched, day.earlier("profiles"), day.config)
    )


def changes(
    day: date,
    newcomers: pl.Series,
    ids: pl.DataFrame,
    stitched: pl.DataFrame,
    history: pl.LazyFrame,
    config: Config,
) -> pl.DataFrame:
    """The day's rows. `stitched` holds the `profile_id` of the clients whose profile may have changed."""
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

"""`profiles`: a log of which person each client belongs to, and of its listed ids."""

from datetime import date

import polars as pl

from usage_platform.config import Config
from usage_platform.tables.client_ids import ARRIVALS, CLIENT_IDS, id_fields
from usage_platform.tables.id_links import STITCHED
from usage_platform.tables.lookups import latest_among
from usage_platform.tables.ordering import detached
from usage_platform.tables.table import ALL_DAYS, Day, Step, Table, required

# What begins the names of the counts by which the number of people changes. `active` or `passive` follows.
PEOPLE = "people: "


def table(config: Config) -> Table:
    return Table(
        "profiles",
        "One row per client that is new or first active that day, or whose profile or listed ids changed.",
        columns={
            "submission_date": required(pl.Date, "The day of the change."),
            "client_id": required(pl.String, "The cookie or device."),
            "profile_id": required(pl.String, "The `client_id` of the person's oldest client."),
            "is_passive_only": required(pl.Boolean, "The client has had only passive hits so far."),
        }
        | {
            f"ids.{key}": required(pl.List(pl.String), f"Every `{key}` of the client so far, sorted.")
            for key in config.load.ids
        },
        rules={"profile_id is not empty": pl.col("profile_id") != ""},
        key=("client_id",),
        group="people",
        compute=lambda day: detached(day.get(CHANGES)),
        reads=[CHANGES],
        fields=id_fields(config),
        per_group=True,
        counts=_count_people,
    )


def _count_people(day: Day, rows: pl.DataFrame) -> dict[str, int]:
    """A person counts by the client that names the profile, which is passive only if all of them are."""

    def people(profile_id: str, is_passive_only: pl.Expr) -> pl.Expr:
        return ((pl.col(profile_id) == pl.col("client_id")) & is_passive_only).sum().cast(pl.Int64)

    gained = {
        PEOPLE + kind: people("profile_id", pl.col("is_passive_only") == is_passive)
        - people("former_profile_id", pl.col("was_passive_only") == is_passive)
        for kind, is_passive in (("active", False), ("passive", True))
    }
    return day.get(CHANGES).select(**gained).row(0, named=True)


def _changes(day: Day) -> pl.DataFrame:
    stitched = day.get(STITCHED)[1].select("client_id", "profile_id")
    return changes(
        day.date, day.get(ARRIVALS), day.get(CLIENT_IDS), stitched, day.earlier("profiles"), day.config
    )


CHANGES = Step(
    "profile_changes",
    compute=_changes,
    reads=[ARRIVALS, CLIENT_IDS, STITCHED],
    looks_back={"profiles": ALL_DAYS},
)


def changes(
    day: date,
    arrivals: pl.DataFrame,
    ids: pl.DataFrame,
    stitched: pl.DataFrame,
    history: pl.LazyFrame,
    config: Config,
) -> pl.DataFrame:
    """The day's rows, with each client's `former_profile_id` and whether it `was_passive_only`.

    `stitched` holds the `profile_id` of the clients whose profile may have changed.
    """
    keys = config.load.ids
    listed = ids.filter(pl.col("key").is_in(keys), ~pl.col("is_alias"))
    returned = listed["client_id"].filter(listed["first_seen_date"].ne_missing(day))
    woken = arrivals.filter("was_passive")["client_id"]
    before = latest_among(history, ["client_id"], pl.concat([returned, woken, stitched["client_id"]]))

    had = {key: before.select("client_id", value=f"ids.{key}").explode("value").drop_nulls() for key in keys}
    gained = {
        key: listed.filter(key=key)
        .select("client_id", "value")
        .join(had[key], on=["client_id", "value"], how="anti")
        for key in keys
    }
    moved = before.join(stitched, on="client_id").filter(pl.col("profile_id") != pl.col("profile_id_right"))
    updated = pl.concat([moved["client_id"], *(frame["client_id"] for frame in gained.values())])
    updated = updated.filter(updated.is_in(before["client_id"].implode()) & ~updated.is_in(woken.implode()))

    # Days of store format 1 lack `is_passive_only`.
    former = before.select(
        "client_id",
        former_profile_id="profile_id",
        was_passive_only=pl.col("is_passive_only").fill_null(False),
    )
    rows = (
        pl.concat([arrivals.drop("was_passive"), updated.unique().to_frame()], how="diagonal")
        .join(stitched, on="client_id", how="left")
        .join(former, on="client_id", how="left")
        .with_columns(
            submission_date=pl.lit(day),
            profile_id=pl.coalesce("profile_id", "former_profile_id", "client_id"),
            is_passive_only=pl.coalesce("is_passive_only", "was_passive_only"),
        )
    )
    for key in keys:
        values = pl.concat([had[key].join(rows, on="client_id", how="semi"), gained[key]])
        lists = values.group_by("client_id").agg(pl.col("value").sort().alias(f"ids.{key}"))
        rows = rows.join(lists, on="client_id", how="left").with_columns(pl.col(f"ids.{key}").fill_null([]))
    return rows

"""Users' tables of each kind that a correction treats differently. `usage.yaml` names this file."""

import polars as pl

from usage_platform.tables import Table, optional, required

CLIENT = {"client_id": required(pl.String, "The client.")}
NUMBER = {"n": required(pl.Int64, "A count.")}


def _so_far(day):
    today = day.scan("sessions").select("client_id", n="hits")
    return pl.concat([day.earlier("hits_so_far").select("client_id", "n"), today]).group_by("client_id").sum()


def _in_three_days(day):
    rows = pl.concat([day.earlier("clients_daily"), day.scan("clients_daily")])
    return rows.select(n=pl.col("client_id").n_unique())


def _share(day):
    total = day.scan("clients_in_3_days").select("n")
    return day.scan("profiles").select("client_id", "profile_id").join(total, how="cross")


plans = Table(
    "plans",
    "Hits by client and plan.",
    columns=CLIENT | NUMBER | {"plan": optional(pl.String, "The plan.")},
    compute=lambda day: day.scan("hits").group_by("client_id", plan="properties.plan").agg(n=pl.len()),
    reads=["hits"],
    fields=["properties.plan"],
    per_client=True,
)
hits_so_far = Table(
    "hits_so_far",
    "Each client's hits in sessions until that day.",
    columns=CLIENT | NUMBER,
    compute=_so_far,
    reads=["sessions"],
    looks_back={"hits_so_far": 1},
    per_client=True,
    counts=lambda day, rows: {"hits so far": rows["n"].sum()},
)
clients_in_3_days = Table(
    "clients_in_3_days",
    "The clients of three days.",
    columns=NUMBER,
    compute=_in_three_days,
    reads=["clients_daily"],
    looks_back={"clients_daily": 2},
)
changes_among = Table(
    "changes_among",
    "Each change of a profile, beside that count.",
    columns=CLIENT | NUMBER | {"profile_id": required(pl.String, "The person.")},
    compute=_share,
    reads=["profiles", "clients_in_3_days"],
    per_client=True,
)

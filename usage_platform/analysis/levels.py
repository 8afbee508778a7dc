"""The levels at which users are counted: clients, people or accounts."""

from typing import Literal, cast

import polars as pl

from usage_platform.analysis.accounts import find_accounts
from usage_platform.analysis.history import History
from usage_platform.analysis.users import NAME, Users

Level = Literal["client", "profile", "account"]
NOUNS = {"client": "clients", "profile": "people", "account": "accounts"}


def users_at(level: Level, history: History) -> Users:
    """Finds the users once for each history."""
    if level not in history.found:
        if level == "account":
            history.found[level] = find_accounts(users_at("profile", history))
        else:
            history.found[level] = _people(history) if level == "profile" else Users(history)
    return cast(Users, history.found[level])


def _people(history: History) -> Users:
    """Profiles as they stand on the last day, also for the days before their clients were linked."""
    log = history.store.tables.scan("profiles", history.days, ["client_id", "profile_id"])
    has_moved = pl.col("client_id") != pl.col("profile_id")
    moved = log.filter(has_moved).select("client_id").unique()
    theirs = log.join(moved, on="client_id", how="semi", maintain_order="left").collect()
    joined = theirs.unique("client_id", keep="last").filter(has_moved)
    oldest = joined.select(client_id=pl.col("profile_id").unique()).with_columns(profile_id="client_id")
    return Users(history, pl.concat([joined, oldest]).rename({"profile_id": NAME}))

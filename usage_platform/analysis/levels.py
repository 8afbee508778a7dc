"""The levels at which users are counted: clients, people or accounts."""

from datetime import date
from typing import Literal, cast

import polars as pl

from usage_platform.analysis.history import History
from usage_platform.analysis.users import CLIENT, NAME, USER, Users, as_user
from usage_platform.tables.ordering import detached

Level = Literal["client", "profile", "account"]
NOUNS = {"client": "clients", "profile": "people", "account": "accounts"}
_DATES = ("first_seen_date", "profile_first_seen_date")


def counted(count: int, level: Level) -> str:
    """Such as `1 person` or `1,200 people`."""
    return f"{count:,} {NOUNS[level]}" if count != 1 else f"1 {'person' if level == 'profile' else level}"


def users_at(level: Level, history: History) -> Users:
    """Finds the users once for each history, however many threads ask."""
    with history.finding:
        if level not in history.found:
            if level == "account":
                from usage_platform.analysis.accounts import find_accounts

                history.found[level] = find_accounts(users_at("profile", history))
            else:
                history.found[level] = _people(history) if level == "profile" else Users(history)
    return cast(Users, history.found[level])


def younger_clients(history: History) -> pl.LazyFrame:
    """Each `CLIENT` that is in another's profile, with that `USER` and the dates of `profile_moves`."""
    moves = history.daily(date.min, date.max, ["profile_id", *_DATES], "profile_moves")
    hashed = moves.select(as_user("client_id").alias(CLIENT), as_user("profile_id"), *_DATES)
    return hashed.filter(pl.col(CLIENT).is_last_distinct(), pl.col(CLIENT) != pl.col(USER))


def _people(history: History) -> Users:
    """Profiles as they stand on the last day, also for the days before their clients were linked."""
    dtypes = {"client_id": pl.String(), "profile_id": pl.String()}
    has_moved = pl.col("client_id") != pl.col("profile_id")
    table = "profile_moves" if history.has_table("profile_moves", history.days) else "profiles"
    joined = pl.DataFrame(schema=dtypes)
    for batch in history.batches(date.min, date.max, table):
        log = history.store.tables.scan_columns(table, history.between(*batch), dtypes).collect()
        is_latest = as_user("client_id").is_last_distinct()
        joined = pl.concat([detached(joined), log]).filter(is_latest, has_moved)
    return Users(history, joined.rename({"profile_id": NAME}))

"""Guests: people who log in on a client that is someone else's."""

import polars as pl

from usage_platform.analysis.users import IS_LINKED, USER, Users
from usage_platform.tables.client_ids import LOGIN

PERSON, LOGIN_FIELD = "#person", f"ids.{LOGIN}"
_GUEST = "#guest"


class Senders:
    """Tells whose a row is. A hit that someone sends while logged in on another's client is that guest's."""

    def __init__(self, people: Users) -> None:
        self._people, history = people, people.history
        dtypes = history.store.catalog["id_links"].dtypes
        columns = {name: dtypes[name] for name in ("client_id", "key", "value", "first_tstamp", "has_hits")}
        log = history.store.tables.scan_columns("id_links", history.days, columns)
        logins = people.identify(log.filter("has_hits", key=LOGIN).drop_nulls("first_tstamp")).collect()
        earliest = logins.sort("first_tstamp", "value").unique("client_id", keep="first")
        owners = earliest.select("value", pl.col(USER).alias(_GUEST)).unique().unique("value", keep="none")
        guests = logins.join(owners, on="value").filter(pl.col(USER) != pl.col(_GUEST))
        # `client_id`, and as `LOGIN_FIELD` each login on it that is of another person.
        self.guests = guests.select("client_id", pl.col("value").alias(LOGIN_FIELD), _GUEST).unique()
        self.lent_clients = self.guests["client_id"]
        self.hit_fields = [LOGIN_FIELD] if self.guests.height else []

    def identify(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Adds `PERSON`."""
        rows = self._people.identify(rows).rename({USER: PERSON}).drop(IS_LINKED)
        if self.guests.is_empty() or LOGIN_FIELD not in rows.collect_schema():
            return rows
        found = rows.join(
            self.guests.lazy(), on=["client_id", LOGIN_FIELD], how="left", maintain_order="left"
        )
        return found.with_columns(pl.coalesce(_GUEST, PERSON).alias(PERSON)).drop(_GUEST)

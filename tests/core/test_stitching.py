"""Stitching a day at a time equals stitching all history anew, also where limits and logins undo links."""

import random

import polars as pl
from hypothesis import given

from tests import reference
from tests.core.checks import assert_rows
from tests.core.test_any_order import SEEDS, examples
from tests.support import at
from usage_platform.config import Config
from usage_platform.tables import client_ids, id_links, profiles

KEYS = ("email", "account", "user_id")


@examples(30)
@given(SEEDS)
def test_profiles_equal_the_reference(seed):
    rng = random.Random(seed)
    limits = {key: reference.Key(None, rng.randint(2, 6), rng.randint(1, 3)) for key in KEYS}
    stitching = [{"key": key, **vars(each)} for key, each in limits.items()]
    config = Config.model_validate({"load": {"stitching": stitching, "ids": ["email"]}})
    hits = sorted(_draw_hits(rng), key=lambda hit: hit["tstamp"])

    links, log = (pl.DataFrame(schema=module.table(config).dtypes) for module in (id_links, profiles))
    first_seen = {}
    for day, todays in reference.group(hits, "submission_date").items():
        before = dict(first_seen)
        for hit in todays:
            first_seen[hit["client_id"]] = first_seen.get(hit["client_id"]) or (
                None if hit["is_passive"] else day
            )
        arrivals = pl.DataFrame(
            [(name, not first, name in before) for name, first in first_seen.items() - before.items()],
            {"client_id": pl.String, "is_passive_only": pl.Boolean, "was_passive": pl.Boolean},
            orient="row",
        )
        ids = _ids(todays, first_seen)
        new_links, stitched = id_links.stitch(
            day, ids, arrivals, links.lazy(), log.lazy(), config.stitching_keys
        )
        changes = profiles.changes(day, arrivals, ids, stitched, log.lazy(), config)
        links, log = pl.concat([links, new_links]), pl.concat([log, changes.select(log.columns)])

    assert_rows("profiles", log, reference.profiles(hits, reference.Rules(stitching=limits, ids=("email",))))


def _draw_hits(rng):
    """Clients and values share their names, as a server's client and a login do."""
    clients, values, passive_share = rng.randint(4, 16), rng.randint(2, 9), rng.choice([0, 0.4])
    for _ in range(rng.randint(10, 40)):
        moment = at(rng.randint(1, 7), f"{rng.randrange(3)}:00")
        hit = {"tstamp": moment, "submission_date": moment.date(), "client_id": f"n{rng.randrange(clients)}"}
        hit[f"ids.{rng.choice([*KEYS, 'user_id', 'other'])}"] = f"n{rng.randrange(values) * 2}"
        if rng.random() < 0.3:
            hit["ids.previous_id"] = f"n{rng.randrange(clients + 2)}"
        yield hit | {"is_passive": rng.random() < passive_share}


def _ids(hits, first_seen):
    found = {}
    for hit in hits:
        client, previous, user = hit["client_id"], hit.get("ids.previous_id"), hit.get("ids.user_id")
        for key in KEYS:
            if value := hit.get(f"ids.{key}"):
                found.setdefault((client, key, value, False), (first_seen[client], hit["tstamp"]))
        if user and previous not in (None, user):
            found.setdefault((previous, "user_id", user, True), (None, hit["tstamp"]))
    rows = [(name, day, key, value, time, alias) for (name, key, value, alias), (day, time) in found.items()]
    return pl.DataFrame(rows, client_ids.IDS_SCHEMA, orient="row")

"""Stitching a day at a time equals stitching all history anew, also where limits undo links."""

import random
from datetime import date

import polars as pl
from hypothesis import given

from tests import reference
from tests.core.checks import assert_rows
from tests.core.test_any_order import SEEDS, examples
from usage_platform.config import Config
from usage_platform.tables import client_ids, id_links, profiles

KEYS = ("email", "account")


@examples(15)
@given(SEEDS)
def test_profiles_equal_the_reference(seed):
    rng = random.Random(seed)
    limits = {key: reference.Key(None, rng.randint(2, 4), rng.randint(1, 3)) for key in KEYS}
    stitching = [{"key": key, **vars(each)} for key, each in limits.items()]
    config = Config.model_validate({"load": {"stitching": stitching, "ids": ["email"]}})
    clients, values = rng.randint(4, 16), rng.randint(2, 9)
    hits = [
        {
            "submission_date": date(2026, 3, rng.randint(1, 7)),
            "client_id": f"c{rng.randrange(clients)}",
            f"ids.{rng.choice([*KEYS, 'other'])}": f"v{rng.randrange(values)}",
        }
        for _ in range(rng.randint(10, 40))
    ]

    links, log = (pl.DataFrame(schema=module.table(config).dtypes) for module in (id_links, profiles))
    first_seen = {}
    for day, todays in sorted(reference.group(hits, "submission_date").items()):
        newcomers = sorted({hit["client_id"] for hit in todays} - first_seen.keys())
        first_seen |= dict.fromkeys(newcomers, day)
        found = {
            (hit["client_id"], first_seen[hit["client_id"]], key, hit[f"ids.{key}"])
            for hit in todays
            for key in KEYS
            if f"ids.{key}" in hit
        }
        ids = pl.DataFrame(sorted(found), schema=client_ids.IDS_SCHEMA, orient="row")
        new_links, stitched = id_links.stitch(day, ids, links.lazy(), config.stitching_keys)
        changes = profiles.changes(
            day, pl.Series("client_id", newcomers, pl.String), ids, stitched, log.lazy(), config
        )
        links, log = pl.concat([links, new_links]), pl.concat([log, changes])

    assert_rows("profiles", log, reference.profiles(hits, reference.Rules(stitching=limits, ids=("email",))))

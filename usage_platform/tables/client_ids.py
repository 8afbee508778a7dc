"""The ids that each client carries on a day, which `id_links` and `profiles` are made from."""

import polars as pl

from usage_platform.config import Config
from usage_platform.core.hit import is_placeholder
from usage_platform.tables.client_past import PAST
from usage_platform.tables.ordering import DELIVERED
from usage_platform.tables.table import Step
from usage_platform.tables.visits import WALK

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


CLIENT_IDS = Step(
    "client_ids",
    compute=lambda day: usable_ids(day.get(WALK).steps, day.get(DELIVERED), day.get(PAST), day.config),
    reads=[DELIVERED, WALK, PAST],
    settings=["load.ids", "load.stitching"],
    per_client=True,
)

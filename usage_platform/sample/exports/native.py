"""Native hits in Parquet, as a product's own collector would write them."""

from pathlib import Path

import polars as pl

from usage_platform.core.hit import nest
from usage_platform.sample.exports.writing import EVENT, IN_APP, ON_SERVER, by_day, experiment_name, only


def write(events: pl.DataFrame, folder: Path) -> None:
    """Native hits have no order id, so this collector drops repeated orders itself."""
    is_repeat = pl.col("is_repeat")
    columns = {
        "tstamp": pl.col("time"),
        "client_id": pl.when(ON_SERVER).then("user_id").otherwise("device_id"),
        "hit_id": pl.col("id"),
        "event": pl.when(is_repeat | (EVENT == "screen")).then(pl.lit("pageview")).otherwise(EVENT),
        "page.url.raw": pl.col("url"),
        "page.referrer.raw": pl.col("referrer"),
        "user_agent.raw": pl.col("agent"),
        "user_agent.os": only(IN_APP, pl.col("os")),
        "ip_address.raw": pl.col("ip"),
        "country": pl.col("country"),
        "normalized_channel": pl.col("release_channel"),
        "app_version": pl.col("version"),
        "active_seconds": pl.col("active_seconds"),
        "revenue": only(~is_repeat, pl.col("amount")),
        "currency": only(~is_repeat, pl.col("currency")),
        "profile_creation_date": pl.col("created").dt.date(),
        "campaign.source": only(IN_APP, pl.col("utm_source")),
        "campaign.medium": only(IN_APP, pl.col("utm_medium")),
        "campaign.name": only(IN_APP, pl.col("utm_campaign")),
        **{f"ids.{name}": pl.col(name) for name in ("user_id", "account_id")},
        "properties.is_from_server": only(ON_SERVER, "true"),
        "properties.plan": pl.col("plan"),
        "properties.experiment": experiment_name(),
        "properties.variant": pl.col("variant"),
    }
    for day, rows in by_day(events, "received"):
        nest(rows.select(**columns)).write_parquet(folder / f"hits-{day}.parquet")

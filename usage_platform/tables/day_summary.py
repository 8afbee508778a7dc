"""The dimensions and usage flags of a client's day, which `clients_daily` and `passive_daily` share."""

import polars as pl

from usage_platform.config import Config, rules
from usage_platform.tables.dimension_reports import Held
from usage_platform.tables.table import Columns, dimension_columns, optional


def summary_columns(config: Config) -> Columns:
    return dimension_columns(config, "the day's commonest value, the latest on a tie", is_category=True) | {
        f"used_{name}": optional(pl.Boolean, f"Whether a hit of that day met the condition `{name}`.")
        for name in config.clients.usage
    }


def summary_fields(config: Config) -> set[str]:
    """The hit fields that the columns take."""
    return rules.fields_in([*rules.dimensions(config).values(), *rules.usage(config).values()])


def summarize(
    steps: pl.DataFrame, hits: pl.DataFrame, held: Held, config: Config, *highest: str
) -> pl.DataFrame:
    """One row per client, in the order of `steps`: these columns, and the maximum of the fields `highest`.

    `steps` has the `row`, `client` and `is_clients_first` of the hits that count, in timeline order.
    """
    usage = {f"used_{name}": test & ~pl.col("is_repeat") for name, test in rules.usage(config).items()}
    in_order = hits.select("is_repeat", *highest, **usage)[steps["row"]].drop("is_repeat")
    maxima = (
        in_order.with_columns(_client=steps["client"].set_sorted())
        .group_by("_client", maintain_order=True)
        .max()
    )
    summary = maxima.with_columns(
        _commonest(steps, _votes(values)) for values in hits.select(**rules.dimensions(config))
    )
    return summary.drop("_client").with_columns(
        pl.col(values.name).fill_null(values) for values in held.at_end_of_day(maxima["_client"])
    )


def _votes(values: pl.Series) -> pl.Series:
    """The values that count: `??` is how geolocation spells an unknown country."""
    if values.name == "country" and (is_unknown := values == "??").any():
        return values.set(is_unknown.fill_null(False), None)
    return values.cast(pl.String)


def _commonest(steps: pl.DataFrame, values: pl.Series) -> pl.Series:
    """Each client's commonest value that is not null, the latest on a tie."""
    is_first = steps["is_clients_first"]
    if values.null_count() == len(values):
        return values.clear(int(is_first.sum()))
    in_order = values.gather(steps["row"])
    firsts = in_order.filter(is_first)
    changes = in_order.ne_missing(in_order.shift()) & ~is_first
    if not changes.any():
        return firsts
    # Few clients change a value within a day, and only they need a vote.
    undecided = steps["client"].filter(changes).unique()
    winners = (
        pl.DataFrame({"client": steps["client"], "value": in_order})
        .with_row_index("place")
        .filter(pl.col("client").is_in(undecided.implode()), pl.col("value").is_not_null())
        .group_by("client", "value")
        .agg(score=pl.len().cast(pl.Int64) * (1 << 32) + pl.max("place"))
        .sort("score")
        .unique("client", keep="last")
    )
    places = steps["client"].filter(is_first).search_sorted(winners["client"])
    return firsts.scatter(places, winners["value"])

"""`dimension_reports`: what clients report of `clients.dimensions`. A value holds until the next."""

from dataclasses import dataclass

import polars as pl

from usage_platform.config import Config, rules
from usage_platform.core.hit import DIMENSIONS, TIMESTAMP
from usage_platform.tables.client_past import PAST
from usage_platform.tables.hit_filter import VERDICTS
from usage_platform.tables.order_reports import PRICED
from usage_platform.tables.ordering import TIMELINE, detached
from usage_platform.tables.table import ALL_DAYS, Day, Step, Table, optional, required

_CLIENT, _ROW = "#client", "#row"


@dataclass(frozen=True)
class Held:
    """The value of each of `clients.dimensions` that a client has reported last."""

    # `_CLIENT`, `_ROW` and the values, at each counted hit in timeline order.
    _hits: pl.DataFrame
    # The day's rows of `dimension_reports`.
    reports: pl.DataFrame

    def at(self, rows: pl.Series) -> pl.DataFrame:
        """At these hits, in their order."""
        return self._pick(self._hits, rows.alias(_ROW))

    def at_end_of_day(self, clients: pl.Series) -> pl.DataFrame:
        """For these client numbers, in their order."""
        is_last = pl.col(_CLIENT).ne_missing(pl.col(_CLIENT).shift(-1))
        return self._pick(self._hits.filter(is_last), clients.alias(_CLIENT))

    @staticmethod
    def _pick(hits: pl.DataFrame, wanted: pl.Series) -> pl.DataFrame:
        return (
            wanted.to_frame()
            .join(hits, on=wanted.name, how="left", maintain_order="left")
            .drop(_CLIENT, _ROW)
        )


def held_dimensions(config: Config) -> list[str]:
    """The built-in dimensions describe a hit, and do not hold."""
    return [name for name in config.dimensions if name not in DIMENSIONS]


def table(config: Config) -> Table:
    return Table(
        "dimension_reports",
        "One row per client and day on which it reported one of `clients.dimensions`.",
        columns={
            "submission_date": required(pl.Date, "The day."),
            "client_id": required(pl.String, "The cookie or device."),
            "sample_id": required(pl.Int32, "The client's sample, 0 to 99."),
            "end_tstamp": required(TIMESTAMP, "Its last report that day."),
        }
        | {name: optional(pl.String, "The day's last value, if any.") for name in held_dimensions(config)},
        key=("client_id",),
        compute=lambda day: day.get(HELD).reports,
        reads=[HELD],
        per_client=True,
        is_internal=True,
        shown_as="hits",
        condense=_condense,
    )


def _condense(past: pl.DataFrame, today: pl.DataFrame) -> pl.DataFrame:
    latest = pl.concat([past, today]).group_by("client_id").agg(pl.all().last(ignore_nulls=True))
    return detached(latest.select(today.columns))


def _hold(day: Day) -> Held:
    names, raw, known = held_dimensions(day.config), day.get(PRICED), day.get(PAST)
    rows = day.get(VERDICTS).counted.slice(0, None if names else 0)
    values = {name: value for name, value in rules.dimensions(day.config).items() if name in names}
    hits = raw.select(end_tstamp="tstamp", **values)[rows].with_columns(
        day.get(TIMELINE).clients.gather(rows).alias(_CLIENT), rows.alias(_ROW)
    )
    reports = (
        hits.filter(pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in names)))
        .group_by(_CLIENT)
        .agg(pl.col("end_tstamp", *names).last(ignore_nulls=True))
    )
    reports = reports.with_columns(
        *known.select("client_id", "sample_id")[reports[_CLIENT]], submission_date=pl.lit(day.date)
    )
    if not names:
        return Held(hits.select(_CLIENT, _ROW), reports)

    clients = known.select("client_id").with_row_index(_CLIENT)
    earlier = (
        day.earlier("dimension_reports")
        .join(clients.lazy(), on="client_id", maintain_order="left")
        .group_by(_CLIENT)
        .agg(pl.col(names).last(ignore_nulls=True))
        .collect()
    )
    past = clients.join(earlier, on=_CLIENT, how="left", maintain_order="left")

    def latest(name: str) -> pl.Expr:
        reporter = pl.when(pl.col(name).is_not_null()).then(_CLIENT).forward_fill()
        today = pl.when(reporter == pl.col(_CLIENT)).then(pl.col(name).forward_fill())
        return today.otherwise(pl.lit(past[name]).gather(_CLIENT)).alias(name)

    return Held(hits.select(_CLIENT, _ROW, *map(latest, names)), reports)


HELD = Step(
    "held",
    compute=_hold,
    reads=[PRICED, TIMELINE, VERDICTS, PAST],
    looks_back={"dimension_reports": ALL_DAYS},
    settings=["clients.dimensions"],
    per_client=True,
    is_large=True,
)

"""`passive_daily`: what happened to each client on a day, as opposed to what it did."""

import polars as pl

from usage_platform.config import Config
from usage_platform.tables.client_past import PAST
from usage_platform.tables.day_summary import summarize, summary_columns, summary_fields
from usage_platform.tables.dimension_reports import HELD
from usage_platform.tables.hit_filter import VERDICTS
from usage_platform.tables.order_reports import PRICED
from usage_platform.tables.ordering import TIMELINE, detached
from usage_platform.tables.table import Day, Table, optional, required
from usage_platform.tables.user_history import CLIENT_COLUMNS
from usage_platform.tables.visits import MONEY, sum_or_null

_OWN_COLUMNS = {
    "hits": required(pl.Int64, "Passive hits."),
    "revenue": optional(pl.Float64, "Their revenue, which is in no session. Null if they report none."),
}


def table(config: Config) -> Table:
    columns = CLIENT_COLUMNS | _OWN_COLUMNS | summary_columns(config)
    nothing = pl.DataFrame(schema={name: column.dtype for name, column in columns.items()})
    return Table(
        "passive_daily",
        "One row per client and day on which it had passive hits, such as renewals and delivered emails.",
        columns=columns,
        rules={
            "has a hit": pl.col("hits") >= 1,
            "sample_id is 0 to 99": pl.col("sample_id").is_between(0, 99),
        },
        key=("client_id",),
        group="usage",
        compute=lambda day: _compute(day) if len(day.get(VERDICTS).passive) else nothing,
        reads=[PRICED, TIMELINE, VERDICTS, PAST, HELD],
        settings=["clients.dimensions", "clients.usage"],
        fields=summary_fields(config),
        per_client=True,
        carried=["client_id"],
        condense=lambda past, today: detached(pl.concat([past, today]).unique()),
        figures=lambda totals: {"clients": totals.get("passive_daily", 0)},
    )


def _compute(day: Day) -> pl.DataFrame:
    rows = day.get(VERDICTS).passive
    hits, clients = day.get(PRICED)[rows], day.get(TIMELINE).clients.gather(rows)
    steps = pl.DataFrame(
        {"client": clients, "is_clients_first": clients.ne_missing(clients.shift())}
    ).with_row_index("row")
    totals = (
        steps.with_columns(hits["revenue"].cast(MONEY))
        .group_by("client", maintain_order=True)
        .agg(sum_or_null("revenue").cast(pl.Float64), hits=pl.len().cast(pl.Int64))
    )
    return totals.with_columns(
        *day.get(PAST).select("client_id", "sample_id")[totals["client"]],
        *summarize(steps, hits, day.get(HELD), day.config),
        submission_date=pl.lit(day.date),
    )

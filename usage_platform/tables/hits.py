"""`raw_hits`, `hits` and `trash`: every delivered row, and which of the two ways it went."""

from collections import Counter

import polars as pl

from usage_platform.config import Config
from usage_platform.core.hit import FIELD_DESCRIPTIONS, FIELDS
from usage_platform.tables import money
from usage_platform.tables.hit_filter import DUPLICATE, FILTER, KEPT, NO_CLIENT_ID, VERDICTS
from usage_platform.tables.order_reports import PRICED
from usage_platform.tables.ordering import DELIVERED
from usage_platform.tables.table import Balance, Columns, Day, Table, optional, required
from usage_platform.tables.visits import WALK


def _hit_columns(*never_null: str) -> Columns:
    filled = {"tstamp", "event", "user_agent.is_crawler", "is_passive", *never_null}
    return {"submission_date": required(pl.Date, "The day of `tstamp` in the project's time zone.")} | {
        name: (required if name in filled else optional)(dtype, FIELD_DESCRIPTIONS[name])
        for name, dtype in FIELDS.items()
    }


def _hit_rules(config: Config) -> dict[str, pl.Expr]:
    local_day = pl.col("tstamp").dt.convert_time_zone(config.timezone).dt.date()
    return {
        "tstamp lies on submission_date": local_day == pl.col("submission_date"),
        "active_seconds is finite and not negative": pl.col("active_seconds").is_between(0, 1e15),
        "revenue is finite": pl.col("revenue").is_finite(),
    }


_RUN_ID = {"system.run_id": required(pl.String, "The Dagster run that built the day.")}


def raw_hits(config: Config) -> Table:
    return Table(
        "raw_hits",
        "One row per row delivered: the day's part of the archive, in the hit schema.",
        columns=_hit_columns() | {"revenue": optional(pl.Float64, "The amount as it was delivered.")},
        rules=_hit_rules(config),
        group="deliveries",
        expires=True,
        compute=lambda day: day.get(DELIVERED),
        reads=[DELIVERED],
        per_client=True,
        is_large=True,
        is_open=True,
    )


def hits(config: Config) -> Table:
    return Table(
        "hits",
        "One row per hit kept, with its session.",
        columns=_hit_columns("client_id")
        | {
            "is_repeat": required(pl.Boolean, "An earlier hit reported this order, so `revenue` is null."),
            "session.id": optional(pl.String, "The hit's session. Null if it is not sessionized."),
            "session.number": optional(pl.Int32, "That session's number, from 1 for each client."),
            "system.status": required(pl.Int32, "Always 0."),
            "system.is_counted": required(pl.Boolean, "It is in a session, or in `passive_daily`."),
        }
        | _RUN_ID,
        rules=_hit_rules(config)
        | {
            "session has both id and number, or neither": pl.col("session.id").is_null()
            == pl.col("session.number").is_null(),
            "session.number counts from 1": pl.col("session.number") >= 1,
            "a counted hit has a session unless it is passive": pl.col("session.id").is_not_null()
            == (pl.col("system.is_counted") & ~pl.col("is_passive")),
            "system.status is 0": pl.col("system.status") == KEPT,
        },
        key=("client_id", "hit_id"),
        group="hits",
        expires=True,
        compute=_kept,
        reads=["raw_hits", money.CONVERTED, PRICED, VERDICTS, WALK],
        counts=_count_amounts,
        per_client=True,
        is_large=True,
        is_open=True,
        balances=[
            Balance(
                "rows_are_conserved",
                "every row delivered is in hits or trash",
                ("delivered",),
                ("hits", "trash"),
            )
        ],
    )


def trash(config: Config) -> Table:
    return Table(
        "trash",
        "One row per hit removed, with the reason.",
        columns=_hit_columns()
        | {
            "system.status": required(
                pl.Int32, "1 `filter`, 2 `filter_regexp`, 3 no usable client id, 4 duplicate."
            ),
            "system.reason": required(pl.String, "The same in words, naming the transform."),
        }
        | _RUN_ID,
        rules=_hit_rules(config)
        | {
            "system.status is 1 to 4": pl.col("system.status").is_between(FILTER, DUPLICATE),
            "a hit without client_id has status 3": pl.col("client_id").is_not_null()
            | (pl.col("system.status") == NO_CLIENT_ID),
        },
        group="hits",
        expires=True,
        compute=_trashed,
        reads=["raw_hits", money.CONVERTED, VERDICTS],
        per_client=True,
        is_open=True,
        counts=_count_reasons,
        figures=lambda totals: {"trash share": totals["trash"] / max(totals["raw_hits"], 1)},
    )


def _kept(day: Day) -> pl.DataFrame:
    raw, walk = day.get(PRICED), day.get(WALK)
    visit = pl.Series(dtype=pl.UInt32).clear(raw.height).scatter(walk.steps["row"], walk.steps["visit"])
    with_sessions = raw.with_columns(
        walk.visits["session_id"].gather(visit).alias("session.id"),
        walk.visits["session_number"].gather(visit).alias("session.number"),
        day.get(VERDICTS).is_counted().alias("system.is_counted"),
    )
    return with_sessions.filter(day.get(VERDICTS).statuses() == KEPT).with_columns(
        pl.lit(KEPT, pl.Int32).alias("system.status"), pl.lit(day.run_id).alias("system.run_id")
    )


def _trashed(day: Day) -> pl.DataFrame:
    verdicts = day.get(VERDICTS)
    statuses, reasons = verdicts.statuses(), pl.Series([each.reason for each in verdicts.kinds])
    is_trash = statuses != KEPT
    return (
        day.get(money.CONVERTED)
        .hits.filter(is_trash)
        .with_columns(
            statuses.filter(is_trash).alias("system.status"),
            reasons.gather(verdicts.numbers.filter(is_trash)).alias("system.reason"),
            pl.lit(day.run_id).alias("system.run_id"),
        )
    )


def _count_amounts(day: Day, rows: pl.DataFrame) -> dict[str, int]:
    """Amounts by currency, which tell the project's currency and what `revenue` leaves out."""
    converted, verdicts = day.get(money.CONVERTED), day.get(VERDICTS)
    currencies = converted.hits["currency"]
    if currencies.null_count() == len(currencies):
        return {}
    is_left_out = rows["revenue"].is_null() & ~rows["is_repeat"] & rows["system.is_counted"]
    counts = {
        money.NAMED: money.count_currencies(currencies.filter(verdicts.statuses() != DUPLICATE)),
        money.WITHOUT_RATE: money.count_currencies(rows["currency"].filter(is_left_out)),
        money.CONVERTED_TO: Counter({converted.currency: currencies.count()} if converted.currency else {}),
    }
    return {kind + code: number for kind, numbers in counts.items() for code, number in numbers.items()}


def _count_reasons(day: Day, rows: pl.DataFrame) -> dict[str, int]:
    return {
        f"{'unsessionized' if verdict.status == KEPT else 'trash'}: {verdict.reason}": number
        for verdict, number in day.get(VERDICTS).count().items()
    }

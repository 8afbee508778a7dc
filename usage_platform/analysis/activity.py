"""Active users by day.

The figures are those of `clients_last_seen`, but come from `clients_daily`, which is many times smaller:
each of its rows describes its user until the user's next one.
"""

from datetime import date
from typing import get_args

import polars as pl

from usage_platform.analysis.answer import Answer, Figure, NothingToMeasureError, Result
from usage_platform.analysis.attributes import Attributes
from usage_platform.analysis.history import Day, History, Settings, read_history
from usage_platform.analysis.levels import NOUNS, Level, users_at
from usage_platform.analysis.options import Names, Sample, Slicing, make_slicing, require_choice
from usage_platform.analysis.users import USER, Users, usage_test
from usage_platform.core.days import DAY
from usage_platform.tables.bits28 import DAYS

# Longer ranges are counted in pieces, so that memory does not grow with them.
_PIECE_DAYS = 56
_COUNTS = ("dau", "wau", "mau", "new", "returning", "resurrected", "dormant")
_NOTE = (
    "Of a day's active users, the new were never active before, the returning were in the 27 days before, "
    "and the rest are resurrected. The dormant left MAU that day. Stickiness is DAU over MAU."
)


def active_users(
    *,
    by: Names = (),
    usage: str = "seen",
    level: Level | None = None,
    start: Day | None = None,
    end: Day | None = None,
    where: str | None = None,
    sample: Sample | None = None,
    config: Settings = None,
) -> Result:
    """By day and group: DAU, WAU, MAU, stickiness, and new, returning, resurrected and dormant users.

    `usage` says what makes a day active: `seen`, or another pattern of `clients_last_seen`. `by` and
    `where` read a user's latest day. The range includes both ends, and defaults to the last 28 days.
    """
    with read_history(config) as history:
        return answer(history, by, usage, level, start, end, where, sample).for_python()


def answer(
    history: History,
    by: Names = (),
    usage: str = "seen",
    level: Level | None = None,
    start: Day | None = None,
    end: Day | None = None,
    where: str | None = None,
    sample: Sample | None = None,
) -> Answer:
    level = level or history.config.analysis.level
    require_choice("level", level, get_args(Level))
    slicing = make_slicing(history.config, by, where, sample)
    is_active, words = usage_test(usage, history.config)
    last = history.day(end, history.last_day)
    first = history.day(start, max(min(last, history.last_day), history.first_day) - DAY * (DAYS - 1))
    if not (days := history.between(first, last)):
        raise NothingToMeasureError(f"no built day lies from {first} to {last}. {history.coverage}")
    users = users_at(level, history)
    is_plain = level == "client" and usage == "seen" and slicing.is_plain
    counts = _as_recorded(history, days) if is_plain else None
    counts = count_days(users, days, slicing, is_active) if counts is None else counts
    frame = counts.select(
        "submission_date",
        *slicing.keys,
        *_COUNTS[:3],
        pl.when(pl.col("mau") > 0).then(pl.col("dau") / pl.col("mau")).alias("stickiness"),
        *_COUNTS[3:],
    )
    notes = [_NOTE]
    if days[0] < history.first_real_day + DAY * (DAYS - 1):
        notes.append(
            f"The tables begin on {history.first_real_day}: in their first 28 days MAU covers fewer days, "
            "and old users look new."
        )
    return Answer(
        "active-users",
        slicing.named(frame),
        f"Active {NOUNS[level]}{slicing.restriction}: a user is active on a day on which it {words}",
        (days[0], days[-1]),
        level,
        slicing.names(frame),
        notes,
        users.left_out,
        warnings=history.warnings,
        first_real_day=history.first_real_day,
        figures={"stickiness": Figure("{:.3f}")},
    )


def _as_recorded(history: History, days: list[date]) -> pl.DataFrame | None:
    """The counts of all clients, as the builds took them. None for expired days, or of store format 1."""
    records, rows = history.state.days, []
    for day in days:
        if not (arrived := history.arrivals(day)):
            return None
        dau, wau, mau = (records[day].counts[name] for name in _COUNTS[:3])
        new, returning = arrived["new"], arrived["returning"]
        stayed = mau - dau + returning + arrived["just in time"]
        dormant = records[day - DAY].counts["mau"] - stayed if day > history.first_day else 0
        rows.append((day, dau, wau, mau, new, returning, dau - new - returning, dormant))
    return pl.DataFrame(rows, ["submission_date", *_COUNTS], orient="row")


def count_days(users: Users, days: list[date], slicing: Slicing, is_active: pl.Expr) -> pl.DataFrame:
    """The counts by `submission_date` and group. Without groups, every day has a row."""
    pieces = [days[place : place + _PIECE_DAYS] for place in range(0, len(days), _PIECE_DAYS)]
    attributes = Attributes(users, {*slicing.columns, *is_active.meta.root_names(), "first_seen_date"})
    counts = pl.concat(_count(attributes, piece[0], piece[-1], slicing, is_active) for piece in pieces)
    if not slicing.groups:
        counts = pl.DataFrame({"submission_date": days}).join(counts, on="submission_date", how="left")
    return counts.with_columns(pl.col(_COUNTS).fill_null(0).cast(pl.Int64)).sort(
        "submission_date", *slicing.keys, nulls_last=True
    )


def _veterans(users: Users, rows: pl.DataFrame, since: date, is_active: pl.Expr) -> pl.Series:
    """For each of the rows, which begin on `since`, whether its user was active before."""
    if not (columns := is_active.meta.root_names()):
        return rows["first_seen_date"] < since
    found, usage = [rows[USER].clear()], Attributes(users, columns)
    for batch in users.history.batches(date.min, since - DAY, "clients_daily"):
        active = usage.active_days(*batch).filter(is_active)[USER]
        found.append(active.filter(active.is_in(rows[USER].implode())).unique())
    return rows[USER].is_in(pl.concat(found).implode())


def _count(
    attributes: Attributes, first: date, last: date, slicing: Slicing, is_active: pl.Expr
) -> pl.DataFrame:
    since = first - DAY * DAYS
    rows = attributes.active_days(since, last)
    rows = rows.with_columns(_veterans(attributes.users, rows, since, is_active).alias("#is_veteran"))
    # Grouping brings each user's rows together at a fraction of the cost of sorting the ids.
    places = rows.select(USER).with_row_index("row").group_by(USER).agg("row").drop(USER)
    places = places.with_row_index("user").explode("row").drop_nulls()
    rows = rows.select(
        *slicing.keyed,
        day=pl.col("submission_date").to_physical(),
        is_veteran="#is_veteran",
        is_active=is_active,
        is_kept=slicing.keep,
    )[places["row"]].with_columns(places["user"])

    spells = _spells(rows).filter("is_kept")
    keys = [*slicing.keys, "day", "active_day", "until", "state"]
    day, idle = pl.col("day"), pl.col("day") - pl.col("active_day")
    return (
        spells.group_by(keys)
        .len()
        .lazy()
        .with_columns(day=pl.int_ranges("day", "until", dtype=pl.Int32))
        .explode("day")
        .with_columns(submission_date=day.cast(pl.Date))
        .filter(pl.col("submission_date").is_between(first, last))
        .group_by("submission_date", *slicing.keys)
        .agg(
            (pl.col("len") * test).sum().alias(name)
            for name, test in {
                "dau": idle == 0,
                "wau": idle < 7,
                "mau": idle < DAYS,
                **{state: (idle == 0) & (pl.col("state") == n) for n, state in enumerate(_COUNTS[3:6])},
                "dormant": idle == DAYS,
            }.items()
        )
        .collect()
    )


def _spells(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds the user's latest `active_day`, and `until` which day the row counts. Rows are by user and day.

    `state` tells new (0), returning (1) and resurrected (2) users apart.
    """
    user, day, active_day = pl.col("user"), pl.col("day"), pl.col("active_day")

    def latest_active(value: pl.Expr) -> pl.Expr:
        return pl.when("is_active").then(value).forward_fill()

    rows = rows.with_columns(
        active_day=pl.when(latest_active(user) == user).then(latest_active(day)),
        next_day=pl.when(user.shift(-1) == user).then(day.shift(-1)),
    )
    before = pl.when(user.shift() == user).then(active_day.shift())
    has_past = before.is_not_null() | pl.col("is_veteran")
    return rows.with_columns(
        state=pl.when(day - before < DAYS).then(1).when(has_past).then(2).otherwise(0),
        until=pl.min_horizontal("next_day", active_day + DAYS + 1),
    ).filter(day - active_day <= DAYS)

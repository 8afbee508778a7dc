"""`clients_last_seen`: 28 days of each client's activity, as bit patterns and the states they imply."""

from collections.abc import Collection
from datetime import date

import polars as pl

from usage_platform.config import Config
from usage_platform.core.days import DAY
from usage_platform.tables import bits28
from usage_platform.tables.clients_daily import DAILY_RULES, daily_columns
from usage_platform.tables.cohorts import may_be_old
from usage_platform.tables.table import Balance, Columns, Day, Table, optional, required

# What begins the names of the counts of `_count_arrivals`.
ARRIVED = "active clients: "
# Pattern column -> its recency column, what sets a day's bit, and the same in words.
PATTERNS = {
    "days_seen_bits": ("days_since_seen", pl.lit(True), "was seen"),
    **{
        f"days_visited_{uris}_uri_bits": (
            f"days_since_visited_{uris}_uri",
            pl.col("total_uri_count") >= uris,
            f"had {uris} or more pageviews",
        )
        for uris in (1, 5, 10)
    },
    "days_interacted_bits": ("days_since_interacted", pl.col("active_ticks") >= 1, "had an active tick"),
    "days_had_8_active_ticks_bits": (
        "days_since_visited_8_active_ticks",
        pl.col("active_ticks") >= 8,
        "had 8 or more active ticks",
    ),
}
# Each segment, and the fewest days with a pageview that it takes.
SEGMENTS = {"other": 0, "infrequent_user": 1, "casual_user": 7, "regular_user": 14, "core_user": 21}
# Column -> the client's first so many days, and on how many of them it must be seen.
ACTIVATIONS = {
    "new_profile_5_day_activated_v1": (7, 5),
    "new_profile_14_day_activated_v1": (14, 8),
    "new_profile_21_day_activated_v1": (21, 12),
}
# Friday and Saturday, Saturday and Sunday, Sunday and Monday: the weekend as seen from any time zone.
_WEEKENDS = ((4, 5), (5, 6), (6, 0))


def patterns(config: Config) -> dict[str, tuple[str, pl.Expr, str]]:
    return PATTERNS | {
        f"days_{name}_bits": (f"days_since_{name}", pl.col(f"used_{name}"), f"met the condition `{name}`")
        for name in config.clients.usage
    }


def _columns(config: Config) -> Columns:
    columns = daily_columns(config)
    for bits, (since, _, words) in patterns(config).items():
        description = f"The days of the last 28 on which the client {words}. The lowest bit is this day."
        columns[bits] = (required if bits in PATTERNS else optional)(pl.Int32, description)
        columns[since] = optional(pl.Int32, f"Days since it last {words}. Null if not within 28 days.")
    return columns | {
        "days_since_first_seen": required(pl.Int32, "Days since `first_seen_date`."),
        "days_since_second_seen": optional(pl.Int32, "Days since `second_seen_date`."),
        "days_since_created_profile": optional(pl.Int32, "Days since `profile_creation_date`, if 0 to 27."),
        "is_regular_user_v3": required(pl.Boolean, "Seen on 14 or more of the 27 days before."),
        "is_new_or_resurrected_v3": required(pl.Boolean, "Seen on none of the 27 days before."),
        "is_weekday_regular_v1": required(pl.Boolean, "Regular, and seen on one weekend day at most."),
        "is_allweek_regular_v1": required(pl.Boolean, "Regular, and no weekday regular."),
        "is_core_active_v1": required(pl.Boolean, "Had a pageview on 21 or more of the 28 days."),
        "activity_segments_v1": required(
            pl.String,
            "By days with a pageview: "
            + ", ".join(f"`{name}` from {days}" for name, days in SEGMENTS.items())
            + ".",
            is_category=True,
        ),
        **{
            name: required(pl.Boolean, f"True on the client's day {span} if it was seen on {needed} of them.")
            for name, (span, needed) in ACTIVATIONS.items()
        },
    }


def _rules() -> dict[str, pl.Expr]:
    seen = pl.col("days_seen_bits")
    any_pattern = pl.fold(seen, pl.Series.__or__, [pl.col(bits) for bits in PATTERNS])
    return DAILY_RULES | {
        "was seen within 28 days": seen.is_between(1, bits28.MASK),
        "did nothing on a day it was not seen": any_pattern == seen,
        "was not seen before first_seen_date": pl.col("days_since_seen") <= pl.col("days_since_first_seen"),
        "a regular is a weekday or an all-week one": pl.col("is_regular_user_v3")
        == (pl.col("is_weekday_regular_v1") ^ pl.col("is_allweek_regular_v1")),
    }


def table(config: Config) -> Table:
    return Table(
        "clients_last_seen",
        "One row per client seen in the 28 days to that day: its newest daily row, bit patterns and states.",
        columns=_columns(config),
        rules=_rules(),
        key=("client_id",),
        group="usage",
        compute=_compute,
        reads=["clients_daily"],
        looks_back={"clients_last_seen": 1, "clients_daily": bits28.DAYS - 1},
        per_client=True,
        carried=[*daily_columns(config), *patterns(config)],
        counts=lambda day, rows: count_active(rows) | _count_arrivals(day, rows),
        balances=[
            Balance(
                "dau_matches_clients_daily",
                "DAU equals the rows of clients_daily",
                ("dau",),
                ("clients_daily",),
            )
        ],
        figures=lambda totals: {name.upper(): totals[name] for name in ("dau", "wau", "mau")},
    )


def _compute(day: Day) -> pl.DataFrame:
    config, daily = day.config, day.rows("clients_daily")
    before = day.earlier("clients_last_seen").collect(engine="in-memory")
    carried = advance(day.date, before, daily.select(daily_columns(config).keys()), config).with_columns(
        pl.lit(None, pl.Int32).alias(f"days_{name}_bits")
        for name, since in day.usage_since.items()
        if day.date < since
    )
    del before
    if of_age := [name for name, since in day.usage_since.items() if day.date == since]:
        window = pl.concat([day.earlier("clients_daily"), daily.lazy()])
        carried = recount(day.date, carried, window, of_age)
    return derive(day.date, carried, config)


def count_active(rows: pl.DataFrame) -> dict[str, int]:
    since = rows["days_since_seen"]
    return {"dau": int((since == 0).sum()), "wau": int((since < 7).sum()), "mau": len(since)}


def _count_arrivals(day: Day, rows: pl.DataFrame) -> dict[str, int]:
    """Of the day's clients: the new, the doubtful among them, and those back within 27 days or after 28."""
    columns = ("client_id", "days_seen_bits", "first_seen_date", "profile_creation_date")
    today = rows.select(columns).filter(rows["days_since_seen"] == 0)
    new = today.filter(first_seen_date=day.date)
    leaving = day.earlier("clients_last_seen").filter(days_seen_bits=1 << (bits28.DAYS - 1))
    in_time = today["client_id"].is_in(leaving.select("client_id").collect().to_series().implode())
    return {
        f"{ARRIVED}new": new.height,
        f"{ARRIVED}may be old": new.filter(may_be_old(day.first_real_day)).height,
        f"{ARRIVED}returning": int((today["days_seen_bits"] > 1).sum()),
        f"{ARRIVED}just in time": int(in_time.sum()),
    }


def advance(day: date, before: pl.DataFrame, daily: pl.DataFrame, config: Config) -> pl.DataFrame:
    """Moves the previous day's carried columns on by one day."""
    bits = patterns(config)
    is_back = before["client_id"].is_in(daily["client_id"].implode())
    history = before.select("client_id", *bits).filter(is_back)
    present = daily.join(history, on="client_id", how="left", maintain_order="left").with_columns(
        bits28.shift(pl.col(name).fill_null(0)) | condition.fill_null(False).cast(pl.Int32)
        for name, (_, condition, _) in bits.items()
    )
    stays = ~is_back & ((before["days_seen_bits"] & (bits28.MASK >> 1)) != 0)
    absent = before.filter(stays).with_columns(bits28.shift(pl.col(*bits)))
    return pl.concat([present, absent]).with_columns(submission_date=pl.lit(day))


def recount(day: date, carried: pl.DataFrame, window: pl.LazyFrame, names: Collection[str]) -> pl.DataFrame:
    """Sets patterns afresh from 28 days of `clients_daily`, for conditions that have just come of age."""
    bit = pl.lit(2).pow((pl.lit(day) - pl.col("submission_date")).dt.total_days())
    columns = {f"days_{name}_bits": (bit * pl.col(f"used_{name}")).sum().cast(pl.Int32) for name in names}
    counted = window.group_by("client_id").agg(**columns).collect()
    return (
        carried.drop(columns)
        .join(counted, on="client_id", how="left", maintain_order="left")
        .select(carried.columns)
    )


def derive(day: date, carried: pl.DataFrame, config: Config) -> pl.DataFrame:
    seen = pl.col("days_seen_bits")

    def age(name: str) -> pl.Expr:
        return pl.lit(day).to_physical() - pl.col(name).to_physical()

    is_regular = bits28.count(seen, bits28.ages(1, 27)) >= 14
    rests = pl.any_horizontal(bits28.count(seen, _weekday_mask(day, pair)) <= 1 for pair in _WEEKENDS)
    days_visited = bits28.count(pl.col("days_visited_1_uri_bits"))
    segments = [max((low, name) for name, low in SEGMENTS.items() if low <= days)[1] for days in range(29)]
    return carried.with_columns(
        *(
            bits28.days_since_seen(pl.col(bits)).alias(since)
            for bits, (since, _, _) in patterns(config).items()
        ),
        *(
            ((age("first_seen_date") == span - 1) & (bits28.count(seen) >= needed)).alias(name)
            for name, (span, needed) in ACTIVATIONS.items()
        ),
        days_since_first_seen=age("first_seen_date"),
        days_since_second_seen=age("second_seen_date"),
        days_since_created_profile=pl.when(age("profile_creation_date").is_between(0, 27)).then(
            age("profile_creation_date")
        ),
        is_regular_user_v3=is_regular,
        is_new_or_resurrected_v3=seen == 1,
        is_weekday_regular_v1=is_regular & rests,
        is_allweek_regular_v1=is_regular & ~rests,
        is_core_active_v1=days_visited >= SEGMENTS["core_user"],
        activity_segments_v1=pl.lit(pl.Series(segments, dtype=pl.Categorical)).gather(days_visited),
    )


def _weekday_mask(day: date, weekdays: Collection[int]) -> int:
    return sum(1 << age for age in range(1, bits28.DAYS) if (day - DAY * age).weekday() in weekdays)

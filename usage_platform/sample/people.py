"""The story's people, their devices, and when they visit."""

import numpy as np
import polars as pl

from usage_platform.sample import world
from usage_platform.sample.chance import Random, happens, hex_ids, pick, pick_rows, places, uuids

HOUR, DAY = 3600, 86400
# Far enough apart that two visits are never one session, even with a guest's between them.
_LEAST_HOURS_BETWEEN_VISITS = 4


def draw_people(random: Random, weekdays: np.ndarray, size: float) -> pl.DataFrame:
    """One row per person. `joined` counts days from the first; interest then fades, but not below `habit`."""
    days = len(weekdays)
    growth = np.linspace(0.85, 1.15, days) * (world.WORK_WEEK + 2 * world.HOME_WEEK)[weekdays] / 2.6
    newcomers = np.repeat(np.arange(days), random.poisson(world.NEWCOMERS_A_DAY * size * growth))
    # Of those who joined earlier, the recent ones are the likelier to be still around.
    old_hands = -np.ceil(random.exponential(150, round(world.OLD_HANDS * size))).astype(int)
    joined = np.concatenate([old_hands, newcomers])
    count, is_old = len(joined), joined < 0

    def chance(share: float | np.ndarray) -> np.ndarray:
        return np.asarray(random.random(count) < share)

    variant = pick(random, dict.fromkeys(world.FORMS_A_HABIT, 1), count)
    starts_signup = chance(np.where(is_old, 0.9, world.STARTS_SIGNUP))
    has_login = starts_signup & chance(np.where(is_old, 0.9, world.FINISHES_SIGNUP))
    writes = has_login & chance(world.WRITES_A_NOTE)
    buys, forms_habit = (
        variant.replace_strict(shares).to_numpy() for shares in (world.BUYS_AFTER_A_NOTE, world.FORMS_A_HABIT)
    )
    pays = writes & chance(np.where(is_old, 0.45, buys))
    stays = chance(np.where(is_old, 0.7, np.where(has_login, forms_habit, 0.05)))
    people = pl.DataFrame(
        {
            "person": np.arange(count),
            "joined": joined,
            "habit": np.where(stays, random.beta(1.5, 1.6, count), 0.0),
            "fading_days": random.gamma(1.2, 7, count) + 0.5,
            "leaves": np.maximum(joined, 0) + random.exponential(np.where(pays, 400, 130)),
            "for_work": chance(0.55),
            "app_share": np.where(has_login & chance(0.45), 0.35, 0.0),
            "starts_signup": starts_signup,
            "has_login": has_login,
            "writes": writes,
            "variant": variant,
            "paid_plan": pick(random, {"pro": 3, "team": 1}, count).set(pl.Series(~pays), None),
            "buys_on_visit": random.geometric(0.6, count),
            "user_id": "u_" + hex_ids(random, count, 12),
            "release_channel": pick(random, world.RELEASE_CHANNELS, count),
        }
    ).hstack(pick_rows(random, world.COUNTRIES, count))
    companies = "co_" + hex_ids(random, count // 25 + 1, 10)
    prices = {f"{plan} {code}": price for plan, each in world.PRICES.items() for code, price in each.items()}
    return people.with_columns(
        email=pl.col("user_id") + "@example.net",
        account_id=pl.when("for_work").then(companies.gather(random.integers(len(companies), size=count))),
        price=pl.format("{} {}", "paid_plan", "currency").replace_strict(prices, default=None),
    )


def draw_devices(random: Random, people: pl.DataFrame) -> pl.DataFrame:
    """A browser and an installed app for everyone, though many use no app. A few have a wrong clock."""
    count = people.height
    return pl.concat(
        people.select(
            "person",
            *pick_rows(random, kinds, count),
            sender=pl.lit(sender),
            device_id=uuids(random, count),
            ip=pl.format("203.0.113.{}", pl.Series(random.integers(1, 255, count))),
            clock_error=pl.Series(random.integers(-400 * DAY, 40 * DAY, count))
            * happens(random, 0.01, count),
        )
        for sender, kinds in (("web", world.BROWSERS), ("app", world.APPS))
    )


def draw_visits(random: Random, people: pl.DataFrame, weekdays: np.ndarray) -> pl.DataFrame:
    """One row per visit, by person and `start`, in seconds from the first midnight."""

    def trait(name: str) -> np.ndarray:
        return people[name].to_numpy()[:, None]

    days = np.arange(len(weekdays))
    age = days - trait("joined")
    interest = np.maximum(trait("habit"), 0.4 * np.exp(-np.maximum(age, 0) / trait("fading_days")))
    odds = interest * np.where(trait("for_work"), world.WORK_WEEK[weekdays], world.HOME_WEEK[weekdays])
    person, day = np.nonzero(
        (age == 0) | ((age > 0) & (days < trait("leaves")) & (random.random(age.shape) < odds))
    )
    repeats = 1 + random.poisson(0.5, len(day))
    visits = people[np.repeat(person, repeats)]
    hour = pl.Series(random.normal(14, 3.8, visits.height)) - pl.col("utc_offset")
    gap = pl.col("start").diff().over("person")
    visits = (
        visits.with_columns(start=pl.Series(np.repeat(day, repeats)) * DAY + (hour % 24 * HOUR).floor())
        .sort("person", "start")
        .filter(gap.is_null() | (gap > _LEAST_HOURS_BETWEEN_VISITS * HOUR))
        .with_columns(number=pl.int_range(1, pl.len() + 1).over("person"))
        .with_columns(is_first=(pl.col("joined") >= 0) & (pl.col("number") == 1))
    )
    count = visits.height
    in_app = ~visits["is_first"] & (pl.Series(random.random(count)) < visits["app_share"])
    first, later, app = (
        places(random, world.ARRIVALS[f"weight_{kind}"], count) for kind in ("first", "later", "app")
    )
    arrivals = world.ARRIVALS.drop("^weight_.*$")[
        first.zip_with(visits["is_first"], app.zip_with(in_app, later))
    ]
    return (
        visits.hstack(arrivals)
        .with_columns(sender=pl.when(in_app).then(pl.lit("app")).otherwise(pl.lit("web")))
        .with_row_index("visit")
    )

"""The demo project: a made-up notes app with people, their devices, their visits, and some noise."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from usage_platform.core.hit import nest

SETTINGS = """\
# The settings of the demo. Every key is optional, and paths are relative to this file.
timezone: UTC

source:
  path: inbox  # Drop more files here, then `usage-platform run` again.

# Hits that match a filter go to the `trash` table.
transforms:
  - type: filter
    field: ip_address.raw
    values: [127.0.0.1, "::ffff:127.0.0.1"]
  - type: filter_regexp
    field: user_agent.raw
    values: [HeadlessChrome]

load:
  # Devices on which one email (here its SHA-256) logged in are one person.
  stitching:
    - key: email
      regexp: ^[0-9a-f]{64}$
  ids: [email]

clients:
  # Adds a `plan` column beside os, country and the other dimensions.
  dimensions: [properties.plan]
  # Adds days_purchased_bits and days_since_purchased to `clients_last_seen`.
  usage:
    purchased: event = 'purchase'

retention:
  weeks: 6
  by: [os, country, plan]
"""

OLD_HANDS = 800
NEWCOMERS_A_DAY = 60
SITE = "https://www.example.com"

_WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
_SAFARI = "AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.4"
_WINDOWS = "Mozilla/5.0 (Windows NT 10.0; Win64; x64"
_MAC = "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7)"
_IOS = "OS 18_4 like Mac OS X)"
_HEADLESS = f"Mozilla/5.0 (X11; Linux x86_64) {_WEBKIT} HeadlessChrome/136.0.0.0 Safari/537.36"

# Each of these maps a value to its weight.
COMPUTERS = {
    f"{_WINDOWS}) {_WEBKIT} Chrome/136.0.0.0 Safari/537.36": 36,
    f"{_WINDOWS}) {_WEBKIT} Chrome/136.0.0.0 Safari/537.36 Edg/136.0.0.0": 12,
    f"{_WINDOWS}; rv:138.0) Gecko/20100101 Firefox/138.0": 8,
    f"{_MAC} {_WEBKIT} Chrome/136.0.0.0 Safari/537.36": 18,
    f"{_MAC} {_SAFARI} Safari/605.1.15": 16,
    "Mozilla/5.0 (X11; Linux x86_64; rv:138.0) Gecko/20100101 Firefox/138.0": 10,
}
PHONES = {
    f"Mozilla/5.0 (Linux; Android 10; K) {_WEBKIT} Chrome/136.0.0.0 Mobile Safari/537.36": 50,
    f"Mozilla/5.0 (iPhone; CPU iPhone {_IOS} {_SAFARI} Mobile/15E148 Safari/604.1": 43,
    f"Mozilla/5.0 (iPad; CPU {_IOS} {_SAFARI} Mobile/15E148 Safari/604.1": 7,
}
CRAWLERS = {
    "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)": 6,
    "Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)": 3,
    "Mozilla/5.0 (compatible; AhrefsBot/7.0; +http://ahrefs.com/robot/)": 1,
}
COUNTRIES = {"US": 34, "DE": 16, "GB": 13, "IN": 11, "NL": 9, "BR": 9, "JP": 8}
UTC_OFFSETS = {"US": -6, "DE": 1, "GB": 0, "IN": 5, "NL": 1, "BR": -3, "JP": 9}
PAGES = {
    "/notes": 40,
    "/notes/edit": 25,
    "/search": 12,
    "/shared": 9,
    "/settings": 5,
    "/pricing": 5,
    "/help": 4,
}
LANDING_PAGES = {"/": 55, "/pricing": 15, "/blog/better-meeting-notes": 18, "/templates": 12}
PRICES = {"free": 0.0, "pro": 9.0, "team": 29.0}
ARRIVALS = pl.DataFrame(
    [
        ("", None, 18, 74),
        ("", "https://www.google.com/", 30, 10),
        ("", "https://duckduckgo.com/", 4, 1),
        ("", "https://www.reddit.com/", 7, 1),
        ("", "https://www.youtube.com/", 4, 1),
        ("", "https://blog.example.org/tools-we-like", 9, 2),
        ("?utm_source=google&utm_medium=cpc&utm_campaign=notes_app", "https://www.google.com/", 17, 2),
        (
            "?utm_source=instagram&utm_medium=paid_social&utm_campaign=launch",
            "https://l.instagram.com/",
            10,
            1,
        ),
        ("?utm_source=newsletter&utm_medium=email&utm_campaign=weekly_tips", None, 1, 8),
    ],
    schema=["query", "referrer", "weight_on_first_visit", "weight_later"],
    orient="row",
)
# Monday first. People who use the app for work all but vanish at the weekend.
WORK_WEEK = np.array([1.0, 1.0, 1.0, 0.97, 0.85, 0.08, 0.1])
HOME_WEEK = np.array([0.9, 0.9, 0.9, 0.9, 0.85, 0.9, 1.0])

Random = np.random.Generator


def write_sample(folder: Path, last_day: date, days: int = 70, seed: int = 28) -> None:
    """Writes `usage.yaml`, and in `inbox/` one Parquet file of hits for each day up to `last_day`."""
    inbox = folder / "inbox"
    inbox.mkdir(parents=True, exist_ok=True)
    (folder / "usage.yaml").write_text(SETTINGS, encoding="utf-8")
    hits = nest(sample_hits(last_day, days, seed))
    for (day,), of_day in hits.group_by(pl.col("tstamp").dt.date().alias("day")):
        of_day.write_parquet(inbox / f"hits-{day}.parquet")


def sample_hits(last_day: date, days: int, seed: int) -> pl.DataFrame:
    """Flat native hits, in the order of time."""
    random = np.random.default_rng(seed)
    first_day = last_day - timedelta(days - 1)
    weekdays = (first_day.weekday() + np.arange(days)) % 7
    people = _people(random, weekdays)
    visits = _visits(random, people, weekdays).join(
        _devices(random, people), on=["person", "on_phone"], maintain_order="left"
    )
    hits = pl.concat([_hits(random, visits, first_day), _machines(random, days)], how="diagonal")
    start = datetime.combine(first_day, time(), UTC)
    hits = hits.with_columns(hit_id=_random_ids(random, hits.height)).filter(pl.col("second") < days * 86400)
    sent_twice = hits.filter(pl.Series(random.random(hits.height) < 0.004))
    return (
        pl.concat([hits, sent_twice])
        .sort("second", "hit_id")
        .select(
            (start + pl.duration(milliseconds=(pl.col("second") * 1000).cast(pl.Int64))).alias("tstamp"),
            pl.exclude("second"),
        )
    )


def _people(random: Random, weekdays: np.ndarray) -> pl.DataFrame:
    """`joined` counts days from the first. Interest fades from then on, but never below `habit`."""
    days = len(weekdays)
    growth = np.linspace(0.85, 1.15, days) * (WORK_WEEK + 2 * HOME_WEEK)[weekdays] / 2.6
    newcomers = np.repeat(np.arange(days), random.poisson(NEWCOMERS_A_DAY * growth))
    # Of those who joined earlier, the recent ones are the likelier to be still around.
    joined = np.concatenate([-np.ceil(random.exponential(150, OLD_HANDS)).astype(int), newcomers])
    count = len(joined)
    stays = random.random(count) < np.where(joined < 0, 0.7, 0.13)
    pays = random.random(count) < np.where(stays, 0.42, 0.06)
    has_account = pays | (random.random(count) < np.where(stays, 0.8, 0.25))
    return pl.DataFrame(
        {
            "person": np.arange(count),
            "joined": joined,
            "habit": np.where(stays, random.beta(1.5, 1.6, count), 0.0),
            "fading_days": random.gamma(1.2, 7, count) + 0.5,
            "leaves": np.maximum(joined, 0) + random.exponential(np.where(pays, 400, 130)),
            "for_work": random.random(count) < 0.55,
            "phone_share": np.where(
                has_account & (random.random(count) < 0.45), 0.35, random.random(count) < 0.4
            ),
            "has_account": has_account,
            "plan": np.where(pays, np.where(random.random(count) < 0.75, "pro", "team"), "free"),
            "country": _pick(random, COUNTRIES, count),
            "normalized_channel": _pick(random, {"release": 86, "beta": 10, "nightly": 4}, count),
        }
    )


def _devices(random: Random, people: pl.DataFrame) -> pl.DataFrame:
    """A computer and a phone for everyone. Most use only one of the two."""
    count = people.height
    emails = [hashlib.sha256(f"person{number}@example.com".encode()).hexdigest() for number in range(count)]
    return pl.concat(
        people.select(
            "person",
            on_phone=on_phone,
            client_id=_random_ids(random, count),
            agent=_pick(random, agents, count),
            address=pl.format("203.0.113.{}", pl.Series(random.integers(1, 255, count))),
            email=pl.Series(emails),
        )
        for on_phone, agents in ((False, COMPUTERS), (True, PHONES))
    )


def _visits(random: Random, people: pl.DataFrame, weekdays: np.ndarray) -> pl.DataFrame:
    def trait(name: str) -> np.ndarray:
        return people[name].to_numpy()[:, None]

    days = np.arange(len(weekdays))
    age = days - trait("joined")
    interest = np.maximum(trait("habit"), 0.4 * np.exp(-np.maximum(age, 0) / trait("fading_days")))
    chance = interest * np.where(trait("for_work"), WORK_WEEK[weekdays], HOME_WEEK[weekdays])
    is_active = (age == 0) | ((age > 0) & (days < trait("leaves")) & (random.random(age.shape) < chance))
    person, day = np.nonzero(is_active)
    repeats = 1 + random.poisson(0.3, len(day))
    visits = people[np.repeat(person, repeats)].with_columns(day=np.repeat(day, repeats))
    count = visits.height
    hour = pl.Series(random.normal(14, 3.8, count)) - pl.col("country").replace_strict(UTC_OFFSETS)
    is_first = (pl.col("day") == pl.col("joined")) & pl.col("person").is_first_distinct()
    first, later = (_pick(random, dict(enumerate(ARRIVALS[name])), count) for name in ARRIVALS.columns[2:])
    return (
        visits.with_columns(
            start=pl.col("day") * 86400 + hour % 24 * 3600,
            on_phone=pl.Series(random.random(count)) < pl.col("phone_share"),
        )
        .sort("start")
        .with_columns(is_first=is_first, arrival=pl.when(is_first).then(first).otherwise(later))
        .with_row_index("visit")
    )


def _hits(random: Random, visits: pl.DataFrame, first_day: date) -> pl.DataFrame:
    lengths = random.geometric(1 / (2.2 + 2.6 * visits["habit"].to_numpy()))
    hits = visits[np.repeat(np.arange(visits.height), lengths)]
    count = hits.height
    on_page = pl.Series(random.lognormal(3, 1.1, count)).clip(1, 900)
    is_entry = pl.col("visit").is_first_distinct()
    is_purchase = ~is_entry & (pl.col("plan") != "free") & pl.Series(random.random(count) < 0.016)
    arrivals = ARRIVALS[hits["arrival"]]
    landing = _pick(random, LANDING_PAGES, count) + arrivals["query"]
    is_landing = is_entry & (pl.col("is_first") | (pl.col("arrival") > 0))
    hits = hits.with_columns(
        on_page=on_page,
        url=SITE
        + pl.when(is_landing)
        .then(landing)
        .when(is_purchase)
        .then(pl.lit("/checkout"))
        .otherwise(_pick(random, PAGES, count)),
    )
    # A device of someone who joined within these days is as old as its first visit.
    created = pl.when(pl.col("joined") < 0).then("joined").otherwise(pl.col("day").min().over("client_id"))
    columns: dict[str, pl.Expr | pl.Series] = {
        "second": pl.col("start") + (pl.col("on_page").cum_sum() - pl.col("on_page")).over("visit"),
        "client_id": pl.col("client_id"),
        "event": pl.when(is_purchase).then(pl.lit("purchase")).otherwise(pl.lit("pageview")),
        "page.url.raw": pl.col("url"),
        "page.referrer.raw": pl.when(is_entry).then(arrivals["referrer"]).otherwise(pl.col("url").shift()),
        "user_agent.raw": pl.col("agent"),
        "ip_address.raw": pl.col("address"),
        "country": pl.col("country"),
        "normalized_channel": pl.col("normalized_channel"),
        "app_version": pl.format("3.{}", pl.col("day") // 21 + (pl.col("normalized_channel") != "release")),
        "active_seconds": (on_page * random.beta(2, 3, count)).round(1),
        "revenue": pl.when(is_purchase).then(pl.col("plan").replace_strict(PRICES)),
        "profile_creation_date": first_day + pl.duration(days=created),
        "ids.email": pl.when(pl.col("has_account") & ~(is_entry & pl.col("is_first"))).then("email"),
        "properties.plan": pl.col("plan"),
    }
    return hits.select(**columns)


def _machines(random: Random, days: int) -> pl.DataFrame:
    """Crawlers, which keep no cookie, a test robot, and a developer on localhost."""
    kinds = (
        (60, CRAWLERS, "198.51.100.7", None),
        (12, {_HEADLESS: 1}, "198.51.100.20", "smoke-test"),
        (6, COMPUTERS, "127.0.0.1", "developer"),
    )
    frames = []
    for a_day, agents, address, client_id in kinds:
        count = a_day * days
        columns = {
            "second": random.uniform(0, days * 86400, count),
            "client_id": client_id or _random_ids(random, count),
            "event": "pageview",
            "page.url.raw": SITE + _pick(random, LANDING_PAGES, count),
            "user_agent.raw": _pick(random, agents, count),
            "ip_address.raw": address,
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def _pick(random: Random, weights: Mapping[str, int] | Mapping[int, int], count: int) -> pl.Series:
    shares = np.array(list(weights.values())) / sum(weights.values())
    return pl.Series(list(weights)).gather(random.choice(len(shares), count, p=shares))


def _random_ids(random: Random, count: int) -> pl.Series:
    digits = random.bytes(8 * count).hex()
    return pl.Series([digits[start : start + 16] for start in range(0, len(digits), 16)])

"""A seeded story of a product: everything that happens, as one row per event sent.

Its ids suffice to tell who was active when: whoever uses two devices logs in on both, and a device is lent
only on a day on which owner and guest also use their own.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl

from usage_platform.sample import world
from usage_platform.sample.chance import Random, happens, hex_ids, pick, pick_rows, uuids
from usage_platform.sample.people import DAY, HOUR, draw_devices, draw_people, draw_visits

# How far the two hits of hopelessly wrong clocks lie before the first day and after the last.
STRAY_DAYS_EARLY, STRAY_DAYS_LATE = 47, 30
_BILLING_DAYS = 30
_TAGS = ("utm_source", "utm_medium", "utm_campaign")
_LOGIN = ("user_id", "email", "account_id")
_DEVICE = ("sender", "device_id", "agent", "os", "browser", "form", "ip", "clock_error")
_PLACE = ("country", "country_name", "release_channel")
# The order of a visit's events. Further pages lie between `pages` and `purchase`.
_STEPS = {
    **{"entry": 0, "signup_started": 1, "signed_up": 2, "login": 3},
    **{"experiment_viewed": 4, "note_created": 5, "pages": 6, "purchase": 50},
}


@dataclass(frozen=True)
class Story:
    """`events` is in the order of `time`.

    | Columns | Hold |
    |---|---|
    | `event`, `sender` | what happened; from `web`, `app`, `server`, `crawler` or `staff` |
    | `time`, `device_time`, `received` | when it happened, by the sender's clock, and when it arrived |
    | `person`, `visit`, `channel` | the truth, which no export shows |
    | `is_copy`, `is_repeat`, `is_stray` | sent twice; an order reported again; dated far off |

    The other columns are what trackers send.
    """

    events: pl.DataFrame
    first_day: date
    last_day: date


def tell_story(last_day: date, days: int = 70, seed: int = 28, size: float = 1.0) -> Story:
    """At `size` 1, about 2,500 events a day. Stories of different seeds share no id, so they add up."""
    random = np.random.default_rng(seed)
    first_day = last_day - timedelta(days - 1)
    weekdays = (first_day.weekday() + np.arange(days)) % 7
    people = draw_people(random, weekdays, size)
    devices = draw_devices(random, people)
    visits = draw_visits(random, people, weekdays).join(
        devices, on=["person", "sender"], maintain_order="left"
    )
    own = _visit_events(random, visits).filter(pl.col("second").max().over("visit") < days * DAY)
    parts = [
        own,
        _guest_events(random, own, visits.height),
        _server_events(random, people, own, weekdays).join(
            devices.filter(sender="web").select("person", "device_id"), on="person", maintain_order="left"
        ),
        _machine_events(random, days, size),
        _stray_events(random, days),
    ]
    return Story(
        _sent(random, pl.concat(parts, how="diagonal_relaxed"), first_day, days), first_day, last_day
    )


def _steps(random: Random, visits: pl.DataFrame) -> pl.DataFrame:
    """Each visit's events in order: `visit`, `step`, `event`, and whether it `is_repeat`."""
    view = pl.when(sender="app").then(pl.lit("screen")).otherwise(pl.lit("pageview"))
    entry = pl.when(sender="app").then(pl.lit("app_opened")).otherwise(view)
    is_first, logs_in, buys = pl.col("is_first"), pl.col("logs_in"), pl.col("buys")

    def step(name: str, when: pl.Expr, event: pl.Expr | None = None, later: float = 0) -> pl.DataFrame:
        return visits.filter(when).select(
            "visit",
            step=pl.lit(_STEPS[name] + later, pl.Float64),
            event=pl.lit(name) if event is None else event,
            is_repeat=pl.lit(later > 0),
        )

    pages = np.minimum(random.geometric(1 / (1.8 + 2.6 * visits["habit"].to_numpy())) - 1, 10)
    # A reloaded receipt reports its order again, at once or when the browser is next opened.
    reloads = (buys | buys.shift().over("device_id")) & happens(random, 0.1, visits.height)
    return pl.concat(
        [
            step("entry", pl.col("visit") >= 0, entry),
            step("signup_started", is_first & pl.col("starts_signup")),
            step("signed_up", is_first & logs_in),
            step("login", logs_in),
            step("experiment_viewed", is_first & logs_in),
            step("note_created", pl.col("writes") & (is_first | happens(random, 0.3, visits.height))),
            visits[np.repeat(np.arange(visits.height), pages)].select(
                "visit", step=pl.lit(_STEPS["pages"], pl.Float64), event=view, is_repeat=False
            ),
            step("purchase", buys),
            step("purchase", reloads, later=1),
        ]
    ).sort("visit", "step", maintain_order=True)


def _visit_events(random: Random, visits: pl.DataFrame) -> pl.DataFrame:
    number, is_new = pl.col("number"), pl.col("joined") >= 0
    buying_visit = pl.min_horizontal("buys_on_visit", number.max().over("person"))
    visits = visits.with_columns(
        logs_in=pl.col("has_login") & pl.col("device_id").is_first_distinct(),
        buys=is_new & pl.col("paid_plan").is_not_null() & (number == buying_visit),
        has_paid=~is_new | (number > buying_visit),
        click_id=pl.when(pl.col("click").is_not_null()).then(hex_ids(random, visits.height, 20)),
        created=pl.when(is_new).then(pl.min("start").over("device_id")).otherwise(pl.col("joined") * DAY),
    )
    steps = _steps(random, visits)
    events = visits.drop("visit")[steps["visit"]].hstack(steps)
    count, event = events.height, pl.col("event")
    is_entry, on_web, is_order = pl.col("step") == 0, pl.col("sender") == "web", event == "purchase"
    # The app shows nothing until someone has logged in.
    is_known = pl.col("has_login") & ~(on_web & pl.col("logs_in") & (pl.col("step") < _STEPS["signed_up"]))
    is_landing = is_entry & (pl.col("is_first") | (pl.col("channel") != "Direct"))
    path = (
        pl.when(is_landing)
        .then(pick(random, world.LANDING_PAGES, count))
        .when(is_entry | event.is_in(["pageview", "screen"]))
        .then(pick(random, world.PAGES, count))
        .otherwise(event.replace_strict({"signup_started": "/signup", "purchase": "/thanks"}, default=None))
    )
    pairs = [*(f"{tag}=" + pl.col(tag) for tag in _TAGS), pl.format("{}={}", "click", "click_id")]
    query = pl.concat_str(pairs, separator="&", ignore_nulls=True)
    url = world.SITE + path + pl.when(is_entry & (query != "")).then("?" + query).otherwise(pl.lit(""))
    stay = pl.Series(random.lognormal(3, 1.1, count)).clip(2, 360).round(3)
    events = events.with_columns(url=url.forward_fill(), path=path.forward_fill(), stay=stay)
    came_from = pl.when(is_entry).then(pl.col("referrer").fill_null("")).when(event == "pageview")
    plan = pl.when(is_order | pl.col("has_paid")).then("paid_plan").fill_null("free")
    return events.select(
        *("person", "visit", "channel", "event", "is_repeat", "created", "path", *_DEVICE, *_PLACE),
        *(pl.when(is_entry).then(name).alias(name) for name in (*_TAGS, "click", "click_id")),
        *(pl.when(is_known).then(name).alias(name) for name in _LOGIN),
        is_entry=is_entry,
        second=pl.col("start") + (pl.col("stay").cum_sum() - pl.col("stay")).over("visit"),
        active_seconds=(stay * random.beta(2, 3, count)).round(1),
        url=pl.when(on_web).then("url"),
        referrer=pl.when(on_web).then(came_from.then(pl.col("url").shift()).forward_fill().replace("", None)),
        plan=pl.when(is_order | (event == "login")).then(plan),
        variant=pl.when(event == "experiment_viewed").then("variant"),
        order_id=pl.when(is_order).then(_order_id(pl.lit(0))),
        amount=pl.when(is_order).then("price"),
        currency=pl.when(is_order).then("currency"),
    )


def _order_id(number: pl.Expr) -> pl.Expr:
    return pl.format("{}-{}", pl.col("user_id").str.slice(2).str.to_uppercase(), number)


def _guest_events(random: Random, events: pl.DataFrame, visits: int) -> pl.DataFrame:
    """Now and then someone logs in on another's browser, after its owner has left."""
    day = (pl.col("second") // DAY).alias("day")
    known = events.filter("is_entry", pl.col("user_id").is_not_null(), pl.col("second") % DAY < 20 * HOUR)
    guests = known.select(day, "person", *_LOGIN).unique("person", keep="last", maintain_order=True)
    owners = known.filter(happens(random, 0.01, known.height), sender="web").unique(
        "device_id", keep="first", maintain_order=True
    )
    turn = pl.int_range(pl.len()).over("day").alias("turn")
    lent = (
        owners.select(day, "created", *_DEVICE, *_PLACE, owner="person", second=pl.col("second") + 3 * HOUR)
        .with_columns(turn)
        .join(guests.with_columns(turn), on=["day", "turn"], maintain_order="left")
        .filter(pl.col("owner") != pl.col("person"))
        .drop("day", "turn", "owner")
        .with_row_index("visit", visits)
        .with_columns(channel=pl.lit("Direct"), path=pl.lit("/notes"), url=pl.lit(f"{world.SITE}/notes"))
    )
    return pl.concat(
        lent.with_columns(event=pl.lit(event), is_entry=place == 0, second=pl.col("second") + 20 * place)
        for place, event in enumerate(("login", "pageview", "note_created"))
    )


def _server_events(
    random: Random, people: pl.DataFrame, events: pl.DataFrame, weekdays: np.ndarray
) -> pl.DataFrame:
    """Renewals, refunds, a weekly email and uninstalls. They reach people who never come back, too."""
    days, second = len(weekdays), pl.col("second")

    def since(event: str) -> pl.DataFrame:
        """Old hands since they joined, and the others since they did this."""
        did = events.filter(event=event).group_by("person").agg(pl.min("second"))
        moment = pl.when(pl.col("joined") < 0).then(pl.col("joined") * DAY + 9 * HOUR).otherwise(second)
        known = people.filter("has_login").join(did, on="person", how="left", maintain_order="left")
        return known.with_columns(second=moment).drop_nulls("second")

    who, bill = ["person", *_LOGIN], _BILLING_DAYS * DAY
    renewals = (
        since("purchase")
        .drop_nulls("price")
        .with_columns(cycle=pl.int_ranges(1, ((days * DAY - second) // bill + 1).cast(pl.Int64)))
        .explode("cycle")
        .with_columns(second=second + pl.col("cycle") * bill)
        .filter(second.is_between(0, pl.col("leaves") * DAY))
        .select(*who, "second", "currency", amount="price", order_id=_order_id(pl.col("cycle")))
    )
    orders = pl.concat([events.filter(event="purchase", is_repeat=False).select(renewals.columns), renewals])
    refunds = orders.with_columns(
        second=second + pl.Series(random.uniform(HOUR, 5 * DAY, orders.height)), amount=-pl.col("amount")
    ).filter(happens(random, 0.06, orders.height))
    tuesdays = pl.DataFrame({"mailed": np.flatnonzero(weekdays == 1) * DAY + 6.0 * HOUR})
    emails = (
        since("signed_up")
        .join(tuesdays, how="cross", maintain_order="left_right")
        .filter(pl.col("mailed") > second)
        .select(*who, second=pl.col("mailed") + pl.col("person") % 1800)
    )
    last_in_app = events.filter(sender="app").unique("person", keep="last", maintain_order=True)
    uninstalls = last_in_app.filter(happens(random, 0.2, last_in_app.height)).select(
        *who, second=second + 9 * DAY
    )
    kinds = {"renewal": renewals, "refund": refunds, "email_delivered": emails, "uninstall": uninstalls}
    sent = (rows.with_columns(event=pl.lit(event), sender=pl.lit("server")) for event, rows in kinds.items())
    return pl.concat(sent, how="diagonal").filter(second < days * DAY)


def _one_page_visits(
    random: Random, seconds: np.ndarray, kinds: pl.DataFrame, sender: str, ip: str
) -> pl.DataFrame:
    count = len(seconds)
    path = pick(random, world.LANDING_PAGES, count)
    return pick_rows(random, kinds, count).with_columns(
        second=seconds,
        device_id=uuids(random, count),
        event=pl.lit("pageview"),
        is_entry=True,
        sender=pl.lit(sender),
        ip=pl.lit(ip),
        path=path,
        url=world.SITE + path,
    )


def _machine_events(random: Random, days: int, size: float) -> pl.DataFrame:
    """Crawlers, which keep no cookie, a test robot, and a developer on localhost."""
    kinds = (
        (round(60 * size), world.CRAWLERS, "crawler", "198.51.100.7"),
        (12, world.TEST_ROBOT, "staff", "198.51.100.20"),
        (6, world.BROWSERS, "staff", "127.0.0.1"),
    )
    return pl.concat(
        _one_page_visits(random, random.uniform(0, days * DAY, a_day * days), devices, sender, ip)
        for a_day, devices, sender, ip in kinds
    )


def _stray_events(random: Random, days: int) -> pl.DataFrame:
    seconds = (np.array([-STRAY_DAYS_EARLY, days - 1 + STRAY_DAYS_LATE]) + 0.5) * DAY
    return _one_page_visits(random, seconds, world.BROWSERS, "web", "203.0.113.1").with_columns(is_stray=True)


def _sent(random: Random, events: pl.DataFrame, first_day: date, days: int) -> pl.DataFrame:
    """Gives events their ids and times. Apps send some of theirs days late, and a retry sends a copy."""
    count, second = events.height, pl.col("second")

    def moment(seconds: pl.Expr) -> pl.Expr:
        start = datetime.combine(first_day, time(), UTC)
        return start + pl.duration(milliseconds=(seconds * 1000).cast(pl.Int64))

    was_offline = (pl.col("sender") == "app") & (pl.col("visit") % 20 == 0)
    delay = pl.when(was_offline).then((1 + pl.col("visit") % 3) * DAY).otherwise(0.2)
    events = events.with_columns(
        pl.col("is_entry", "is_repeat", "is_stray").fill_null(False),
        id=uuids(random, count),
        is_copy=False,
        time=moment(second),
        device_time=moment(second + pl.col("clock_error").fill_null(0)),
        received=moment((second + delay).clip(0, days * DAY - 0.001)),
        created=moment(pl.col("created")),
        version=pl.when(pl.col("release_channel").is_not_null()).then(
            pl.format(
                "3.{}", (second // (21 * DAY)).cast(pl.Int64) + (pl.col("release_channel") != "release")
            )
        ),
    ).drop("second", "clock_error")
    copies = events.filter(happens(random, 0.004, count)).with_columns(is_copy=True)
    return pl.concat([events, copies]).sort("time", "id", "is_copy")

"""The story's true figures, counted from who did what. They use none of the tables' code."""

from datetime import timedelta

import polars as pl

from usage_platform.sample.story import Story
from usage_platform.sample.world import RATES

FUNNEL = ("pageview", "signup_started", "signed_up", "note_created", "purchase")
_DAY = pl.col("time").dt.date().alias("day")


def _real(story: Story) -> pl.DataFrame:
    """What really happened to people, each thing once."""
    return story.events.filter(pl.col("person").is_not_null(), ~pl.col("is_copy"), ~pl.col("is_repeat"))


def _actions(story: Story) -> pl.DataFrame:
    """What people did themselves. Reloading a receipt is such a thing."""
    return story.events.filter(pl.col("visit").is_not_null(), ~pl.col("is_copy"))


def people(story: Story) -> int:
    """How many people used the product. Those who only got emails or bills are not among them."""
    return _actions(story)["person"].n_unique()


def daily_active(story: Story) -> pl.DataFrame:
    """`day` and `people`."""
    return _actions(story).group_by(_DAY).agg(people=pl.n_unique("person").cast(pl.Int64)).sort("day")


def daily_accounts(story: Story) -> pl.DataFrame:
    """`day` and the `accounts` that had an active person."""
    actions = _actions(story).with_columns(pl.max("account_id").over("person")).drop_nulls("account_id")
    return actions.group_by(_DAY).agg(accounts=pl.n_unique("account_id").cast(pl.Int64)).sort("day")


def retention(story: Story, weeks: int = 6) -> pl.DataFrame:
    """By `week` after a person's first day: the `total` for whom it is over, and those `retained` in it."""
    first = pl.col("day").min().over("person")
    days = _actions(story).select("person", _DAY).unique()
    days = days.with_columns(
        week=(pl.col("day") - first).dt.total_days() // 7,
        weeks_over=((story.last_day - first).dt.total_days() + 1) // 7,
    )
    rows = []
    for week in range(1, weeks + 1):
        cohort = days.filter(pl.col("weeks_over") > week)
        if cohort.height:
            rows.append((week, cohort["person"].n_unique(), cohort.filter(week=week)["person"].n_unique()))
    return pl.DataFrame(rows, ["week", "total", "retained"], orient="row")


def revenue(story: Story) -> pl.DataFrame:
    """By `day`, `currency` and whether the server sent it: the `amount` less refunds, and its `dollars`."""
    return (
        _real(story)
        .drop_nulls("amount")
        .group_by(_DAY, "currency", is_from_server=pl.col("sender") == "server")
        .agg(pl.sum("amount"))
        .with_columns(dollars=pl.col("amount") * pl.col("currency").replace_strict(RATES))
        .sort("day", "currency", "is_from_server")
    )


def channels(story: Story) -> dict[str, int]:
    """Visits by channel."""
    return dict(_actions(story).group_by("channel").agg(pl.n_unique("visit")).sort("channel").rows())


def purchases(story: Story, visit: str) -> dict[str, tuple[int, float]]:
    """Purchases and their dollars, by the channel of the buyer's `first` or `last` visit so far."""
    channel = pl.first("channel").over("person") if visit == "first" else pl.col("channel")
    bought = _actions(story).with_columns(channel).filter(event="purchase", is_repeat=False)
    dollars = pl.col("amount") * pl.col("currency").replace_strict(RATES)
    return {row[0]: row[1:] for row in bought.group_by("channel").agg(pl.len(), dollars.sum()).rows()}


def first_week_revenue(story: Story) -> float:
    """The dollars of everyone's first seven days, for the people for whom those are over."""
    firsts = _actions(story).group_by("person").agg(first=_DAY.min())
    amounts = (
        _real(story).join(firsts, on="person").with_columns(age=(_DAY - pl.col("first")).dt.total_days())
    )
    counted = amounts.filter(pl.col("age").is_between(0, 6), pl.col("first") <= story.last_day - timedelta(6))
    return float(counted.select(pl.col("amount") * pl.col("currency").replace_strict(RATES)).sum().item())


def pages(story: Story, opening_is_screen: bool) -> dict[str, int]:
    """Views by path. A screen is named as its page is, without the slash."""
    is_screen = pl.col("event").is_in(["screen", *["app_opened"] * opening_is_screen])
    name = pl.when(event="pageview").then("path").when(is_screen).then(pl.col("path").str.slice(1))
    return dict(_actions(story).select(name).drop_nulls().group_by("path").len().rows())


def funnel(story: Story) -> dict[str, int]:
    """How many of the people who joined during the story ever took each step of `FUNNEL`."""
    newcomers = _actions(story).filter(pl.col("created").dt.date().min().over("person") >= story.first_day)
    return {step: newcomers.filter(event=step)["person"].n_unique() for step in FUNNEL}


def experiment(story: Story) -> pl.DataFrame:
    """By `variant`: the `total` of people who saw it, and how many of them ever `bought`."""
    real = _real(story)
    bought = pl.col("person").is_in(real.filter(event="purchase")["person"].implode())
    exposed = real.filter(event="experiment_viewed")
    return exposed.group_by("variant").agg(total=pl.len(), bought=bought.sum()).sort("variant")


def _since(story: Story, event: str, window: timedelta) -> pl.DataFrame:
    """What happened to people in the window from their one such event, where that window is over."""
    end = pl.lit(story.last_day + timedelta(1)).cast(pl.Datetime("us", "UTC"))
    starts = _real(story).filter(pl.col("time") + window < end, event=event)
    rows = starts.select("person", "variant", start="time").join(_real(story).drop("variant"), on="person")
    return rows.filter(pl.col("time").is_between("start", pl.col("start") + window))


def signup_funnel(story: Story, window: timedelta) -> list[int]:
    """How many people took each step of `FUNNEL` from the second on, within the window from that."""
    rows = _since(story, FUNNEL[1], window)
    return [rows.filter(event=step)["person"].n_unique() for step in FUNNEL[1:]]


def branches(story: Story, window: timedelta) -> pl.DataFrame:
    """By `variant`: the `total` of people, the share that `bought` in the window, and mean `dollars`."""
    dollars = pl.col("amount") * pl.col("currency").replace_strict(RATES, default=None)
    people = (
        _since(story, "experiment_viewed", window)
        .group_by("variant", "person")
        .agg(bought=(pl.col("event") == "purchase").any(), dollars=dollars.sum())
    )
    return (
        people.group_by("variant").agg(pl.len().alias("total"), pl.mean("bought", "dollars")).sort("variant")
    )

"""The report's section on acquisition and pages."""

import shlex

import polars as pl

from usage_platform.analysis.activity import active_users
from usage_platform.analysis.charts.labels import counted, duration, label, percent
from usage_platform.analysis.page_usage import pages
from usage_platform.analysis.report.asking import Source
from usage_platform.analysis.report.cards import Card, Cell, Row, Table, change_cell, count_cell, share_cell
from usage_platform.analysis.report.coverage import WEEK
from usage_platform.analysis.sql import query

_PAGES = 10
_SESSIONS = (
    "SELECT channel_group, COUNT(*) AS sessions, COUNTIF(is_engaged) AS engaged FROM sessions "
    'WHERE session_date BETWEEN "{0.first}" AND "{0.last}" GROUP BY 1 ORDER BY 2 DESC, 1'
)


def newcomers_card(source: Source) -> Card | None:
    """In warm-up the number of new users can only fall, so no week of it is compared with."""
    coverage = source.coverage
    week, earlier = coverage.up_to(WEEK), coverage.after_warm_up.span(WEEK, ago=WEEK)
    asked = source.ask(active_users, by="first_channel_group", start=(earlier or week).first, end=week.last)
    is_now, new = pl.col("submission_date") >= week.first, pl.col("new")
    sums = asked.frame.group_by(channel="first_channel_group").agg(
        now=new.filter(is_now).sum(), before=new.filter(~is_now).sum()
    )
    sums = sums.filter(pl.col("now") + pl.col("before") > 0).sort(-pl.col("now"), "channel")
    whole = int(sums["now"].sum())
    rows = [
        Row(
            label(channel),
            [count_cell(now), share_cell(now, whole), *([change_cell(now - before)] if earlier else [])],
        )
        for channel, now, before in sums.rows()
    ]
    table = Table(["Channel", "New", "Share", *(["Change"] if earlier else [])], rows)
    notes = [coverage.doubt(week, earlier)]
    if not coverage.after_warm_up.span(WEEK):
        notes.append("In the tables' first 28 days, old users look new.")
    about = f"{counted(whole, 'user')} first seen, by the channel of their first session."
    return (
        Card("New users by channel", about, tables=[table], notes=notes, commands=[asked.command])
        if rows
        else None
    )


def sessions_card(source: Source) -> Card | None:
    week = source.coverage.up_to(WEEK)
    channels = query(sql := _SESSIONS.format(week), source.history.config)
    whole = int(channels["sessions"].sum())
    rows = [
        Row(
            channel,
            [
                count_cell(sessions),
                share_cell(sessions, whole),
                Cell(percent(engaged / sessions), f"{engaged:,}"),
            ],
        )
        for channel, sessions, engaged in channels.rows()
    ]
    if not rows:
        return None
    return Card(
        "Sessions by channel",
        f"{counted(whole, 'session')}. An engaged one has 10 active seconds, 2 pageviews or revenue.",
        tables=[Table(["Channel", "Sessions", "Share", "Engaged"], rows)],
        notes=[source.coverage.doubt(week)],
        commands=[shlex.join(["usage-platform", "query", sql])],
    )


def pages_card(source: Source) -> Card | None:
    if not source.with_hits:
        return None
    week = source.with_hits.up_to(WEEK)
    asked = source.ask(pages, start=week.first, end=week.last)
    # The report is sent round, and a path such as /users/42 would name its one viewer.
    shared = asked.frame.filter(pl.col("users") > 1).head(_PAGES)
    if shared["path"].is_null().all():
        return None
    rows = []
    for page in shared.to_dicts():
        seconds = page["median_seconds"]
        time = Cell() if seconds is None else Cell(duration(seconds), f"{seconds:,.1f} seconds")
        rows.append(
            Row(label(page["path"]), [*(count_cell(page[n]) for n in ("views", "users", "entrances")), time])
        )
    return Card(
        "Top pages",
        f"The most viewed of {counted(asked.frame.height, 'page')}, {week}. Time is a median.",
        tables=[Table(["Page", "Views", "Users", "Entries", "Time"], rows)],
        notes=["A page that only one user viewed is not named.", source.coverage.doubt(week)],
        commands=[asked.command],
    )

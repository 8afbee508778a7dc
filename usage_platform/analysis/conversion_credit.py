"""Attribution: credits each conversion to the sessions that led up to it.

Every model gives equal shares to a run of a user's sessions in the order of time. So a conversion only marks
where its run begins and ends, and the cost does not grow with the number of sessions in a window.
"""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Literal, Unpack, get_args

import polars as pl

from usage_platform.analysis.answer import DECIMALS, Answer, NothingToMeasureError, Result, money
from usage_platform.analysis.history import BATCH_ROWS, Settings
from usage_platform.analysis.options import require_choice
from usage_platform.analysis.scope import Scope, Selection, open_scope
from usage_platform.analysis.steps import Step, parse_step, parse_window, require_met
from usage_platform.analysis.users import USER
from usage_platform.core.days import day_of, start_of
from usage_platform.tables.people import ORIGINS

Model = Literal["first", "last", "last-non-direct", "linear"]

UNATTRIBUTED = "(unattributed)"
_WORDS = {
    "first": "the first session",
    "last": "the last session",
    "last-non-direct": "the last non-direct session",
    "linear": "all sessions alike",
}
# One user, as it stood at some of its conversions.
_LANE = "#lane"
_KEY, _FIRST, _LAST, _COUNT, _REVENUE = "#key", "#first", "#last", "#count", "#revenue"
# Conversions are credited in runs of days, each of which reads its sessions anew.
_RUN = timedelta(days=60)


def attribution(
    step: str,
    *,
    model: Model = "last-non-direct",
    window: str | timedelta = "30d",
    config: Settings = None,
    **selection: Unpack[Selection],
) -> Result:
    """The `conversions`, which are the hits that meet `step`, and their `revenue`, by channel or by `by`.

    A conversion is credited to its user's sessions that started in the `window` before it. Beside the user's
    columns, `by` and `where` take the session's `source`, `medium`, `campaign` and `channel_group`.
    """
    with open_scope(config, selection) as scope:
        return answer(scope, step, model, window).for_python()


def answer(
    scope: Scope, text: str, model: Model = "last-non-direct", window: str | timedelta = "30d"
) -> Answer:
    require_choice("model", model, get_args(Model))
    history, step, length = scope.history, parse_step(text, scope.history.config), parse_window(window)
    scope.allow(*ORIGINS)
    scope.selection = scope.selection | {"by": scope.selection.get("by") or "channel_group"}
    slicing = scope.slicing
    history.require_hits(scope.first, scope.last)
    history_begins = start_of(history.first_day, history.config.timezone)

    credits, met, early = [], 0, 0
    for conversions in _conversions(scope, step):
        met += conversions.height
        early += conversions.filter(pl.col("tstamp") < history_begins + length).height
        shares = _credit(scope, conversions, model, length).filter(slicing.keep)
        credits.append(shares.group_by(slicing.keyed).agg(pl.sum(_COUNT, _REVENUE)))
    if not met:
        require_met(step, history)
        raise NothingToMeasureError(f"hits meet `{text}`, but none from {scope.first} to {scope.last}.")
    sums = pl.concat(credits).group_by(slicing.keys).agg(conversions=pl.sum(_COUNT), revenue=pl.sum(_REVENUE))
    if sums.is_empty():
        raise NothingToMeasureError(f"none of the {met:,} conversions meets the condition and the sample.")
    frame = sums.with_columns(pl.col("conversions", "revenue").round(DECIMALS) + 0.0).sort(
        "conversions", *slicing.keys, descending=[True, *[False] * len(slicing.keys)], nulls_last=True
    )
    total = money(float(sums["revenue"].sum()), history.currency)
    notes = [f"Conversions in all: {sums['conversions'].sum():,.0f}. Their revenue: {total}."]
    lacking = (
        f"For {early:,} of {met:,} conversions the window begins before the tables do, "
        "so earlier sessions may be missing."
    )
    return scope.answer(
        "attribution",
        frame,
        f"Conversions `{text}` of {scope.noun}, credited to {_WORDS[model]} in the {window} before each",
        notes=notes,
        left_out=[lacking] if early else [],
    )


def _conversions(scope: Scope, step: Step) -> Iterator[pl.DataFrame]:
    """The hits that meet the step, in runs of days that fit in memory. One of no account has no `USER`."""
    users, fields = scope.users, {*step.fields, *scope.users.hit_fields, "tstamp", "revenue"}
    run: list[pl.DataFrame] = []
    since = scope.first
    for first, last in scope.history.batches(scope.first, scope.last, rows=4 * BATCH_ROWS):
        hits = users.label(scope.history.hits(first, last, fields).filter(step.test))
        amount = pl.col("revenue").fill_null(0).alias(_REVENUE)
        run.append(hits.select(USER, "submission_date", "tstamp", amount).collect())
        if last == scope.last or last - since >= _RUN or sum(map(len, run)) >= 2 * BATCH_ROWS:
            if (conversions := pl.concat(run)).height:
                yield conversions
            run, since = [], last


def _credit(scope: Scope, conversions: pl.DataFrame, model: Model, window: timedelta) -> pl.DataFrame:
    """Shares of `_COUNT` and `_REVENUE`, with the columns that the scope's slicing takes."""
    origins = sorted(scope.slicing.columns & set(ORIGINS))
    traits = sorted(scope.slicing.columns - set(origins))
    conversions = scope.describe(conversions, "submission_date")
    lanes = conversions.select(USER, *traits).unique().with_row_index(_LANE)
    conversions = conversions.join(lanes, on=[USER, *traits], nulls_equal=True)

    first, last = conversions.select(first=pl.min("tstamp") - window, last=pl.max("submission_date")).row(0)
    sessions = _sessions(scope, lanes, day_of(first, scope.history.config.timezone), last, origins)
    runs = _runs(conversions, sessions, model, window)
    has_session = pl.col(_FIRST) <= pl.col(_LAST)
    credited = sessions.with_columns(_shares(runs.filter(has_session), sessions.height)).drop_nulls(_COUNT)
    unattributed = runs.filter(~has_session).with_columns(
        *(pl.lit(UNATTRIBUTED).alias(name) for name in origins), pl.lit(1.0).alias(_COUNT)
    )
    shares = pl.concat(rows.select(_LANE, *origins, _COUNT, _REVENUE) for rows in (credited, unattributed))
    return shares.with_columns(lanes[shares[_LANE]].select(traits))


def _sessions(scope: Scope, lanes: pl.DataFrame, first: date, last: date, origins: list[str]) -> pl.DataFrame:
    """The sessions of each lane's user, in the order of `_KEY`."""
    columns = sorted({*origins, "channel_group"})
    theirs = scope.users.sessions(first, last, columns).join(lanes.lazy().select(USER, _LANE), on=USER)
    rows = theirs.select(_LANE, _key(pl.col("start_tstamp")), "client_id", *columns).collect()
    return rows.sort(_KEY, "client_id")


def _key(moment: pl.Expr) -> pl.Expr:
    """One number that orders by lane and then by time."""
    return (pl.col(_LANE).cast(pl.Int128) * (1 << 62) + moment.dt.epoch("us")).alias(_KEY)


def _runs(conversions: pl.DataFrame, sessions: pl.DataFrame, model: Model, window: timedelta) -> pl.DataFrame:
    """Adds the places in `sessions` of the `_FIRST` and `_LAST` to credit. With none, they are reversed."""
    conversions = conversions.sort(_key(pl.col("tstamp")))

    def place(moment: pl.Expr, side: Literal["left", "right"]) -> pl.Series:
        return sessions[_KEY].search_sorted(conversions.select(_key(moment)).to_series(), side).cast(pl.Int64)

    first, last = place(pl.col("tstamp") - window, "left"), place(pl.col("tstamp"), "right") - 1
    if model == "first":
        last = last.clip(upper_bound=first)
    if model == "last-non-direct" and sessions.height:
        places = pl.when(pl.col("channel_group") != "Direct").then(pl.int_range(pl.len()))
        indirect = sessions.select(places.forward_fill()).to_series().gather(last.clip(lower_bound=0))
        last = indirect.zip_with(indirect.is_between(first, last).fill_null(False), last)
    if model in ("last", "last-non-direct"):
        first = first.clip(lower_bound=last)
    return conversions.with_columns(first.alias(_FIRST), last.alias(_LAST))


def _shares(runs: pl.DataFrame, sessions: int) -> pl.DataFrame:
    """Each session's `_COUNT` and `_REVENUE`, which are null if it is in no run."""
    length = pl.col(_LAST) - pl.col(_FIRST) + 1
    values = {"runs": pl.lit(1, pl.Int64), _COUNT: 1 / length, _REVENUE: pl.col(_REVENUE) / length}
    rises = runs.select(place=_FIRST, **values)
    falls = runs.select(place=pl.col(_LAST) + 1, **{name: -value for name, value in values.items()})
    steps = pl.concat([rises, falls]).group_by("place").sum()
    places = pl.select(place=pl.int_range(sessions))
    levels = places.join(steps, on="place", how="left", maintain_order="left").fill_null(0)
    return levels.select(pl.when(pl.col("runs").cum_sum() > 0).then(pl.col(_COUNT, _REVENUE).cum_sum()))

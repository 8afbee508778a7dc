"""Pages: how often each is viewed, entered and left, and for how long.

The figures are those of the `page_views` view, but come from the hits a few days at a time.
"""

import math
from collections.abc import Iterator
from datetime import date
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

import numpy as np
import polars as pl

from usage_platform.analysis.answer import Answer, NothingToMeasureError, Result
from usage_platform.analysis.history import BATCH_ROWS, Settings
from usage_platform.analysis.numbering import Numbering
from usage_platform.analysis.overlap import ahead
from usage_platform.analysis.scope import Scope, Selection, open_scope
from usage_platform.analysis.sorting import order_breaking_ties
from usage_platform.analysis.users import USER
from usage_platform.core.days import DAY
from usage_platform.sources.values.distinct import distinct_values
from usage_platform.tables.page_views import HOST, PATH, SCREEN_NAMES

_URL = "page.url.raw"
_SESSION, _PAGE, _NUMBER, _SCREEN = "#session", "#page", "#number", "#screen"
_DAY, _IS_EXIT = pl.col("submission_date"), pl.col("microseconds").is_null()
# Users and medians need all of a page's views at once. So the views go to disk, in parts of so many hits.
_PART_ROWS = 4 * BATCH_ROWS


def pages(*, config: Settings = None, **selection: Unpack[Selection]) -> Result:
    """One row per `path`: its views and users, the sessions that enter and exit there, and its median time.

    Beside the user's columns, `by` and `where` take the pageview's `host` and `path`.
    """
    with open_scope(config, selection) as scope:
        return answer(scope).for_python()


def answer(scope: Scope) -> Answer:
    history = scope.history
    scope.allow("host", "path")
    scope.slicing.groups.pop("path", None)
    keys = scope.slicing.keys
    history.require_hits(scope.first, scope.last)
    hits = sum(
        history.state.days[day].rows.get("hits", 0) for day in history.between(scope.first, scope.last)
    )
    parts = math.ceil(hits / _PART_ROWS) or 1
    # As long as it exists, the paths keep their codes.
    paths = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
    numbering = scope.users.numbering()
    with TemporaryDirectory(prefix="usage-platform-") as scratch:
        files: dict[int, list[Path]] = {}
        seen = 0
        for number, views in enumerate(ahead(_views(scope, paths.dtype))):
            seen += views.height
            numbers = pl.Series(_NUMBER, numbering.number_runs(views[USER].to_numpy()), pl.UInt32)
            views = views.with_columns(numbers, pl.col("path").to_physical().alias(_PAGE))
            if not scope.slicing.is_plain:
                users = pl.Series(USER, numbering.owners.take(views[_NUMBER]))
                views = scope.select(
                    views.with_columns(users, pl.col("path").cast(pl.String)), "submission_date"
                )
            narrow = views.select(_PAGE, *keys, _NUMBER, "is_entry", "microseconds")
            places = views[_PAGE].fill_null(0) % parts
            for part in places.unique().to_list():
                narrow.filter(places == part).write_ipc(file := Path(scratch) / f"{part}-{number}.arrow")
                files.setdefault(part, []).append(file)
        if not files:
            cause = f"none of the {seen:,} pageviews meets the condition and the sample"
            lacking = f"the sessions of {scope.noun} have no `pageview` from {scope.first} to {scope.last}"
            raise NothingToMeasureError(f"{cause if seen else lacking}.")
        counts = pl.concat(_count(part, keys) for part in files.values())
    frame = counts.select(pl.col(_PAGE).cat.to(paths.dtype).cast(pl.String).alias("path"), pl.exclude(_PAGE))
    notes = ["A page's time runs to its session's next pageview, so the last page of a session has none."]
    return scope.answer(
        "pages",
        frame.sort(-pl.col("views"), "path", *keys, nulls_last=True),
        f"Pages and the {scope.noun} that viewed them",
        notes=notes,
        left_out=scope.users.left_out,
    )


def _count(files: list[Path], keys: list[str]) -> pl.DataFrame:
    views = pl.concat(map(pl.read_ipc, files), rechunk=True)
    counts = views.group_by(_PAGE, *keys).agg(
        views=pl.len(),
        users=pl.n_unique(_NUMBER),
        entrances=pl.sum("is_entry"),
        exits=pl.col("microseconds").null_count(),
        median_seconds=pl.median("microseconds") / 1e6,
    )
    return counts.with_columns(pl.col("views", "users", "entrances", "exits").cast(pl.Int64))


def _views(scope: Scope, paths: pl.DataType) -> Iterator[pl.DataFrame]:
    """The range's pageviews, by session, with `is_entry` and the `microseconds` to the next."""
    history = scope.history
    screens = list(filter(history.has_field, SCREEN_NAMES))
    fields = ["tstamp", "sequence", "event", "session.number", _URL, *screens, *scope.users.hit_fields]

    def read(first: date, last: date) -> pl.DataFrame:
        hits = history.hits(first, last, fields, with_repeats=True)
        hits = hits.filter(pl.col("event") == "pageview", pl.col("session.number").is_not_null())
        found = scope.users.keyed(hits).select(
            (pl.col("client_id").hash() ^ pl.col("session.number").hash()).alias(_SESSION),
            *(USER, "submission_date", "tstamp", "sequence"),
            _URL,
            pl.coalesce(*screens, pl.lit(None, pl.String)).alias(_SCREEN),
            is_entry=True,
        )
        # Most hits are pageviews, and decoding all is quicker than picking them out.
        rows = found.collect(optimizations=pl.QueryOptFlags(predicate_pushdown=False))
        return _with_paths(rows, paths, "host" in scope.slicing.columns)

    # A session may begin on the day before, and end on the day after.
    start = scope.first if scope.first == history.state.expiry.before else scope.first - DAY
    batches = history.batches(start, scope.last + DAY)
    waiting: list[pl.DataFrame] = []
    for (_, last), found in zip(batches, ahead(starmap(read, batches)), strict=True):
        views = _timed(pl.concat([*waiting, found]))
        may_go_on = _IS_EXIT & (last == _DAY)
        waiting = [views.filter(may_go_on).drop("microseconds")]
        is_last_batch = last >= min(scope.last + DAY, history.last_day)
        is_final = (~may_go_on | is_last_batch) & _DAY.is_between(scope.first, scope.last)
        yield views.drop(_SESSION, "tstamp", "sequence").filter(is_final)


def _with_paths(views: pl.DataFrame, paths: pl.DataType, needs_host: bool) -> pl.DataFrame:
    """Puts `path` and perhaps `host` in the place of the URL and the screen. Parses each URL once."""
    urls, places = distinct_values(views[_URL])
    path = pl.lit(urls.str.extract(PATH).replace("", "/").cast(paths).gather(places))
    if views[_SCREEN].count():
        path = path.fill_null(pl.when(pl.col(_URL).is_null()).then(_SCREEN).cast(paths))
    hosts = {"host": urls.str.extract(HOST).str.to_lowercase().gather(places)} if needs_host else {}
    return views.with_columns(path=path, **hosts).drop(_URL, _SCREEN)


def _timed(views: pl.DataFrame) -> pl.DataFrame:
    session, moment = pl.col(_SESSION), pl.col("tstamp").dt.epoch("us")
    return views.rechunk()[order_breaking_ties(views, _order(views), ["sequence", "path"])].with_columns(
        is_entry=pl.col("is_entry") & session.ne_missing(session.shift()),
        microseconds=pl.when(session == session.shift(-1)).then(moment.shift(-1) - moment),
    )


def _order(views: pl.DataFrame) -> pl.Series:
    """One number that orders by session and then by time."""
    sessions = Numbering(views.height).number(views[_SESSION].to_numpy())
    moments = views["tstamp"].to_physical().to_numpy()
    # Any of a session's moments is within 2^38 microseconds, or three days, of the others.
    origins = np.empty_like(moments)
    origins[sessions] = moments
    lanes = pl.Series(sessions).cast(pl.Int64 if views.height < 1 << 24 else pl.Int128)
    return lanes * (1 << 39) + pl.Series(moments - origins.take(sessions))

"""Reads a list of enrolled users, and finds their clients."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import polars as pl

from usage_platform.analysis.accounts import Accounts
from usage_platform.analysis.guests import LOGIN_FIELD, Senders
from usage_platform.analysis.history import History
from usage_platform.analysis.levels import users_at
from usage_platform.analysis.side_files import blamed_on, cells_of, read_rows
from usage_platform.analysis.users import NAME, USER, Enrolment, Users, as_user
from usage_platform.core.days import DAY, start_of
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import TIMESTAMP, is_usable_client_id, slug
from usage_platform.sources import columns, limits
from usage_platform.sources.reading import ROW
from usage_platform.sources.values import times

_DATES = (
    *("date", "enrolment_date", "enrollment_date", "anchor_date"),
    *("enrolled", "enrolled_at", "enrolled_on", "timestamp", "tstamp"),
)
_BRANCHES = ("branch", "variant", "group", "arm")
_LAYOUT = "It needs `client_id` or `ids.<key>`, `date`, and if you like `branch`."


def enrol(given: Path | str | pl.DataFrame, level: Users, *, allows_two_branches: bool = False) -> Enrolment:
    """Finds the users of a list. Unless it is allowed, one id in two branches is an error."""
    history = level.history
    name = "the enrolment" if isinstance(given, pl.DataFrame) else str(given)
    with blamed_on(name):
        field, listed = _read(given, history.config.timezone)
        _check(listed, allows_two_branches)
    ids = listed["id"].unique()
    found = _clients(field, ids, history)
    if found.is_empty():
        raise UsageError(
            f"{name}: no hit has any of its {len(ids):,} ids as `{field}`. "
            "Check that the column holds that kind of id, hashed if the hits' ids are."
        )
    notes = []
    if unseen := len(ids) - found["id"].n_unique():
        notes.append(f"{unseen:,} of the {len(ids):,} enrolled ids were never seen, and count as inactive.")
    if isinstance(level, Accounts):
        members = _as_accounts(listed, found, field, level)
        if outside := len(ids) - members["id"].n_unique():
            notes = [
                f"{outside:,} of the {len(ids):,} enrolled ids are of no known account, and are left out."
            ]
        is_own_id = field == level.field
        users: Users = replace(level, enrolled=ids.to_frame(NAME)) if is_own_id else level
    else:
        members, links = listed.rename({"id": NAME}), found.rename({"id": NAME})
        if level.links is not None:
            members, links = _as_profiles(listed, found, level.all_links)
        members, users = members.with_columns(as_user(NAME)), Users(history, links, members.select(NAME))
    in_order = members.sort("enrolled_at", ROW).with_columns(is_in_two=pl.n_unique("branch").over(USER) > 1)
    first = in_order.unique(USER, keep="first").select(
        USER, "anchor_date", "enrolled_at", "branch", "is_in_two"
    )
    return Enrolment(first, users, notes)


def _as_accounts(listed: pl.DataFrame, found: pl.DataFrame, field: str, level: Accounts) -> pl.DataFrame:
    """An id that is no account's own stands for the accounts of its clients at the end of its day."""
    if field == level.field:
        return listed.with_columns(as_user("id"))
    zone = level.history.config.timezone
    ends = {day: start_of(day + DAY, zone) - timedelta.resolution for day in listed["anchor_date"].unique()}
    moment = pl.col("anchor_date").replace_strict(ends, return_dtype=TIMESTAMP)
    return level.identify(listed.join(found, on="id").lazy().with_columns(tstamp=moment)).collect()


def _as_profiles(
    listed: pl.DataFrame, found: pl.DataFrame, linked: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """An id stands for the profiles of its clients, and ids with the same first profile are one user."""
    profiles = found.join(linked, on="client_id", how="left")
    profiles = profiles.select("id", profile=pl.coalesce(NAME, "client_id")).unique()
    profiles = profiles.with_columns(pl.min("profile").over("id").alias(NAME))
    members = listed.join(profiles.select("id", NAME).unique(), on="id", how="left")
    clients = profiles.join(linked, left_on="profile", right_on=NAME, how="left")
    links = clients.select(pl.coalesce("client_id", "profile"), NAME).unique()
    return members.with_columns(pl.col(NAME).fill_null("unseen " + pl.col("id"))), links


def _clients(field: str, ids: pl.Series, history: History) -> pl.DataFrame:
    """`client_id` and `id` of each client that ever had one of the ids, but not as a guest's login."""
    key, config = field.removeprefix("ids."), history.config
    # `profiles` is far smaller than `hits`, but lists only the values that pass a key's regexp.
    has_regexp = any(each.key == key and each.regexp for each in config.load.stitching)
    if field == "client_id":
        rows = history.store.tables.scan("profiles", history.days, ["client_id"]).with_columns(id="client_id")
    elif key in config.load.ids and not has_regexp and history.is_up_to_date:
        log = history.store.tables.scan("profiles", history.days, ["client_id", "ids"])
        rows = log.select("client_id", id=pl.col("ids").struct.field(key)).explode("id")
    else:
        rows = history.hits(history.first_day, history.last_day, [field]).select("client_id", id=field)
    found = rows.join(ids.to_frame().lazy(), on="id", how="semi").unique().collect()
    if field != LOGIN_FIELD:
        return found
    guests = Senders(users_at("profile", history)).guests
    return found.join(guests, left_on=["client_id", "id"], right_on=["client_id", field], how="anti")


def _read(given: Path | str | pl.DataFrame, timezone: str) -> tuple[str, pl.DataFrame]:
    """The hit field that the ids are values of, and the rows."""
    if isinstance(given, pl.DataFrame):
        rows = given.with_row_index(ROW, offset=1)
    else:
        rows = read_rows(Path(given), _is_header)
    if rows.is_empty():
        raise limits.Refusal(f"it has no rows. {_LAYOUT}")
    cells = cells_of(rows)
    column = _id_column(cells.names)
    dates = cells.raw(*_DATES)
    orders, doubtful = times.date_clues(dates)
    if len(orders) > 1 or (doubtful and not orders):
        raise limits.Refusal("its dates could have day or month first. Write them as 2026-01-31.")
    moments = times.read_times(dates, timezone, timezone, min(orders, default=None))
    listed = pl.DataFrame(
        {
            ROW: rows[ROW],
            "id": cells.text(column),
            "anchor_date": times.local_days(moments, timezone),
            "enrolled_at": moments,
            "branch": cells.text(*_BRANCHES),
        }
    )
    if columns.key(column) == "clientid":
        return "client_id", listed
    return f"ids.{slug(column.lower().removeprefix('ids.'))}", listed


def _is_header(names: Iterable[str]) -> bool:
    return bool({*map(columns.key, names)} & {*map(columns.key, _DATES)})


def _id_column(names: set[str]) -> str:
    others = sorted(name for name in names if columns.key(name) not in map(columns.key, _DATES + _BRANCHES))
    candidates = (
        [name for name in others if columns.key(name) == "clientid"]
        or [name for name in others if name.lower().startswith("ids.")]
        or [name for name in others if not name.startswith("unnamed_column_")]
    )
    if len(candidates) != 1 or not _is_header(names):
        raise limits.Refusal(f"it has the columns {', '.join(sorted(names))}. {_LAYOUT}")
    return candidates[0]


def _check(listed: pl.DataFrame, allows_two_branches: bool) -> None:
    faults = {
        "has no usable id. Remove the row.": ~is_usable_client_id(pl.col("id")),
        "has no readable date. Write it as 2026-01-31.": pl.col("anchor_date").is_null(),
        "has a placeholder for its date. Remove the row.": pl.col("anchor_date").dt.year() > 9000,
    }
    if not allows_two_branches:
        is_second = pl.col("branch").ne_missing(pl.first("branch").over("id"))
        faults["puts an id in a second branch. Keep one row for it."] = is_second
    for fault, is_faulty in faults.items():
        if (rows := listed.filter(is_faulty)).height:
            raise limits.Refusal(f"row {rows[ROW][0]} {fault}")

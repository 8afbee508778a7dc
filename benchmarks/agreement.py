"""Checks that the product and the timing peer computed the same tables.

    python -m benchmarks.agreement PEER_OUT WAREHOUSE [FORMAT]

Left out is what the peer decides by chance: values chosen among ties, and the last bits of its sums.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import duckdb

_SEEN = (
    "submission_date, client_id, hits, sessions_started, total_uri_count, first_seen_date, second_seen_date"
)
_STATES = """
  days_seen_bits, days_visited_1_uri_bits, days_visited_5_uri_bits, days_visited_10_uri_bits,
  days_interacted_bits, days_had_8_active_ticks_bits, days_since_seen, days_since_visited_1_uri,
  days_since_visited_5_uri, days_since_visited_10_uri, days_since_interacted,
  days_since_visited_8_active_ticks, days_since_first_seen, days_since_second_seen, is_regular_user_v3,
  is_new_or_resurrected_v3, is_weekday_regular_v1, is_allweek_regular_v1, is_core_active_v1,
  activity_segments_v1, new_profile_5_day_activated_v1, new_profile_14_day_activated_v1,
  new_profile_21_day_activated_v1"""
# Each table's compared columns, and which of its rows.
_COMPARED = {
    "hits": ("client_id, hit_id, tstamp, session.number AS number", "true"),
    "trash": ("client_id, hit_id, tstamp", "true"),
    "sessions": (
        "session_date, client_id, session_number, start_tstamp, end_tstamp, hits, pageviews, "
        "round(active_seconds, 3) AS active_seconds, round(revenue, 4) AS revenue",
        "true",
    ),
    "clients_daily": (f"{_SEEN}, active_ticks", "true"),
    "clients_last_seen": (f"{_SEEN}, {_STATES}", "true"),
    "retention": (
        "submission_date, kind, anchor_date, period, total_clients, n_week_clients",
        "dimension = 'all'",
    ),
}


def differences(peer_out: Path, warehouse: Path, form: str = "parquet") -> list[str]:
    """One line for each table and day that differs. Holds one day in memory at a time."""
    found = []
    with duckdb.connect(config={"memory_limit": "3GB", "preserve_insertion_order": False}) as db:
        db.execute("SET TimeZone = 'UTC'")
        in_our_names = _renaming(db, warehouse) if form == "log" else lambda rows: rows
        for table, (columns, wanted) in _COMPARED.items():
            theirs = {file.stem: [str(file)] for file in (peer_out / table).glob("*.parquet")}
            ours = {day.name: list(map(str, day.glob("*.parquet"))) for day in (warehouse / table).glob("*")}
            if not theirs or theirs.keys() != ours.keys():
                found.append(f"{table}: the peer has {len(theirs)} days, the product {len(ours)}, or others")
            for day in sorted(theirs.keys() & ours.keys()):
                sides = [db.read_parquet(side[day]).filter(wanted).select(columns) for side in (theirs, ours)]
                found += _compare(f"{table} {day}", in_our_names(sides[0]), sides[1])

        log = db.read_parquet([str(file) for file in warehouse.glob("profiles/*/*.parquet")])
        profiles = [
            in_our_names(db.read_parquet(str(peer_out / "client_profiles.parquet"))),
            log.aggregate("client_id, arg_max(profile_id, submission_date) AS profile_id"),
        ]
        # Ids decide which client names a profile, so with other ids only its members can agree.
        profile = "min(client_id) OVER (PARTITION BY profile_id)" if form == "log" else "profile_id"
        found += _compare(
            "client_profiles", *(each.select(f"client_id, {profile} AS id") for each in profiles)
        )
    return found


def _renaming(db: duckdb.DuckDBPyConnection, warehouse: Path) -> Callable:
    """A log's client is a hash of its address and agent, for which the product has a secret key."""
    files = [str(file) for table in ("hits", "trash") for file in warehouse.glob(f"{table}/*/*.parquet")]
    names = "md5(ip_address.raw || ' ' || user_agent.raw) AS theirs, client_id AS ours"
    db.read_parquet(files, union_by_name=True).select(names).distinct().create("names")

    def renamed(rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
        if "client_id" not in rows.columns:
            return rows
        named = rows.join(db.table("names"), "client_id = theirs", "left")
        return named.select(", ".join(rows.columns).replace("client_id", "ours AS client_id"))

    return renamed


def _compare(place: str, theirs: duckdb.DuckDBPyRelation, ours: duckdb.DuckDBPyRelation) -> list[str]:
    # A hash depends on the type, and the two sides' integers differ in width.
    alike = ", ".join(
        f"{name}::{kind} AS {name}" for name, kind in zip(ours.columns, ours.types, strict=True)
    )
    theirs = theirs.select(alike)
    digest = f"count(*), sum(hash({', '.join(ours.columns)}))"
    if theirs.aggregate(digest).fetchall() == ours.aggregate(digest).fetchall():
        return []
    only_theirs, only_ours = theirs.except_(ours).order("ALL"), ours.except_(theirs).order("ALL")
    return [
        f"{place}: {len(only_theirs):,} rows are the peer's alone and {len(only_ours):,} the product's, "
        f"such as {_first(only_theirs)} and {_first(only_ours)}"
    ]


def _first(rows: duckdb.DuckDBPyRelation) -> object:
    return rows.select("COLUMNS(*)::TEXT").limit(1).fetchall()


if __name__ == "__main__":
    sys.exit("\n".join(differences(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])) or None)

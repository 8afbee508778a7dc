"""The timing peer: the pipeline's core tables from tuned, incremental DuckDB SQL.

    python -m benchmarks.peer HITS OUT [FORMAT]

HITS comes from make_hits.py, or in a FORMAT from exports.py.
Days that OUT already holds are skipped, so a second call after one
more file has arrived times a daily run. The peer does less than the product: no orchestrator, checks,
archive or crash safety, no `sample_id`, user agent parsing, channels, session cap or stitching limits.
It breaks ties in a day's commonest value arbitrarily, and stitches once per call.
"""

import sys
from datetime import date, timedelta
from pathlib import Path
from string import Template

import duckdb

from benchmarks.peer_readers import READERS

TABLES = ("hits", "trash", "sessions", "clients_daily", "clients_last_seen", "retention")
SETUP = """
SET TimeZone = 'UTC'; SET preserve_insertion_order = false;
CREATE TABLE IF NOT EXISTS user_history (client_id TEXT, session_number INT, last_tstamp TIMESTAMPTZ,
  first_seen_date DATE, second_seen_date DATE);
CREATE TABLE IF NOT EXISTS open_sessions (session_date DATE, client_id TEXT, session_number INT, start_tstamp TIMESTAMPTZ,
  end_tstamp TIMESTAMPTZ, hits BIGINT, pageviews BIGINT, active_seconds DOUBLE, revenue DOUBLE, entry_url TEXT, exit_url TEXT,
  referrer TEXT, os TEXT, country TEXT, normalized_channel TEXT);
CREATE TABLE IF NOT EXISTS ids (client_id TEXT, key TEXT, value TEXT);
CREATE TABLE IF NOT EXISTS cohorts (kind TEXT, anchor_date DATE, client_id TEXT, os TEXT, country TEXT, normalized_channel TEXT);
CREATE TEMP MACRO step(bits, today) AS (((coalesce(bits, 0) << 1) & 268435455) | coalesce(today, false)::INT)::INT;
CREATE TEMP MACRO since(bits) AS CASE WHEN bits > 0 THEN bit_count((bits & -bits) - 1) END;
"""
NO_CLIENTS = """
SELECT '' AS client_id, 0 AS hits, 0 AS sessions_started, 0 AS total_uri_count, 0 AS active_ticks, 0::DOUBLE AS active_hours_sum,
  0::DOUBLE AS revenue, '' AS os, '' AS country, '' AS normalized_channel, NULL::DATE AS first_seen_date,
  NULL::DATE AS second_seen_date, 0 AS days_seen_bits, 0 AS days_visited_1_uri_bits, 0 AS days_visited_5_uri_bits,
  0 AS days_visited_10_uri_bits, 0 AS days_interacted_bits, 0 AS days_had_8_active_ticks_bits LIMIT 0
"""


def weekday_mask(day: date, *weekdays: int) -> int:
    """The bits of the 27 days before `day` that fall on these weekdays (Monday is 0)."""
    return sum(1 << age for age in range(1, 28) if (day - timedelta(age)).weekday() in weekdays)


def stitch(db: duckdb.DuckDBPyConnection, out: Path) -> None:
    """Connected components by label propagation."""
    db.execute("""
        CREATE TEMP TABLE edges AS SELECT client_id, hash(client_id) AS node, hash(value) AS link FROM ids WHERE key = 'email';
        CREATE TEMP TABLE labels AS SELECT DISTINCT node, node AS label FROM edges""")
    while db.execute("""
        UPDATE labels SET label = best FROM (
          SELECT node, min(label) AS best FROM edges
          JOIN (SELECT link, min(label) AS label FROM edges JOIN labels USING (node) GROUP BY link) USING (link) GROUP BY node) n
        WHERE n.node = labels.node AND best < label""").fetchall()[0][0]:
        pass
    db.execute(f"""
        COPY (SELECT client_id, first_value(client_id) OVER (PARTITION BY coalesce(label, hash(client_id)) ORDER BY first_seen_date, client_id) AS profile_id
              FROM user_history LEFT JOIN labels ON node = hash(client_id)) TO '{out}/client_profiles.parquet'""")


def reading(form: str) -> dict[str, str]:
    """The parts of peer.sql that depend on the format."""
    reader = READERS.get(form)
    copies = reader.copies if reader else "client_id, hit_id"
    firsts = f"SELECT arg_min(file_row_number, tstamp) FROM raw GROUP BY {copies}"
    parts = {"is_copy": f"file_row_number NOT IN ({firsts})" if copies else "false"}
    if reader is None:
        return parts | {
            "load": "",
            "raw": "MATERIALIZED (FROM read_parquet('$input', file_row_number = true))",
        }
    # Numbering rows in a query would take one core, and a table's come free.
    load = f"CREATE TEMP TABLE parsed AS {reader.query};"
    return parts | {"load": load, "raw": "NOT MATERIALIZED (SELECT *, rowid AS file_row_number FROM parsed)"}


def main(hits: Path, out: Path, form: str = "parquet") -> None:
    for table in TABLES:
        (out / table).mkdir(parents=True, exist_ok=True)
    files = {date.fromisoformat(path.stem[-10:]): path for path in sorted(hits.glob(f"hits-*.{form}"))}
    first_day = min(files)
    sql = Template(Template(Path(__file__).with_name("peer.sql").read_text()).safe_substitute(reading(form)))
    db = duckdb.connect(out / "state.duckdb")
    db.execute(SETUP)
    db.execute(f"COPY ({NO_CLIENTS}) TO '{out}/clients_last_seen/{first_day - timedelta(1)}.parquet'")
    for day, path in files.items():
        if not (out / "retention" / f"{day}.parquet").exists():
            db.execute(
                sql.safe_substitute(
                    day=day,
                    yesterday=day - timedelta(1),
                    first_day=first_day,
                    input=path,
                    out=out,
                    fri_sat=weekday_mask(day, 4, 5),
                    sat_sun=weekday_mask(day, 5, 6),
                    sun_mon=weekday_mask(day, 6, 0),
                )
            )
    for table in ("sessions", "clients_last_seen"):
        (out / table / f"{first_day - timedelta(1)}.parquet").unlink(missing_ok=True)
    stitch(db, out)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])

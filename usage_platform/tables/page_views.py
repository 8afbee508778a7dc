"""`page_views`: each pageview in a session, with its place there and its time."""

from usage_platform.config import Config
from usage_platform.tables.view import StoredColumns, View

# Each has one group, and means the same in BigQuery, DuckDB and polars.
_SCHEME = "(?:[A-Za-z][A-Za-z0-9+.-]*:)?//"
HOST = f"^{_SCHEME}(?:[^/?#@]*@)?([^/?#:]+)"
PATH = f"^(?:{_SCHEME}[^/?#]*)?([^?#]*)"
# Where the formats have the name of an app's screen. It is the path of a pageview without a URL.
SCREEN_NAMES = tuple(
    f"properties.{name}"
    for name in (
        *("screen_name", "firebase_screen", "amplitude_screen_name", "screen"),
        *("firebase_screen_class", "name"),
    )
)


def _sql(config: Config, columns: StoredColumns) -> str:
    path = f"COALESCE(NULLIF(REGEXP_EXTRACT(page.url.raw, '{PATH}'), ''), '/')"
    screens = "".join(f", {name}" for name in SCREEN_NAMES if name in columns["hits_all"])
    # Days of store format 1 have no `sequence`.
    sequence = "sequence" if "sequence" in columns["hits_all"] else "CAST(NULL AS INT64)"
    return f"""WITH in_sessions AS (
  SELECT
    submission_date, session.id AS session_id, client_id, tstamp, {sequence} AS sequence, active_seconds,
    event = 'pageview' AS is_view,
    page.url.raw AS url,
    COALESCE(IF(page.url.raw IS NULL, NULL, {path}){screens}) AS path
  FROM {{hits_all}}
  WHERE session.id IS NOT NULL
), numbered AS (
  SELECT *, SUM(IF(is_view, 1, 0)) OVER (
    PARTITION BY client_id, session_id
    ORDER BY tstamp, sequence IS NULL, sequence, is_view DESC, path IS NULL, path, url, active_seconds
    ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW
  ) AS page_number
  FROM in_sessions
), pages AS (
  SELECT
    MIN(submission_date) AS submission_date, session_id, client_id, MIN(tstamp) AS tstamp, page_number,
    MAX(IF(is_view, url, NULL)) AS url,
    MAX(IF(is_view, path, NULL)) AS path,
    SUM(active_seconds) AS active_seconds
  FROM numbered
  WHERE page_number > 0
  GROUP BY client_id, session_id, page_number
), timed AS (
  SELECT *, LEAD(tstamp) OVER (PARTITION BY client_id, session_id ORDER BY page_number) AS next_tstamp
  FROM pages
)
SELECT
  submission_date, session_id, client_id, tstamp, page_number, url,
  LOWER(REGEXP_EXTRACT(url, '{HOST}')) AS host,
  path,
  (UNIX_MICROS(next_tstamp) - UNIX_MICROS(tstamp)) / 1000000 AS seconds_on_page,
  active_seconds,
  page_number = 1 AS is_entry,
  next_tstamp IS NULL AS is_exit
FROM timed"""


VIEW = View(
    "page_views",
    "One row per pageview in a session, with its path and the time until the next.",
    reads=("hits_all",),
    sql=_sql,
    fields=lambda config: SCREEN_NAMES,
)

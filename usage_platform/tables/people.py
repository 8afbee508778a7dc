"""`people`: each person's days, sessions and revenue, where they came from, and how they stand now."""

from usage_platform.config import Config
from usage_platform.core.hit import placeholder_sql
from usage_platform.tables.client_ids import LOGIN
from usage_platform.tables.dimension_reports import held_dimensions
from usage_platform.tables.view import StoredColumns, View

# What a session tells of where its visitor came from.
ORIGINS = ("source", "medium", "campaign", "channel_group")
_OWN_COLUMNS = {
    *("profile_id", "first_seen_date", "last_seen_date", "sessions", "revenue", "account"),
    *(f"{end}_{name}" for end in ("first", "last") for name in ORIGINS),
}
# A login is of the person whose clients had it first, also where it turns up on a client of another.
_GUESTS = f"""
  LEFT JOIN (
    SELECT value, MIN(profile_id) AS person_
    FROM (
      SELECT client_id, value FROM {{id_links}}
      WHERE key = '{LOGIN}' AND has_hits AND first_tstamp IS NOT NULL
      QUALIFY ROW_NUMBER() OVER (PARTITION BY client_id ORDER BY first_tstamp, value) = 1
    ) JOIN {{client_profiles}} USING (client_id)
    GROUP BY value
    HAVING COUNT(DISTINCT profile_id) = 1
  ) AS guests ON guests.value = rows_.ids.{LOGIN}"""


def _hit_fields(config: Config) -> list[str]:
    return [f"ids.{config.accounts.key}", f"ids.{LOGIN}"] if config.accounts.key else []


def _first_row(table: str, order: str, columns: str, where: str = "TRUE", guests: str = "") -> str:
    """Each person's first row of a table in this order. `guests` joins those who are not the client's own."""
    person = "COALESCE(guests.person_, links.profile_id)" if guests else "links.profile_id"
    return f"""(
  SELECT {person} AS person_, {columns}
  FROM {{{table}}} AS rows_ JOIN {{client_profiles}} AS links ON links.client_id = rows_.client_id{guests}
  WHERE {where}
  QUALIFY ROW_NUMBER() OVER (PARTITION BY {person} ORDER BY {order}) = 1
)"""


def _latest_account(key: str, columns: StoredColumns) -> str:
    named, order, is_counted = f"rows_.ids.`{key}`", "rows_.tstamp DESC", "rows_.session.number IS NOT NULL"
    # Days of store format 1 have no `sequence`, `is_counted` or `first_tstamp`.
    if "sequence" in columns["hits_all"]:
        order += ", rows_.sequence IS NULL DESC, rows_.sequence DESC"
        is_counted += " OR rows_.system.is_counted"
    knows_logins = f"ids.{LOGIN}" in columns["hits_all"] and "first_tstamp" in columns["id_links"]
    where = f"({is_counted}) AND NOT {placeholder_sql(named)}"
    return _first_row(
        "hits_all", f"{order}, {named} DESC", f"{named} AS account", where, _GUESTS * knows_logins
    )


def _sql(config: Config, columns: StoredColumns) -> str:
    origins = ", ".join(f"rows_.{name}" for name in ORIGINS)
    dimensions = [name for name in config.dimensions if name in columns["clients_daily"]]
    parts = {
        "first_": _first_row(
            "sessions", "rows_.start_tstamp, rows_.client_id", origins, "rows_.session_number = 1"
        ),
        "last_": _first_row(
            "sessions", "rows_.start_tstamp DESC, rows_.client_id DESC, rows_.session_number DESC", origins
        ),
        "day_": _first_row(
            "clients_daily",
            "rows_.submission_date DESC, rows_.hits DESC, rows_.client_id DESC",
            ", ".join(f"rows_.`{name}`" for name in dimensions),
        ),
    }
    values = {f"{end}_{name}": f"{end}_.{name}" for end in ("first", "last") for name in ORIGINS}
    values["account"] = "CAST(NULL AS STRING)"
    if (key := config.accounts.key) and f"ids.{key}" in columns["hits_all"]:
        parts["account_"] = _latest_account(key, columns)
        values["account"] = "account_.account"
    for number, name in enumerate(dimensions):
        value = f"day_.`{name}`"
        if name in held_dimensions(config) and name in columns["dimension_reports"]:
            order, reported = "rows_.end_tstamp DESC, rows_.client_id DESC", f"rows_.`{name}`"
            parts[f"report_{number}"] = _first_row(
                "dimension_reports", order, reported, f"{reported} IS NOT NULL"
            )
            value = f"COALESCE(report_{number}.`{name}`, {value})"
        values[f"latest_{name}" if name in _OWN_COLUMNS else name] = value
    selected = "".join(f",\n  {value} AS `{name}`" for name, value in values.items())
    joins = "".join(
        f"\nLEFT JOIN {sql} AS {name} ON {name}.person_ = totals.profile_id" for name, sql in parts.items()
    )
    return f"""SELECT totals.*{selected}
FROM (
  SELECT
    links.profile_id,
    MIN(days.active_date) AS first_seen_date,
    MAX(days.active_date) AS last_seen_date,
    SUM(days.sessions_started) AS sessions,
    SUM(days.revenue) AS revenue
  FROM (
    SELECT client_id, submission_date AS active_date, sessions_started, revenue FROM {{clients_daily}}
    UNION ALL
    SELECT client_id, CAST(NULL AS DATE), 0, revenue FROM {{passive_daily}}
  ) AS days JOIN {{client_profiles}} AS links ON links.client_id = days.client_id
  GROUP BY links.profile_id
) AS totals{joins}"""


VIEW = View(
    "people",
    "One row per person, with their sessions, revenue, first and last channel, account and dimensions.",
    reads=(
        "client_profiles",
        "sessions",
        "clients_daily",
        "passive_daily",
        "dimension_reports",
        "id_links",
        "hits_all",
    ),
    sql=_sql,
    fields=_hit_fields,
)

"""`people`: each person's days, sessions and revenue, where they came from, and how they stand now."""

from usage_platform.config import Config
from usage_platform.core.hit import placeholder_sql
from usage_platform.tables.dimension_reports import held_dimensions
from usage_platform.tables.view import StoredColumns, View

# What a session tells of where its visitor came from.
ORIGINS = ("source", "medium", "campaign", "channel_group")
_OWN_COLUMNS = {
    *("profile_id", "first_seen_date", "last_seen_date", "sessions", "revenue", "account"),
    *(f"{end}_{name}" for end in ("first", "last") for name in ORIGINS),
}


def _account_fields(config: Config) -> list[str]:
    return [f"ids.{config.accounts.key}"] if config.accounts.key else []


def _top(table: str, order: str, columns: str = "rows_.*", where: str = "TRUE") -> str:
    """Each person's first row of a table in this order."""
    return f"""(
  SELECT links.profile_id AS person_, {columns}
  FROM {{{table}}} AS rows_ JOIN {{client_profiles}} AS links ON links.client_id = rows_.client_id
  WHERE {where}
  QUALIFY ROW_NUMBER() OVER (PARTITION BY links.profile_id ORDER BY {order}) = 1
)"""


def _sql(config: Config, columns: StoredColumns) -> str:
    origins = ", ".join(f"rows_.{name}" for name in ORIGINS)
    dimensions = [name for name in config.dimensions if name in columns["clients_daily"]]
    parts = {
        "first_": _top(
            "sessions", "rows_.start_tstamp, rows_.client_id", origins, "rows_.session_number = 1"
        ),
        "last_": _top(
            "sessions", "rows_.start_tstamp DESC, rows_.client_id DESC, rows_.session_number DESC", origins
        ),
        "day_": _top(
            "clients_daily",
            "rows_.submission_date DESC, rows_.hits DESC, rows_.client_id DESC",
            ", ".join(f"rows_.`{name}`" for name in dimensions),
        ),
    }
    values = {f"{end}_{name}": f"{end}_.{name}" for end in ("first", "last") for name in ORIGINS}
    values["account"] = "CAST(NULL AS STRING)"
    if set(_account_fields(config)) & set(columns["hits_all"]):
        named = f"rows_.ids.`{config.accounts.key}`"
        order, is_counted = "rows_.tstamp DESC", "rows_.session.number IS NOT NULL"
        # Days of store format 1 have neither of these.
        if "sequence" in columns["hits_all"]:
            order += ", rows_.sequence IS NULL DESC, rows_.sequence DESC"
            is_counted += " OR rows_.system.is_counted"
        where = f"({is_counted}) AND NOT {placeholder_sql(named)}"
        parts["account_"] = _top("hits_all", f"{order}, {named} DESC", f"{named} AS account", where)
        values["account"] = "account_.account"
    for number, name in enumerate(dimensions):
        value = f"day_.`{name}`"
        if name in held_dimensions(config) and name in columns["dimension_reports"]:
            order, reported = "rows_.end_tstamp DESC, rows_.client_id DESC", f"rows_.`{name}`"
            parts[f"report_{number}"] = _top("dimension_reports", order, reported, f"{reported} IS NOT NULL")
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
    reads=("client_profiles", "sessions", "clients_daily", "passive_daily", "dimension_reports", "hits_all"),
    sql=_sql,
    fields=_account_fields,
)

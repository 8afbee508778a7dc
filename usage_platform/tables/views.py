"""The list of all views, and the definitions of the short ones."""

from usage_platform.config import Config
from usage_platform.tables import page_views, people
from usage_platform.tables.view import StoredColumns, View

_LATEST_PROFILES = """FROM {profiles}
WHERE TRUE
QUALIFY ROW_NUMBER() OVER (PARTITION BY client_id ORDER BY submission_date DESC) = 1"""

_ACTIVE_USERS = """SELECT
  submission_date,
  COUNTIF(days_since_seen = 0) AS dau,
  COUNTIF(days_since_seen < 7) AS wau,
  COUNT(*) AS mau
FROM {clients_last_seen}
GROUP BY submission_date"""


def _profiles_current(config: Config, columns: StoredColumns) -> str:
    keys = [key for key in config.load.ids if f"ids.{key}" in columns["profiles"]]
    lists = "".join(f", ARRAY_CONCAT_AGG(ids.`{key}`) AS `all_{key}`" for key in keys)
    ids = ", ".join(
        f"ARRAY(SELECT DISTINCT one FROM UNNEST(`all_{key}`) AS one ORDER BY one) AS `{key}`" for key in keys
    )
    return f"""SELECT profile_id, clients, client_ids{ids and f", STRUCT({ids}) AS ids"}
FROM (
  SELECT profile_id, COUNT(*) AS clients, ARRAY_AGG(client_id ORDER BY client_id) AS client_ids{lists}
  FROM (SELECT * {_LATEST_PROFILES})
  GROUP BY profile_id
)"""


# Each comes after the views that it reads.
VIEWS = {
    view.name: view
    for view in (
        View(
            "hits_all",
            "One row per hit kept, from `hits` and `hits_longterm`.",
            reads=("hits", "hits_longterm"),
            sql=lambda config, columns: "SELECT * FROM {hits}\nUNION ALL\nSELECT * FROM {hits_longterm}",
        ),
        View(
            "client_profiles",
            "One row per client, with its profile as of now.",
            reads=("profiles",),
            sql=lambda config, columns: f"SELECT client_id, profile_id\n{_LATEST_PROFILES}",
        ),
        View(
            "profiles_current",
            "One row per person, with their clients and ids.",
            reads=("profiles",),
            sql=_profiles_current,
        ),
        View(
            "active_users",
            "One row per day, with the clients seen in the last 1, 7 and 28 days.",
            reads=("clients_last_seen",),
            sql=lambda config, columns: _ACTIVE_USERS,
        ),
        page_views.VIEW,
        people.VIEW,
    )
}

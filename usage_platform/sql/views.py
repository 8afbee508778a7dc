"""The views, in GoogleSQL. BigQuery stores these very texts, and `query` runs them on local tables."""

from collections.abc import Mapping, Sequence

_LATEST = """FROM {profiles}
WHERE TRUE
QUALIFY ROW_NUMBER() OVER (PARTITION BY client_id ORDER BY submission_date DESC) = 1"""

# `{name}` stands for a table. `view_sql` also puts the id columns in place of the two comments.
VIEWS = {
    "client_profiles": f"SELECT client_id, profile_id\n{_LATEST}",
    "profiles_current": f"""SELECT profile_id, clients, client_ids /* ids */
FROM (
  SELECT profile_id, COUNT(*) AS clients, ARRAY_AGG(client_id ORDER BY client_id) AS client_ids /* lists */
  FROM (SELECT * {_LATEST})
  GROUP BY profile_id
)""",
    "active_users": """SELECT
  submission_date,
  COUNTIF(days_since_seen = 0) AS dau,
  COUNTIF(days_since_seen < 7) AS wau,
  COUNT(*) AS mau
FROM {clients_last_seen}
GROUP BY submission_date""",
    "hits_all": "SELECT * FROM {hits}\nUNION ALL\nSELECT * FROM {hits_longterm}",
}


def view_sql(name: str, tables: Mapping[str, str], id_keys: Sequence[str]) -> str:
    """A view's query, given each table's name in SQL and the `ids` keys that `profiles` has."""
    lists = "".join(f", ARRAY_CONCAT_AGG(ids.`{key}`) AS `all_{key}`" for key in id_keys)
    ids = ", ".join(
        f"ARRAY(SELECT DISTINCT one FROM UNNEST(`all_{key}`) AS one ORDER BY one) AS `{key}`"
        for key in id_keys
    )
    sql = VIEWS[name].replace(" /* lists */", lists).replace(" /* ids */", ids and f", STRUCT({ids}) AS ids")
    return sql.format_map(tables)

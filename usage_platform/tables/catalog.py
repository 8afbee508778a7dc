"""Every table, by name."""

import polars as pl

from usage_platform.config import Config
from usage_platform.core.hit import nest
from usage_platform.tables.clients_daily import CLIENTS_DAILY
from usage_platform.tables.clients_last_seen import CLIENTS_LAST_SEEN
from usage_platform.tables.hits import HITS, RAW_HITS, TRASH
from usage_platform.tables.id_links import ID_LINKS
from usage_platform.tables.profiles import PROFILES
from usage_platform.tables.rejected import REJECTED
from usage_platform.tables.retention import RETENTION
from usage_platform.tables.sessions import OPEN_SESSIONS, SESSIONS
from usage_platform.tables.user_history import USER_HISTORY

TABLES = {
    table.name: table
    for table in (
        REJECTED,
        RAW_HITS,
        HITS,
        TRASH,
        USER_HISTORY,
        OPEN_SESSIONS,
        SESSIONS,
        ID_LINKS,
        PROFILES,
        CLIENTS_DAILY,
        CLIENTS_LAST_SEEN,
        RETENTION,
    )
}


def empty_table(name: str, config: Config) -> pl.DataFrame:
    """A table without rows, nested as it is stored."""
    table = HITS if name in ("hits_longterm", "hits_all") else TABLES[name]
    return nest(pl.DataFrame(schema=table.dtypes(config)))

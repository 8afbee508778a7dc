"""Runs one of this folder's queries over a local store, and writes its result as CSV.

python benchmarks/queries/run.py clickhouse|duckdb NAME[+PART...] STORE OUT.csv [CLICKHOUSE_FOLDER]

Each PART, such as `links`, gives way to `internal_PART`, which reads one of the internal tables.
"""

import re
import sys
from datetime import date
from pathlib import Path
from string import Template

DAY_MICROSECONDS = 86_400_000_000


def query(engine: str, name: str, store: Path) -> str:
    last_day = date.fromisoformat(max(store.glob("hits/*")).name)
    end = ((last_day - date(1970, 1, 1)).days + 1) * DAY_MICROSECONDS
    known = {"store": store, "last_day": last_day, "end": end}
    known |= {"week": 7 * DAY_MICROSECONDS, "month": 30 * DAY_MICROSECONDS}
    _, *parts = re.split(r"-- name: (\w+)\n", Path(__file__).with_name(f"{engine}.sql").read_text())
    texts, (name, *replaced) = dict(zip(parts[::2], parts[1::2], strict=True)), name.split("+")
    for each, text in (texts | {part: texts[f"internal_{part}"] for part in replaced}).items():
        known[each] = Template(text.strip()).substitute(known)
    return str(known[name])


def main(engine: str, name: str, store: str, out: str, folder: str = ":memory:") -> None:
    sql = query(engine, name, Path(store))
    if engine == "duckdb":
        import duckdb

        duckdb.sql("SET preserve_insertion_order = false")
        duckdb.sql(sql).write_csv(out)
    else:
        import chdb

        connection = chdb.connect(folder)
        Path(out).write_bytes(connection.query(sql, "CSVWithNames").bytes())
        connection.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Writes tables.md from the tables' declarations. A test fails when it is out of date."""

from pathlib import Path

from usage_platform.config import parse_config
from usage_platform.pipeline.audit import schema_of
from usage_platform.tables.catalog import Catalog

PAGE = Path(__file__).with_name("tables.md")
EXAMPLE = {"load": {"ids": ["email"]}, "clients": {"usage": {"purchased": "event = 'purchase'"}}}
# Table -> the table whose columns it starts from, which the page does not list twice.
EXTENDS = {
    "hits": "raw_hits",
    "trash": "raw_hits",
    "open_sessions": "sessions",
    "clients_last_seen": "clients_daily",
}
INTRO = """\
# Tables

<!-- Written by docs/write_tables.py. Change the declarations in usage_platform/tables/, then run it. -->

Every table but `rejected` is partitioned by day. [Rules](rules.md) says how the values come about, and
[Querying](query.md) lists the views. A dotted name is a field of a record. The columns with `email` and
`purchased` stand for those that `load.ids` and `clients.usage` add, and `clients.dimensions` adds more
dimensions. No day is published unless it has these types and passes these checks.
"""


def render() -> str:
    tables = Catalog(parse_config(EXAMPLE, PAGE.parent)).tables
    lines = [INTRO]
    for name, table in sorted(tables.items(), key=lambda entry: entry[1].is_internal):
        lines += [f"## {name}", "", table.description + (" Internal." if table.is_internal else ""), ""]
        inherited = tables[EXTENDS[name]].columns if name in EXTENDS else {}
        own = {column: spec for column, spec in table.columns.items() if column not in inherited}
        if inherited:
            lines += [f"It has the columns of `{EXTENDS[name]}`{', and:' if own else '.'}", ""]
        if own:
            lines += ["| Column | Type | Null | Meaning |", "|---|---|---|---|"]
            for column, spec in own.items():
                kind = str(spec.dtype).partition("(")[0]
                lines.append(
                    f"| `{column}` | {kind} | {'yes' if spec.is_nullable else 'no'} | {spec.description} |"
                )
            if table.is_open and not inherited:
                lines.append("| `ids.<key>` | String | yes | The source's other ids, such as a login. |")
                lines.append("| `properties.<name>` | String | yes | Every other column of the source. |")
            lines.append("")
        lines += ["Checks: " + "; ".join(check.name for check in schema_of(table).checks) + ".", ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())

"""The `query` command."""

import sys
from typing import Annotated

import typer

from usage_platform.cli.output import FormatOption, OutputOption, check_output, write_frame
from usage_platform.cli.terminal import ConfigOption, say
from usage_platform.core.errors import UsageError


def query(
    sql: Annotated[
        str, typer.Argument(metavar="SQL", help="One SELECT, or - to read it from standard input.")
    ],
    format: FormatOption = None,
    output: OutputOption = None,
    config: ConfigOption = None,
) -> None:
    """Run BigQuery SQL over the tables."""
    from usage_platform.analysis import sql as engine
    from usage_platform.analysis.statement import check_query
    from usage_platform.config import load_config
    from usage_platform.pipeline.notices import Reach, find_notices, lacking_hits
    from usage_platform.pipeline.plan import make_plan
    from usage_platform.store import open_store
    from usage_platform.tables.catalog import ALIASES
    from usage_platform.tables.views import VIEWS

    settings = load_config(config)
    check_output(output, settings)
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if sql == "-" else sql.encode().decode()
    except UnicodeError:
        raise UsageError("the query is not UTF-8 text. Save it as UTF-8.") from None
    write_frame(engine.query(text, settings), format, output)
    store = open_store(settings)
    state = store.state.read()
    if not state.days:
        say("Nothing is built in this project yet. `usage-platform run` builds the tables.")
    named = set(check_query(text, store.catalog).tables)
    named |= {table for name in named & VIEWS.keys() for table in VIEWS[name].reads}
    if named & {*store.catalog.expiring, *ALIASES} and (lacking := lacking_hits(state.expired_days)):
        say(f"Warning: {lacking}")
    for notice in find_notices(store, state, make_plan(store, state), Reach.ANSWERS):
        say(f"Warning: {notice}")

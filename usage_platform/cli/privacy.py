"""`forget` and `person`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from usage_platform.cli.correct import YesOption, confirm, correct
from usage_platform.cli.terminal import ConfigOption, open_project, say, show
from usage_platform.core.errors import UsageError

if TYPE_CHECKING:
    from usage_platform.deliveries.forgetting import Person
    from usage_platform.store import Store

ClientOption = Annotated[list[str] | None, typer.Option("--client", metavar="ID", help="A client_id.")]
IdOption = Annotated[list[str] | None, typer.Option("--id", metavar="KEY=VALUE", help="One of a hit's ids.")]
EveryoneOption = Annotated[
    bool, typer.Option("--everyone", help="Take just the client, with the hits of all who logged in on it.")
]
_SHOWN_ROWS = 50


def forget(
    clients: ClientOption = None,
    ids: IdOption = None,
    everyone: EveryoneOption = False,
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    """Erase a person from the archive and every table, for good."""
    from usage_platform.cli.summary import count
    from usage_platform.core.days import describe_days
    from usage_platform.deliveries import forgetting
    from usage_platform.deliveries.mentions import is_telling

    store, found = _find(config, clients, ids, everyone)
    erased, blanked = forgetting.count_rows(store, found)
    lines = [
        f"This erases {count(erased, 'hit')}, and drops any that come later, of:",
        *_own(found),
        *_shared(found),
    ]
    if blanked:
        lines.append(f"Their ids are blanked in {count(blanked, 'hit')} of other people, which stay.")
    if plain := [
        value for value in (*found.clients, *(value for _, value in found.ids)) if not is_telling(value)
    ]:
        lines.append(
            f"Not searched for in other people's hits, being too like other text: {', '.join(plain)}"
        )
    if expired := store.state.read().expired_days:
        lines.append(f"Their ids and own clients also go from the expired {describe_days(expired)}.")
    if store.archive.damaged_folder.exists():
        lines.append(f"It also deletes {store.archive.damaged_folder}, whose files cannot be searched.")
    confirm("\n".join(lines), yes)
    correct(store, lambda: forgetting.forget(store, found, say))
    say("The files that were delivered are yours, and were not touched.")


def person(
    clients: ClientOption = None,
    ids: IdOption = None,
    everyone: EveryoneOption = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write all that is theirs, as JSON.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Show one person's clients, sessions and hits, or export them for an access request."""
    import json

    from usage_platform.cli.output import check_output, write_frame
    from usage_platform.cli.summary import count
    from usage_platform.deliveries import access
    from usage_platform.pipeline.notices import lacking_hits

    store, found = _find(config, clients, ids, everyone)
    check_output(output, store.config)
    tables = access.derived_rows(store, found)
    if lacking := lacking_hits(store.state.read().expired_days):
        say(lacking)
    if output:
        answer = access.export(store, found, tables)
        output.write_text(json.dumps(answer, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
        say(f"Wrote {count(len(answer['delivered']), 'delivered row')} and the derived rows to {output}.")
        return
    show("\n".join(["The person has:", *_own(found), *_shared(found)]))
    sessions = (
        tables["sessions"]
        .sort("start_tstamp")
        .select("start_tstamp", "client_id", "hits", "revenue", "channel_group", "entry_url")
    )
    hits = tables["hits"].select("tstamp", "client_id", "event", "revenue", "page.url.raw")
    for noun, rows in (("session", sessions), ("hit", hits)):
        show(
            f"\n{count(rows.height, noun)}{f', the last {_SHOWN_ROWS}' if rows.height > _SHOWN_ROWS else ''}:"
        )
        write_frame(rows.tail(_SHOWN_ROWS))
    say("\n--output FILE writes every row, with those that are trashed, rejected or waiting.")


def _find(
    config: Path | None, clients: list[str] | None, ids: list[str] | None, everyone: bool
) -> tuple["Store", "Person"]:
    from usage_platform.deliveries import forgetting

    if not clients and not ids:
        raise UsageError("Whom? Give --client ID or --id KEY=VALUE.")
    if everyone and ids:
        raise UsageError("--everyone takes whole clients, so it goes with --client and not with --id.")
    pairs = [forgetting.parse_id(each) for each in ids or ()]
    store = open_project(config)
    return store, forgetting.find_person(store, clients or (), pairs, everyone=everyone)


def _own(found: "Person") -> list[str]:
    return _listed(found.clients, found.ids)


def _shared(found: "Person") -> list[str]:
    listed = _listed(found.shared_clients, found.shared_ids)
    title = "Shared with others. These stay, and only the person's logins and sessions there are theirs:"
    return [title, *listed] if listed else []


def _listed(clients: list[str], ids: list[tuple[str, str]]) -> list[str]:
    return [*(f"  client_id {client}" for client in clients), *(f"  {key}={value}" for key, value in ids)]

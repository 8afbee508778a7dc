"""The text of the `usage.yaml` that `init` writes."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

import yaml

from usage_platform.sources.proposal import project
from usage_platform.sources.proposal.source import Proposal
from usage_platform.sources.survey import REQUIRED


def settings_text(proposals: Sequence[Proposal], may_be_dimension: Callable[[str], bool]) -> str:
    blocks = ["".join(_source_lines(each, len(proposals) > 1)) for each in proposals]
    blocks = blocks or ["path: inbox  # a file, a folder or a glob\n"]
    if len(blocks) > 1:
        blocks = ["- " + textwrap.indent(block, "  ")[2:] for block in blocks]
    domains = project.own_domains(proposals)
    own = f"own_domains: {_list(domains)}" if domains else "# own_domains: [example.com]"
    sections = (
        "# Settings of usage-platform. Every key is optional; paths are relative to this file.\n"
        "timezone: UTC  # where days begin, such as Europe/Berlin\n",
        f"source:\n{textwrap.indent(''.join(blocks), '  ')}",
        *_people(proposals, project.dimensions(proposals, may_be_dimension)),
        *_revenue(proposals),
        "sessions:\n  timeout_minutes: 30  # a gap this long starts a new session\n"
        f"  {own}  # links from these are no referrals\n",
        "store:\n  path: warehouse  # the tables, and an archive of every file taken in\n",
    )
    return "\n".join(sections)


def _people(proposals: Sequence[Proposal], dimensions: list[str]) -> Iterator[str]:
    keys = project.login_keys(proposals)
    stitching = (
        "load:\n  stitching:  # clients that share one of these ids are one person\n"
        + "".join(f"    - key: {key}\n" for key in keys or ["user_id"])
        + f"  ids: {_list(keys or ['user_id'])}  # listed in each profile\n"
    )
    yield stitching if keys else textwrap.indent(stitching, "# ")
    if keys:
        yield "analysis:\n  level: profile  # count people. `client` counts cookies and devices\n"
    if project.has_accounts(proposals):
        yield "accounts:\n  key: account_id  # the id of a company or team, for --level account\n"
    if dimensions:
        yield f"clients:\n  dimensions: {_list(dimensions)}  # to split users by\n"


def _revenue(proposals: Sequence[Proposal]) -> Iterator[str]:
    if currencies := project.currencies(proposals):
        own, *others = currencies
        rates = ", ".join(f"{code}: RATE" for code in others)
        hint = f"  # rates: {{{rates}}}  # in {own} for one unit. Amounts without a rate are left out\n"
        yield f"revenue:\n  currency: {own}  # of every figure of revenue\n" + hint * bool(others)


def _source_lines(proposal: Proposal, is_one_of_many: bool) -> Iterator[str]:
    source, problem = proposal.source, proposal.problem or ""
    yield f"path: {_scalar(proposal.path)}  # a file, a folder or a glob\n"
    yield f"format: {source.format}\n"
    if is_one_of_many:
        yield f"site_id: {source.format}  # tells this source's hits from the others', such as web or app\n"
    if source.encoding != "utf-8":
        yield f"encoding: {source.encoding}\n"
    if source.format == "native":
        yield "timezone: UTC  # of times that have no offset\n"
    if source.format == "snowplow":
        yield "heartbeat_seconds: 10  # the tracker's delay between page pings\n"
    if source.passive is not None:
        yield "# A server sent these hits. All count as their user's activity, but for these:\n"
        yield f"passive: >-\n  {source.passive}\n" if source.passive else "passive: false\n"
    if source.revenue_events:
        yield f"revenue_events: {_list(source.revenue_events)}  # other events' amounts are no revenue\n"
    if "source.date_order" in problem:
        yield "# date_order: dmy  # or mdy\n"
    if "source.decimal" in problem:
        yield '# decimal: ","  # or "."\n'
    if "source.log_format" in problem:
        yield """# log_format: '$remote_addr [$time_local] "$request" $status'  # as your server has it\n"""
    hints = {field: "YOUR_COLUMN" for field in REQUIRED if f"{{{field}: " in problem}
    if proposal.possible_revenue:
        hints["revenue"] = f"{_scalar(proposal.possible_revenue)}  # if these amounts are revenue"
    if source.columns or hints:
        yield f"{'' if source.columns else '# '}columns:  # ours: yours. Other columns become properties.\n"
        yield from (f"  {ours}: {_scalar(theirs)}\n" for ours, theirs in source.columns.items())
        yield from (
            (f"  # {each}: {hint}\n" if source.columns else f"#   {each}: {hint}\n")
            for each, hint in hints.items()
        )


def _list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_scalar, texts))}]"


def _scalar(text: str) -> str:
    """YAML for one text on one line, quoted only where it must be."""
    # The settings would take `${NAME}` from the environment.
    text = text.replace("${", "$${")
    style = None if text.isprintable() else '"'
    return yaml.safe_dump(
        [text], default_flow_style=True, default_style=style, allow_unicode=True, width=1 << 30
    )[1:-2]

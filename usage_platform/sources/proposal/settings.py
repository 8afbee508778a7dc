"""The `usage.yaml` that `init` writes, and its account of what it understood."""

import glob
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

import polars as pl
import yaml
from upath import UPath

from usage_platform.core.errors import UsageError
from usage_platform.sources.files import find_files
from usage_platform.sources.proposal import source as proposal
from usage_platform.sources.proposal.source import Proposal
from usage_platform.sources.split import scratch_for
from usage_platform.sources.survey import REQUIRED

_FILES_SAMPLED = 5
_ROWS_SHOWN = 3

_REST = """
sessions:
  timeout_minutes: 30  # a gap this long starts a new session
{own_domains}
store:
  path: warehouse  # the tables, and an archive of every file taken in
"""


@dataclass(frozen=True)
class Found:
    path: str
    proposal: Proposal


def look_at(locations: Sequence[str], encoding: str, project: Path) -> list[Found]:
    """One source for each format among the files, folders and globs."""
    samples: dict[str, list[pl.DataFrame]] = {}
    members: dict[str, list[str]] = {}
    for location in dict.fromkeys(locations):
        files = find_files(location)
        if not files:
            raise UsageError(f"{location} holds no file. Name a file, a folder or a glob of hits.")
        spread = files[:: -(-len(files) // _FILES_SAMPLED)]
        found = [rows for file in spread if (rows := _sample(file, encoding)).width]
        formats = sorted({proposal.format_of(rows) for rows in found})
        if len(formats) > 1:
            raise UsageError(
                f"{location} mixes {' and '.join(formats)} files. Name a folder or glob for each."
            )
        for form in formats:
            samples[form] = [*samples.get(form, []), *found][: 2 * _FILES_SAMPLED]
            members.setdefault(form, []).append(location)
    if locations and not samples:
        raise UsageError(f"{locations[0]} is empty. Name a file that holds some hits.")
    return [
        Found(_one_path(members[form], project), proposal.propose(samples[form], encoding))
        for form in samples
    ]


def _sample(file: UPath, encoding: str) -> pl.DataFrame:
    with scratch_for(str(file), Path(gettempdir())) as scratch:
        if file.protocol in ("", "file"):
            return proposal.sample(Path(file.path), encoding, scratch)
        file.fs.get_file(file.path, str(scratch / "download"))
        return proposal.sample(scratch / "download", encoding, scratch)


def _one_path(locations: list[str], project: Path) -> str:
    """A source has one path, so files that a shell's `*` listed become a glob again."""
    names = [name if "://" in name else str(Path(name).absolute()) for name in locations]
    path = names[0]
    if len(names) > 1:
        start = _shared_start(names)
        end = _shared_start([name[len(start) :][::-1] for name in names])[::-1]
        # Cut at whole words, so that tomorrow's file matches too.
        wide = f"{start.rstrip('0123456789-')}*{end.lstrip('0123456789-')}"
        named = {str(file) for name in names for file in find_files(name)}
        fits = (each for each in (wide, f"{start}*{end}") if set(map(str, find_files(each))) == named)
        if glob.has_magic(start.rpartition("/")[2]) or not (path := next(fits, "")):
            raise UsageError(
                "A source has one path, and no glob matches just these files. Put them in a folder of their "
                "own and name that, or name one of them and pass the others to `usage-platform run`."
            )
    if "://" in path or not Path(path).is_relative_to(project.parent):
        return path
    return Path(os.path.relpath(path, project)).as_posix()


def _shared_start(names: list[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 (letter by letter is what a glob needs)


def settings_text(sources: Sequence[Found]) -> str:
    blocks = ["".join(_source_lines(found, len(sources) > 1)) for found in sources]
    blocks = blocks or ["path: inbox  # a file, a folder or a glob\n"]
    if len(blocks) > 1:
        blocks = ["- " + textwrap.indent(block, "  ")[2:] for block in blocks]
    logs = [found.proposal.hits for found in sources if found.proposal.source.format == "access_log"]
    domains = [domain for hits in logs if (domain := proposal.own_domain(hits))]
    own = f"own_domains: [{', '.join(map(_scalar, domains))}]" if domains else "# own_domains: [example.com]"
    keys = sorted({key for found in sources for key in proposal.login_keys(found.proposal.hits)})
    stitching = (
        "load:\n  stitching:  # clients that share one of these ids are one person\n"
        + "".join(f"    - key: {key}\n" for key in keys or ["user_id"])
        + f"  ids: [{', '.join(keys or ['user_id'])}]  # listed in each profile\n"
    )
    return (
        "# Settings of usage-platform. Every key is optional; paths are relative to this file.\n"
        "timezone: UTC  # where days begin, such as Europe/Berlin\n\n"
        f"source:\n{textwrap.indent(''.join(blocks), '  ')}\n"
        + (stitching if keys else textwrap.indent(stitching, "# "))
        + _REST.format(own_domains=f"  {own}  # links from these are no referrals\n")
    )


def _source_lines(found: Found, is_one_of_many: bool) -> Iterator[str]:
    source, problem = found.proposal.source, found.proposal.problem or ""
    yield f"path: {_scalar(found.path)}  # a file, a folder or a glob\n"
    yield f"format: {source.format}\n"
    if is_one_of_many:
        yield f"site_id: {source.format}  # tells this source's hits from the others', such as web or app\n"
    if source.encoding != "utf-8":
        yield f"encoding: {source.encoding}\n"
    if source.format == "native":
        yield "timezone: UTC  # of times that have no offset\n"
    if source.format == "snowplow":
        yield "heartbeat_seconds: 10  # the tracker's delay between page pings\n"
    if "source.date_order" in problem:
        yield "# date_order: dmy  # or mdy\n"
    if "source.decimal" in problem:
        yield '# decimal: ","  # or "."\n'
    unknown = [field for field in REQUIRED if f"{{{field}: " in problem]
    if source.columns or unknown:
        yield f"{'' if source.columns else '# '}columns:  # ours: yours. Other columns become properties.\n"
        yield from (f"  {ours}: {_scalar(theirs)}\n" for ours, theirs in source.columns.items())
        yield from (f"  # {field}: YOUR_COLUMN\n" for field in unknown)


def _scalar(text: str) -> str:
    """YAML for one text on one line, quoted only where it must be."""
    style = None if text.isprintable() else '"'
    return yaml.safe_dump(
        [text], default_flow_style=True, default_style=style, allow_unicode=True, width=1 << 30
    )[1:-2]


def account(found: Found) -> str:
    """The format, and the first values of each field."""
    hits, rejected, source = found.proposal.hits, found.proposal.rejected, found.proposal.source
    lines = [f"{found.path}: {source.format} format. Of the first rows, {hits.height:,} read as hits:"]
    filled = [column for column in hits if column.count()]
    unlisted = [c.name for c in filled if c.name.startswith("properties.") and c.name not in source.columns]
    for column in filled:
        if column.name not in unlisted and (column.name != "user_agent.is_crawler" or column.any()):
            values = column.drop_nulls()
            values = values.dt.to_string("%Y-%m-%d %H:%M:%S UTC") if column.name == "tstamp" else values
            cells = (_cell(str(value)) for value in values.head(_ROWS_SHOWN))
            lines.append(f"  {column.name:<22}{'  '.join(cells)}".rstrip())
    if unlisted:
        names = ", ".join(name.removeprefix("properties.") for name in unlisted)
        lines.append(f"  {'properties':<22}{textwrap.shorten(names, 76, placeholder=' ...')}")
    if rejected.height:
        number, reason, _ = rejected.row(0)
        lines.append(f"{rejected.height:,} would be rejected, such as row {number:,} ({reason}).")
    return "\n".join(lines)


def _cell(value: str) -> str:
    value = " ".join(value.split())
    return (value if len(value) <= 24 else value[:21] + "...").ljust(24)

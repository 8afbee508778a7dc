"""Lines in the layout of `source.log_format`: an nginx `log_format` or an Apache `LogFormat`."""

import re
from functools import lru_cache

import polars as pl

from usage_platform.sources.limits import Refusal
from usage_platform.sources.logs.addresses import HOPS

_NGINX = r"\$\{(\w+)\}|\$(\w+)"
_APACHE = r"%[<>!0-9,]*(?:\{([^}]*)\})?[<>]?(\^t[io]|[A-Za-z%])"
# Apache's letters, as nginx calls them.
_LETTERS = {
    **{"h": "remote_addr", "a": "remote_addr", "l": "ident", "u": "remote_user", "t": "time_local"},
    **{
        "r": "request",
        "m": "request_method",
        "U": "uri",
        "q": "query",
        "H": "server_protocol",
        "s": "status",
    },
    **{"b": "body_bytes_sent", "B": "body_bytes_sent", "O": "bytes_sent", "I": "request_length"},
    **{"v": "server_name", "V": "host", "p": "server_port", "A": "server_addr"},
    **{"D": "request_microseconds", "T": "request_time"},
}
_NAMED = {"i": "http_", "o": "sent_http_", "C": "cookie_", "e": "env_", "n": "note_"}
# Fields whose form is known hold the others in place.
_FORMS = {
    "status": "[0-9]{3}|-",
    "time_local": r"[0-9]{2}/\w{3}/[0-9]{4}:[0-9:.]+ [+-][0-9]{4}",
    "http_x_forwarded_for": f"{HOPS}|-",
    "query": r'\?[^\s"]*|',
    "uri": r'[^?\s"]*',
    "request": r'[A-Z]+ [^\s"]+ HTTP/[0-9.]+',
    **dict.fromkeys(("body_bytes_sent", "bytes_sent", "server_port", "remote_port"), "[0-9]+|-"),
    "remote_addr": rf"{HOPS}|[\w.-]*[A-Za-z][\w.-]*|unix:|-",
    **dict.fromkeys(
        ("upstream_addr", "upstream_status", "upstream_response_time"), r'[^\s"]+(?:(?:,| :) [^\s"]+)*'
    ),
}


def parse(lines: pl.Series, log_format: str) -> tuple[pl.DataFrame, pl.Series]:
    """The parts of each line under nginx's names, and whether it has this layout."""
    pattern = _pattern(log_format)
    return lines.str.extract_groups(pattern).struct.unnest(), lines.str.contains(pattern)


@lru_cache
def _pattern(log_format: str) -> str:
    template = _as_nginx(_unquoted(log_format))
    pattern, names, end = "^", set[str](), 0
    for found in re.finditer(_NGINX, template):
        name, before, end = (found[1] or found[2]).lower(), template[end : found.start()], found.end()
        after = template[end : end + 1]
        form = _FORMS.get(name, f"[^{pl.escape_regex(after)}]*" if after not in ("", "$") else ".*?")
        if before.endswith('"') and after == '"':
            form = _FORMS["status"] if name == "status" else r'(?:[^"\\]|\\.)*'
        is_new = name not in names and name.isascii() and name[0].isalpha()
        pattern += pl.escape_regex(before) + (f"(?<{name}>{form})" if is_new else f"(?:{form})")
        names |= {name} if is_new else set()
    if not names:
        raise Refusal(
            "source.log_format names no field. Write the layout itself, such as "
            """'$remote_addr [$time_local] "$request" $status' or '%h %t "%r" %>s'."""
        )
    return pattern + pl.escape_regex(template[end:]) + r"\s*$"


def _unquoted(log_format: str) -> str:
    """The layout alone, also if the server's whole directive was pasted."""
    text = log_format.strip()
    if re.match(r"log_format\s", text):
        text = "".join(re.findall(r"'([^']*)'", text))
    elif directive := re.fullmatch(r'LogFormat\s+"(.*)"(?:\s+[\w-]+)?', text):
        text = directive[1]
    return text.replace('\\"', '"').replace("\\t", "\t")


def _as_nginx(template: str) -> str:
    def variable(found: re.Match[str]) -> str:
        argument, letter = found[1], found[2]
        if letter == "%":
            return "%"
        if letter == "t" and argument is None:
            return "[${time_local}]"
        if letter == "t":
            return _written_time(re.sub("^(begin|end):", "", argument))
        if letter in _NAMED and argument:
            return "${" + _NAMED[letter] + re.sub(r"\W", "_", argument) + "}"
        return "${" + _LETTERS.get(letter, "_other") + "}"

    return template if re.search(_NGINX, template) else re.sub(_APACHE, variable, template)


def _written_time(layout: str) -> str:
    """Apache's `%{...}t`, in as many fields as it has words, which are joined again when the time is read."""
    if layout.endswith("_frac"):
        return "${_fraction}"
    if layout == "%z":
        return "${time_part_3}"
    if layout.count(" ") > 2:
        raise Refusal(f"source.log_format has the time {layout!r}, which is not read. Log %t instead.")
    return " ".join(f"${{time_part_{number}}}" for number in range(1, layout.count(" ") + 2))

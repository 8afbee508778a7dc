"""Reads YAML into plain data in which every scalar is the text that was typed, and remembers the lines."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from usage_platform.core.errors import ConfigError

Place = tuple[str | int, ...]

MAX_BYTES = 10_000_000
MAX_VALUES = 500_000
MAX_DEPTH = 20

_SQL_PLACES = (
    ("extract", "custom_where"),
    ("clients", "usage"),
    ("clients", "metrics"),
    ("sessions", "metrics"),
)
_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_STANDARD_TAG = "tag:yaml.org,2002:"
_HIDDEN_SPACE = re.compile("(^-?|:)[\xa0\u200b]|[\xa0\u200b]$")
_NO_BREAK_SPACE = "there is a no-break or zero-width space, as in text from a web page. Type a plain space."


@dataclass
class Document:
    """Where settings came from, so that an error can point there."""

    file: Path | None = field(default=None, compare=False)
    lines: dict[Place, int] = field(default_factory=dict, compare=False)

    def error(self, place: Place, message: str) -> ConfigError:
        if place[:2] == ("source", 0) and ("source", 0) not in self.lines:
            place = ("source", *place[2:])
        starts = (place[:length] for length in range(len(place), 0, -1))
        line = next((self.lines[start] for start in starts if start in self.lines), None)
        key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
        return self.error_at(line, f"{key}: {message}" if key else message)

    def error_at(self, line: int | None, message: str) -> ConfigError:
        return ConfigError(f"{self.file or 'settings'}{f', line {line}' if line else ''}: {message}")


def read_yaml(file: Path) -> tuple[object, Document]:
    document = Document(file)
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise document.error((), f"{error.strerror}. Name a readable file of settings.") from None
    if len(content) > MAX_BYTES:
        raise document.error((), f"over {MAX_BYTES // 10**6} MB, which is too large for a file of settings.")
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        for number, text in enumerate(content.decode(errors="replace").split("\n"), 1):
            if _HIDDEN_SPACE.search(text.strip(" \r")):
                raise document.error_at(number, _NO_BREAK_SPACE) from None
        raise _syntax_error(error, document) from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise document.error_at(line, f"this is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except RecursionError:
        raise document.error((), f"nested more than {MAX_DEPTH} levels deep.") from None
    return None if root is None else _plain(root, (), document), document


def _syntax_error(error: yaml.MarkedYAMLError, document: Document) -> ConfigError:
    cause = ", ".join(part for part in (error.context, error.problem) if part)
    is_unclosed = "end" in (error.problem or "") or "flow" in (error.context or "")
    mark = error.context_mark if is_unclosed and error.context_mark else error.problem_mark
    if "'\\t'" in cause:
        mend = "Use spaces, not tabs."
    elif "'`'" in cause:
        mend = "Remove the backticks."
    elif "escape" in cause:
        mend = "Put text with backslashes in 'single quotes'."
    elif "single document" in cause:
        mend = "Remove the `---` line."
    else:
        mend = "Check the indentation, and put values with special characters in 'single quotes'."
    return document.error_at(mark.line + 1 if mark else None, f"not valid YAML ({cause}). {mend}")


def _plain(node: yaml.Node, place: Place, document: Document) -> object:
    document.lines.setdefault(place, node.start_mark.line + 1)
    if len(place) > MAX_DEPTH or len(document.lines) > MAX_VALUES:
        raise document.error(place[:1], f"over {MAX_VALUES:,} values, or over {MAX_DEPTH} levels deep.")
    if not node.tag.startswith(_STANDARD_TAG):
        raise document.error(place, f"YAML reads `{node.tag}` as a tag. Put the value in 'single quotes'.")
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, place, document)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*place, index), document) for index, item in enumerate(node.value)]
    assert isinstance(node, yaml.ScalarNode)
    return (
        _null(node, place, document) if node.tag == f"{_STANDARD_TAG}null" else _text(node, place, document)
    )


def _text(node: yaml.ScalarNode, place: Place, document: Document) -> str:
    if node.style is None and _HIDDEN_SPACE.search(node.value):
        raise document.error(place, _NO_BREAK_SPACE)
    if node.end_mark.line > node.start_mark.line and node.style != "|":
        _check_folding(node, place, document)
    if re.search("[\ud800-\udfff\0]", node.value):
        raise document.error(place, "an escape here is no character. Type the character itself.")
    if node.style is None and re.fullmatch("[\u2018\u201c\u201e].*[\u2019\u201c\u201d]", node.value):
        raise document.error(place, f"{node.value} is in typographic quotes. Use straight ones (').")
    return _with_variables(node.value, place, document)


def _with_variables(text: str, place: Place, document: Document) -> str:
    """Puts in each `${NAME}` from the environment, as plain text, and `${` for each `$${`."""

    def value_of(found: re.Match[str]) -> str:
        if found[1] is None:
            return "${"
        if not os.environ.get(found[1]):
            mend = "Set it. For a literal `${`, write `$${`."
            raise document.error(place, f"the environment variable {found[1]} is unset or empty. {mend}")
        return os.environ[found[1]]

    return _VARIABLE.sub(value_of, text)


def _check_folding(node: yaml.ScalarNode, place: Place, document: Document) -> None:
    """Refuses the slips that YAML would hide by joining a value's lines with spaces."""
    is_sql = place[:2] in _SQL_PLACES or place[-1:] == ("sql",)
    if is_sql and re.search(r"(^|\s)(--|#)", node.value):
        message = "YAML joins these lines, so the comment would hide all that follows it. Start with `|`."
        raise document.error(place, message)
    if node.style is None and not is_sql and " -" in node.value:
        raise document.error(place, f"`{node.value}` reads as one value. Line up the dashes of the list.")


def _null(node: yaml.Node, place: Place, document: Document) -> str | None:
    is_filter_value = place[-1:] == ("values",) or (bool(place) and isinstance(place[-1], int))
    if is_filter_value and node.value:
        return str(node.value)
    if place == ("task", "slack_channel") and re.search(r":\s+#\w", node.start_mark.get_snippet() or ""):
        raise document.error(place, "YAML reads `#` as the start of a comment. Put the channel in quotes.")
    return None


def _mapping(node: yaml.MappingNode, place: Place, document: Document) -> dict[str, object]:
    own: dict[str, object] = {}
    merged: dict[str, object] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise document.error_at(line, "a key must be a word. Put values that start with `{` in quotes.")
        if key.style is None and _HIDDEN_SPACE.search(key.value):
            raise document.error_at(line, _NO_BREAK_SPACE)
        here = (*place, key.value)
        if key.value in own:
            first = document.lines[here]
            raise document.error_at(
                line, f"`{key.value}` is already set on line {first}. Keep one of the two."
            )
        document.lines[here] = line
        content = _plain(value, here, document)
        if key.tag != f"{_STANDARD_TAG}merge":
            own[key.value] = content
            continue
        for shared in content if isinstance(content, list) else [content]:
            if not isinstance(shared, dict):
                raise document.error(here, "only keys and their values can be merged in.")
            merged = shared | merged
    return merged | own

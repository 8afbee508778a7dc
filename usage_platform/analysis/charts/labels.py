"""How values and figures are written in charts and in the report."""

import re
from collections import Counter
from collections.abc import Sequence
from os.path import commonprefix

from rich.cells import cell_len, set_cell_size

NO_VALUE = "(no value)"
# What XML forbids, and what would break a line or turn the text after it around.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
# How much of what two labels share is kept before the place where they differ.
_CONTEXT = 4


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def label(*values: object) -> str:
    """A group's values in words."""
    return ", ".join(map(_value, values))


def _value(value: object) -> str:
    if value is None:
        return NO_VALUE
    if isinstance(value, bool):
        return str(value).lower()
    return printable(str(value)) if str(value).strip() else f'"{value}"'


def shortened(labels: Sequence[str], width: int) -> list[str]:
    """Cuts labels to a width, keeping the part of each that tells it from the others."""
    short = [_cut(text, [other for other in labels if other != text], width) for text in labels]
    meanings = Counter(text for text, _ in set(zip(short, labels, strict=True)))
    return [f"{text} ({n})" if meanings[text] > 1 else text for n, text in enumerate(short, 1)]


def _cut(text: str, others: list[str], width: int) -> str:
    if cell_len(text) <= width:
        return text
    shared = max((len(commonprefix([text, other])) for other in others), default=0)  # noqa: RUF071
    if cell_len(text[: shared + 1]) >= width:
        head = width // 3
        text = f"{set_cell_size(text, head)}…{text[min(shared - _CONTEXT, len(text) + head + 1 - width) :]}"
    return text if cell_len(text) <= width else f"{set_cell_size(text, width - 1)}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(rate: float) -> str:
    return f"{rate:.1%}"


def interval(low: float, high: float) -> str:
    return f"{low:.1%} to {high:.1%}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"

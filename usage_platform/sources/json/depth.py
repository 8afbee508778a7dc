"""Holds JSON to the limit on nesting, before a parser that recurses sees it."""

import re
from itertools import accumulate

import polars as pl

from usage_platform.sources import limits

STRING = r'"(?:[^"\\]|\\.)*"'
_STRING_OR_START = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')


class TooDeep(Exception):
    """Holds the line. Whoever knows its number refuses the file."""


def check(lines: pl.Series) -> None:
    for line in lines.filter(may_be_deep(lines)):
        if _depth(line) > limits.NESTING:
            raise TooDeep(line)


def may_be_deep(lines: pl.Series) -> pl.Series:
    opened = lines.str.count_matches("{", literal=True) + lines.str.count_matches("[", literal=True)
    if not (opened > limits.NESTING).any():
        return opened > limits.NESTING
    # A long list of objects is not deep, and most objects close before another opens.
    return (
        lines.str.replace_all(STRING, "")
        .str.replace_all(r"\{[^{}\[\]]*(\{[^{}\[\]]*\}[^{}\[\]]*)*\}", "")
        .str.count_matches(r"[{\[]")
        > limits.NESTING - 2
    )


def _depth(line: str) -> int:
    steps = (
        1 if bracket in "{[" else -1 for bracket in re.findall(r"[{}\[\]]", _STRING_OR_START.sub("", line))
    )
    return max(accumulate(steps), default=0)

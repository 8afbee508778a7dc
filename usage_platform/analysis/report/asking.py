"""Runs an analysis for the report, and spells the command that gives the same figures."""

import shlex
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from usage_platform.analysis.answer import Answer, Result
from usage_platform.analysis.history import History
from usage_platform.analysis.report.coverage import Coverage, find_coverage

# Where a command's option has another name than the function's.
_OPTIONS = {"start": "from", "end": "to", "metrics": "metric"}


@dataclass(frozen=True)
class Asked:
    answer: Answer
    command: str

    @property
    def frame(self) -> pl.DataFrame:
        return self.answer.frame


@dataclass(frozen=True)
class Source:
    """The days that all of a report's figures come from."""

    history: History
    _asked: dict[str, Asked] = field(default_factory=dict)

    @cached_property
    def coverage(self) -> Coverage:
        return find_coverage(self.history)

    @property
    def with_hits(self) -> Coverage | None:
        """Just the days whose hits have not expired, if there are any."""
        first = max(self.coverage.first, self.history.state.expiry.before)
        return replace(self.coverage, first=first) if first <= self.coverage.last else None

    def ask(self, analysis: Callable[..., Result], *arguments: Any, **options: Any) -> Asked:
        """Counts at `analysis.level`, unless `options` name another. Runs each command once."""
        options = {name: value for name, value in options.items() if value not in (None, ())}
        options.setdefault("level", self.history.config.analysis.level)
        name = analysis.__name__.replace("_", "-")
        command = shlex.join(["usage-platform", name, *_words(arguments, options)])
        if command not in self._asked:
            # The page shows them.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                answer = analysis(*arguments, config=self.history, **options).answer
            self._asked[command] = Asked(answer, command)
        return self._asked[command]


def _words(arguments: tuple[Any, ...], options: dict[str, Any]) -> Iterator[str]:
    def each(value: object) -> Iterator[str]:
        return map(str, value if isinstance(value, tuple) else [value])

    for argument in arguments:
        yield from each(argument)
    for name, value in options.items():
        for word in each(value):
            yield from (f"--{_OPTIONS.get(name, name)}", word)

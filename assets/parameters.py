"""Lets a typed resource parameter stand for a resource whose key has a project's prefix."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")


def resource_keys(**keys: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Renames parameters to these keys, since Dagster finds a resource by its parameter's name."""

    def rename(function: Callable[..., Any]) -> Callable[..., Any]:
        names = {key: name for name, key in keys.items()}

        def call(*arguments: Any, **named: Any) -> Any:
            return function(*arguments, **{names.get(key, key): value for key, value in named.items()})

        def generate(*arguments: Any, **named: Any) -> Iterator[Any]:
            yield from call(*arguments, **named)

        renamed: Any = functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)
        signature = inspect.signature(function)
        parameters = [each.replace(name=keys.get(name, name)) for name, each in signature.parameters.items()]
        renamed.__signature__ = signature.replace(parameters=parameters)
        renamed.__annotations__ = {
            keys.get(name, name): hint for name, hint in function.__annotations__.items()
        }
        return renamed  # type: ignore[no-any-return]

    return rename

"""From `usage.yaml`, or a mapping like it, to a checked `Config`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from usage_platform.config.consistency import check, check_custom_where
from usage_platform.config.document import Document, Place, read_yaml
from usage_platform.config.models import Config
from usage_platform.core.names import nearest, unknown

DEFAULT_FILE = "usage.yaml"
SET_BY_LOADING = ("file", "directory")
_NEEDS = {
    "string_type": "one value. If it starts with `[` or `{` or holds `: `, put it in 'single quotes'",
    "tuple_type": "a list, such as [a, b], or one `- ` line for each entry",
    "model_type": "`key: value` lines, indented below it",
    "dict_type": "`key: value` lines, indented below it",
    "bool_parsing": "yes or no",
    "bool_type": "yes or no",
    "int_parsing": "a whole number",
    "float_parsing": "a number, such as 30 or 7.5",
}


def load_config(path: Path | str | None = None) -> Config:
    """Reads the given file, else `$USAGE_PLATFORM_CONFIG`, else `./usage.yaml`. Else defaults apply."""
    config = read_config(path)
    check_custom_where(config)
    return config


def read_config(path: Path | str | None = None) -> Config:
    """As `load_config`, but quicker: it leaves out `check_custom_where`."""
    named = path or os.environ.get("USAGE_PLATFORM_CONFIG")
    file = Path(_absolute(str(named or DEFAULT_FILE), Path.cwd()))
    if not named and not os.path.lexists(file):
        if (misnamed := file.with_suffix(".yml")).exists():
            raise Document(misnamed).error((), f"rename it to {DEFAULT_FILE}, or name it with --config.")
        return parse_config({}, Path.cwd())
    settings, document = read_yaml(file)
    return _build({} if settings is None else settings, file.parent, document)


def parse_config(settings: Mapping[str, object], directory: Path) -> Config:
    """Checks settings laid out like `usage.yaml`. Their paths are relative to `directory`."""
    config = _build(_as_typed(settings), Path(directory).absolute(), Document())
    check_custom_where(config)
    return config


def _as_typed(value: object) -> object:
    """Python values as the text that a file would hold."""
    if isinstance(value, Mapping):
        return {str(key): _as_typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_typed(item) for item in value]
    return value if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _build(settings: object, directory: Path, document: Document) -> Config:
    if not isinstance(settings, dict):
        raise document.error((), "settings are `key: value` lines, such as `timezone: UTC`.")
    for key in SET_BY_LOADING:
        if key in settings:
            raise document.error((key,), _unknown_key((key,)))
    try:
        config = Config.model_validate(settings)
    except ValidationError as error:
        # A misspelt key also makes the right one go missing, so it is the better thing to report.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise document.error(_place(first), _explain(first)) from None
    config = _placed(config, directory).read_from(document, directory)
    check(config, document)
    return config


def _placed(config: Config, directory: Path) -> Config:
    sources = tuple(
        source
        if source.table
        else source.model_copy(update={"path": _absolute(source.path or "inbox", directory)})
        for source in config.sources
    )
    store = config.store.model_copy(update={"path": _absolute(config.store.path, directory)})
    revenue = config.revenue
    if isinstance(revenue.rates, str):
        revenue = revenue.model_copy(update={"rates": _absolute(revenue.rates, directory)})
    tables = tuple(dict.fromkeys(_absolute(file, directory) for file in config.tables))
    lookups = {name: _absolute(file, directory) for name, file in config.lookups.items()}
    return config.model_copy(
        update={"lookups": lookups, "tables": tables, "sources": sources, "store": store, "revenue": revenue}
    )


def _absolute(path: str, directory: Path) -> str:
    if "://" in path:
        return path
    return os.path.normpath(directory / os.path.expanduser(path))  # noqa: PTH111 (Path's raises on `~typo`)


def _place(details: ErrorDetails) -> Place:
    """Leaves out the steps that pydantic adds for a mapping's keys and a union's members."""
    return tuple(step for step in details["loc"] if step != "str" and not str(step).endswith("]"))


def _explain(details: ErrorDetails) -> str:
    kind, given = details["type"], details["input"]
    if kind == "extra_forbidden":
        return _unknown_key(_place(details))
    if kind == "missing":
        return "this key is missing. Add it."
    if kind == "value_error":
        return str(details["ctx"]["error"])
    if given is None:
        return "this is empty. Give it a value, or remove it. A value that starts with `#` needs quotes."
    if kind == "literal_error" and isinstance(given, str):
        return unknown("value", given, details["ctx"]["expected"].replace(" or ", ", ")[1:-1].split("', '"))
    shown = f", not `{given}`" if isinstance(given, str) else ""
    need = f"this needs {_NEEDS[kind]}" if kind in _NEEDS else details["msg"].replace("Input", "this")
    return f"{need}{shown}."


def _unknown_key(place: Place) -> str:
    *section, key = (step for step in place if isinstance(step, str))
    places = list(_places(Config, ()))
    # In a section such as `report.funnels`, the last step is a title of the user's.
    section = section if any(list(known[:-1]) == section for known in places) else section[:-1]
    siblings = [known[-1] for known in places if list(known[:-1]) == section]
    homes = [".".join(known) for known in places if key in (known[-1], ".".join(known))]
    if homes and ("." in key or not nearest(key, siblings)):
        return f"unknown key `{key}` here. Did you mean `{homes[0]}`? Indent each key below its section."
    return unknown("key", key, siblings)


def _places(model: type[BaseModel], section: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for name, info in model.model_fields.items():
        if section or name not in SET_BY_LOADING:
            yield (place := (*section, info.alias or name))
            for inner in _sections_in(info.annotation):
                yield from _places(inner, place)


def _sections_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _sections_in(inner)

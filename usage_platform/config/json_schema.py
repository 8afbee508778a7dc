"""The JSON Schema of `usage.yaml`, for editors."""

from typing import Any

from usage_platform.config.loading import SET_BY_LOADING
from usage_platform.config.models import Config

Schema = dict[str, Any]

_VARIABLE = {"type": "string", "pattern": r"\$\{\w+\}"}
_TRUTH_WORDS = ("true", "false", "yes", "no", "on", "off", "y", "n", "t", "f", "0", "1")


def json_schema() -> Schema:
    """Accepts what loading accepts. It knows keys, types and choices; `validate` checks the rest."""
    schema = Config.model_json_schema()
    for key in SET_BY_LOADING:
        del schema["properties"][key]
    sections = {name: _as_typed(section) for name, section in schema.pop("$defs").items()}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "usage.yaml"}
    return head | _as_typed(schema) | {"$defs": sections}


def _as_typed(schema: Schema) -> Schema:
    """Widens a schema of loaded values to the ways in which a file may spell them."""
    default = {"default": schema["default"]} if isinstance(schema.get("default"), str | int | float) else {}
    schema = {key: value for key, value in schema.items() if key not in ("title", "description", "default")}
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return {"anyOf": [_as_typed(choice) for choice in choices]} | default
    if words := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return {"anyOf": [{"enum": words}, _in_any_case([str(word) for word in words]), _VARIABLE]} | default
    match schema.get("type"):
        case "string":
            return {"type": ["string", "number", "boolean"]} | default
        case "boolean":
            return {"anyOf": [schema, {"enum": [0, 1]}, _in_any_case(_TRUTH_WORDS), _VARIABLE]} | default
        case "integer" | "number":
            return {"anyOf": [schema, {"type": "string", "pattern": r"^[\d_.]+$"}, _VARIABLE]} | default
        case "array":
            entry = _as_typed(schema["items"])
            return {"anyOf": [{"type": "array", "items": {"anyOf": [entry, {"type": "null"}]}}, entry]}
        case "object" if "properties" in schema:
            # A key with nothing after it counts as not given.
            keys = {key: _as_typed(value) for key, value in schema["properties"].items()}
            return schema | {"properties": {key: _or_null(value) for key, value in keys.items()}}
        case "object":
            return {"type": "object", "additionalProperties": _as_typed(schema["additionalProperties"])}
    return schema


def _or_null(schema: Schema) -> Schema:
    default = {"default": schema.pop("default")} if "default" in schema else {}
    choices = [choice for choice in schema.get("anyOf", [schema]) if choice != {"type": "null"}]
    return {"anyOf": [*choices, {"type": "null"}]} | default


def _in_any_case(words: list[str] | tuple[str, ...]) -> Schema:
    spelled = ("".join(f"[{letter.lower()}{letter.upper()}]" for letter in word) for word in words)
    return {"type": "string", "pattern": f"^({'|'.join(spelled)})$"}

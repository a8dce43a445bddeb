"""Converts a tool's arguments, as YAML or a model wrote them, to the types that the tool declares.

An unquoted `01234` or `NO` may be text, a number or a boolean. It is kept as text until the tool's JSON schema decides.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from flownb.core.errors import ToolError
from flownb.tools.json_text import doubt_in_text, with_backslashes
from flownb.values.text import as_text

Schema = dict[str, Any]

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number"}


class UnquotedText(str):
    """An unquoted value, such as `01234` or `NO`. It stays text until a declared type says what it is."""


def read_json_arguments(tool: str, arguments: str | dict[str, Any]) -> dict[str, Any]:
    """A model's arguments. Empty text means none."""
    if isinstance(arguments, dict):
        return arguments
    source = arguments.strip() or "{}"
    try:
        found = json.loads(with_backslashes(source), parse_int=UnquotedText, parse_float=UnquotedText)
        doubt = doubt_in_text(source)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments for {tool!r} are not valid JSON ({error}), so it did not run.") from None
    if not isinstance(found, dict):
        raise ToolError(f"The arguments for {tool!r} must be a JSON object, so it did not run.")
    if doubt:
        raise ToolError(f"The arguments for {tool!r} are unclear, so it did not run: {doubt}.")
    return found


def by_schema(value: Any, schema: Schema, definitions: dict[str, Schema]) -> Any:
    """Convert each unquoted value to text, a number, a boolean or null. Pydantic converts and checks the rest."""
    options = options_of(schema, definitions)
    allowed = {kind for option in options for kind in types_of(option)}
    if isinstance(value, UnquotedText):
        return _convert(str(value), allowed)
    if value is not None and not isinstance(value, (str, bytes)) and allowed - {"null"} == {"string"}:
        return as_text(value) if not any("format" in option or "enum" in option for option in options) else value
    converted: Any
    if isinstance(value, dict):
        converted = {key: by_schema(part, member_of(options, key), definitions) for key, part in value.items()}
        members = zip(converted.values(), value.values(), strict=True)
    elif isinstance(value, list):
        converted = [by_schema(part, element_of(options, at), definitions) for at, part in enumerate(value)]
        members = zip(converted, value, strict=True)
    else:
        return as_choice(value, options)
    keeps_its_class = type(value) not in (dict, list) and all(new is old for new, old in members)  # such as a Counter
    return value if keeps_its_class else converted


def as_choice(value: Any, options: list[Schema], plain: Callable[[str], str] = str) -> Any:
    """The one choice of a Literal or an enum that is spelled like the value, as 2 is like "2". Else the value."""
    if type(value) not in (str, int) or any(map(takes_any_text, options)):
        return value
    if isinstance(value, int) and any(types_of(option) & {"integer", "number"} for option in options):
        return value
    choices = [choice for option in options for choice in option.get("enum", [option.get("const")])]
    meant = [
        choice for choice in choices if type(choice) in (str, int, float) and plain(str(choice)) == plain(str(value))
    ]
    return meant[0] if len(meant) == 1 else value


def takes_any_text(option: Schema) -> bool:
    return bool(types_of(option) & {"string", "any"}) and option.keys().isdisjoint(("enum", "const"))


def _convert(text: str, allowed: set[str]) -> Any:
    if text.lower() in _WORDS:
        meant = _WORDS[text.lower()]
    elif _NUMBER.fullmatch(text):
        meant = json.loads(text)
    else:
        return text
    kind = _JSON_TYPES[type(meant)]
    if "any" in allowed or kind in allowed:
        # Where text is allowed as well, a number must read back as it was written: 1.10 stays "1.10".
        return text if "string" in allowed and kind == "number" and str(meant) != text else meant
    return meant if kind == "integer" and "number" in allowed and "string" not in allowed else text


def options_of(schema: Any, definitions: dict[str, Schema]) -> list[Schema]:
    if not isinstance(schema, dict):
        return [{}]
    if "$ref" in schema:
        return options_of(definitions.get(schema["$ref"].rpartition("/")[2]), definitions)
    choices = schema.get("anyOf") or schema.get("oneOf")
    return [option for choice in choices for option in options_of(choice, definitions)] if choices else [schema]


def types_of(option: Schema) -> set[str]:
    if "type" in option:
        return {option["type"]} if isinstance(option["type"], str) else set(option["type"])
    return {_JSON_TYPES.get(type(choice), "string") for choice in option.get("enum", ())} or {"any"}


def member_of(options: list[Schema], key: str) -> Schema:
    objects = [option for option in options if option.get("type") == "object"]
    named = [option["properties"][key] for option in objects if key in option.get("properties", ())]
    return {"anyOf": named or [option.get("additionalProperties") for option in objects]}


def element_of(options: list[Schema], position: int) -> Schema:
    arrays = [option for option in options if option.get("type") == "array"]
    return {"anyOf": [_schema_at(option, position) for option in arrays]}


def _schema_at(array: Schema, position: int) -> Any:
    by_position = array.get("prefixItems", ())
    return by_position[position] if position < len(by_position) else array.get("items")

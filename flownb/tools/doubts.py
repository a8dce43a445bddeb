"""Data that Pydantic accepts, but as another value than its writer meant. For replies and tools' arguments alike."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator
from typing import Any

from flownb.tools.arguments import Schema, element_of, member_of, options_of, types_of

_EXAMPLES = {"date-time": "2024-01-15T09:30:00", "date": "2024-01-15", "time": "09:30:00", "duration": "PT1H30M"}
_FORMATS = {
    datetime.datetime: "date-time",
    datetime.date: "date",
    datetime.time: "time",
    datetime.timedelta: "duration",
}
_NUMERAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


def doubts(data: Any, value: Any, schema: Any, definitions: dict[str, Schema]) -> Iterator[str]:
    """Reasons not to take `value` for `data`. The value is None where it cannot be paired up, as in a set."""
    options = options_of(schema, definitions)
    if isinstance(data, list):
        parts = value if isinstance(value, (list, tuple)) and len(value) == len(data) else [None] * len(data)
        for at, part in enumerate(data):
            yield from doubts(part, parts[at], element_of(options, at), definitions)
    elif isinstance(data, dict):
        if _is_ignored(data, value, options):
            yield "it has none of the fields"
        members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        keys = {"anyOf": [option["propertyNames"] for option in options if "propertyNames" in option]}
        for key, part in data.items():
            yield from doubts(key, None, keys, definitions)
            yield from doubts(part, members.get(key), member_of(options, key), definitions)
    elif isinstance(data, bool):
        if value is not data and not any(types_of(option) & {"boolean", "any"} for option in options):
            yield f"{str(data).lower()} is not a number"
    elif form := _time_from_number(data, value, options):
        # Pydantic reads a number as seconds, so 20240115 would be a day in 1970.
        yield f'{data} is a number, not a {form}. Write it in ISO 8601, as in "{_EXAMPLES[form]}"'


def fields_of(options: list[Schema]) -> set[str]:
    """The keys that an object may have here. There are none if any key will do."""
    objects = [option for option in options if types_of(option) & {"object", "any"}]
    closed = all("properties" in option and not option.get("additionalProperties") for option in objects)
    return {name for option in objects for name in option["properties"]} if closed else set()


def _is_ignored(data: dict[str, Any], value: Any, options: list[Schema]) -> bool:
    """Whether an object passed only because every field has a default."""
    fields = fields_of(options)
    if not (fields and data) or value is None or getattr(value, "model_fields_set", None):
        return False
    return data.keys().isdisjoint({*fields, *getattr(value, "__dataclass_fields__", ())})


def _time_from_number(data: Any, value: Any, options: list[Schema]) -> str | None:
    """The format of the date, time or duration that a number was taken for."""
    if not isinstance(data, (str, int, float)) or not _NUMERAL.fullmatch(str(data)):
        return None
    if value is not None:
        return _FORMATS.get(type(value))
    others = {kind for option in options if option.get("format") not in _EXAMPLES for kind in types_of(option)}
    if others & ({"string"} if isinstance(data, str) else {"integer", "number"}):
        return None
    return next((option["format"] for option in options if option.get("format") in _EXAMPLES), None)

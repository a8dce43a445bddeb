"""Converts a JSON schema for OpenAI's strict mode, which enforces the schema but supports only part of JSON Schema.

A schema is made strict only if that keeps its meaning. Otherwise it is sent unchanged. The caller validates the answer
in both cases.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from flownb.providers.failures import Json

_ANNOTATIONS = {"default", "examples", "deprecated", "readOnly", "writeOnly", "$schema", "$comment"}
_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems", "pattern", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_UNSUPPORTED_REGEX = re.compile(r"\(\?|\\[1-9pPbB]")  # lookarounds, flags, back-references, Unicode classes

# OpenAI's limits on size.
_MOST_LEVELS = 10
_MOST_CHARACTERS = 120_000
_MOST_PROPERTIES = 5000
_MOST_CHOICES = 1000
_LONG_ENUM, _LONG_ENUM_CHARACTERS = 250, 15_000


class _NotStrict(Exception):
    pass


def output_format(schema: Json) -> Json:
    """The `name`, `schema` and `strict` that both APIs take."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "output"))[:64]
    try:
        strict = _strict(schema)
        if strict.get("type") == "object" and _small_enough(strict):
            return {"name": name, "schema": strict, "strict": True}
    except _NotStrict:
        pass
    return {"name": name, "schema": {"properties": {}, **schema}, "strict": False}  # the API requires "properties"


def _strict(schema: Any) -> Json:
    if not isinstance(schema, dict):
        raise _NotStrict
    node = {keyword: value for keyword, value in schema.items() if keyword not in _ANNOTATIONS}
    if not _allowed(node):
        raise _NotStrict
    if node.get("type") == "object":
        _close_object(node)
    for group in ("properties", "$defs"):
        if group in node:
            node[group] = {name: _strict(part) for name, part in node[group].items()}
    if "anyOf" in node:
        node["anyOf"] = [_strict(part) for part in node["anyOf"]]
    if node.get("type") == "array":
        node["items"] = _strict(node.get("items"))
    if "$ref" in node and len(node) > 1:  # a reference must stand alone, even beside a description
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _allowed(node: Json) -> bool:
    literals = [*node.get("enum", ()), node.get("const"), *node.get("properties", ())]
    return (
        node.keys() <= _KEYWORDS
        and (isinstance(node.get("type"), str) or "anyOf" in node or "$ref" in node)
        and node.get("format") in _FORMATS
        and not _UNSUPPORTED_REGEX.search(node.get("pattern", ""))
        and not any(isinstance(literal, str) and re.search(r'["\\\n\t]', literal) for literal in literals)
    )


def _close_object(node: Json) -> None:
    """Require every property and forbid all others."""
    if node.get("additionalProperties", False) is not False or "properties" not in node:
        raise _NotStrict  # a dict, whose keys are not known
    for name, part in node["properties"].items():
        # Writing null for a field that defaults to None changes nothing. Any other default would be lost.
        if name not in node.get("required", ()) and not _defaults_to_null(part):
            raise _NotStrict
    node["required"] = list(node["properties"])
    node["additionalProperties"] = False


def _defaults_to_null(part: Any) -> bool:
    return isinstance(part, dict) and part.get("default", ...) is None and {"type": "null"} in part.get("anyOf", ())


def _small_enough(root: Json) -> bool:
    nodes = list(_nodes(root))
    enums = [node["enum"] for node in nodes if "enum" in node]
    return (
        len(json.dumps(root)) <= _MOST_CHARACTERS
        and sum(len(node.get("properties", ())) for node in nodes) <= _MOST_PROPERTIES
        and sum(map(len, enums)) <= _MOST_CHOICES
        and all(len(enum) <= _LONG_ENUM or len(json.dumps(enum)) <= _LONG_ENUM_CHARACTERS for enum in enums)
        and _levels(root, root.get("$defs", {}), {}) <= _MOST_LEVELS
    )


def _children(node: Json) -> list[Json]:
    return [*node.get("properties", {}).values(), *node.get("anyOf", ()), *([node["items"]] if "items" in node else ())]


def _nodes(node: Json) -> Iterator[Json]:
    yield node
    for part in (*_children(node), *node.get("$defs", {}).values()):
        yield from _nodes(part)


def _levels(node: Json, definitions: Json, known: dict[str, int]) -> int:
    if "$ref" not in node:
        below = max((_levels(part, definitions, known) for part in _children(node)), default=0)
        return below + (node.get("type") in ("object", "array"))
    name = node["$ref"].rpartition("/")[2]
    if name not in known:
        known[name] = 0  # recursion is allowed, and adds no level
        known[name] = _levels(definitions.get(name, {}), definitions, known)
    return known[name]

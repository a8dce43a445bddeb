"""Parses a model's reply into a value of the requested type. A broken or ambiguous reply is rejected.

The reason for a rejection is sent back to the model, so it is part of the recorded key of that retry. The reasons and
their order must therefore stay as they are: a validation error comes before a doubt, and the first error before others.
"""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from flownb.core.stored import problems
from flownb.llm.finding import Found, is_json, json_in
from flownb.tools.arguments import Schema, as_choice, element_of, member_of, options_of, takes_any_text, types_of
from flownb.tools.doubts import doubts, fields_of
from flownb.tools.json_text import doubt_in_text, with_backslashes

# A reply that has the {"value": ...} wrapper, begins as an object, or is a quoted string, was meant as JSON.
_MEANT_AS_JSON = re.compile(r"""\{\s*["']?value["']?\s*:|\A(```\w*\s*)?\{\s*["']|\A"[^"]*"\Z""")
_SEVERAL = "it holds several different answers"


class Invalid(ValueError):
    """The reply holds no value of the type. The message says why, for the model to act on."""


class _Number(float):
    """A float that keeps its source text, so that a Decimal field loses no digits."""

    def __init__(self, digits: str) -> None:
        self.digits = digits


class _WithDecimals(GenerateJsonSchema):
    """Marks Decimal fields in the schema that the reader uses. This schema is never sent."""

    def decimal_schema(self, schema: Any) -> Schema:
        return {"type": "decimal"}


_json = json.JSONDecoder(parse_float=_Number)


class Reader:
    """Reads replies as one type. If `wrapped`, the model was asked for {"value": ...}."""

    def __init__(self, validator: TypeAdapter[Any], wrapped: bool) -> None:
        self._validator, self._wrapped = validator, wrapped
        self._schema = validator.json_schema(schema_generator=_WithDecimals)
        self._definitions = self._schema.get("$defs", {})
        # A batch gets the same few labels again and again. Other types may be mutable, or run the user's validators.
        is_label = validator.core_schema["type"] in ("literal", "bool")
        self._value_in = lru_cache(maxsize=128)(self._read) if is_label else self._read

    def read(self, text: str) -> Any:
        try:
            return self._value_in(text.strip())
        except RecursionError:
            raise Invalid("it is nested too deeply") from None

    def _read(self, text: str) -> Any:
        answers: dict[str, tuple[Found, Any]] = {}
        failures: dict[Found, str] = {}
        for found in json_in(text):
            data = _json.decode(with_backslashes(found.source))
            try:
                value = self.value_of(data)
            except Invalid as invalid:
                failures[found] = str(invalid)
            else:
                if not found.is_citation:
                    answers[json.dumps(data, sort_keys=True)] = found, value
        if not answers:
            return self._plain_text(text, list(failures.values()))
        found, value = answers.popitem()[1]
        if answers or not all(other.is_citation for other in failures) or self._may_be_quoted(found, text):
            raise Invalid(_SEVERAL)
        if doubt := found.doubt or doubt_in_text(found.source):
            raise Invalid(doubt)
        return value

    def _plain_text(self, text: str, reasons: list[str]) -> Any:
        """For a reply without usable JSON: its whole text as the value, such as a label or a sentence."""
        if self._wrapped and text and not (text.startswith("{") and is_json(text)):
            try:
                value = self.value_of(text)
            except Invalid as invalid:
                reasons.append(str(invalid))
            else:
                if not _MEANT_AS_JSON.search(text):
                    return value
                reasons.append("its JSON is broken")
        raise Invalid(reasons[0] if reasons else "it holds no JSON")

    def _may_be_quoted(self, found: Found, text: str) -> bool:
        """Whether the answer may be the whole text, as with 'Put {"debug": "on"} in the file' for a str."""
        if _MEANT_AS_JSON.search(text) or re.fullmatch(r"(```\w*\s*```)?", text.replace(found.source, "")):
            return False
        options = options_of(self._schema, self._definitions)
        return any(takes_any_text(option) and "format" not in option for option in options)

    def value_of(self, data: Any) -> Any:
        """Validate parsed JSON, taking off any wrapper."""
        if not (self._wrapped and isinstance(data, dict) and len(data) == 1):
            return self._validated(data)
        [(key, inner)] = data.items()
        values, reasons = [], []
        for form in (inner, data):
            try:
                values.append(self._validated(form))
            except Invalid as invalid:
                reasons.append(str(invalid))
            if values and key == "value":
                return values[0]
        if not values:
            raise Invalid(reasons[0])
        # Another key is a misnamed wrapper only if the object cannot be the value itself.
        if key in fields_of(options_of(self._schema, self._definitions)):
            return self._validated(data)
        return values[-1]

    def _validated(self, data: Any) -> Any:
        # The data as written is tried second: a custom validator may need that form, and its error is reported.
        corrected, as_written = json.dumps(self._corrected(data, self._schema)), json.dumps(data)
        for source in dict.fromkeys([corrected, as_written]):
            try:
                value = self._validator.validate_json(source, by_name=True)  # stand-ins do not use aliases
            except ValidationError as error:
                reason = problems(error)
                continue
            reason = next(doubts(json.loads(source), value, self._schema, self._definitions), "")
            if not reason:
                return value
        raise Invalid(reason)

    def _corrected(self, data: Any, schema: Schema) -> Any:
        """The data with unambiguous mistakes corrected, such as JSON inside a string or a label in the wrong case."""
        options = options_of(schema, self._definitions)
        allowed = {kind for option in options for kind in types_of(option)}
        if isinstance(data, _Number) and "decimal" in allowed and not allowed & {"number", "string"}:
            return data.digits
        is_nested = allowed & {"array", "object"} and not allowed & {"string", "any"}
        if is_nested and isinstance(data, str) and data.lstrip().startswith(("[", "{")) and is_json(data):
            data = _json.decode(data)
        if isinstance(data, list):
            return [self._corrected(part, element_of(options, at)) for at, part in enumerate(data)]
        if isinstance(data, dict):
            fields, parts = fields_of(options), list(data.values())
            if len(data) == 1 and fields.isdisjoint(data) and isinstance(parts[0], dict) and fields & parts[0].keys():
                data = parts[0]  # it was wrapped in the name of its type, as in {"Ticket": {...}}
            return {key: self._corrected(part, member_of(options, key)) for key, part in data.items()}
        return as_choice(data, options, _normalised_label)


def _normalised_label(label: str) -> str:
    """A label in lower case, without surrounding quotes, asterisks or full stops. The point in ".5" stays."""
    return re.sub(r"""^(?:[ \n*`'"]|\.(?!\d))+""", "", label).rstrip(" \n.*`'\"").casefold()

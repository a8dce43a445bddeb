"""The value of a type that a reply stands for. A reply that is broken, or has two readings, stands for none.

The reason for a refusal goes back to the model, so it is part of the keys of recorded repairs. A failed validation is
therefore reported before any doubt, and the first failure before later ones.
"""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from flownb.core.stored import problems
from flownb.llm.finding import Found, is_json, json_in
from flownb.tools.arguments import Schema, as_choice, element_of, member_of, options_of, takes_any_text, types_of
from flownb.tools.doubts import doubts, fields_of
from flownb.tools.json_text import doubt_in_text, with_backslashes

# A reply that has the wrapper, or begins as an object, or is one quoted string, was meant as JSON.
_MEANT_AS_JSON = re.compile(r"""\{\s*["']?value["']?\s*:|\A(```\w*\s*)?\{\s*["']|\A"[^"]*"\Z""")
_SEVERAL = "it holds several different answers"


class Invalid(ValueError):
    """The reply holds no value of the type. The message says why, for the model to act on."""


class _Number(float):
    """A float that remembers its digits."""

    def __init__(self, digits: str) -> None:
        self.digits = digits


class _WithDecimals(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> Schema:
        return {"type": "decimal"}


_json = json.JSONDecoder(parse_float=_Number)


class Reader:
    """Finds a value of one type. If `wrapped`, the model was asked to put it in an object."""

    def __init__(self, validator: TypeAdapter[Any], wrapped: bool) -> None:
        self._validator, self._wrapped = validator, wrapped
        self._schema = validator.json_schema(schema_generator=_WithDecimals)
        self._definitions = self._schema.get("$defs", {})

    def read(self, text: str) -> Any:
        try:
            return self._read(text.strip())
        except RecursionError:
            raise Invalid("it is nested too deeply") from None

    def _read(self, text: str) -> Any:
        found = json_in(text)
        answers: dict[str, tuple[Found, Any]] = {}
        failures: dict[Found, str] = {}
        for one in found:
            data = _json.decode(with_backslashes(one.source))
            try:
                value = self.value_of(data)
            except Invalid as invalid:
                failures[one] = str(invalid)
            else:
                if not one.is_citation:
                    answers[json.dumps(data, sort_keys=True)] = one, value
        if not answers:
            return self._bare_text(text, list(failures.values()))
        one, value = answers.popitem()[1]
        if answers or not all(other.is_citation for other in failures) or self._may_be_quoted(one, text):
            raise Invalid(_SEVERAL)
        if doubt := one.doubt or doubt_in_text(one.source):
            raise Invalid(doubt)
        return value

    def _bare_text(self, text: str, reasons: list[str]) -> Any:
        """The reply as a label or a sentence."""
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

    def _may_be_quoted(self, one: Found, text: str) -> bool:
        """Whether the answer may be the whole text, as with 'Put {"debug": "on"} in the file' for a str."""
        if _MEANT_AS_JSON.search(text) or re.fullmatch(r"(```\w*\s*```)?", text.replace(one.source, "")):
            return False
        options = options_of(self._schema, self._definitions)
        return any(takes_any_text(option) and "format" not in option for option in options)

    def value_of(self, data: Any) -> Any:
        """JSON data as the type."""
        if not (self._wrapped and isinstance(data, dict) and len(data) == 1):
            return self._validated(data)
        [(key, inner)] = data.items()
        values, reasons = [], []
        for form in (inner, data):
            try:
                values.append(self._validated(form))
            except Invalid as invalid:
                reasons.append(str(invalid))
        if not values:
            raise Invalid(reasons[0])
        if key == "value":
            return values[0]
        # Another key is a misnamed wrapper only if the object cannot be the value itself.
        if key in fields_of(options_of(self._schema, self._definitions)):
            return self._validated(data)
        return values[-1]

    def _validated(self, data: Any) -> Any:
        # As written comes second: a validator of the type's own may want it so, and its fault is the one to tell.
        for source in dict.fromkeys(map(json.dumps, (self._fitted(data, self._schema), data))):
            try:
                value = self._validator.validate_json(source, by_name=True)  # a stand-in knows no aliases
            except ValidationError as error:
                reason = problems(error)
                continue
            reason = next(doubts(json.loads(source), value, self._schema, self._definitions), "")
            if not reason:
                return value
        raise Invalid(reason)

    def _fitted(self, data: Any, schema: Schema) -> Any:
        """The data with the mistakes mended that have only one meaning."""
        options = options_of(schema, self._definitions)
        allowed = {kind for option in options for kind in types_of(option)}
        if isinstance(data, _Number) and "decimal" in allowed and not allowed & {"number", "string"}:
            return data.digits
        is_nested = allowed & {"array", "object"} and not allowed & {"string", "any"}
        if is_nested and isinstance(data, str) and data.lstrip().startswith(("[", "{")) and is_json(data):
            data = _json.decode(data)
        if isinstance(data, list):
            return [self._fitted(part, element_of(options, at)) for at, part in enumerate(data)]
        if isinstance(data, dict):
            fields, parts = fields_of(options), list(data.values())
            if len(data) == 1 and fields.isdisjoint(data) and isinstance(parts[0], dict) and fields & parts[0].keys():
                data = parts[0]  # under the name of its type
            return {key: self._fitted(part, member_of(options, key)) for key, part in data.items()}
        return as_choice(data, options, _bare)


def _bare(label: str) -> str:
    """A label without the marks around it. The point of .5 is no such mark."""
    return re.sub(r"""^(?:[ \n*`'"]|\.(?!\d))+""", "", label).rstrip(" \n.*`'\"").casefold()

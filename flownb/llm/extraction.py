"""`ctx.llm.extract`: asks a model for a value of a given type, and asks again if the reply does not validate."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from flownb.core.calls import Reply
from flownb.core.errors import ProviderError, UsageError, describe
from flownb.core.stored import adapter
from flownb.core.system.secrets import redact
from flownb.llm.reading import Invalid, Reader
from flownb.llm.tool_loop import ToolLoop
from flownb.providers.choice import is_offline
from flownb.values.types import name_of


class Extraction:
    """The JSON schema that is sent for a type, and the reader of the replies."""

    def __init__(self, validator: TypeAdapter[Any]) -> None:
        schema = validator.json_schema()
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        if "$ref" in schema:  # a recursive model
            schema = dict(definitions["$defs"][schema["$ref"].rpartition("/")[2]])
        # Services take only an object at the root.
        wrapped = schema.get("type") != "object"
        if wrapped:
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        self.schema = schema | definitions
        self.reader = Reader(validator, wrapped)


_cached = lru_cache(maxsize=256)(Extraction)


def extraction_of(expected: Any) -> Extraction:
    try:
        return _cached(adapter(expected))
    except PydanticUserError as error:
        raise UsageError(
            f"A model cannot be asked for a {name_of(expected)}: it has no JSON schema. Use a Pydantic model, a "
            f"dataclass or built-in types. {describe(error).splitlines()[0]}"
        ) from None


def is_label(output: Any) -> bool:
    """Whether a type is one of a few values: a Literal, an enum or a bool."""
    schema = {} if output is None else adapter(output).json_schema()
    return "enum" in schema or schema.get("type") == "boolean"


def extract(loop: ToolLoop, expected: Any, retries: int) -> Any:
    """Ask for a value of the type, and send each validation error back for repair."""
    extraction = extraction_of(expected)
    loop.schema = extraction.schema
    offline = is_offline(loop.provider)
    tries = 1 if offline else max(retries, 0) + 1  # an offline provider would only repeat itself
    for _ in range(tries):
        reply = loop.answer()
        assert isinstance(reply, Reply)
        if reply.text is None and offline:
            return None
        text = reply.text or ""
        try:
            return extraction.reader.read(text)
        except Invalid as invalid:
            reason = str(invalid)
        # The schema is spelled out here for servers that ignore it in the request.
        repair = f"That is not valid: {reason}. Answer again with only JSON that fits this schema: "
        loop.messages.append({"role": "user", "content": repair + json.dumps(extraction.schema)})
    fix = "Fix its stand-in." if offline else "Make the prompt clearer, or give the step a fallback."
    raise ProviderError(
        f"{loop.provider.trail_name} gave no valid {name_of(expected)} in {tries} {'try' if tries == 1 else 'tries'}: "
        f"{reason}. It answered {redact(text)[:200]!r}. {fix}"
    )

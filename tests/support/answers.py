"""What the scripted server can be told to answer, whichever API asks."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ScriptedCall:
    name: str
    arguments: str


@dataclass(frozen=True)
class Answer:
    text: str | None = None
    calls: tuple[ScriptedCall, ...] = ()
    usage: tuple[int, ...] | None = (10, 5)
    ending: str = "stop"  # or "length", "content_filter", "refusal"


@dataclass(frozen=True)
class Raw:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Events:
    items: tuple


class Dropped:
    pass


def reply(text=None, *calls, usage=(10, 5)):
    """Text, tool calls or both. `usage` is (input, output[, cached]) tokens, or `None` to leave it out."""
    return Answer(text, calls, usage)


def tool_call(name, arguments=None, /, **named):
    """`tool_call("add", a=1, b=2)`, or with the arguments as raw text. A list of these is one reply."""
    return ScriptedCall(name, arguments if isinstance(arguments, str) else json.dumps({**(arguments or {}), **named}))


def cut_off(text="", *calls, usage=(10, 5)):
    """A reply that met the token cap."""
    return Answer(text, calls, usage, "length")


def filtered(text=""):
    """A reply that the content filter ended."""
    return Answer(text, ending="content_filter")


def refusal(text):
    return Answer(text, ending="refusal")


def status(number, message="Scripted error.", *, code=None, param=None, retry_after=0.001):
    """An HTTP error. The SDK tries 408, 409, 429 and 5xx three times in all; `retry_after` keeps that quick."""
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return Raw({"error": error}, number, {} if retry_after is None else {"Retry-After": str(retry_after)})


def no_credit():
    return status(429, "You exceeded your current quota.", code="insufficient_quota")


def raw(body, status=200, headers=None):
    """Exactly this body: JSON data, or text."""
    return Raw(body, status, headers or {})


def events(*items):
    """Exactly these server-sent events, then the end of the stream. A `drop()` among them breaks it there."""
    return Events(items)


def drop():
    """Close the connection without an answer."""
    return Dropped()


def as_answer(value):
    """Text is a reply, tool calls are a reply, and other data is a reply in JSON."""
    if isinstance(value, Answer | Raw | Events | Dropped):
        return value
    if isinstance(value, str):
        return Answer(value)
    calls = value if isinstance(value, list | tuple) else [value]
    if calls and all(isinstance(call, ScriptedCall) for call in calls):
        return Answer(calls=tuple(calls))
    return Answer(value.model_dump_json() if hasattr(value, "model_dump_json") else json.dumps(value))


def echo(request):
    """The default answer: "echo: PROMPT", or the simplest value that fits the schema asked for."""
    return f"echo: {request.prompt}" if request.schema is None else example(request.schema, request.schema)


def example(schema, root, depth=0):
    if "$ref" in schema:
        return example(root["$defs"][schema["$ref"].rpartition("/")[2]], root, depth + 1)
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    deep = depth > 6  # a recursive type has to end somewhere
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return example(choices[-1 if deep else 0], root, depth + 1)
    match schema.get("type"):
        case "object":
            return {name: example(part, root, depth + 1) for name, part in schema.get("properties", {}).items()}
        case "array":
            parts = schema.get("prefixItems") or [schema.get("items", {})] * schema.get("minItems", 0 if deep else 1)
            return [example(part, root, depth + 1) for part in parts]
        case "integer" | "number":
            return schema.get("minimum", 1)
        case "boolean":
            return True
        case "null":
            return None
    return {"date": "2026-01-01", "date-time": "2026-01-01T00:00:00Z"}.get(schema.get("format"), "text")

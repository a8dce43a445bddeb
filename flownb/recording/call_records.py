"""A model call as it is stored, which is part of the recording's format."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flownb.core.calls import Call, RawResponse, Reply, Request, ToolCall, Usage
from flownb.core.system.secrets import redacted
from flownb.recording.keys import without_credentials
from flownb.recording.records import Record
from flownb.values.text import as_data, digest, text_or_type

_RAW_VERSION = 1


def record_of(key: str, flow: str, call: Call) -> Record:
    request, reply, usage = call.request, call.reply, call.reply.usage
    answer = {
        "text": reply.text,
        "tool_calls": [[tool.id, tool.name, tool.arguments] for tool in reply.tool_calls],
        "native": list(reply.native),
        "usage": usage and [usage.input_tokens, usage.output_tokens, usage.cached_tokens],
        "cache_writes": (usage and usage.cache_write_tokens) or None,
        "cache_writes_1h": (usage and usage.cache_write_1h_tokens) or None,
        "tier": usage and usage.service_tier,
        "speed": usage and usage.speed,
        "logprobs": reply.logprobs and list(reply.logprobs),
        "raw": reply.raw and {"version": _RAW_VERSION, **reply.raw._asdict()},
        "price": call.price,
        "seconds": round(call.seconds, 4),
    }
    asked = {
        **_latest(request.messages),
        "tools": request.tools,
        "output_schema": request.output_schema,
        "params": as_data(without_credentials(request.params), text_or_type),
    }
    about = {"flow": flow, "step": request.step, "provider": call.provider}
    return Record(
        key,
        redacted({name: value for name, value in answer.items() if value not in (None, [])}),
        about | {"request": {name: value for name, value in asked.items() if value}},
    )


def _latest(messages: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The first message, and all from the model's last reply on. Earlier records hold those in between."""
    last = next((at for at in reversed(range(2, len(messages))) if messages[at].get("role") == "assistant"), 1)
    stored = {"messages": without_files([*messages[:1], *messages[last:]])}
    if last > 1:
        stored["left_out"] = {"messages": last - 1, "characters": length_of(messages[1:last])}
    return stored


def length_asked(record: Record) -> int:
    """The characters of a record's request."""
    request = record.about.get("request", {})
    return length_of(request.get("messages", ())) + int(request.get("left_out", {}).get("characters", 0))


def length_of(messages: Iterable[Mapping[str, Any]]) -> int:
    """The characters of a request's text. Files are left out: a file's size says little about its tokens."""
    length = 0
    for message in messages:
        content = message.get("content") or json.dumps(message.get("tool_calls", ""))
        length += len(content) if isinstance(content, str) else sum(len(part.get("text", "")) for part in content)
    return length


def most_written(request: Request) -> int | None:
    """The most output tokens that a request allows, if it sets a limit."""
    caps = map(request.params.get, ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    return next((cap for cap in caps if isinstance(cap, int)), None)


def without_files(part: Any) -> Any:
    """Messages in which each file's content is replaced by its name and digest, to save disk and memory."""
    if isinstance(part, dict):
        return {name: without_files(value) for name, value in part.items()}
    if isinstance(part, list):
        return [without_files(value) for value in part]
    if isinstance(part, str) and part.startswith("data:") and ";base64," in part[:100] and part[-1] != ">":
        return f"{part.partition(',')[0]},<{getattr(part, 'name', 'a file')}, digest {digest(part)}>"
    return part


def reply_of(answer: dict[str, Any]) -> Reply:
    """Raises TypeError or ValueError for an answer that `record_of` cannot have written."""
    if not isinstance(answer.get("text", ""), str) or not isinstance(answer.get("seconds"), (int, float)):
        raise TypeError("not a reply")
    tool_calls = tuple(ToolCall(*fields) for fields in answer.get("tool_calls", ()))
    native, logprobs = answer.get("native", ()), answer.get("logprobs")
    raw = _raw_response(**answer["raw"]) if "raw" in answer else None
    usage = usage_of(answer)
    return Reply(answer.get("text"), tool_calls=tool_calls, usage=usage, native=native, logprobs=logprobs, raw=raw)


def usage_of(answer: dict[str, Any]) -> Usage | None:
    if "usage" not in answer:
        return None
    input_tokens, output_tokens, cached = answer["usage"]
    return Usage(
        input_tokens,
        output_tokens,
        cached_tokens=cached,
        cache_write_tokens=answer.get("cache_writes", 0),
        cache_write_1h_tokens=answer.get("cache_writes_1h", 0),
        service_tier=answer.get("tier"),
        speed=answer.get("speed"),
    )


def _raw_response(version: object, content_type: object, body: object) -> RawResponse:
    if version != _RAW_VERSION or not isinstance(content_type, str) or not isinstance(body, str):
        raise ValueError("not a response of this version")
    return RawResponse(content_type, body)

"""The Chat Completions API, whose messages have the same shape as flownb's."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from flownb.core.calls import NATIVE, Message, Reply, Request, ToolCall, text_of
from flownb.providers.failures import Json, ServiceSaid, refused
from flownb.providers.finish_reasons import check_complete
from flownb.providers.openai.usage import usage_in
from flownb.tools.toolbox import allowed_name, with_properties

PATH = "/chat/completions"
STREAMING = {"stream_options": {"include_usage": True}}

# Any other field of a message or a tool call is the service's own, and goes back to it.
_COMMON_FIELDS = {
    *("role", "content", "refusal", "annotations", "audio", "tool_calls", "function_call"),
    *("id", "type", "function", "index", "channel"),
}
_STREAMED_IN_PIECES = re.compile(r"reasoning|thinking|text|summary")


def has_own_format(params: Json) -> bool:
    return params.get("response_format") is not None


def body(model: str, request: Request, output_format: Json | None) -> Json:
    sent = {**request.params, "model": model, "messages": list(_messages(request.messages))}
    tools = [{"type": "function", "function": without_unset(with_properties(tool))} for tool in request.tools]
    sent["tools"] = [*tools, *(sent.get("tools") or ())] or None
    if output_format is not None:
        details = {name: value for name, value in output_format.items() if name != "type"}
        sent["response_format"] = {"type": output_format["type"], **({"json_schema": details} if details else {})}
    return sent


def without_unset(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [])}


def _messages(messages: list[Message]) -> Iterator[Message]:
    """This API takes only text from a tool, so its files follow as the user's, once every call has its result."""
    for role, group in groupby(messages, lambda message: message["role"]):
        files = []
        for message in group:
            if role == "tool" and isinstance(message.get("content"), list):
                if attached := [part for part in message["content"] if "text" not in part]:
                    files.append([{"type": "text", "text": f"Attached to {message['tool_call_id']}:"}, *attached])
                message = {**message, "content": text_of(message["content"])}
            yield _message(message)
        yield from ({"role": "user", "content": content} for content in files)


def _message(message: Message) -> Message:
    sent = {name: value for name, value in message.items() if name not in (NATIVE, "tool_calls")}
    (native,) = message.get(NATIVE) or [{"message": {}, "calls": {}}]
    sent |= native["message"]
    if calls := message.get("tool_calls"):
        return {**sent, "tool_calls": [_as_history(call) | native["calls"].get(call.get("id"), {}) for call in calls]}
    return {**sent, "content": sent.get("content") or ""}


def _as_history(call: Json) -> Json:
    """A model may invent a tool name that its service would reject in the history."""
    name, arguments = allowed_name(call["function"]["name"]), arguments_text(call["function"].get("arguments"))
    return {**call, "function": {**call["function"], "name": name, "arguments": arguments}}


def arguments_text(arguments: Any) -> str:
    """Arguments as a history must hold them. Servers that parse the history refuse text that is not JSON."""
    if not isinstance(arguments, str):
        return json.dumps(arguments or {})
    try:
        json.loads(arguments)
    except ValueError:
        return "{}"
    return arguments


def read(answer: Json) -> Reply:
    choice = answer["choices"][0]
    if choice.get("error"):
        raise ServiceSaid(choice["error"])
    message = choice["message"]
    calls = [_tool_call(call, position) for position, call in enumerate(message.get("tool_calls") or ())]
    text = _text(message.get("content"))
    reply = Reply(
        text or (None if calls else ""),
        tool_calls=calls,
        usage=usage_in(answer, "prompt_tokens", "completion_tokens"),
        native=_native(message, calls),
        logprobs=(choice.get("logprobs") or {}).get("content") or None,
    )
    if message.get("refusal"):
        raise refused(reply, message["refusal"])
    check_complete("chat", choice.get("finish_reason"), reply)
    return replace(reply, text=text or None)


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part.get("type") == "text")


def _tool_call(call: Json, position: int) -> ToolCall:
    function = call["function"]
    return ToolCall(
        call.get("id") or f"call_{position}", function["name"], _arguments_as_received(function.get("arguments"))
    )


def _arguments_as_received(arguments: Any) -> str:
    return json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""


def _native(message: Json, calls: list[ToolCall]) -> list[Json]:
    """The fields that only this service knows, to send back with the message."""
    by_id = {call.id: _own_fields(sent) for call, sent in zip(calls, message.get("tool_calls") or (), strict=True)}
    own = _own_fields(message)
    return [{"message": own, "calls": by_id}] if own or any(by_id.values()) else []


def _own_fields(holder: Json) -> Json:
    return {name: value for name, value in holder.items() if name not in _COMMON_FIELDS and value is not None}


def _extend(whole: Json, delta: Json) -> None:
    """Add the next piece of a service's own fields. Thinking comes bit by bit; the rest comes whole."""
    for name, piece in delta.items():
        so_far = whole.get(name)
        if isinstance(so_far, str) and isinstance(piece, str) and _STREAMED_IN_PIECES.match(name):
            whole[name] += piece
        elif isinstance(piece, list):
            items = whole[name] = so_far or []
            for item in piece:
                if items and _continues(items[-1], item):
                    _extend(items[-1], item)
                else:
                    items.append(item)
        elif piece or so_far is None:
            whole[name] = piece


def _continues(last: Any, item: Any) -> bool:
    """Whether a streamed list item is a further piece of the item before it."""
    if not (isinstance(last, dict) and isinstance(item, dict)) or "data" in item:  # encrypted items come whole
        return False
    return "index" in item and all(last.get(name) == item.get(name) for name in ("index", "type"))


def _is_another_call(part: Json, call: Json) -> bool:
    """Some servers give every tool call the index 0. Then a new id, or else a second name, starts the next call."""
    if part.get("id"):
        return bool(part["id"] != call["id"])
    return bool((part.get("function") or {}).get("name") and call["function"]["name"])


class Collector:
    """Puts a stream's chunks together into the body that `read` takes."""

    def __init__(self) -> None:
        self._content: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[Json] = []
        self._call_at: dict[int | None, Json] = {}
        self._finish_reason: str | None = None
        self._own: Json = {}
        self._logprobs: list[Json] = []
        self._billing: Json = {}

    def add(self, event: Json) -> str:
        self._billing |= {name: event[name] for name in ("usage", "service_tier") if event.get(name)}
        choice: Json = next((choice for choice in event.get("choices") or () if not choice.get("index")), {})
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self._logprobs += (choice.get("logprobs") or {}).get("content") or ()
        delta = choice.get("delta") or {}
        _extend(self._own, _own_fields(delta))
        for part in delta.get("tool_calls") or ():
            self._add_to_call(part)
        self._refusal.append(delta.get("refusal") or "")
        self._content.append(_text(delta.get("content")))
        return self._content[-1]

    def _add_to_call(self, part: Json) -> None:
        function, call_id = part.get("function") or {}, part.get("id")
        call = self._call_at.get(part.get("index"))
        if call is None or _is_another_call(part, call):
            call = next((known for known in self._calls if call_id and known["id"] == call_id), None)
        if call is None:
            call = {"id": call_id, "function": {"name": "", "arguments": ""}}
            self._calls.append(call)
        self._call_at[part.get("index")] = call
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += _arguments_as_received(function.get("arguments"))
        _extend(call, _own_fields(part))

    def body(self) -> Json | None:
        if self._finish_reason is None:
            return None
        message = {"content": "".join(self._content), "refusal": "".join(self._refusal), "tool_calls": self._calls}
        choice = {"message": self._own | message, "finish_reason": self._finish_reason}
        return {"choices": [choice | {"logprobs": {"content": self._logprobs}}], **self._billing}

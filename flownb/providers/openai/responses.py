"""The Responses API, used without storage: each request carries the whole conversation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from flownb.core.calls import NATIVE, Message, Reply, Request, ToolCall
from flownb.providers.failures import Json, ServiceSaid, refused, unfinished
from flownb.providers.finish_reasons import check_complete
from flownb.providers.openai.chat import arguments_text, without_unset
from flownb.providers.openai.usage import usage_in
from flownb.tools.toolbox import allowed_name, with_properties

PATH = "/responses"
STREAMING: Json = {}

# OpenAI always sends encrypted reasoning. Other hosts send it on request, and reject that request for other models.
_REASONING_MODEL = re.compile(r"(gpt-[5-9]|o\d)(?!.*chat)")
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_LOGPROBS = "message.output_text.logprobs"


def has_own_format(params: Json) -> bool:
    return "format" in (params.get("text") or {})


def params_from_chat(params: Json) -> Json:
    """Rename the parameters of a request that was written for Chat Completions."""
    params = {name: value for name, value in params.items() if value is not None}
    for cap in params.keys() & {"max_tokens", "max_completion_tokens"}:
        params["max_output_tokens"] = params.pop(cap)
    if "reasoning_effort" in params:
        params["reasoning"] = {"effort": params.pop("reasoning_effort")}
    return params


def body(model: str, request: Request, output_format: Json | None) -> Json:
    items = [item for message in request.messages for item in _items(message)]
    sent = {"store": False, **request.params, "model": model, "input": items}
    # Unless told otherwise, this API makes a tool strict, and with that each of its optional parameters required.
    tools = [{"type": "function", "strict": False, **without_unset(with_properties(tool))} for tool in request.tools]
    sent["tools"] = [*tools, *(request.params.get("tools") or ())] or None
    included = list(request.params.get("include") or ())
    if tools and _REASONING_MODEL.match(model):
        included.append(_ENCRYPTED_REASONING)
    if sent.pop("logprobs", None):
        included.append(_LOGPROBS)
    sent["include"] = list(dict.fromkeys(included)) or None
    if output_format is not None:
        sent["text"] = {**(request.params.get("text") or {}), "format": output_format}
    return sent


def _items(message: Message) -> Iterator[Json]:
    role, content = message["role"], message.get("content") or ""
    if not isinstance(content, str):
        content = _joined(content, "text") if role == "assistant" else [_part(part) for part in content]
    calls = [_call_item(call) for call in message.get("tool_calls") or ()]
    native = message.get(NATIVE)
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
    # The original items have the reasoning. They are sent unless the text or the list of calls was edited.
    elif native and _text(native) == content and [call.id for call in _calls(native)] == [c["call_id"] for c in calls]:
        yield from (item | calls.pop(0) if item["type"] == "function_call" else item for item in native)
    else:
        if content or not calls:
            yield {"type": "message", "role": role, "content": content}
        yield from calls


def _call_item(call: Json) -> Json:
    name, arguments = allowed_name(call["function"]["name"]), arguments_text(call["function"].get("arguments"))
    return {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


def _part(part: Json) -> Json:
    match part.get("type"):
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            image = part["image_url"]
            return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
        case "file":
            return {"type": "input_file", **part["file"]}
    return part


def read(answer: Json) -> Reply:
    output = answer["output"]
    calls, text = _calls(output), _text(output)
    # The service checks that reasoning comes back with the very items that followed it, so all of them are kept.
    native = output if calls and any(item["type"] == "reasoning" for item in output) else ()
    usage = usage_in(answer, "input_tokens", "output_tokens")
    logprobs = [token for part in _parts(output) for token in part.get("logprobs") or ()] or None
    reply = Reply(text or (None if calls else ""), tool_calls=calls, usage=usage, native=native, logprobs=logprobs)
    if refusal := _joined(_parts(output), "refusal"):
        raise refused(reply, refusal)
    check_complete("responses", (answer.get("incomplete_details") or {}).get("reason") or answer.get("status"), reply)
    if not output:
        raise unfinished(reply, "it has no output")
    return replace(reply, text=text or None)


def _parts(output: Sequence[Json]) -> list[Json]:
    messages = [item for item in output if item["type"] == "message"]
    # A model may remark on its work before it answers, and that would spoil an answer in JSON.
    answers = [item for item in messages if item.get("phase") != "commentary"]
    return [part for item in answers or messages for part in item.get("content") or ()]


def _joined(parts: Sequence[Json], field: str) -> str:
    return "".join(part.get(field) or "" for part in parts)


def _text(output: Sequence[Json]) -> str:
    return _joined(_parts(output), "text")


def _calls(output: Sequence[Json]) -> list[ToolCall]:
    calls = (item for item in output if item["type"] == "function_call")
    return [ToolCall(call["call_id"], call["name"], call.get("arguments") or "") for call in calls]


class Collector:
    """Follows a stream to its last event, which holds the body that `read` takes."""

    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json | None = None

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_text.delta":
                return str(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._response = {"status": kind.removeprefix("response."), **event["response"]}
            case "error":
                raise ServiceSaid(event)
        return ""

    def body(self) -> Json | None:
        if self._response is None:
            return None
        return {**self._response, "output": self._response.get("output") or self._items}

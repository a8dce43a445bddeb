"""Ollama's own chat API, translated from and to Chat Completions.

Ollama serves Chat Completions too, but there it cuts a prompt that does not fit, and cannot be told to refuse it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator

from flownb.core.calls import Message, Reply, Request, text_of
from flownb.core.errors import UsageError
from flownb.providers.failures import Json, ServiceSaid
from flownb.providers.in_progress import note_unsent
from flownb.providers.openai import chat

PATH = "/api/chat"
STREAMING: Json = {}

_FIELDS = {
    *("model", "tools", "format", "think", "keep_alive", "logprobs", "top_logprobs", "truncate", "shift"),
    *("timeout", "extra_headers", "extra_query", "extra_body"),  # the SDK's
}
_OPTIONS = {
    *("num_ctx", "num_predict", "num_keep", "num_batch", "num_gpu", "num_thread", "main_gpu", "use_mmap", "seed"),
    *("stop", "temperature", "top_k", "top_p", "min_p", "typical_p", "repeat_last_n", "repeat_penalty"),
    *("presence_penalty", "frequency_penalty"),
}


def has_own_format(params: Json) -> bool:
    return params.get("format") is not None or chat.has_own_format(params)


def body(model: str, request: Request, output_format: Json | None) -> Json:
    given = {name: value for name, value in chat.body(model, request, output_format).items() if value is not None}
    messages = list(_messages(given.pop("messages")))
    for cap in given.keys() & {"max_tokens", "max_completion_tokens"}:
        given["num_predict"] = given.pop(cap)
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    if effort := given.pop("reasoning_effort", None) or given.pop("reasoning", {}).get("effort"):
        given["think"] = False if effort == "none" else effort
    if (wanted := given.pop("response_format", None)) and wanted["type"] != "text":
        given["format"] = wanted["json_schema"]["schema"] if wanted["type"] == "json_schema" else "json"
    options = given.pop("options", {}) | {name: value for name, value in given.items() if name in _OPTIONS}
    note_unsent(given.keys() - _FIELDS - _OPTIONS, model)
    fields = {name: value for name, value in given.items() if name in _FIELDS}
    # With `shift`, Ollama drops the start of the prompt when the reply fills the context.
    truncation = dict.fromkeys(("truncate", "shift"), fields.get("truncate", False))
    return {**truncation, "stream": False, **fields, "messages": messages, "options": options}


def _messages(messages: list[Message]) -> Iterator[Message]:
    tool_names: dict[str, str] = {}
    for message in messages:
        content = message.get("content")
        sent = {**message, "content": text_of(content)}
        if isinstance(content, list):
            sent["images"] = [_image(part) for part in content if "text" not in part]
        if calls := message.get("tool_calls"):
            tool_names |= {call["id"]: call["function"]["name"] for call in calls}
            sent["tool_calls"] = list(map(_with_parsed_arguments, calls))
        if message["role"] == "tool":
            sent["tool_name"] = tool_names.get(message["tool_call_id"])
        yield sent


def _with_parsed_arguments(call: Json) -> Json:
    return {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}


def _image(part: Json) -> str:
    url: str = part.get("image_url", {}).get("url", "")
    if not url.startswith("data:"):
        raise UsageError("Ollama takes only text and image files. Download a URL first, or send a document's text.")
    return url.partition(",")[2]


def read(answer: Json) -> Reply:
    logprobs = {"content": answer.get("logprobs")}
    choice = {"message": answer["message"], "finish_reason": answer.get("done_reason"), "logprobs": logprobs}
    usage = {"prompt_tokens": answer.get("prompt_eval_count"), "completion_tokens": answer.get("eval_count")}
    return chat.read({"choices": [choice], "usage": usage if any(usage.values()) else None})


class Collector:
    """Puts a stream's lines together into the body that `read` takes."""

    def __init__(self) -> None:
        self._lines: list[Json] = []

    def add(self, event: Json) -> str:
        if event.get("error"):
            raise ServiceSaid(event["error"])
        self._lines.append(event)
        return str(event["message"].get("content") or "")

    def body(self) -> Json | None:
        if not self._lines or not self._lines[-1].get("done"):
            return None
        parts = [line["message"] for line in self._lines]
        message: Json = {
            name: "".join(part.get(name, "") for part in parts) or None for name in ("content", "thinking")
        }
        message["tool_calls"] = [call for part in parts for call in part.get("tool_calls") or ()]
        logprobs = [token for line in self._lines for token in line.get("logprobs") or ()]
        return {**self._lines[-1], "message": message, "logprobs": logprobs}

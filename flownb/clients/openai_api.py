"""Translates the JSON of OpenAI's Chat Completions and Responses APIs into flownb's Request and Reply."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from flownb.clients import parts
from flownb.clients.events import DONE, last_data, last_event
from flownb.core.calls import Message, Reply, Request
from flownb.core.errors import ProviderError
from flownb.providers.failures import Json, ServiceSaid
from flownb.providers.finish_reasons import check_complete
from flownb.providers.openai import chat, responses


def chat_request(body: Json) -> Request:
    offered = body.get("tools") or ()
    return Request(
        body["messages"],
        tools=[_tool(tool.get("function") or tool) for tool in offered],
        params=parts.without(body, "model", "messages", "tools"),
    )


def _tool(tool: Json) -> Json:
    return parts.tool(tool.get("name") or tool["type"], tool.get("description"), tool.get("parameters"))


def chat_gathered(events: list[Json]) -> Json:
    """A stream's events as one body: the first choice in full, and the finish reason of every choice."""
    collector = chat.Collector()
    reasons: dict[int, str | None] = {0: None}
    for event in events:
        collector.add(event)
        for choice in event.get("choices") or ():
            index = choice.get("index") or 0
            reasons[index] = choice.get("finish_reason") or reasons.get(index)
    if reasons[0] is None:  # the collector gives the text and usage only after a finish reason
        collector.add({"choices": [{"finish_reason": "no finish reason"}]})
    answer = collector.body() or {}
    answer["choices"] += [{"finish_reason": reason} for index, reason in reasons.items() if index]
    return answer


def chat_reply(answer: Json) -> Reply:
    reply = _read_allowing_refusal(chat.read, answer)
    for choice in answer["choices"]:
        check_complete("chat", choice.get("finish_reason"), reply)
    return reply


def chat_has_ended(content: bytes) -> bool:
    return last_data(content) == DONE


def _read_allowing_refusal(read: Any, answer: Json) -> Reply:
    """Parse a reply without raising on a refusal, which the step's client handles. Callers check the finish reason."""
    try:
        reply: Reply = read(answer)
    except ProviderError as error:
        reply = error.reply or Reply()
    return replace(reply, native=(), logprobs=None)  # the client reads these from the raw body


def responses_request(body: Json) -> Request:
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    return Request(
        [_message(item) for item in [*system, *items] if item.get("type") != "reasoning"],
        tools=[_tool(tool) for tool in body.get("tools") or ()],
        params=parts.without(body, "model", "input", "instructions", "tools"),
    )


def _message(item: Json) -> Message:
    match item:
        case {"type": "function_call"}:
            call = parts.tool_call(item["call_id"], item["name"], item.get("arguments"))
            return parts.message("assistant", [], tool_calls=[call])
        case {"type": "function_call_output"}:
            return parts.message("tool", _content(item["output"]), tool_call_id=item["call_id"])
        case {"role": role, "content": content}:
            return parts.message(role, _content(content))
    return parts.message("assistant", [parts.other_part(item)])


def _content(content: str | list[Json]) -> list[Json]:
    return [parts.text_part(content)] if isinstance(content, str) else [_part(part) for part in content]


def _part(part: Json) -> Json:
    match part:
        case {"text": str(text)}:
            return parts.text_part(text)
        case {"image_url": str(url)}:
            return parts.file_part(url, is_image=True)
        case {"file_data": str(url)} | {"file_url": str(url)}:
            return parts.file_part(url, is_image=False)
    return parts.other_part(part)


def responses_gathered(events: list[Json]) -> Json:
    collector = responses.Collector()
    for event in events:
        collector.add(event)
    if (answer := collector.body()) is None:
        raise ServiceSaid("the stream ended early")
    return answer


def responses_reply(answer: Json) -> Reply:
    reply = _read_allowing_refusal(responses.read, answer)
    check_complete("responses", (answer.get("incomplete_details") or {}).get("reason") or answer.get("status"), reply)
    return reply


def responses_has_ended(content: bytes) -> bool:
    last = ("response.completed", "response.incomplete", "response.failed")
    return last_event(content).get("type") in last or last_data(content) == DONE

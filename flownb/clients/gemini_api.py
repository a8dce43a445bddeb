"""Translates the JSON of Gemini's generateContent API into flownb's Request and Reply."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from flownb.clients import parts
from flownb.clients.events import last_event
from flownb.core.calls import Message, Reply, Request, ToolCall, Usage
from flownb.providers.failures import Json
from flownb.providers.finish_reasons import check_complete


def request(body: Json) -> Request:
    instruction = body.get("systemInstruction")
    system = [{**instruction, "role": "system"}] if instruction else []
    params = parts.without(body, "contents", "systemInstruction", "tools", "generationConfig")
    params |= body.get("generationConfig") or {}
    if "maxOutputTokens" in params:  # under the name that estimates and budgets read
        params["max_output_tokens"] = params.pop("maxOutputTokens")
    return Request(
        [message for turn in [*system, *body["contents"]] for message in _messages(turn)],
        tools=[_tool(function) for tool in body.get("tools") or () for function in _functions(tool)],
        params=params,
    )


def _functions(tool: Json) -> list[Json]:
    """A built-in tool, such as googleSearch, has only a name."""
    return tool.get("functionDeclarations") or [{"name": name} for name in tool]


def _tool(function: Json) -> Json:
    schemas = (function.get(name) for name in ("parameters", "parametersJsonSchema", "parameters_json_schema"))
    return parts.tool(function["name"], function.get("description"), next(filter(None, schemas), None))


def _messages(turn: Json) -> Iterator[Message]:
    content, calls = [], []
    for part in turn.get("parts") or ():
        match part:
            case {"functionResponse": result}:
                text = json.dumps(result.get("response"), ensure_ascii=False)
                yield {"role": "tool", "content": text, "tool_call_id": _id(result)}
            case {"functionCall": call}:
                calls.append(parts.tool_call(_id(call), call["name"], call.get("args")))
            case _:
                content.append(_part(part))
    if content or calls:
        role = turn.get("role") or "user"
        yield parts.message("assistant" if role == "model" else role, content, tool_calls=calls)


def _id(call: Json) -> str:
    return call.get("id") or call.get("name") or ""


def _part(part: Json) -> Json:
    if "text" in part:
        return parts.text_part(part["text"])
    if not (file := part.get("inlineData") or part.get("fileData")):
        return parts.other_part(part)
    # The service takes both spellings, and its SDK sends both.
    media_type = file.get("mimeType") or file.get("mime_type") or ""
    data = file.get("data", "").replace("-", "+").replace("_", "/")  # from the URL-safe alphabet
    url = file.get("fileUri") or file.get("file_uri") or f"data:{media_type};base64,{data}"
    return parts.file_part(url, is_image=media_type.startswith("image/"))


def gathered(events: list[Json]) -> Json:
    """A stream's events, merged into the body that an unstreamed reply would have."""
    answer: Json = {}
    candidates: dict[int, Json] = {}
    for event in events:
        answer |= event
        for piece in event.get("candidates") or ():
            candidate = candidates.setdefault(piece.get("index") or 0, {"content": {"parts": []}})
            candidate["content"]["parts"] += _parts_of(piece)
            candidate["finishReason"] = piece.get("finishReason") or candidate.get("finishReason")
    return {**answer, "candidates": list(candidates.values())}


def _parts_of(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def reply(answer: Json) -> Reply:
    blocked: Any = (answer.get("promptFeedback") or {}).get("blockReason")
    candidates = answer.get("candidates") or [{"finishReason": blocked}]
    output = [part for part in _parts_of(candidates[0]) if not part.get("thought")]
    calls = [part["functionCall"] for part in output if "functionCall" in part]
    result = Reply(
        "".join(part.get("text") or "" for part in output) or None,
        tool_calls=[ToolCall(_id(call), call.get("name") or "", call.get("args") or {}) for call in calls],
        usage=_usage(answer.get("usageMetadata") or {}),
    )
    for candidate in candidates:
        check_complete("gemini", candidate.get("finishReason"), result)
    return result


def _usage(usage: Json) -> Usage | None:
    if "promptTokenCount" not in usage:
        return None
    return Usage(
        usage["promptTokenCount"] + usage.get("toolUsePromptTokenCount", 0),
        usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0),
        cached_tokens=usage.get("cachedContentTokenCount", 0),
    )


def has_ended(content: bytes) -> bool:
    """This API has no closing event. Its last one gives the finish reason and the usage."""
    event = last_event(content)
    finished = any(candidate.get("finishReason") for candidate in event.get("candidates") or ())
    return finished and "promptTokenCount" in (event.get("usageMetadata") or {})

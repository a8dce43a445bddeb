"""Translates the JSON of Anthropic's Messages API into flownb's Request and Reply."""

from __future__ import annotations

from collections.abc import Iterator

from flownb.clients import parts
from flownb.clients.events import last_event
from flownb.core.calls import Message, Reply, Request, ToolCall, Usage
from flownb.providers.failures import Json
from flownb.providers.finish_reasons import check_complete

# The block types that do not go into a message's `content`.
_NOT_CONTENT = ("tool_use", "tool_result", "thinking", "redacted_thinking")


def request(body: Json) -> Request:
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    return Request(
        [message for turn in [*system, *body["messages"]] for message in _messages(turn)],
        tools=[_tool(tool) for tool in body.get("tools") or ()],
        params=parts.without(body, "model", "messages", "system", "tools"),
    )


def _tool(tool: Json) -> Json:
    return parts.tool(tool.get("name") or tool["type"], tool.get("description"), tool.get("input_schema"))


def _blocks(content: str | list[Json] | None) -> list[Json]:
    return [parts.text_part(content)] if isinstance(content, str) else content or []


def _messages(turn: Json) -> Iterator[Message]:
    blocks = _blocks(turn["content"])
    for result in _of_type("tool_result", blocks):
        content = [_part(block) for block in _blocks(result.get("content"))]
        yield parts.message("tool", content, tool_call_id=result["tool_use_id"])
    calls = [parts.tool_call(use["id"], use["name"], use.get("input")) for use in _of_type("tool_use", blocks)]
    content = [_part(block) for block in blocks if block.get("type") not in _NOT_CONTENT]
    if content or calls:
        yield parts.message(turn["role"], content, tool_calls=calls)


def _of_type(kind: str, blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if block.get("type") == kind]


def _part(block: Json) -> Json:
    match block:
        case {"text": str(text)} | {"source": {"type": "text", "data": str(text)}}:
            return parts.text_part(text)
        case {"type": kind, "source": {"media_type": media_type, "data": data}}:
            return parts.file_part(f"data:{media_type};base64,{data}", is_image=kind == "image")
        case {"type": kind, "source": {"url": url}}:
            return parts.file_part(url, is_image=kind == "image")
    return parts.other_part(block)


def gathered(events: list[Json]) -> Json:
    """A stream's events, merged into the body that an unstreamed reply would have."""
    blocks: dict[int, Json] = {}
    usage: Json = {}
    reason, stopped = None, False
    for event in events:
        match event:
            case {"type": "message_start", "message": message}:
                usage |= message.get("usage") or {}
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = block
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for name in delta.keys() & {"text", "partial_json"}:
                    blocks[index][name] = blocks[index].get(name, "") + delta[name]
            case {"type": "message_delta", "delta": delta}:
                reason = delta.get("stop_reason") or reason
                usage |= {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            case {"type": "message_stop"}:
                stopped = True
    return {"content": list(blocks.values()), "usage": usage, "stop_reason": reason if stopped else None}


def reply(answer: Json) -> Reply:
    blocks = answer["content"]
    uses = _of_type("tool_use", blocks)
    result = Reply(
        "".join(block["text"] for block in _of_type("text", blocks)) or None,
        tool_calls=[ToolCall(use["id"], use["name"], use.get("partial_json") or use["input"]) for use in uses],
        usage=_usage(answer.get("usage") or {}),
    )
    check_complete("messages", answer.get("stop_reason"), result)
    return result


def _usage(usage: Json) -> Usage | None:
    if usage.get("input_tokens") is None:
        return None
    # Anthropic leaves the cache's tokens out of input_tokens.
    cached, stored = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    read = usage["input_tokens"] + cached + stored
    return Usage(
        read,
        usage.get("output_tokens"),
        cached_tokens=cached,
        cache_write_tokens=stored,
        cache_write_1h_tokens=(usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
        service_tier=usage.get("service_tier"),
        speed=usage.get("speed"),
    )


def has_ended(content: bytes) -> bool:
    return last_event(content).get("type") == "message_stop"

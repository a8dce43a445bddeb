"""Converts flownb's messages to pydantic-ai's, and pydantic-ai's response to a Reply."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pydantic_ai.messages as ai
from pydantic import TypeAdapter
from pydantic_ai.models import Model

from flownb.core.calls import NATIVE, Message, Reply, ToolCall, Usage, text_of
from flownb.core.errors import UsageError
from flownb.providers.failures import Json, cut_off, unfinished
from flownb.providers.finish_reasons import COMPLETE, check_complete
from flownb.providers.wording import INSTRUCTING_ROLES, with_opening_user_message
from flownb.tools.toolbox import allowed_name

_RESPONSE = TypeAdapter(ai.ModelResponse)
# The response fields to send back to the service. Others, such as the timestamp, would change the request's key.
_NATIVE_FIELDS = {"parts", "provider_name"}


def to_model_messages(messages: list[Message]) -> list[ai.ModelMessage]:
    turns: list[ai.ModelMessage] = []
    tool_names: dict[str, str] = {}
    for message in with_opening_user_message(messages):
        if message["role"] == "assistant":
            response = _response(message)
            turns.append(response)
            tool_names |= {call.tool_call_id: call.tool_name for call in response.tool_calls}
        elif turns and isinstance(last := turns[-1], ai.ModelRequest):  # the results of one turn's calls go together
            last.parts = [*last.parts, _request_part(message, tool_names)]
        else:
            turns.append(ai.ModelRequest([_request_part(message, tool_names)]))
    return turns


def _request_part(message: Message, tool_names: dict[str, str]) -> ai.ModelRequestPart:
    content = message.get("content") or ""
    if message["role"] in INSTRUCTING_ROLES:
        return ai.SystemPromptPart(text_of(content))
    content = content if isinstance(content, str) else [_content(part) for part in content]
    if message["role"] == "tool":
        return ai.ToolReturnPart(tool_names.get(message["tool_call_id"], "tool"), content, message["tool_call_id"])
    return ai.UserPromptPart(content)


def _content(part: Json) -> ai.UserContent:
    match part:
        case {"text": str(text)}:
            return text
        case {"image_url": {"url": url}} | {"file": {"file_data": url}}:
            return ai.BinaryContent.from_data_uri(url) if url.startswith("data:") else ai.ImageUrl(url)
    raise UsageError(f"This vendor cannot be sent the part {part!r:.80}. Give a file's path or bytes in `files`.")


def _response(message: Message) -> ai.ModelResponse:
    text, calls = text_of(message.get("content")), message.get("tool_calls") or ()
    call_parts = [
        ai.ToolCallPart(allowed_name(call["function"]["name"]), call["function"].get("arguments"), call["id"])
        for call in calls
    ]
    for original in map(_RESPONSE.validate_python, message.get(NATIVE) or ()):
        # The original has the thinking and signatures. It is sent unless the text or the list of calls was edited.
        same_calls = [call.tool_call_id for call in original.tool_calls] == [call["id"] for call in calls]
        if same_calls and (original.text or "") == text:
            for signed, current in zip(original.tool_calls, call_parts, strict=True):
                signed.tool_name, signed.args = current.tool_name, current.args
            return original
    return ai.ModelResponse([ai.TextPart(text), *call_parts] if text else [*call_parts])


def to_reply(response: ai.ModelResponse, model: Model) -> Reply:
    tokens, details = response.usage, response.provider_details or {}
    usage = Usage(
        tokens.input_tokens,
        tokens.output_tokens,
        cached_tokens=tokens.cache_read_tokens,
        cache_write_tokens=tokens.cache_write_tokens,
        cache_write_1h_tokens=tokens.cache_write_1h_tokens,
        service_tier=details.get("service_tier"),
        speed=details.get("speed"),
    )
    calls = [ToolCall(call.tool_call_id, call.tool_name, call.args or "{}") for call in response.tool_calls]
    reply = Reply(
        response.text or None,
        tool_calls=calls,
        usage=usage if tokens.total_tokens else None,  # pydantic-ai reports unknown usage as 0
        native=[_RESPONSE.dump_python(response, mode="json", include=_NATIVE_FIELDS)] if calls else (),
        logprobs=_logprobs(details.get("logprobs")),
    )
    _check_complete(response, reply, model)
    return reply


def _check_complete(response: ai.ModelResponse, reply: Reply, model: Model) -> None:
    reason, raw_reason = response.finish_reason, (response.provider_details or {}).get("finish_reason")
    if reason == "length" and raw_reason != "model_context_window_exceeded":
        raise cut_off(reply, "max_tokens")
    if reason == "content_filter":
        raise unfinished(reply, reason)
    # For Chat Completions, pydantic-ai says "stop" where the service said nothing, and knows only OpenAI's reasons.
    # The class is matched by name, because importing it would load OpenAI's SDK for every vendor.
    if any(base.__name__ == "OpenAIChatModel" for base in type(model).__mro__):
        check_complete("chat", raw_reason, reply)
    elif reason not in COMPLETE["pydantic-ai"] or raw_reason == "compaction":  # a pause, reported as "stop"
        raise unfinished(reply, raw_reason or reason or "no finish reason")
    if response.state != "complete":
        raise unfinished(reply, response.state)


def _logprobs(given: Any) -> list[Json] | None:
    """Convert logprobs to OpenAI's form. Google has the chosen tokens in one list, and the alternatives in another."""
    if not isinstance(given, dict):
        return given or None

    def token(candidate: Json) -> Json:
        return {"token": candidate["token"], "logprob": candidate["log_probability"]}

    alternatives: Iterator[Json] = iter(given.get("top_candidates") or ())
    return [
        token(chosen) | {"top_logprobs": [token(other) for other in next(alternatives, {}).get("candidates") or ()]}
        for chosen in given.get("chosen_candidates") or ()
    ] or None

"""The reasons by which each API says that a reply is complete. Any other reason, or none, means that it is cut off."""

from __future__ import annotations

from flownb.core.calls import Reply
from flownb.providers.failures import cut_off, unfinished

COMPLETE = {
    # Together and Hugging Face's server say "eos", "eos_token" or "stop_sequence" where OpenAI says "stop".
    "chat": ("stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence"),
    "responses": ("completed",),
    # After "pause_turn" and "compaction" the reply is whole, and the client sends it back to continue the turn.
    "messages": ("end_turn", "stop_sequence", "tool_use", "pause_turn", "compaction"),
    "gemini": ("STOP",),
    "pydantic-ai": ("stop", "tool_call"),
}

# The parameter to raise, for each reason that means the token cap.
_TOKEN_CAPS = {
    "length": "max_completion_tokens or max_tokens",
    "max_output_tokens": "max_output_tokens",
    "max_tokens": "max_tokens",
    "MAX_TOKENS": "max_output_tokens",
}


def check_complete(api: str, reason: str | None, reply: Reply) -> None:
    if reason in COMPLETE[api]:
        return
    if reason in _TOKEN_CAPS:
        raise cut_off(reply, _TOKEN_CAPS[reason])
    raise unfinished(reply, reason or "no finish reason")

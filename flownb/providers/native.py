"""Tags a reply's `native` items with the service that sent them.

Some services attach data of their own to a tool call, such as encrypted reasoning, and need it back in the next
request. Any other service would reject that data, so it is sent only to the service that it came from.
"""

from __future__ import annotations

from dataclasses import replace

from flownb.core.calls import NATIVE, Message, Reply

# The first of a reply's `native` items names the service. Recordings and sessions store this.
_SENT_BY = "sent_by"


def tag_native(reply: Reply, service: str) -> Reply:
    return replace(reply, native=[{_SENT_BY: service}, *reply.native]) if reply.native else reply


def keep_native_of(service: str, messages: list[Message], *, keep_untagged: bool = False) -> list[Message]:
    """The messages, each with only the native items that came from this service."""

    def filtered(message: Message) -> Message:
        first, *items = message[NATIVE]
        if keep_untagged and _SENT_BY not in first:
            return message
        return {**message, NATIVE: items if first.get(_SENT_BY) == service else []}

    return [filtered(message) if message.get(NATIVE) else message for message in messages]

"""Messages that a provider adds to a conversation, for a service that cannot take it unchanged."""

from __future__ import annotations

import json
from typing import Any

from flownb.core.calls import Message

INSTRUCTING_ROLES = ("system", "developer")


def with_opening_user_message(messages: list[Message]) -> list[Message]:
    """Insert "Begin." unless the user speaks first. A chat step may speak first, which some services refuse."""
    first = 0
    while first < len(messages) and messages[first]["role"] in INSTRUCTING_ROLES:
        first += 1
    if first < len(messages) and messages[first]["role"] == "user":
        return messages
    return [*messages[:first], {"role": "user", "content": "Begin."}, *messages[first:]]


def showing_schema(messages: list[Message], schema: dict[str, Any]) -> list[Message]:
    """Add the schema to the system message. Many chat templates do not allow a second system message."""
    rule = f"Give your final answer as one JSON object, and nothing else, that fits this schema: {json.dumps(schema)}"
    if messages and messages[0]["role"] in INSTRUCTING_ROLES and isinstance(messages[0]["content"], str):
        return [{**messages[0], "content": f"{messages[0]['content']}\n\n{rule}"}, *messages[1:]]
    return [{"role": "system", "content": rule}, *messages]

"""Checks on the messages, ids, keys and data that callers send."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from flownb.core.errors import UsageError
from flownb.values.kinds import ATOMS

MAX_BODY = 1_000_000  # bytes of an HTTP request
MAX_DEPTH = 64
MAX_ID = 200
MAX_KEY = 255


def check_message(message: Any) -> None:
    if not isinstance(message, str):
        raise UsageError(f"A message must be text, not a {type(message).__name__}.")
    if not message.strip():
        raise UsageError("The message is empty. Send what the person said.")
    if re.search("[\ud800-\udfff]", message):
        raise UsageError("The message holds half of a character, as when text is cut inside an emoji. Send it whole.")


def check_session_id(session_id: Any) -> None:
    """Requiring text also keeps MongoDB from reading an id as a query operator."""
    if not isinstance(session_id, str) or not 0 < len(session_id) <= MAX_ID or not session_id.isprintable():
        raise UsageError(f"A session id is printable text of 1 to {MAX_ID} characters, not {session_id!r:.80}.")


def check_key(key: Any) -> None:
    if not isinstance(key, str) or not key.strip() or len(key) > MAX_KEY:
        raise UsageError(f"An idempotency key is text of 1 to {MAX_KEY} characters, such as a UUID, not {key!r:.80}.")


def check_depth(value: Any, subject: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        parts = (part for part in level if type(part) not in ATOMS)  # the check for a Mapping is slow
        containers = {id(part): part for part in parts if isinstance(part, (list, tuple, Mapping))}
        if not containers:
            return
        level = []
        for container in containers.values():
            level.extend(container if isinstance(container, (list, tuple)) else container.values())
    raise UsageError(f"{subject} is nested more than {MAX_DEPTH} levels deep. Flatten it.")

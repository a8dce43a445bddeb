"""Server-sent events, in which every API streams its replies."""

from __future__ import annotations

import json
import re

from flownb.providers.failures import Json

DONE = b"[DONE]"

_BLANK_LINES = (b"\n\n", b"\r\n\r\n")
_BLANK_LINE = re.compile(b"|".join(_BLANK_LINES))


def events_in(content: bytes) -> list[Json]:
    found = map(_data, _BLANK_LINE.split(content))
    return [json.loads(data) for data in found if data not in (b"", DONE)]


def last_data(content: bytes) -> bytes:
    """The data of the event that `content` ends with, or nothing if that event is still arriving."""
    for blank_line in _BLANK_LINES:
        if content.endswith(blank_line):
            end = len(content) - len(blank_line)
            return _data(content[max(content.rfind(blank_line, 0, end), 0) : end])
    return b""


def last_event(content: bytes) -> Json:
    try:
        event = json.loads(last_data(content))
    except ValueError:
        return {}
    return event if isinstance(event, dict) else {}


def _data(event: bytes) -> bytes:
    return b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))

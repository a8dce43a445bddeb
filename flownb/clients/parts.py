"""Builders for the parts of flownb's messages, which the translator of each API uses."""

from __future__ import annotations

import json
from typing import Any

from flownb.core.calls import Message
from flownb.providers.failures import Json


def without(body: Json, *names: str) -> Json:
    return {name: value for name, value in body.items() if name not in names}


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def file_part(url: str, is_image: bool) -> Json:
    if is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


def other_part(part: Any) -> Json:
    """A part of an unknown type becomes JSON text, so that it is still shown and counted."""
    return text_part(json.dumps(part, ensure_ascii=False))


def tool(name: str, description: str | None, parameters: Json | None) -> Json:
    return {"name": name, "description": description or "", "parameters": parameters or {}}


def tool_call(call_id: str, name: str, arguments: Any) -> Json:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def message(role: str, parts: list[Json], **fields: Any) -> Message:
    """Content that is one text is given as a string, as `ctx.llm` gives it."""
    content: Any = parts or ""
    if len(parts) == 1 and "text" in parts[0]:
        content = parts[0]["text"]
    return {"role": role, "content": content, **{name: value for name, value in fields.items() if value}}

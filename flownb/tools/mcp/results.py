"""An MCP tool's result as a value."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from mcp import types

from flownb.values.packing import pack, unpack
from flownb.values.text import as_text

_PACKED = "flownb.packed"


def value_of(result: types.CallToolResult) -> Any:
    """Text, data, or a file's bytes. A result with more than one of these gives their list, with the data first."""
    parts = _parts_of(result)
    if result.structured_content is None and all(isinstance(part, str) for part in parts):
        return "\n".join(parts)
    return parts[0] if len(parts) == 1 else parts


def storable(value: Any) -> Any:
    """An effect's record holds only JSON, so a value with a file is packed. So is data that looks packed."""
    has_file = any(isinstance(part, bytes) for part in _flattened(value))
    return {_PACKED: pack(value)} if has_file or _is_packed(value) else value


def restored(stored: Any) -> Any:
    return unpack(stored[_PACKED]) if _is_packed(stored) else stored


def _is_packed(value: Any) -> bool:
    return isinstance(value, dict) and _PACKED in value


def error_text(result: types.CallToolResult) -> str:
    return "\n".join("<a file, left out>" if isinstance(part, bytes) else as_text(part) for part in _parts_of(result))


def _parts_of(result: types.CallToolResult) -> list[Any]:
    parts = [part for block in result.content for part in _read(block)]
    whole = result.structured_content
    if whole is None:
        return parts
    data = whole["result"] if isinstance(whole, dict) and list(whole) == ["result"] else whole  # a wrapped value
    # The protocol asks a server to repeat its data as text. Python's SDK repeats a list one item at a time.
    items = list(_flattened(data))
    if len(items) == len(parts) and all(map(_repeats, parts, items)):
        return [data]
    return [data, *(part for part in parts if not _repeats(part, whole) and not _repeats(part, data))]


def _read(block: types.ContentBlock) -> list[str | bytes]:
    if isinstance(block, types.TextContent):
        return [block.text]
    if isinstance(block, types.ResourceLink):
        return [" ".join(filter(None, [f"<{block.uri}>", block.title or block.name, block.description]))]
    if not isinstance(block, types.EmbeddedResource):
        return [b64decode(block.data)]
    if isinstance(block.resource, types.TextResourceContents):
        return [block.resource.text]
    return [f"<{block.resource.uri}>", b64decode(block.resource.blob)]


def _flattened(data: Any) -> Iterator[Any]:
    if isinstance(data, list):
        for item in data:
            yield from _flattened(item)
    elif data is not None:
        yield data


def _repeats(part: str | bytes, data: Any) -> bool:
    """Whether a part says nothing that the data does not."""
    if part == data:
        return True
    try:
        said = json.loads(part)
    except ValueError:
        return False
    if isinstance(said, dict) and isinstance(data, dict):
        return said.items() <= data.items()  # the data may have gained its fields' defaults
    return bool(said == data)

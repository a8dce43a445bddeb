"""Images and PDFs as parts of a message."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterable
from io import IOBase
from pathlib import Path
from typing import Any

from flownb.core.errors import UsageError
from flownb.core.running.left_out import note_left_out, note_lost_index
from flownb.core.scope import Scope
from flownb.values.tables import loaded
from flownb.values.text import as_data, as_text, text_or_type

MAX_BYTES = 50_000_000

_SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8": "image/gif",
    rb"RIFF.{4}WEBP": "image/webp",
    rb".{0,1000}%PDF-": "application/pdf",
}


class _DataUrl(str):
    """A file as a data URL. `name` is not sent. Trails and recordings show it in place of the content."""

    name: str


def media_type(content: bytes) -> str | None:
    """A file's type, from its first bytes. Raw bytes have no file name, and extensions are often wrong."""
    return next((kind for start, kind in _SIGNATURES.items() if re.match(start, content, re.DOTALL)), None)


def parts_of(files: Any) -> list[dict[str, Any]]:
    if isinstance(files, (str, bytes, bytearray, os.PathLike, IOBase)) or not isinstance(files, Iterable):
        files = [files]
    return [_part(file, number) for number, file in enumerate(files, 1)]


def content_of(value: Any, scope: Scope, source: str) -> str | list[dict[str, Any]]:
    """A tool's result as message content: text or compact JSON, followed by any images and PDFs in it."""
    files = []

    def text_for(part: object) -> str:
        if not isinstance(part, (bytes, bytearray)):
            return text_or_type(part)
        if media_type(bytes(part)) is not None:
            files.append(part)
            return f"<attached file {len(files)}>"
        try:
            part.decode()
        except UnicodeDecodeError:
            note_left_out(scope, f"a file in {source} (only text, pictures and PDFs can be sent)")
            return f"<a file of {len(part):,} bytes, left out>"
        return text_or_type(part)

    value = loaded(value)
    text = as_text(value, text_for, compact=True)
    note_lost_index(scope, value, source)
    return [{"type": "text", "text": text}, *parts_of(files)] if files else text


def _part(file: Any, number: int) -> dict[str, Any]:
    if as_data(file, type) in (None, ""):
        raise UsageError(f"File {number} is None or empty. Give a path or bytes or, to send no file, an empty list.")
    if isinstance(file, (bytes, bytearray)):
        name, content = f"File {number}", bytes(file)
    elif isinstance(file, (str, os.PathLike)):
        name = f"The file {os.fspath(file)[:200]!r}"
        try:
            with Path(file).expanduser().open("rb") as opened:
                content = opened.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(
                f"{name} cannot be read: {error.strerror}. Give a path on this machine, or bytes."
            ) from None
    else:
        raise UsageError(f"File {number} is a {type(file).__name__}. Give a path or bytes.")
    if len(content) > MAX_BYTES:
        raise UsageError(f"{name} is over {MAX_BYTES // 10**6} MB, more than a model takes. Shrink or split it.")
    kind = media_type(content)
    if kind is None:
        raise UsageError(f"{name} is not a PNG, JPEG, GIF, WebP or PDF file. Put text into the prompt itself.")
    url = _DataUrl(f"data:{kind};base64,{base64.b64encode(content).decode()}")
    url.name = name.lower() if isinstance(file, (bytes, bytearray)) else Path(file).name
    if kind == "application/pdf":
        # Numbered rather than named, so that renaming a file does not make a new request.
        return {"type": "file", "file": {"filename": f"file{number}.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}

r"""JSON text as a model writes it, where `\frac` and `C:\files` may have their backslashes unescaped."""

from __future__ import annotations

import json
import re
from typing import Any

_BACKSLASH = r"(?<!\\)((?:\\\\)*)\\"
# As escapes, these would be a form feed, a backspace, or a tab or carriage return before a part of a word.
_COMMAND = re.compile(_BACKSLASH + r"(?=[bf][a-z]|t(?:imes|heta|frac|ilde)\b|text[a-z]*\{|r(?:ho\b|ight|angle))")
# These read equally well as an escape before a short word. No relation is followed by `=`, so `\neq = 1` is not one.
_COMMAND_OR_WORD = re.compile(
    _BACKSLASH + r"(?=(?:nabla|neg|nu|tau|tan|top)(?![a-zA-Z0-9.)-])|(?:neq|ne|notin|to)[ \\$](?! *[-+*/:]?=))"
)
_ESCAPE_BEFORE_LETTER = re.compile(_BACKSLASH + r"[nrt][a-z]")
_WINDOWS_PATH = re.compile(r"\b[CD]:\\[nrt][a-z]")


def with_backslashes(source: str) -> str:
    """The JSON with those backslashes doubled that cannot be meant as escapes."""
    mended = _COMMAND.sub(r"\1\\\\", source)
    return source if mended == source else _COMMAND_OR_WORD.sub(r"\1\\\\", mended)


def doubt_in_text(source: str) -> str | None:
    """Why valid JSON has two readings, if it has."""
    mended = with_backslashes(source)
    doubtful = _COMMAND_OR_WORD if mended == source else _ESCAPE_BEFORE_LETTER
    if doubtful.search(mended) or _WINDOWS_PATH.search(mended):
        return (
            r"a backslash before a letter has two readings. Write \\ for a backslash, \u000a for a line break "
            r"and \u0009 for a tab"
        )
    repeated: list[str] = []

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        repeated.extend(key for key, part in pairs if part is not members[key] and part != members[key])
        return members

    json.loads(mended, object_pairs_hook=checked, parse_int=str)
    return f"the key {repeated[0]!r} has several values" if repeated else None

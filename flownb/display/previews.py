"""A value in one line. Any value can be shown, however large, and whatever its `repr` does."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from flownb.core.formatting import clipped, counted, one_line
from flownb.values.kinds import ENUM, fields_of, kind_of

DEEPEST = 20  # levels of a value that are shown


def brief(value: Any, limit: int = 80) -> str:
    """A value in one line of at most `limit` characters. Text has no quotes, unless it is blank."""
    if is_text(value):
        return one_line(value, limit) or repr(value[:limit])
    return brief_repr(value, limit)


def brief_repr(value: Any, limit: int = 80) -> str:
    """Like `brief`, but text is in quotes."""
    text = ""
    for piece in _pieces(value, limit, 0):
        text += piece
        if len(text) > limit:
            break
    return clipped(" ".join(text.splitlines()), limit)


def _pieces(value: Any, limit: int, depth: int) -> Iterator[str]:
    """A value's text piece by piece, so that the caller can stop early in a large value."""
    try:
        parts = parts_of(value)
        if parts is None:
            yield _leaf(value, limit)
            return
        kind = kind_of(type(value))
        opening, closing = tuple(kind.brackets) or (f"{type(value).__name__}(", ")")
        yield opening
        for position, (label, part) in enumerate(parts if depth < DEEPEST else ()):
            if position:
                yield ", "
            if kind.name == "mapping":
                yield f"{brief_repr(label, limit)}: "
            elif not kind.brackets:
                yield f"{label}="
            yield from _pieces(part, limit, depth + 1)
        yield closing
    except Exception as error:
        yield f"<{type(value).__name__} that cannot be shown: {type(error).__name__}>"


def _leaf(value: Any, limit: int) -> str:
    if is_text(value):
        return repr(clipped(value, limit))
    match kind_of(type(value)).name:
        case "table":
            return size_of(value)
        case "enum":
            return f"{type(value).__name__}.{value.name}"
        case "bytes":
            return repr(value[:limit])
        case "numpy scalar" | "moment" | "missing":
            return str(value)
    return clipped(repr(value), limit)


def parts_of(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The labelled parts of structured data, or `None` for a value that is empty or has no parts."""
    kind = kind_of(type(value))
    if kind.brackets and len(value):
        return value.items() if kind.name == "mapping" else enumerate(value)
    fields = fields_of(value) or {}
    declared = getattr(type(value), "__dataclass_fields__", {})
    return [(name, part) for name, part in fields.items() if name not in declared or declared[name].repr] or None


def is_text(value: Any) -> bool:
    return isinstance(value, str) and kind_of(type(value)) is not ENUM


def is_table(value: Any) -> bool:
    return kind_of(type(value)).name == "table"


def size_of(table: Any) -> str:
    return " by ".join(counted(size, unit) for size, unit in zip(table.shape, ("row", "column"), strict=False))

"""The few kinds of block that a summary is made of, as plain text and as static HTML."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from difflib import ndiff
from typing import Any, NamedTuple

from flownb.core.formatting import aligned
from flownb.display.changes import change_html
from flownb.display.html import div, shown
from flownb.display.previews import brief
from flownb.display.style import styled
from flownb.display.tables import table


class Title(str):
    pass


class Alert(str):
    pass


class TextTable:
    def __init__(self, header: Sequence[Any], lines: Iterable[Sequence[Any]]) -> None:
        self.rows = [[table_cell(cell) for cell in line] for line in (header, *lines)]


class Change(NamedTuple):
    """A text before and after an edit."""

    before: str
    after: str


Block = str | TextTable | Change


def table_cell(value: Any, longest: int = 300) -> str:
    """A value in one line, with a blank for `None` and for empty text."""
    return "" if value is None or (isinstance(value, str) and not value) else shown(brief(value, longest))


def as_plain_text(blocks: Iterable[Block]) -> str:
    lines: list[str] = []
    for block in blocks:
        if isinstance(block, TextTable):
            lines += [f"  {line}".rstrip() for line in aligned(block.rows)]
        elif isinstance(block, Change):
            marked = ndiff(shown(block.before).splitlines(), shown(block.after).splitlines())
            lines += [f"  {line}".rstrip() for line in marked if not line.startswith("?")]
        else:
            lines.append(shown(block))
    return "\n".join(lines)


def as_html(blocks: Iterable[Block]) -> str:
    return styled(*map(_as_html, blocks))


def _as_html(block: Block) -> str:
    if isinstance(block, TextTable):
        return table(block.rows[0], block.rows[1:])
    if isinstance(block, Change):
        return change_html(*block)
    return div({Title: "title", Alert: "alert"}.get(type(block), ""), block)

"""Text, a tree, calls and changes are all made of lines. A cell shows the start of each, and a panel all, in pages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from flownb.core.formatting import counted
from flownb.display.html import Html, div, element, escape, shown, span

MOST_LINES = 10_000
_CHARACTERS, _PAGE_LINES, _PAGE_BYTES = 4000, 50, 12_000


@dataclass(eq=False)
class Fold:
    """A heading that folds the lines under it. It is repeated on each page that they reach."""

    heading: Html


@dataclass
class Line:
    text: str
    label: str = ""
    # A CSS class. flownb's own remarks have "dim".
    kind: str = ""
    # The folds that it lies in, outermost first.
    under: tuple[Fold, ...] = ()

    def html(self) -> Html:
        label = span("key", self.label) if self.label else ""
        return div(f"leaf {self.kind}", label, element("pre", "text", self.text, dir="auto"))


@dataclass
class Pages:
    """A grid of pages, `down` by `across`, of which `html(row, column)` renders one. Only tables have columns."""

    html: Callable[[int, int], str]
    down: int = 1
    across: int = 1


def lines_html(lines: Iterable[Line], classes: str = "") -> Html:
    html = []
    opened: list[Fold] = []
    for line in lines:
        while tuple(opened) != line.under[: len(opened)]:
            opened.pop()
            html.append("</div></details>")
        for fold in line.under[len(opened) :]:
            opened.append(fold)
            html.append(f"<details open><summary>{fold.heading}</summary><div>")
        html.append(line.html())
    return div(f"lines {classes}", Html("".join(html) + "</div></details>" * len(opened)))


def truncated(lines: Iterable[Line], limit: int) -> Iterator[Line]:
    """The first `limit` characters of each line, and a remark where more are left out."""
    for line in lines:
        text = shown(line.text)  # before it is cut, which could leave half a key
        start = "\n".join(text[:limit].split("\n")[: limit // 50])
        yield replace(line, text=start)
        if more := len(text) - len(start):
            yield Line(f"{counted(more, 'more character')} left out", kind="dim", under=line.under)


def paged(lines: Iterable[Line], classes: str = "") -> Pages:
    pages: list[list[Line]] = [[]]
    size = 0
    for position, line in enumerate(islice(_split(lines), MOST_LINES + 1)):
        line.text = escape(line.text)
        room = _CHARACTERS if line.text.startswith("<img") else len(line.text)  # a picture may share its page
        if position == MOST_LINES:
            line = Line(f"Only the first {MOST_LINES:,} lines are shown.", kind="dim")
        elif pages[-1] and (len(pages[-1]) == _PAGE_LINES or size + room > _PAGE_BYTES):
            pages.append([])
            size = 0
        pages[-1].append(line)
        size += room
    return Pages(lambda down, _: lines_html(pages[down], classes), len(pages))


def _split(lines: Iterable[Line]) -> Iterator[Line]:
    for line in lines:
        if isinstance(line.text, Html):
            yield line
        else:
            text = shown(line.text)
            for start in range(0, len(text) or 1, _CHARACTERS):
                yield replace(line, text=text[start : start + _CHARACTERS])

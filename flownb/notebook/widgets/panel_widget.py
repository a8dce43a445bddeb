"""The outer widget of every panel. It adds the style and the static copy, and closes panels that are outdated."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any, Protocol

import ipywidgets
from IPython.core.getipython import get_ipython
from IPython.display import display

from flownb.display.html import NO_MATH
from flownb.display.style import CSS
from flownb.display.trail import Bundle
from flownb.notebook.widgets.controls import html, painting
from flownb.notebook.widgets.static_copy import StaticCopy
from flownb.notebook.workspace import current_workspace
from flownb.sources.records import Cell
from flownb.versions import widget_bundle

_CSS = CSS + "".join((files(__package__) / name).read_text(encoding="utf-8") for name in ("panel.css", "grid/grid.css"))
_MOST_OPEN = 12
# ipywidgets keeps a widget until it is closed, and a kernel is not told when an output is cleared.
_open: dict[PanelWidget, Cell | None] = {}


class Panel(Protocol):
    parts: list[Any]

    def static_copy(self) -> Bundle: ...

    def close(self) -> None: ...


class PanelWidget(ipywidgets.VBox):  # type: ignore[misc]
    def __init__(self, make: Callable[[Callable[[Bundle], None]], Panel]) -> None:
        """`make` is given the function with which the panel updates its static copy."""
        self._copy = StaticCopy()
        self._panel = make(self._copy.update)
        cell = current_workspace().cells.current if get_ipython() else None
        style = html("gone", f"<style>{_CSS}</style>")
        super().__init__(
            [style, self._copy.view, *self._panel.parts], _dom_classes=["fnb", "fnb-panel", *NO_MATH.split()]
        )
        for other, made_by in list(_open.items()):
            if cell and made_by and _is_earlier_run(made_by, cell):
                other.close()
        _open[self] = cell
        for other in list(_open)[:-_MOST_OPEN]:
            other.close()

    def close(self) -> None:
        """Free the panel. Its output goes on showing the static copy."""
        if self in _open:
            del _open[self]
            self._panel.close()
            parts = list(_descendants(self))
            super().close()
            for part in parts:
                part.close()

    def _ipython_display_(self) -> None:
        if self.comm is None or not hasattr(get_ipython(), "kernel"):
            display(self._panel.static_copy(), raw=True)  # type: ignore[no-untyped-call]
            return
        # A reader that cannot draw widgets falls back on the other forms, and the copy follows anyway.
        display(widget_bundle(self) | {"text/plain": "", "text/html": ""}, raw=True)  # type: ignore[no-untyped-call]
        with painting():
            self._copy.display(self._panel.static_copy())

    def __repr__(self) -> str:
        return self._panel.static_copy()["text/plain"]


def _is_earlier_run(earlier: Cell, cell: Cell) -> bool:
    identity = cell.id or cell.source
    return earlier is not cell and bool(identity) and identity == (earlier.id or earlier.source)


def _descendants(widget: Any) -> Iterator[Any]:
    """Every widget that this one is made of. A layout or a style is a widget too, and outlives its owner's `close`."""
    for part in (*getattr(widget, "children", ()), *(getattr(widget, name, 0) for name in ("layout", "style", "link"))):
        if isinstance(part, ipywidgets.Widget):
            yield from _descendants(part)
            yield part

"""What the panels are built from: boxes, buttons, a pager, and a table whose rows can be picked."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Lock, RLock, Thread
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

from flownb.versions import shows_updates_from_threads

_painting = ContextVar("painting", default=False)
# Clicks, cells, runs and timers update widgets from different threads.
_paint_lock = RLock()
_ECHO_TIMEOUT = 3  # seconds; not every front end follows links


@contextmanager
def painting() -> Iterator[None]:
    """Around updates that flownb makes to widgets: one thread at a time, and without calling `on_change` handlers."""
    with _paint_lock:
        outer = _painting.set(True)
        try:
            yield
        finally:
            _painting.reset(outer)


def on_change(widget: Any, handle: Callable[[Any], None], trait: str = "value") -> None:
    widget.observe(lambda change: None if _painting.get() else handle(change["new"]), trait)


def with_classes(widget: Any, names: str) -> Any:
    for name in names.split():
        widget.add_class(f"fnb-{name}")
    return widget


def box(names: str, *children: Any) -> Any:
    return with_classes(ipywidgets.Box(children), names)


def html(names: str = "", value: str = "") -> Any:
    return with_classes(ipywidgets.HTML(value), names)


def button(names: str, press: Callable[[], None], **traits: Any) -> Any:
    made = with_classes(ipywidgets.Button(**traits), names)
    made.on_click(lambda _: press())
    return made


def set_visible(widget: Any, visible: object) -> None:
    set_class(widget, "fnb-gone", not visible)


def set_class(widget: Any, name: str, wanted: object) -> None:
    if wanted:
        widget.add_class(name)
    else:
        widget.remove_class(name)


def set_options(widget: Any, options: Sequence[Any], index: int | None) -> None:
    """Set a selection widget's options and its choice together."""
    with widget.hold_sync():
        if tuple(options) != tuple(widget.options):
            widget.options = tuple(options)
        widget.index = index


def on_enter(text_box: Any, handle: Callable[[], None]) -> None:
    text_box.on_msg(lambda _, content, buffers: handle() if content.get("event") == "submit" else None)


class RoundTrip:
    """Delays an action until the text that the user has just typed has reached the kernel.

    A browser may report Enter or a click before that text. So a counter is sent to the browser, which echoes it
    through a link. When the echo arrives, so has the text.
    """

    def __init__(self) -> None:
        self._sent, returned, self._back = ipywidgets.IntText(), ipywidgets.IntText(), Event()
        self.view = box("gone", self._sent, returned)
        self.view.link = ipywidgets.jsdlink((self._sent, "value"), (returned, "value"))
        self._in_callback: list[Callable[[], None]] = []
        returned.observe(self._returned, "value")

    def _returned(self, change: Any) -> None:
        if change["new"] == self._sent.value:
            while self._in_callback:
                self._in_callback.pop(0)()
            self._back.set()

    def then(self, act: Callable[[], None]) -> None:
        begun = Lock()

        def act_once() -> None:
            if begun.acquire(blocking=False):
                act()

        def wait() -> None:
            self._back.wait(_ECHO_TIMEOUT)
            act_once()

        if not shows_updates_from_threads(get_ipython()):
            self._in_callback.append(act_once)
        self._back.clear()
        self._sent.value += 1
        Thread(target=wait, daemon=True).start()


class Pager:
    """Hidden while there is only one page. `page` counts from 0."""

    def __init__(self, unit: str, turned: Callable[[], None]) -> None:
        self.page, self._count, self._turned = 0, 1, turned
        self._back = button("back", lambda: self._turn(self.page - 1), icon="angle-left", tooltip=f"Earlier {unit}")
        self._next = button("next", lambda: self._turn(self.page + 1), icon="angle-right", tooltip=f"Later {unit}")
        self._number = ipywidgets.IntText(1, description=unit)
        self._of = html("dim")
        self.view = box("bar pager gone", self._number, self._of, self._back, self._next)
        on_change(self._number, lambda number: self._turn(number - 1))

    def show(self, count: int) -> None:
        self._count = max(count, 1)
        self.page = min(max(self.page, 0), self._count - 1)
        self._number.value, self._of.value = self.page + 1, f"of {self._count:,}"
        self._back.disabled, self._next.disabled = self.page == 0, self.page == self._count - 1
        set_visible(self.view, count > 1)

    def _turn(self, page: int) -> None:
        with painting():
            self.page = page
            self.show(self._count)
            self._turned()


class Picker:
    """A table whose rows can be clicked. HTML cannot report a click, so an invisible radio button covers each row."""

    def __init__(self, names: str, picked: Callable[[Any], None]) -> None:
        self._table, self._radios = html(), ipywidgets.RadioButtons()
        self.view = box(f"picker {names}", self._table, self._radios)
        on_change(self._radios, picked)

    def show(self, table: str, keys: Sequence[Any], chosen: Any) -> None:
        self._table.value = table
        set_options(self._radios, [(str(key), key) for key in keys], keys.index(chosen) if chosen in keys else None)

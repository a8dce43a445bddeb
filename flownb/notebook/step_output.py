"""Captures what a step prints and displays when a panel runs it, which would otherwise appear under some other cell."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

# Text, or the data of a display.
Output = list[str | dict[str, Any]]

_MOST_PIECES = 100_000
_kept: ContextVar[Output | None] = ContextVar("output", default=None)


@contextmanager
def capturing(output: Output, shell: Any) -> Iterator[None]:
    """Capture the output of this block and the threads that it starts. Cells that run meanwhile are not affected."""
    with ExitStack() as stack:
        stack.enter_context(redirected_to(output))
        for owner, method in ((sys.stdout, "write"), (sys.stderr, "write"), (shell.display_pub, "publish")):
            original = getattr(owner, method)
            setattr(owner, method, _diverted(original))
            stack.callback(setattr, owner, method, original)
        # Matplotlib shows all open figures after any message to the kernel, even a click, which would take a step's
        # figure half drawn. While capturing, it does so only after a cell.
        flush = _figure_flusher()
        if flush in shell.events.callbacks["post_execute"]:

            def after_cell(result: object) -> None:
                flush()

            shell.events.unregister("post_execute", flush)
            stack.callback(shell.events.register, "post_execute", flush)
            shell.events.register("post_run_cell", after_cell)
            stack.callback(shell.events.unregister, "post_run_cell", after_cell)
        stack.callback(lambda: _figure_flusher()())  # looked up again, since the block may import matplotlib
        yield


@contextmanager
def redirected_to(output: Output | None) -> Iterator[None]:
    """Inside `capturing`: send this block's output to another list or, with `None`, to the cell."""
    outer = _kept.set(output)
    try:
        yield
    finally:
        _kept.reset(outer)


def _figure_flusher() -> Callable[[], None]:
    """Matplotlib's function that displays the open figures, if its inline backend is loaded."""
    return getattr(sys.modules.get("matplotlib_inline.backend_inline"), "flush_figures", lambda: None)


def _diverted(original: Callable[..., Any]) -> Callable[..., Any]:
    def show(data: Any, *args: Any, **options: Any) -> Any:
        # An update belongs to an output that is already on the page.
        if (output := _kept.get()) is None or options.get("update"):
            return original(data, *args, **options)
        if len(output) < _MOST_PIECES:
            output.append(data)
        return len(data)

    return show

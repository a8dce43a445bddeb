"""What a step prints and draws when a panel runs it. It has no cell then, and would end up under any other."""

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
    """Only what this block and its own threads show is kept, so cells that run meanwhile keep theirs."""
    with ExitStack() as stack:
        stack.enter_context(redirected_to(output))
        for owner, method in ((sys.stdout, "write"), (sys.stderr, "write"), (shell.display_pub, "publish")):
            stack.callback(setattr, owner, method, original := getattr(owner, method))
            setattr(owner, method, _diverted(original))
        # The open figures are shown after any message to the kernel, even a click. For now, only cells do that.
        if _show_figures() in shell.events.callbacks["post_execute"]:
            shell.events.unregister("post_execute", show := _show_figures())
            stack.callback(shell.events.register, "post_execute", show)
            shell.events.register("post_run_cell", after_cell := lambda result: show())
            stack.callback(shell.events.unregister, "post_run_cell", after_cell)
        stack.callback(lambda: _show_figures()())
        yield


@contextmanager
def redirected_to(output: Output | None) -> Iterator[None]:
    """Inside `capturing`: another place for this block's output or, with `None`, the cell after all."""
    outer = _kept.set(output)
    try:
        yield
    finally:
        _kept.reset(outer)


def _show_figures() -> Callable[[], None]:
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

"""What listeners hear as a flow runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from flownb.core.context import FlowContext

EventKind = Literal[
    "run_start", "step_start", "step_end", "step_skip", "step_fallback", "step_error", "run_end", "run_error"
]


@dataclass(frozen=True, slots=True)
class Event:
    kind: EventKind
    step: str | None
    context: FlowContext
    error: BaseException | None = None


Listener = Callable[[Event], object]


def emit(kind: EventKind, step: str | None, ctx: FlowContext, error: BaseException | None = None) -> None:
    if not ctx._run.listeners:
        return
    event = Event(kind, step, ctx._snapshot(), error)
    for listener in ctx._run.listeners:
        try:
            listener(event)
        except Exception:
            import logging

            logging.getLogger("flownb").exception("A listener failed on %s; the run goes on.", kind)

"""The events that a running flow sends to its listeners."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from flownb.core.context import FlowContext, snapshot
from flownb.core.run import Run
from flownb.core.trail import Trail

EventKind = Literal[
    "run_start",
    "step_start",
    "step_end",
    "step_skip",
    "step_fallback",
    "step_error",
    "run_end",
    "run_error",
    "text",  # only in a stream
]


@dataclass(frozen=True, slots=True)
class Event:
    """Something that has happened in a run, with the run's context as it then was."""

    kind: EventKind
    step: str | None
    context: FlowContext
    error: BaseException | None = None
    # What a model has just said.
    text: str | None = None
    # How long the run took, once it has ended.
    seconds: float | None = None


Listener = Callable[[Event], object]


def emit(
    kind: EventKind,
    step: str | None,
    run: Run,
    trail: Trail,
    error: BaseException | None = None,
    seconds: float | None = None,
) -> None:
    if not run.listeners:
        return
    event = Event(kind, step, snapshot(run, trail), error, seconds=seconds)
    for listener in run.listeners:
        try:
            listener(event)
        except Exception:
            import logging

            logging.getLogger("flownb").exception("A listener failed on %s; the run goes on.", kind)

"""The state behind a context: what holds for a whole run, and what one step has used so far."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from threading import Event as Flag

    from flownb.core.calls import Call
    from flownb.core.context import FlowContext
    from flownb.core.events import Listener
    from flownb.core.places import Asked
    from flownb.core.step import Step


@dataclass(slots=True)
class Run:
    flow: str = "flow"
    input: Any = None
    config: Mapping[str, Any] = field(default_factory=dict)
    provider: Any = None
    # The provider is a NoneProvider: templates accept `None`, and effects are skipped.
    dry: bool = False
    # The globals where the flow was made, in which `tools:yaml` finds its tools and stand-ins.
    namespace: Mapping[str, Any] = field(default_factory=dict)
    # A `recording.ledger.Ledger`, which the rows of a batch share.
    ledger: Any = None
    listeners: Sequence[Listener] = ()
    pins: Mapping[str, Any] = field(default_factory=dict)
    # The context of the step that is running this flow, if another flow is.
    parent: FlowContext | None = None
    # How many earlier rows of the batch have an equal input.
    occurrence: int = 0
    # Sets this run's answers apart from those of runs with identical requests. Empty: they are shared.
    sample: str = ""
    # How many threads an `each` step may use.
    concurrency: int = 16
    # Once set, the run raises Stopped before its next step or call.
    stop: Flag | None = None
    # Hears a model's text as it arrives, with the context that asked.
    on_text: Callable[[FlowContext, str], None] | None = None
    # Carries a conversation's side of a chat step. Without it, chat steps and Goto are refused.
    conversation: Any = None
    keep_scopes: bool = False
    # The earlier results were given rather than run, so `asked` does not know what their steps asked.
    canned: bool = False
    # How often the finished steps made each request; see `places`.
    asked: dict[str, int] = field(default_factory=dict)


class Scope:
    """What one step has used, its `when`, items and fallbacks included."""

    __slots__ = ("asked", "calls", "effects", "notes", "providers", "reads", "step")

    def __init__(self, step: Step | None) -> None:
        self.step = step
        # Step names, and "input", "config", "result" and "trail".
        self.reads: set[str] = set()
        self.calls: list[Call] = []
        self.notes: list[str] = []
        self.effects: list[tuple[str, bool]] = []
        # For each model call: the step that made it (one of an inner flow, perhaps) and the provider that it named.
        self.providers: list[tuple[str | None, Any]] = []
        self.asked: dict[str, Asked] = {}


# The context of the step that is running in this thread: how an inner flow or an effect tool finds its run.
current_context: ContextVar[FlowContext | None] = ContextVar("flownb_context", default=None)

"""What a provider may know about the call in progress, beside its request.

It travels in a context variable, so that it survives an adapter that builds a request of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING

from flownb.core.context import FlowContext, scope_of
from flownb.core.system.threads import Inherited

if TYPE_CHECKING:
    from flownb.providers.adapters.routes import Route
    from flownb.templates import Template
    from flownb.tools.toolbox import Toolbox


@dataclass(slots=True)
class CallInProgress:
    """While a provider answers. An adapter gets one without listeners."""

    context: FlowContext
    tools: Toolbox | None = None
    # What a prompt step's text was made from.
    template: Template | None = None
    # Wants the reply's text piece by piece. It may raise, to stop the call.
    on_text: Callable[[str], None] | None = None
    # Hears of each rate limit, with the seconds that the service asked for, if it said.
    on_rate_limit: Callable[[float | None], None] | None = None
    # Hears of each response's headers, by their names in lower case, for those that tell what is left of a quota.
    on_headers: Callable[[Mapping[str, str]], None] | None = None
    # The call's latency counts from here. A provider that first has to load something sets it again.
    started: float = field(default_factory=perf_counter)

    def note(self, text: str) -> None:
        """Add to the step's note in the trail."""
        scope_of(self.context).log.notes.append(text)


current_call: Inherited[CallInProgress | Route | None] = Inherited("flownb_call", None)


def call_in_progress() -> CallInProgress | None:
    call = current_call.get()
    return call if call is None or isinstance(call, CallInProgress) else call.call


def note_unsent(params: Collection[str], model: str) -> None:
    """Say in the trail which parameters the model cannot be given."""
    if params and (call := call_in_progress()):
        call.note(f"{model} does not take these params, so they were not sent: {', '.join(sorted(params))}")

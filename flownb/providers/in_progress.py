"""What a provider may know about the call in progress, beside its request.

This is kept in a context variable and not in the request, because an adapter may build a new request.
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
    """Available while a provider answers. For an adapter, the callbacks are all `None`."""

    context: FlowContext
    tools: Toolbox | None = None
    # What a prompt step's text was made from.
    template: Template | None = None
    # Call this with each piece of the reply's text. It may raise, to stop the call.
    on_text: Callable[[str], None] | None = None
    # Call this at each rate limit, with the seconds that the service asked to wait, or `None`.
    on_rate_limit: Callable[[float | None], None] | None = None
    # Call this with each response's headers, named in lower case. Some tell what is left of a quota.
    on_headers: Callable[[Mapping[str, str]], None] | None = None
    # The call's latency counts from here. A provider that first has to load something sets it again.
    started: float = field(default_factory=perf_counter)

    def note(self, text: str) -> None:
        """Add to the step's note in the trail."""
        scope_of(self.context).log.notes.append(text)


current_call: Inherited[CallInProgress | Route | None] = Inherited("flownb_call", None)


def call_in_progress() -> CallInProgress | None:
    call = current_call.get()
    if call is None or isinstance(call, CallInProgress):
        return call
    return call.call  # a Route


def note_unsent(params: Collection[str], model: str) -> None:
    """Say in the trail which parameters the model cannot be given."""
    if params and (call := call_in_progress()):
        call.note(f"{model} does not take these params, so they were not sent: {', '.join(sorted(params))}")

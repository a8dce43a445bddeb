"""What a provider may know about the call in progress, beside its request.

It travels in a context variable, so that it survives an adapter that builds a request of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flownb.core.calls import Reply, Request
    from flownb.core.context import FlowContext
    from flownb.providers.provider import Provider
    from flownb.templates import Template
    from flownb.tools.toolbox import Toolbox


@dataclass(slots=True)
class Exchange:
    # Takes a request to the innermost provider, by way of the recording and the budget.
    send: Callable[[Provider, Request], Reply]
    ctx: FlowContext
    tools: Toolbox
    # What a prompt step's text was made from.
    template: Template | None = None
    # Wants the reply's text piece by piece. It may raise `Stopped`.
    on_text: Callable[[str], None] | None = None
    # Hears of each rate limit, with the seconds that the service asked for, if it said.
    on_rate_limit: Callable[[float | None], None] | None = None


current_exchange: ContextVar[Exchange | None] = ContextVar("flownb_exchange", default=None)

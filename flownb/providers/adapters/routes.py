"""The way back from an adapter to the call that it serves, so that whatever it asks of any provider is a call too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flownb.core.calls import Reply, Request
from flownb.providers.in_progress import CallInProgress, current_call

if TYPE_CHECKING:
    from flownb.providers.provider import Provider

# No context follows a request through a queue to an adapter's own worker. Each call has its own `params` object,
# which `replace` keeps, so the open routes are listed by its id.
open_routes: dict[int, Route] = {}


@dataclass(eq=False)
class Route:
    """Current while adapters have a request. What they ask goes to `send`."""

    send: Callable[[Provider, Request], Reply]
    call: CallInProgress

    def follow(self, complete: Callable[[Request], Reply], request: Request) -> Reply:
        outer = current_call.set(self)
        try:
            return complete(request)
        finally:
            current_call.reset(outer)


def route_of(request: Request) -> Route | None:
    route = open_routes.get(id(request.params)) or current_call.get()
    return route if isinstance(route, Route) else None

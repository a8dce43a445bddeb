"""Sends an adapter's requests through the stages of the call that it is serving.

An adapter calls `complete` on other providers directly, which would bypass the recording and the budget. So every
`complete` is wrapped to look for a route first, and if there is one, to hand the request to the route's `send`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flownb.core.calls import Reply, Request
from flownb.providers.in_progress import CallInProgress, current_call

if TYPE_CHECKING:
    from flownb.providers.provider import Provider

# By the id of the request's `params`, which is unique to a call and survives `replace`. A context variable is not
# enough, since an adapter may pass the request through a queue to a thread of its own.
open_routes: dict[int, Route] = {}


@dataclass(eq=False)
class Route:
    """Active while adapters handle a request. The requests that they make go to `send`."""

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

"""The first stage: a provider's adapters see the request, and each request that they forward becomes a call."""

from __future__ import annotations

from dataclasses import replace

from flownb.calls.open_call import Next, OpenCall
from flownb.core.calls import Call, Reply, Request
from flownb.core.context import context_of
from flownb.core.errors import NotRecorded, ProviderError
from flownb.providers.adapters.attempts import NotOnRecord, current_attempt
from flownb.providers.adapters.routes import Route, open_routes
from flownb.providers.in_progress import CallInProgress
from flownb.providers.provider import Provider

_MAX_MISSES = 10  # stops an adapter that retries for ever in the mode `replay`


class _MayHaveFailed(NotRecorded, ProviderError):
    """Failures are not recorded. So a missing answer must look like a failure, for an adapter to try its backup."""


def through_adapters(call: OpenCall, next: Next) -> Reply:
    if not call.provider.is_adapter:
        return next(_addressed(call, call.provider, call.request))

    misses: list[NotRecorded] = []
    outer_attempt = current_attempt.get()  # set if this flow runs inside another provider

    def forward(provider: Provider, request: Request) -> Reply:
        # A copy, so that the provider's request is not taken for the adapter's and routed again.
        messages, params = [dict(message) for message in request.messages], dict(request.params)
        request = replace(request, messages=messages, params=params, step=request.step or call.request.step)
        attempt = current_attempt.get()
        if attempt is outer_attempt or (attempt and attempt.answered):
            attempt = None
        try:
            reply = next(_addressed(call._replace(attempt=attempt), provider, request))
        except NotRecorded as error:
            misses.append(error)
            if len(misses) > _MAX_MISSES:
                raise
            raise _MayHaveFailed(str(error)) from None
        if attempt is not None:
            attempt.answered = True
        return reply

    route = Route(forward, CallInProgress(context_of(call.scope), call.tools, call.template))
    params = call.request.params
    open_routes[id(params)] = route
    try:
        return route.follow(call.provider.complete, call.request)
    except _MayHaveFailed as error:
        raise NotRecorded(str(error)) from None
    finally:
        del open_routes[id(params)]


def _addressed(call: OpenCall, provider: Provider, request: Request) -> OpenCall:
    """A new call, as the innermost provider gets it. Its key is made from this provider and this request."""
    if call.substitute is not None:
        provider, request = call.substitute(provider, request)
    if defaults := provider.default_params:
        request = replace(request, params={**defaults, **request.params})
    scope = call.scope
    return call._replace(
        provider=provider,
        request=request,
        outcome=Call(request, Reply(), provider.trail_name),
        turn=len(scope.log.calls) if scope.item is None else scope.item.turns,
        is_inner=scope.run.parent is not None,
    )


def stop_if_lookup_only(call: OpenCall, next: Next) -> Reply:
    """The stage after the look-up. An adapter with backups looks for a recorded answer of each before it sends any."""
    if call.attempt is not None and call.attempt.recorded_only:
        raise NotOnRecord
    return next(call)

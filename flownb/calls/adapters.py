"""The first stage: a provider's adapters see the request, and each request that they send on is a call."""

from __future__ import annotations

from dataclasses import replace

from flownb.calls.open_call import Next, OpenCall
from flownb.core.calls import Reply, Request
from flownb.core.context import context_of
from flownb.core.errors import NotRecorded, ProviderError
from flownb.providers.adapters.attempts import current_attempt
from flownb.providers.adapters.routes import Route, open_routes
from flownb.providers.in_progress import CallInProgress
from flownb.providers.provider import Provider

_MOST_MISSES = 10  # an adapter that tries until it has an answer must come to an end


class _MayHaveFailed(NotRecorded, ProviderError):
    """No failure is recorded, so an adapter must be able to take a missing answer for one, and turn to its backup."""


def through_adapters(call: OpenCall, next: Next) -> Reply:
    if not call.answerer.is_adapter:
        return next(_addressed(call, call.answerer, call.request))

    misses: list[NotRecorded] = []
    outer_attempt = current_attempt.get()  # that of a provider which is running this flow

    def send_on(provider: Provider, request: Request) -> Reply:
        # A copy, so that the provider's request is not taken for the adapter's and routed again.
        messages, params = [dict(message) for message in request.messages], dict(request.params)
        request = replace(request, messages=messages, params=params, step=request.step or call.request.step)
        attempt = current_attempt.get()
        if attempt is outer_attempt or (attempt and attempt.answered):
            attempt = None
        try:
            reply = next(_addressed(replace(call, attempt=attempt), provider, request))
        except NotRecorded as error:
            misses.append(error)
            if len(misses) > _MOST_MISSES:
                raise
            raise _MayHaveFailed(str(error)) from None
        if attempt is not None:
            attempt.answered = True
        return reply

    route = Route(send_on, CallInProgress(context_of(call.scope), call.tools, call.template))
    params = call.request.params
    open_routes[id(params)] = route
    try:
        return route.follow(call.answerer.complete, call.request)
    except _MayHaveFailed as error:
        raise NotRecorded(str(error)) from None
    finally:
        del open_routes[id(params)]


def _addressed(call: OpenCall, provider: Provider, request: Request) -> OpenCall:
    """The call as the innermost provider gets it, which is how it is keyed."""
    if call.substitute is not None:
        provider, request = call.substitute(provider, request)
    if defaults := provider.default_params:
        params = {**defaults, **request.params}  # `replace` would cost a replayed step a twentieth of its time
        request = Request(
            request.messages, tools=request.tools, output_schema=request.output_schema, params=params, step=request.step
        )
    call.answerer, call.provider, call.request = provider, provider.trail_name, request
    return call

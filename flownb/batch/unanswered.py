"""Marks a request that the recording cannot answer, in place of sending it. Estimates and deferred batches do this."""

from __future__ import annotations

from collections.abc import Iterable

from flownb.calls.open_call import Next, OpenCall
from flownb.core.calls import Call, Reply
from flownb.core.errors import Unanswered
from flownb.providers.provider import Provider

_UNANSWERED = "The recording has no answer to this request yet."


class Unsent:
    """Replaces the stage `send`. It marks the call as unanswered on the trail, and ends the step."""

    def __init__(self) -> None:
        # The providers that would have been asked, by name.
        self.providers: dict[str, Provider] = {}

    def __call__(self, call: OpenCall, next: Next) -> Reply:
        call.outcome.error, call.outcome.key = _UNANSWERED, call.key
        self.providers[call.provider_name] = call.provider
        raise Unanswered(_UNANSWERED)


def unanswered(calls: Iterable[Call]) -> list[Call]:
    return [call for call in calls if call.error == _UNANSWERED]

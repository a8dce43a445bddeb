"""Requests of a step's own client, which only the worker can send, because the client is there.

The request passes the driver's stages as usual. Where the driver would send it, a Relay tells the worker to (MaySend)
and waits for the outcome (SendResult). The driver then prices and records the reply.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from flownb.calls.open_call import OpenCall
from flownb.calls.sending import ask_provider
from flownb.core.calls import Reply
from flownb.core.errors import ProviderError
from flownb.providers.in_progress import call_in_progress

_CHECK_EVERY = 1.0  # seconds


class MaySend(NamedTuple):
    """From the driver, in place of an answer: the worker may send the request now."""

    ticket: int


class SendResult(NamedTuple):
    """From the worker: the reply or the error, and what the driver's pace needs to know."""

    ticket: int
    outcome: Reply | Exception
    headers: list[dict[str, str]]
    rate_limits: list[float | None]


def send_here(call: OpenCall, ticket: int) -> SendResult:
    headers: list[dict[str, str]] = []
    rate_limits: list[float | None] = []
    call = call._replace(on_headers=lambda given: headers.append(dict(given)), on_rate_limit=rate_limits.append)
    try:
        return SendResult(ticket, ask_provider(call), headers, rate_limits)
    except Exception as error:
        return SendResult(ticket, error, headers, rate_limits)


class Relay:
    """The driver's side of one such call. `number` is that of the worker's latest message, which awaits an answer."""

    def __init__(self, number: int, tell: Callable[[int, MaySend], None], is_alive: Callable[[], bool]) -> None:
        self.number = number
        self.is_lost = False
        self.received: SimpleQueue[tuple[int, SendResult]] = SimpleQueue()
        self._tell, self._is_alive = tell, is_alive

    def fetch(self) -> Reply:
        self._tell(self.number, MaySend(id(self)))
        self.number, sent = self._wait()
        progress = call_in_progress()
        assert progress is not None
        if progress.on_headers is not None:
            for headers in sent.headers:
                progress.on_headers(headers)
        if progress.on_rate_limit is not None:
            for seconds in sent.rate_limits:
                progress.on_rate_limit(seconds)
        if isinstance(sent.outcome, Exception):
            raise sent.outcome
        return sent.outcome

    def _wait(self) -> tuple[int, SendResult]:
        while True:
            with suppress(Empty):
                return self.received.get(timeout=_CHECK_EVERY)
            if not self._is_alive():
                self.is_lost = True
                raise ProviderError("The Dask worker was lost while it sent the request.")

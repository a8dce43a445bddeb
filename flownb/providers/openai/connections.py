"""An HTTP client whose cost for a request does not grow with the number of requests in flight.

httpx2's pool checks every connection, under one lock, when a request starts and again when it ends. In a wide batch
that takes a tenth of a call's CPU time. So each request borrows a client of its own, whose pool has one connection.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import httpx2
import openai

# The SDK keeps 100 idle connections, so a server with more streams would pay for a new handshake again and again.
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=1000)


class LendingClient(openai.DefaultHttpxClient):
    def __init__(self, event_hooks: dict[str, Any]) -> None:
        certificates = httpx2.create_ssl_context()  # slow to load, so all clients share them
        super().__init__(verify=certificates, event_hooks=event_hooks, limits=_LIMITS)
        self._new_client = partial(
            openai.DefaultHttpxClient, verify=certificates, event_hooks=event_hooks, cookies=self.cookies.jar
        )
        self._idle: list[httpx2.Client] = []

    def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        if stream:  # it keeps its connection after this method returns, so it uses the shared pool
            return super().send(request, stream=True, **options)
        try:
            client = self._idle.pop()  # the one used last, whose connection is the likeliest to be open
        except IndexError:
            client = self._new_client()
        try:
            return client.send(request, **options)
        finally:
            self._idle.append(client)

    def close(self) -> None:
        super().close()
        while self._idle:
            self._idle.pop().close()

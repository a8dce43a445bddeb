"""Retries a stream that reports an overload after status 200. The SDKs retry only on a failing status."""

from __future__ import annotations

from collections.abc import Callable
from time import sleep

from flownb.core.calls import Reply
from flownb.core.errors import Unavailable

Listener = Callable[[str], None]

_PAUSES = (0.5, 1.0)  # as in the SDKs


class FailedInStream(Unavailable):
    """The service reported a temporary failure after its reply had begun."""


def with_retries(send: Callable[[Listener | None], Reply], on_text: Listener | None) -> Reply:
    """Text that a listener has been given cannot be taken back, so there is no retry after that."""
    text_was_sent = False

    def listen(text: str) -> None:
        nonlocal text_was_sent
        text_was_sent = True
        assert on_text is not None
        on_text(text)

    for pause in _PAUSES:
        try:
            return send(listen if on_text else None)
        except FailedInStream:
            if text_was_sent:
                raise
        sleep(pause)
    return send(on_text)

"""An SDK retries a status such as 529, but not the same failure inside a stream that began with status 200."""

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
    has_spoken = False

    def listen(text: str) -> None:
        nonlocal has_spoken
        has_spoken = True
        assert on_text is not None
        on_text(text)

    for pause in _PAUSES:
        try:
            return send(on_text and listen)
        except FailedInStream:
            if has_spoken:
                raise
        sleep(pause)
    return send(on_text)

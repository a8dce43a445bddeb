"""One deadline for an answer that is not streamed.

The HTTP client's timeout starts again with each byte, so a server that drips spaces could hold a call for ever.
"""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic

import httpx2

JSON_LINES = "application/x-ndjson"  # how Ollama streams
_SENT = "flownb_sent"


def note_sending(request: httpx2.Request) -> None:
    request.extensions[_SENT] = monotonic()


def is_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").startswith(("text/event-stream", JSON_LINES))


def limit_reading(response: httpx2.Response) -> None:
    extensions = response.request.extensions
    seconds = extensions.get("timeout", {}).get("read")
    if seconds is not None and not is_stream(response):
        assert isinstance(response.stream, httpx2.SyncByteStream)
        response.stream = _StreamWithDeadline(response.stream, extensions[_SENT] + seconds)


class _StreamWithDeadline(httpx2.SyncByteStream):
    def __init__(self, stream: httpx2.SyncByteStream, deadline: float) -> None:
        self._stream, self._deadline = stream, deadline

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._stream:
            yield piece
            if monotonic() > self._deadline:
                raise httpx2.ReadTimeout("The answer was not finished in time.")

    def close(self) -> None:
        self._stream.close()

"""Sends a caught request with the client's own `send`, and passes a stream on as it arrives."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from contextvars import copy_context
from functools import cache
from queue import SimpleQueue
from threading import Thread
from typing import Any

from flownb.clients.exchange import Exchange
from flownb.core.errors import ProviderError
from flownb.core.system.awaiting import blocking

_AFTER_EVENT = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")


class Download:
    """For a synchronous client. A stream is downloaded on a thread."""

    def __init__(self, exchange: Exchange, send: Callable[[], Any]) -> None:
        self._exchange, self._send = exchange, send
        self._arrived: SimpleQueue[bytes | None] = SimpleQueue()
        self._cancelled = False

    def start(self) -> None:
        Thread(target=copy_context().run, args=(self.run,), daemon=True).start()

    def run(self) -> None:
        exchange, failure = self._exchange, None
        try:
            with closing(self._send()) as response:
                exchange.begin(response)
                for chunk in response.iter_bytes():
                    if self._cancelled:
                        break
                    exchange.chunks.append(chunk)
                    if exchange.streaming:
                        self._arrived.put(chunk)
        except BaseException as error:
            failure = error
        exchange.end(failure)
        if exchange.streaming:
            self._arrived.put(None)

    def __iter__(self) -> Iterator[bytes]:
        for chunk in iter(self._arrived.get, None):
            yield from _events(self._exchange, chunk)
        self._exchange.exhausted = True
        blocking(self._exchange.finish)()
        _raise_any_error(self._exchange)

    def close(self) -> None:
        self._cancelled = True
        self._exchange.close()


class AsyncDownload:
    """For an async client, whose connections belong to the loop that it runs on."""

    def __init__(self, exchange: Exchange, send: Callable[[], Any]) -> None:
        self._exchange, self._send = exchange, send
        self._arrived: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._loop.call_soon_threadsafe(self._create_task)

    def _create_task(self) -> None:
        if not self._exchange.closed:
            self._task = self._loop.create_task(self._run())
            self._task.add_done_callback(self._end)

    async def _run(self) -> None:
        exchange = self._exchange
        async with aclosing(await self._send()) as response:
            exchange.begin(response)
            async for chunk in response.aiter_bytes():
                exchange.chunks.append(chunk)
                if exchange.streaming:
                    self._arrived.put_nowait(chunk)

    def _end(self, task: asyncio.Task[None]) -> None:
        self._exchange.end(None if task.cancelled() else task.exception())
        if self._exchange.streaming:
            self._arrived.put_nowait(None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._arrived.get()) is not None:
            for event in _events(self._exchange, chunk):
                yield event
        self._exchange.exhausted = True
        self._exchange.close()
        await asyncio.wrap_future(self._exchange.done)
        _raise_any_error(self._exchange)

    async def aclose(self) -> None:
        self._exchange.close()
        if self._task is not None:
            self._task.cancel()


def _events(exchange: Exchange, chunk: bytes) -> Iterator[bytes]:
    """One event at a time, so that how far the client has read does not depend on the size of packets."""
    exchange.raise_signal()
    for event in filter(None, _AFTER_EVENT.split(chunk)):
        exchange.delivered.append(event)
        yield event


def _raise_any_error(exchange: Exchange) -> None:
    """A ProviderError is not raised: the client has the body, and finds the fault there itself."""
    exchange.raise_signal()
    if exchange.error is not None:
        raise exchange.error
    if exchange.failure is not None and not isinstance(exchange.failure, ProviderError):
        raise exchange.failure


def as_stream(http: Any, download: Download | AsyncDownload) -> Any:
    """The download as a response's stream, which must subclass a base class of httpx or of httpx2."""
    base = http.SyncByteStream if isinstance(download, Download) else http.AsyncByteStream
    return _stream_class(base)(download)


@cache
def _stream_class(base: Any) -> Any:
    class Stream(base):  # type: ignore[misc]
        def __init__(self, download: Any) -> None:
            self._download = download

        def __iter__(self) -> Any:
            return iter(self._download)

        def __aiter__(self) -> Any:
            return aiter(self._download)

        def close(self) -> None:
            self._download.close()

        async def aclose(self) -> None:
            await self._download.aclose()

    return Stream

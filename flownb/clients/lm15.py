"""lm15, the HTTP client that DSPy brings. It writes to sockets itself, so its requests are converted to httpx2's."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import wraps
from typing import Any

import httpx2

from flownb.clients.apis import api_at
from flownb.clients.catching import catch, catch_async
from flownb.core.running.user_code import current_code


def follow(transports: Any) -> None:
    stream, stream_async = transports.StdlibTransport.stream, transports.StdlibAsyncTransport.stream

    @wraps(stream)
    def patched(transport: Any, request: Any) -> Any:
        if not _is_followed(request):
            return stream(transport, request)

        def send(_: object, converted: httpx2.Request, **options: Any) -> httpx2.Response:
            return _to_httpx_response(stream(transport, request), converted)

        response = catch(httpx2, send, transport, _to_httpx_request(request), {"stream": True})
        return transports.TransportResponse(
            **_status_and_headers(response),
            chunks=response.iter_bytes(),
            release=lambda body_consumed: response.close(),
        )

    @asynccontextmanager
    async def caught(transport: Any, request: Any) -> AsyncIterator[Any]:
        async def send(_: object, converted: httpx2.Request, **options: Any) -> httpx2.Response:
            return _to_httpx_response(await stream_async(transport, request), converted)

        response = await catch_async(httpx2, send, transport, _to_httpx_request(request), {"stream": True})
        async with transports.AsyncTransportResponse(
            **_status_and_headers(response),
            chunks=response.aiter_bytes(),
            release=lambda body_consumed: response.aclose(),
        ) as given:
            yield given

    @wraps(stream_async)
    def patched_async(transport: Any, request: Any) -> Any:
        return caught(transport, request) if _is_followed(request) else stream_async(transport, request)

    transports.StdlibTransport.stream, transports.StdlibAsyncTransport.stream = patched, patched_async


def _is_followed(request: Any) -> bool:
    return current_code.get() is not None and api_at(request.method, request.url) is not None


def _to_httpx_request(request: Any) -> httpx2.Request:
    return httpx2.Request(request.method, request.url, headers=request.headers, content=request.body)


def _to_httpx_response(response: Any, request: httpx2.Request) -> httpx2.Response:
    # lm15 has decoded the body already.
    headers = [(name, value) for name, value in response.headers if name.lower() != "content-encoding"]
    return httpx2.Response(response.status, headers=headers, stream=_Body(response), request=request)


def _status_and_headers(response: httpx2.Response) -> dict[str, Any]:
    return {
        "status": response.status_code,
        "reason": response.reason_phrase,
        "headers": response.headers.multi_items(),
        "http_version": response.http_version,
    }


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, response: Any) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        yield from self._response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response:
            yield chunk

    def close(self) -> None:
        self._response.close()

    async def aclose(self) -> None:
        await self._response.aclose()

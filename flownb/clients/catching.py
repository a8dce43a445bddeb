"""Replaces an HTTP client's `send` while a step runs.

A request to a known model API goes through flownb's stages, and the client gets a response built from the live or the
recorded body. Other requests are sent unchanged. `http` is the client's module: httpx or httpx2.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from threading import Thread
from typing import Any

from flownb.clients.apis import Api, api_at
from flownb.clients.downloads import AsyncDownload, Download, as_stream
from flownb.clients.exchange import Exchange
from flownb.clients.provider import call_for
from flownb.clients.unfollowed import check_httpx
from flownb.core.errors import ProviderError
from flownb.core.running.user_code import current_code
from flownb.core.scope import current_scope
from flownb.core.system.awaiting import blocking, start_thread
from flownb.core.system.secrets import remember_keys_in

# These headers describe the encoded body, but the client gets it decoded.
_ENCODING_HEADERS = (b"content-encoding", b"content-length", b"transfer-encoding")


def catch(http: Any, send: Callable[..., Any], client: Any, request: Any, options: dict[str, Any]) -> Any:
    api = api_at(request.method, str(request.url))
    exchange = None if api is None else _exchange_for(http, api, request, request.read(), options)
    if exchange is None:
        check_httpx(request)
        return send(client, request, **options)
    download = Download(exchange, partial(send, client, request, **{**options, "stream": True}))
    try:
        _run(exchange, download)
    except BaseException:
        download.close()
        raise
    response = _response(http, exchange, request, download)
    if not options.get("stream"):
        response.read()
    return response


@blocking
def _run(exchange: Exchange, download: Download) -> None:
    if exchange.wants_stream:
        Thread(target=copy_context().run, args=(exchange.run, download.start), daemon=True).start()
        exchange.response_ready.result()
    else:
        exchange.run(download.run)


async def catch_async(http: Any, send: Callable[..., Any], client: Any, request: Any, options: dict[str, Any]) -> Any:
    api = api_at(request.method, str(request.url))
    exchange = None if api is None else _exchange_for(http, api, request, await request.aread(), options)
    if exchange is None:
        check_httpx(request)
        return await send(client, request, **options)
    download = AsyncDownload(exchange, partial(send, client, request, **{**options, "stream": True}))
    start_thread(partial(exchange.run, download.start), exchange.response_ready)
    try:
        await asyncio.wrap_future(exchange.response_ready)
    except BaseException:
        await download.aclose()
        raise
    response = _response(http, exchange, request, download)
    if not options.get("stream"):
        await response.aread()
    return response


def _exchange_for(http: Any, api: Api, request: Any, content: bytes, options: dict[str, Any]) -> Exchange | None:
    code, scope = current_code.get(), current_scope.get()
    if code is None or scope is None:
        return None
    if "content-encoding" in request.headers:  # only a Response can decode
        content = http.Response(200, headers=request.headers, content=content).content
    found = call_for(api, str(request.url), content)
    if found is None:
        return None
    provider, model_request, asks_for_stream = found
    # An idempotency key is not a secret. Each request has a new one, so remembering them would slow all redaction.
    headers = {name: value for name, value in request.headers.items() if "idempotency" not in name}
    remember_keys_in({"extra_headers": headers})
    exchange = Exchange(code, scope, api, provider, model_request)
    exchange.wants_stream = asks_for_stream and bool(options.get("stream"))
    return exchange


def _response(http: Any, exchange: Exchange, request: Any, download: Download | AsyncDownload) -> Any:
    live = exchange.response  # None if the call was replayed
    raw = None if exchange.reply is None else exchange.reply.raw
    if exchange.streaming:
        stream = as_stream(http, download)
    else:
        exchange.raise_signal()
        if exchange.error is not None and raw is None:
            raise exchange.error
        if exchange.failure is not None and (live is None or not isinstance(exchange.failure, ProviderError)):
            raise exchange.failure
        stream = http.ByteStream(b"".join(exchange.chunks) if raw is None else raw.body.encode())
    if live is None:
        assert raw is not None
        response = http.Response(200, headers={"content-type": raw.content_type}, stream=stream, request=request)
    else:
        headers = [(name, value) for name, value in live.headers.raw if name.lower() not in _ENCODING_HEADERS]
        response = http.Response(live.status_code, headers=headers, stream=stream, request=live.request)
        response.extensions, response.history = live.extensions, live.history
        response.next_request = live.next_request
    response.elapsed = timedelta(seconds=exchange.outcome.seconds)
    return response

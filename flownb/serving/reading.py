"""Checks a request's content type, size and fields. This is a route class, so it also applies in a user's app."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Message

from flownb.chat.limits import MAX_BODY
from flownb.serving.responses import problem


class CheckedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def checked(request: Request) -> Response:
            # A page may post a form or plain text to any origin without asking first, but not JSON.
            kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            if request.method == "POST" and kind != "application/json":
                return problem(415, "The body must be JSON. Send the header `Content-Type: application/json`.")
            try:
                if (body := await _body_within_limit(request)) is None:
                    return problem(413, f"The body is over the limit of {MAX_BODY:,} bytes. Send less.")
                return await handle(_with_body(request, body))
            except ClientDisconnect:
                return problem(400, "The connection closed before the body was whole.")
            except RequestValidationError as error:
                return _invalid(error)

        return checked


async def _body_within_limit(request: Request) -> bytes | None:
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        return None
    body = bytearray()
    async for piece in request.stream():  # a chunked body does not announce its length
        body += piece
        if len(body) > MAX_BODY:
            return None
    return bytes(body)


def _with_body(request: Request, body: bytes) -> Request:
    """A copy of a request whose body has been read, from which FastAPI can read it again."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return Request(request.scope, receive)


def _invalid(error: RequestValidationError) -> Response:
    found = error.errors()
    if found[0]["type"] == "json_invalid":
        return problem(400, f"The body is not valid JSON: {found[0]['ctx']['error']}, character {found[0]['loc'][1]}.")
    if any(issue["loc"][-1] in ("sessionId", "session_id") for issue in found):
        return problem(422, "The sessionId goes in the header Chat-Session-Id or CHAT_SESSION_ID, not in the body.")
    listed = (f"{'.'.join(map(str, issue['loc'][1:]))[:80] or 'the body'}: {issue['msg']}" for issue in found[:10])
    return problem(422, f"The request does not fit. {'; '.join(listed)}. Its fields are described at /docs.")

"""Who may use `flownb serve`."""

from __future__ import annotations

import ipaddress
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from flownb.serving.responses import problem

# A probe or a browser's address bar sends no token, and these say nothing of any flow or session.
_OPEN = ("/health", "/docs", "/openapi.json")


class AccessGuard:
    """With a token, a request must bear it. Without one, it must come from this machine, and not from a web page."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._stranger(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _stranger(self, path: str, headers: Headers) -> Response | None:
        if self._token is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            right = compare_digest(given.strip().encode("latin-1"), self._token.encode())
            if path in _OPEN or (right and scheme.lower() == "bearer"):
                return None
            detail = "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`."
            return problem(401, detail, {"WWW-Authenticate": "Bearer"})
        # A page can point a name of its own at 127.0.0.1, and is then of the same origin. The Host gives that away.
        host = headers.get("host", "")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(name):
            return problem(403, "This server answers only as localhost. To use another name, set FLOWNB_TOKEN.")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return problem(403, "A web page on another origin may not use this server. Call it from your back end.")
        return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"

"""The app of `flownb serve`: the routes, behind a check of who may use them."""

import ipaddress
from hmac import compare_digest

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from flownb.chat.service import FlowService
from flownb.run_log import RunLog
from flownb.serving.responses import problem
from flownb.serving.routes import routes_of

# A probe or a browser's address bar sends no token, and these say nothing of any flow or session.
_PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")


def create_app(service: FlowService, token: str | None, log: RunLog | None = None) -> FastAPI:
    app = FastAPI(title="flownb", summary="Conversations and runs of this server's flows.", version="1", redoc_url=None)
    app.add_middleware(AccessGuard, token=token)
    # Only so that the docs page offers to send the token; the guard is what checks it.
    app.include_router(routes_of(service, log), dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [])

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers while the process is up. It does not ask the store or a model."""
        return {"status": "ok"}

    return app


class AccessGuard:
    """With a token, a request must bear it. Without one, it must come from this machine, and not from a web page."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if self._token is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_valid = compare_digest(given.strip().encode("latin-1"), self._token.encode())
            if path in _PUBLIC_PATHS or (is_valid and scheme.lower() == "bearer"):
                return None
            detail = "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`."
            return problem(401, detail, {"WWW-Authenticate": "Bearer"})
        # DNS rebinding: a web page can point its own domain at 127.0.0.1. The Host header then names that domain.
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

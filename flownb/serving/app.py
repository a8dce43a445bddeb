"""The app of `flownb serve`: the routes, behind a guard."""

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from flownb.chat.service import FlowService
from flownb.serving.guard import AccessGuard
from flownb.serving.routes import routes_of


def create_app(service: FlowService, token: str | None) -> FastAPI:
    app = FastAPI(title="flownb", summary="Conversations and runs of this server's flows.", version="1", redoc_url=None)
    app.add_middleware(AccessGuard, token=token)
    # Only so that the docs page offers to send the token; the guard is what checks it.
    app.include_router(routes_of(service), dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [])

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers while the process is up. It does not ask the store or a model."""
        return {"status": "ok"}

    return app

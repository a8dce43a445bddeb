"""The routes: a turn, a run, and a session to read or delete."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Header, Response

from flownb.chat import maintenance
from flownb.chat.service import FlowService
from flownb.chat.stores.store import StoreLike
from flownb.core.errors import UsageError
from flownb.core.running.watching import Watch, unwatched
from flownb.core.system.awaiting import on_this_loop
from flownb.flow import Flow
from flownb.plan import ProviderLike, RecordingLike
from flownb.run_log import RunLog
from flownb.serving.bodies import ChatReply, ChatRequest, Problem, RunReply, RunRequest, SessionReply
from flownb.serving.logged import LoggedRequest
from flownb.serving.reading import CheckedRoute
from flownb.serving.responses import json_response, reported
from flownb.serving.streams import EVENT_STREAM, Outcome, streamed
from flownb.values.text import as_data, text_or_type

# Turns spend their time waiting for a model. Those over this number queue.
THREADS = 256

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "The request was refused."},
    "5XX": {"model": Problem, "description": "A step, the provider or the store failed. Send it again."},
}
SessionId = Annotated[str | None, Header(alias="CHAT_SESSION_ID", description="Leave it out to start a session.")]
Hyphenated = Annotated[
    str | None, Header(alias="Chat-Session-Id", description="The same, for proxies that drop underscores.")
]
Accept = Annotated[str, Header(description="With text/event-stream, the reply comes as server-sent events.")]
KeyHeader = Annotated[
    str | None, Header(alias="Idempotency-Key", description="Such as a UUID. A retry with it gets the first reply.")
]


def router(
    flows: Iterable[Flow] | Flow,
    *,
    store: StoreLike = None,
    provider: ProviderLike = None,
    recording: RecordingLike = None,
    runs: str | os.PathLike[str] | None = None,
) -> APIRouter:
    """The routes of `flownb serve`, for `app.include_router`. `runs` is as `--runs`; the rest as in FlowEngine.

    Who may call them is for the app to check. `async` steps run on its loop, and the store closes when it shuts down.
    """
    log = None if runs is None else RunLog(runs)
    return routes_of(FlowService(flows, store, provider, recording), log, shares_loop=True)


def routes_of(service: FlowService, log: RunLog | None = None, *, shares_loop: bool = False) -> APIRouter:
    """With `shares_loop`, `async` steps run on the app's loop. Otherwise they use flownb's, and cannot block it."""

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        yield
        service.store.close()

    routes = APIRouter(route_class=CheckedRoute, responses=_PROBLEMS, lifespan=lifespan)
    threads = CapacityLimiter(THREADS)

    async def respond(
        work: Callable[[Watch], Any], accept: str = "", headers: dict[str, str] | None = None, *, chat: bool = False
    ) -> Response:
        """The work may add to `headers` until its first event."""

        def outcome(watch: Watch) -> Awaitable[Outcome]:
            attempt = partial(_outcome_of, work, watch)
            return to_thread.run_sync(on_this_loop(attempt) if shares_loop else attempt, limiter=threads)

        if EVENT_STREAM in accept.lower():
            return await streamed(outcome, headers, chat=chat)
        data, status = await outcome(unwatched)
        return Response(status_code=204) if data is None else json_response(data, status, headers)

    @routes.post("/ai/chat", response_model=ChatReply)
    async def chat(
        body: ChatRequest,
        session_id: SessionId = None,
        hyphenated: Hyphenated = None,
        key: KeyHeader = None,
        accept: Accept = "",
    ) -> Response:
        """Take one turn of a conversation."""
        logged = LoggedRequest(log)

        def take(watch: Watch) -> dict[str, Any]:
            if session_id and hyphenated and session_id != hyphenated:
                raise UsageError("CHAT_SESSION_ID and Chat-Session-Id name different sessions. Send one of them.")
            session = session_id or hyphenated or None
            turn = service.turn(
                body.flowName, body.message, session, config=body.config, key=key, watch=watch, on_retry=logged.name_run
            )
            return {"sessionId": turn.session_id, "message": turn.reply, "step": turn.step, "done": turn.done}

        return await respond(partial(logged.perform, take), accept, logged.headers, chat=True)

    @routes.post("/flows/{name:path}/run", response_model=RunReply)
    async def run(name: str, body: RunRequest, key: KeyHeader = None, accept: Accept = "") -> Response:
        """Run a flow that has no chat step on one input."""
        logged = LoggedRequest(log)

        def work(watch: Watch) -> dict[str, Any]:
            return service.run(name, body.input, key=key, watch=watch, on_retry=logged.name_run)

        return await respond(partial(logged.perform, work), accept, logged.headers)

    @routes.get("/sessions/{id:path}", response_model=SessionReply)
    async def get_session(id: str) -> Response:
        """All that a session holds, as its latest turn left it."""

        def read(watch: Watch) -> Any:
            parts = dict(vars(service.session(id)))
            return as_data({"sessionId": parts.pop("id"), "flowName": parts.pop("flow"), **parts}, text_or_type)

        return await respond(read)

    @routes.delete("/sessions/{id:path}", status_code=204)
    async def delete_session(id: str) -> Response:
        """Remove all that the store holds of a session. A run log is apart from the store, and keeps its lines."""
        return await respond(lambda _: maintenance.delete(service.store, id))

    return routes


def _outcome_of(work: Callable[[Watch], Any], watch: Watch) -> Outcome:
    try:
        return work(watch), 200
    except (Exception, SystemExit) as error:
        return reported(error)

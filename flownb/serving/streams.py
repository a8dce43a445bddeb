"""A turn or a run as server-sent events."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from starlette.responses import Response, StreamingResponse

from flownb.core.context import scope_of
from flownb.core.events import Event
from flownb.core.running.watching import Watch, Watcher
from flownb.core.system.secrets import redacted
from flownb.serving.responses import json_response
from flownb.values.text import finite

EVENT_STREAM = "text/event-stream"
_KEEP_ALIVE = 15  # seconds; proxies close a connection that stays silent

# The body and the status of a reply.
Outcome = tuple[Any, int]

_running: set[asyncio.Future[Outcome]] = set()  # a loop holds its tasks only weakly


async def streamed(
    work: Callable[[Watch], Awaitable[Outcome]], headers: dict[str, str] | None, *, chat: bool
) -> Response:
    """The work goes on to its end whether or not the client stays. A refusal at the start is plain JSON."""
    queue: asyncio.Queue[str | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def listener(event: Event) -> None:
        if (data := _data_of(event, chat)) is not None:
            loop.call_soon_threadsafe(queue.put_nowait, _line(event.kind, data))

    task = asyncio.ensure_future(work(Watcher(listener)))
    _running.add(task)
    task.add_done_callback(_running.discard)
    task.add_done_callback(lambda _: queue.put_nowait(None))

    async def lines(line: str | None) -> AsyncIterator[str]:
        while line is not None:
            yield line
            try:
                line = await asyncio.wait_for(queue.get(), _KEEP_ALIVE)
            except TimeoutError:
                line = ": waiting\n\n"
        body, status = task.result()
        yield _line("reply", body) if status == 200 else _line("error", body | {"status": status})

    if (first := await queue.get()) is None and task.result()[1] != 200:
        return json_response(*task.result())
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", **(headers or {})}
    return StreamingResponse(lines(first), media_type=EVENT_STREAM, headers=headers)


def _data_of(event: Event, chat: bool) -> dict[str, Any] | None:
    """The event's data for the client, if any. In a chat, text is sent only from chat steps and the last step."""
    if event.kind == "run_start":
        return {}
    if event.kind.startswith("step"):
        return {"step": event.step}
    if event.kind != "text":
        return None
    steps = scope_of(event.context).run.steps
    spoken = event.step == steps[-1].name or any(step.kind == "chat" and step.name == event.step for step in steps)
    return {"step": event.step, "text": event.text} if spoken or not chat else None


def _line(kind: str, data: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps(redacted(finite(data)))}\n\n"

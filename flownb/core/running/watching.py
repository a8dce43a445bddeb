"""The async and streaming forms of a run: `arun`, `stream` and `astream`.

The engine is synchronous, so it runs on a thread while the caller awaits it or reads its events from a queue.
If the caller cancels or leaves its loop, a flag stops the run before its next step or call.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Event as Flag
from typing import Any, TypeVar

from flownb.core.context import context_of
from flownb.core.events import Event, Listener
from flownb.core.run import Run
from flownb.core.running.stop import Stop
from flownb.core.scope import Scope
from flownb.core.system.awaiting import blocking, in_thread, on_this_loop

T = TypeVar("T")

# Applied to a Run before it starts, to add a listener and a stop flag.
Watch = Callable[[Run], Run]


def unwatched(run: Run) -> Run:
    return run


@dataclass
class Watcher:
    """A Watch that sends a run's events and model text to `listener`, and stops the run once `cancelled` is set."""

    listener: Listener | None = None
    cancelled: Flag = field(default_factory=Flag)

    def __call__(self, run: Run) -> Run:
        run = run._replace(stop=Stop(run.stop, self.cancelled))
        if self.listener is None:
            return run
        return run._replace(listeners=(*run.listeners, self.listener), on_text=self._text)

    def _text(self, scope: Scope, text: str) -> None:
        assert self.listener is not None
        # Text from an inner flow is reported as that of the watched flow's step which runs it.
        own = [outer for outer in scope.outwards() if outer.run.on_text == self._text][-1]
        seen = Scope(own.run, own.trail)
        seen.item = own.item
        self.listener(Event("text", own.step_name, context_of(seen), text=text))


async def without_blocking(work: Callable[[Watch], T], listener: Listener | None = None) -> T:
    """Await `work`, which runs on a thread. Its `async` steps run on the caller's event loop."""
    watcher = Watcher(listener)
    try:
        return await in_thread(on_this_loop(lambda: work(watcher)))
    except BaseException:
        watcher.cancelled.set()
        raise


def events_of(work: Callable[[Watch], Any]) -> Iterator[Event]:
    """Run `work` on a thread and yield its events as they happen. If it fails, raise its error after them."""
    from flownb.core.system.pool import in_background

    events: SimpleQueue[Event | None] = SimpleQueue()
    watcher = Watcher(events.put)
    running = in_background(lambda: work(watcher))
    running.add_done_callback(lambda _: events.put(None))
    try:
        yield from iter(blocking(events.get), None)
        running.result()
    except BaseException:
        watcher.cancelled.set()
        raise


async def async_events_of(work: Callable[[Watch], Any]) -> AsyncIterator[Event]:
    import asyncio

    events: asyncio.Queue[Event | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def listener(event: Event) -> None:
        if not running.done():
            loop.call_soon_threadsafe(events.put_nowait, event)

    running = loop.create_task(without_blocking(work, listener))
    running.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while (event := await events.get()) is not None:
            yield event
        await running
    finally:
        running.cancel()

"""Lets the synchronous engine wait for coroutines, and coroutines call the engine.

All `async` steps and tools share one event loop, on a thread of its own, so that they can share a semaphore or a
connection pool. That also works where a loop is already running, as it is in a kernel. A run that was itself awaited
uses its caller's loop instead.

An `async` step may call synchronous flownb functions, such as `ctx.llm.ask`, which must not block that loop. The
greenback library gives the step's task a "portal", through which synchronous code can await. `blocking` uses it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from functools import cache, partial, wraps
from queue import SimpleQueue
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task
    from concurrent.futures import Future

P = ParamSpec("P")
T = TypeVar("T")

_MOST_THREADS = 4096  # for the `asyncio.to_thread` of all rows together; Python's default is a handful
_lock = Lock()
_callers_loop: ContextVar[AbstractEventLoop | None] = ContextVar("flownb_loop", default=None)
_in_a_step = ContextVar("flownb_in_a_step", default=False)


def awaited(value: Any) -> Any:
    """The value itself or, if it is awaitable, what it gives."""
    if not hasattr(type(value), "__await__"):
        return value
    import asyncio

    import greenback

    if greenback.has_portal():
        return greenback.await_(value)
    with _lock:
        loop = _callers_loop.get() or _shared_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(greenback.with_portal_run(_outcome, value), loop)
    try:
        result, error = future.result()
    finally:
        future.cancel()
    if error is not None:
        raise error
    return result


def blocking(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function that waits. Called from an `async` step, it waits on a thread, and the loop goes on."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        greenback = sys.modules.get("greenback")
        if greenback is not None and hasattr(greenback, "has_portal") and greenback.has_portal():
            result: T = greenback.await_(in_thread(lambda: function(*args, **kwargs)))
            return result
        if (loop := _callers_loop.get()) is not None and loop is _running_loop():
            # A callback on the caller's loop has no portal and blocks that loop, so coroutines go to the shared one.
            return _on_loop(None, lambda: function(*args, **kwargs))
        return function(*args, **kwargs)

    return call


def on_this_loop(function: Callable[[], T]) -> Callable[[], T]:
    """The function, with whatever it awaits from another thread running on the loop that is running now."""
    return partial(_on_loop, _running_loop(), function)


def on_shared_loop(function: Callable[[], T]) -> T:
    """Call the function, with whatever it awaits running on flownb's own loop, even if the run was awaited."""
    return _on_loop(None, function)


def _on_loop(loop: AbstractEventLoop | None, function: Callable[[], T]) -> T:
    outer = _callers_loop.set(loop)
    try:
        return function()
    finally:
        _callers_loop.reset(outer)


def _running_loop() -> AbstractEventLoop | None:
    import asyncio

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def in_thread(function: Callable[[], T]) -> T:
    """Await a function that runs on a new thread. In a pool, functions that wait for each other could deadlock."""
    import asyncio
    from concurrent.futures import Future

    done: Future[T] = Future()
    done.set_running_or_notify_cancel()
    start_thread(partial(fulfil, done, function), done)
    return await asyncio.wrap_future(done)


def fulfil(future: Future[T], function: Callable[[], T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


def start_thread(work: Callable[[], None], done: Future[Any]) -> None:
    """Start `work` on a new thread with this context, without waiting. If that fails, `done` gets the error."""
    _to_start(os.getpid()).put((Thread(target=copy_context().run, args=(work,), daemon=True), done))


@cache
def _to_start(process: int) -> SimpleQueue[tuple[Thread, Future[Any]]]:
    """A queue of threads that a background thread starts. It is cached by process id, so a fork gets its own.

    `Thread.start` waits until the thread runs, which among hundreds of busy threads would block a loop for seconds.
    """
    waiting: SimpleQueue[tuple[Thread, Future[Any]]] = SimpleQueue()

    def start_all() -> None:
        for thread, done in iter(waiting.get, None):
            try:
                thread.start()
            except RuntimeError as error:  # the system allows no more
                done.set_exception(error)
            del thread, done  # or the last result would be kept until the next

    Thread(target=start_all, name="flownb-starter", daemon=True).start()
    return waiting


async def _outcome(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """The result or the error, as a pair, so that even KeyboardInterrupt reaches the waiting thread."""
    import asyncio

    loop = asyncio.get_running_loop()
    if getattr(factory := loop.get_task_factory(), "func", None) is not _new_task:
        loop.set_task_factory(partial(_new_task, factory))
    _in_a_step.set(True)
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


@cache
def _shared_loop(process: int) -> AbstractEventLoop:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    def drive() -> None:
        while True:  # a task that raises KeyboardInterrupt or SystemExit ends `run_forever`
            try:
                loop.run_forever()
            except (KeyboardInterrupt, SystemExit):
                continue

    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
    Thread(target=drive, name="flownb-loop", daemon=True).start()
    return loop


def _new_task(factory: Callable[..., Any] | None, loop: AbstractEventLoop, coroutine: Any, **options: Any) -> Task[Any]:
    """A task factory that gives a portal to each task that a step creates. Other tasks are made as before."""
    import asyncio

    import greenback

    own = greenback.with_portal_run(lambda: coroutine) if _in_a_step.get() else coroutine
    task: Task[Any] = asyncio.Task(own, loop=loop, **options) if factory is None else factory(loop, own, **options)
    if own is not coroutine:
        task.add_done_callback(lambda _: coroutine.close())  # in case it was cancelled before it began
    return task

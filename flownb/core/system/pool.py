"""Runs tasks on daemon threads, so that a step that hangs does not keep Python from exiting.

A batch has a pool for its rows, and each row may open more pools: for the items of an `each` step, or for an inner
batch. They share one Limiter. A pool's first thread needs no slot, because it works in place of the thread that waits
for the pool. So nested pools cannot deadlock, and together they never run more tasks than the limit.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import TypeVar

from flownb.core.system.awaiting import fulfil

T = TypeVar("T")


class Limiter:
    """Lets pools run at most `limit` tasks at once. Its lock also guards the pools' own state."""

    def __init__(self, limit: int) -> None:
        self.lock = Lock()
        self.free_slots = limit - 1  # the outermost pool's first thread takes none
        # The pools that want another slot, oldest first.
        self.waiting: dict[Pool, None] = {}


# Set while a row of a batch runs.
batch_limiter: ContextVar[Limiter | None] = ContextVar("flownb_limiter", default=None)


class Pool:
    """Starts tasks in order, at most `size` at once, with its creator's context variables. A task must not raise."""

    def __init__(self, size: int, limiter: Limiter | None = None) -> None:
        self.limiter = limiter or Limiter(size)
        self._size = size
        self._context = copy_context()
        self._tasks: deque[Callable[[], None]] = deque()
        self._busy = self._idle = 0  # threads
        # Tells an idle thread to work again (True) or to exit (False).
        self._wake: SimpleQueue[bool] = SimpleQueue()
        self._closed = False
        self._ended = Event()

    def submit(self, task: Callable[[], None]) -> None:
        with self.limiter.lock:
            self._tasks.append(task)
            self.add_thread()

    def close(self) -> None:
        """No more tasks will come. Those that were submitted still run."""
        with self.limiter.lock:
            self._closed = True
            self._end_if_done()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the pool is closed and all its tasks have ended."""
        return self._ended.wait(seconds)

    def add_thread(self) -> bool:
        """Put one more thread to work if there is a task and a slot, and say whether there was. Hold the lock."""
        if not self._tasks or self._busy >= self._size:
            return False
        if self._busy and not self.limiter.free_slots:
            self.limiter.waiting[self] = None
            return False
        if self._idle:
            self._idle -= 1
            self._wake.put(True)
        else:
            try:
                Thread(target=self._context.copy().run, args=(self._work,), daemon=True).start()
            except RuntimeError:  # the system allows no more threads
                if not self._busy:
                    raise
                return False
        if self._busy:
            self.limiter.free_slots -= 1
        self._busy += 1
        return True

    def _work(self) -> None:
        while True:
            task = self._next_task()
            if task is not None:
                task()
            elif not self._wake.get():
                return

    def _next_task(self) -> Callable[[], None] | None:
        """With no task left, this thread becomes idle and passes its slot on."""
        # A deque needs no lock. Taking one for every task would make the threads queue for it, and switch each time.
        with suppress(IndexError):
            return self._tasks.popleft()
        with self.limiter.lock:
            with suppress(IndexError):  # a task may have come since
                return self._tasks.popleft()
            self.limiter.waiting.pop(self, None)
            self._busy -= 1
            self._idle += 1
            if self._busy:
                self._release_slot()
            self._end_if_done()
            return None

    def _release_slot(self) -> None:
        limiter = self.limiter
        limiter.free_slots += 1
        while limiter.free_slots and limiter.waiting:
            oldest = next(iter(limiter.waiting))
            if not oldest.add_thread():
                del limiter.waiting[oldest]

    def _end_if_done(self) -> None:
        if not self._closed:
            return
        for _ in range(self._idle):
            self._wake.put(False)
        self._idle = 0
        if not self._busy:
            self._ended.set()


def in_background(function: Callable[[], T]) -> Future[T]:
    """Call a function on a thread of its own, with the caller's context variables."""
    outcome: Future[T] = Future()
    Thread(target=copy_context().run, args=(fulfil, outcome, function), daemon=True).start()
    return outcome

"""Feeds rows to a Runner, and gives them back in input order, although they finish in any order.

The window holds the rows that have been read and not yet given back. Its size limits how far reading runs ahead.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from time import monotonic
from typing import Any

from flownb.batch.rows import NOT_STARTED, Row, Runner, Task, drained
from flownb.core.running.stop import INTERRUPTED, Stop
from flownb.core.system.awaiting import blocking

TICK = 0.1  # seconds between checks for a stop
# Seconds that an interrupt waits for the rows under way. Calls that take longer still reach the recording.
_GRACE = 0.5

# The inputs of some consecutive rows, and their outcomes.
Ended = tuple[list[Any], list[Row]]


class Window:
    def __init__(self, runner: Runner, stop: Stop, size: float, on_end: Callable[[Row], None] | None = None) -> None:
        self._runner, self._stop, self._size, self._on_end = runner, stop, size, on_end
        self._finish = cache(runner.finish)  # so that it is called only once
        # The rows in the window, and by position the outcomes that have arrived for them.
        self._open: deque[Task] = deque()
        self._ended: dict[int, Row] = {}

    def run(self, tasks: Iterator[Task]) -> Iterator[Ended]:
        """Yield rows in order. After a stop, the last group has every remaining row that was read, finished or not."""
        has_more, read_error = True, None
        try:
            while (has_more or self._open) and not self._stop.is_set():
                if has_more:
                    try:
                        has_more = self._fill(tasks)
                    except Exception as error:  # raised below, after the rows that were read before it
                        has_more, read_error = False, error
                if not has_more:
                    self._wait_briefly()
                can_read = has_more and len(self._open) < self._size
                self._collect(0 if can_read else TICK)
                if self._open and self._open[0].position in self._ended:
                    yield self._take(everything=False)
        except BaseException:
            self._stop.because(KeyboardInterrupt())
            raise
        finally:
            self._wind_down()
        yield self._take(everything=True)
        if read_error is not None:
            raise read_error

    def _fill(self, tasks: Iterator[Task]) -> bool:
        """Submit tasks until the window is full, or for a few milliseconds. Returns whether more tasks may come."""
        deadline = monotonic() + TICK / 10
        while len(self._open) < self._size and monotonic() < deadline:
            if (task := next(tasks, None)) is None:
                return False
            self._open.append(task)
            self._runner.submit(task)
        return True

    @blocking
    def _wait_briefly(self) -> None:
        """Let finished rows pile up. Waking for each of them would take the GIL from the threads that run rows."""
        self._finish()
        self._runner.wait(TICK / 5)

    @blocking
    def _collect(self, seconds: float) -> None:
        for position, row in drained(self._runner.done, seconds if self._open else 0):
            # A row may be reported twice: by Dask, which can rerun it, or by `close` just as it finishes.
            is_open = self._open and position >= self._open[0].position
            if is_open and not self._ended.get(position, NOT_STARTED).finished:
                self._ended[position] = row
                if self._on_end is not None:
                    self._on_end(row)

    def _take(self, *, everything: bool) -> Ended:
        """Remove the finished rows at the front of the window, or every row."""
        inputs, rows = [], []
        while self._open and (everything or self._ended.get(self._open[0].position, NOT_STARTED).finished):
            task = self._open.popleft()
            inputs.append(task.input)
            rows.append(self._ended.pop(task.position, NOT_STARTED))
        return inputs, rows

    @blocking
    def _wind_down(self) -> None:
        """Wait for the rows under way, though only briefly after an interrupt."""
        self._finish()
        try:
            while self._stop.reason != INTERRUPTED and not self._runner.wait(TICK):
                self._collect(0)
            self._runner.wait(_GRACE)
        finally:
            self._runner.close()
        self._collect(0)

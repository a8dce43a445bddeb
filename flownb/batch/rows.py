"""The rows of a batch: the outcome of each, and the threads that run them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from traceback import walk_tb
from typing import Any, NamedTuple, Protocol, TypeVar

from flownb.calls.pace import HOPELESS
from flownb.core.calls import Call
from flownb.core.errors import (
    EffectAhead,
    EffectError,
    StepError,
    Stopped,
    Unanswered,
    Unavailable,
    describe,
    root_cause,
)
from flownb.core.run import Run
from flownb.core.running.runner import Take, advance, run_steps
from flownb.core.running.stop import Stop
from flownb.core.system.pool import Limiter, Pool, batch_limiter
from flownb.core.trail import Entry, Trail
from flownb.recording.call_records import without_files
from flownb.recording.keys import row_suffix

T = TypeVar("T")

CONCURRENCY = 16

# A traceback keeps its frames alive, which takes much memory in a large batch where most rows fail. After this many
# failures, rows that fail at the same line with the same type of error share one exception.
_TRACEBACKS = 100


class Task(NamedTuple):
    """One row to run."""

    position: int
    input: Any
    # How many earlier rows have an equal input.
    occurrence: int
    # Replaces the plan's `new_take` for a deferred row, which runs once in each round.
    take: Take | None = None


@dataclass(slots=True)
class Row:
    """The outcome for one input. A row with an error has failed; a row is unfinished if the batch stopped first."""

    entries: tuple[Entry, ...] = ()
    error: str | None = None
    finished: bool = True

    @property
    def failed_step(self) -> str | None:
        if self.error is None:
            return None
        return next((entry.step for entry in self.entries if entry.status == "failed"), None)

    @property
    def fell_back(self) -> bool:
        return any(entry.status == "fallback" for entry in self.entries)

    @property
    def calls(self) -> list[Call]:
        return [call for entry in self.entries for call in entry.calls]

    def flow_error(self, stopped: str | None) -> str | None:
        """The text of the `flow_error` column. `stopped` is why the batch ended early."""
        return self.error if self.finished else f"{NOT_FINISHED}: {stopped}"

    def entry(self, step: str) -> Entry | None:
        for entry in self.entries:
            if entry.step == step:
                return entry
        return None


NOT_STARTED = Row(finished=False)
NOT_FINISHED = "Not finished"


def is_unfinished(flow_error: object) -> bool:
    return str(flow_error).startswith(NOT_FINISHED)


@dataclass(frozen=True)
class RowPlan:
    """The run that each row takes a copy of."""

    run: Run
    # Whether identical requests of different rows share one answer.
    share: bool = True
    # Called once for each row. Returns the function that runs one step of that row.
    new_take: Callable[[], Take] = lambda: advance

    def run_for(self, task: Task) -> Run:
        suffix = self.run.key_suffix + ("" if self.share else row_suffix(task.input, task.occurrence))
        return self.run._replace(input=task.input, occurrence=task.occurrence, key_suffix=suffix)


class Runner(Protocol):
    """Runs rows somewhere, and puts each in `done` when it ends."""

    done: SimpleQueue[tuple[int, Row]]
    # How many rows it needs at a time to stay busy.
    width: int

    def submit(self, task: Task) -> None: ...

    def finish(self) -> None:
        """No more rows will come."""

    def wait(self, seconds: float) -> bool:
        """Whether all work has ended."""

    def close(self) -> None:
        """Give up on the rows that are under way, putting what they have so far in `done`."""


class ThreadRunner:
    """A Runner for this process. A batch inside a row shares the outer batch's limiter."""

    def __init__(self, plan: RowPlan, width: int, stop: Stop) -> None:
        self.done: SimpleQueue[tuple[int, Row]] = SimpleQueue()
        self._plan, self.width, self._stop = plan, width, stop
        self._pool = Pool(width, batch_limiter.get() or Limiter(plan.run.concurrency))
        self._under_way: dict[int, Trail] = {}
        self._failures = self._outages = 0
        self._shared_errors: dict[object, BaseException | None] = {}

    def submit(self, task: Task) -> None:
        self._pool.submit(partial(self._work, task))

    def finish(self) -> None:
        self._pool.close()

    def wait(self, seconds: float) -> bool:
        return self._pool.wait(seconds)

    def close(self) -> None:
        for position, trail in self._under_way.copy().items():
            self.done.put((position, Row(tuple(trail.entries), finished=False)))

    def _work(self, task: Task) -> None:
        if self._stop.is_set():
            return
        batch_limiter.set(self._pool.limiter)
        trail = self._under_way[task.position] = Trail()
        self.done.put((task.position, self._run(task, trail)))
        del self._under_way[task.position]

    def _run(self, task: Task, trail: Trail) -> Row:
        run = self._plan.run_for(task)
        try:
            run_steps(run, trail, task.take or self._plan.new_take())
        except EffectAhead:
            for entry in trail.entries:
                if isinstance(entry.error, EffectAhead):
                    entry.status, entry.error = "skipped", None
        except (StepError, EffectError) as error:
            failed = next(entry for entry in trail.entries if entry.status == "failed")
            self._note_failure(failed, root_cause(error))
            return _row_of(run, trail, failed.note)
        except Unanswered as signal:  # no stop: the other rows' requests must be collected too
            if task.take is not None:
                return _row_of(run, trail, finished=False)
            self._stop.signal = self._stop.signal or signal  # raised later, in the step that runs this batch
            return _row_of(run, trail, describe(signal))
        except BaseException as signal:
            self._stop.because(signal)
            return _row_of(run, trail, finished=False)
        self._outages = 0
        return _row_of(run, trail)

    def _note_failure(self, entry: Entry, cause: BaseException) -> None:
        self._failures += 1
        if self._failures > _TRACEBACKS:
            lines = tuple((frame.f_code, line) for frame, line in walk_tb(cause.__traceback__))
            entry.error = self._shared_errors.setdefault((entry.step, type(cause), lines), entry.error)
        # Outages count failed rows, not failed calls, because a backup or a fallback may still rescue a row.
        self._outages = self._outages + 1 if isinstance(cause, Unavailable) else 0
        if self._outages >= HOPELESS:
            self._stop.because(Stopped(f"The service was down for {HOPELESS} rows in a row. {describe(cause)}"))


def _row_of(run: Run, trail: Trail, error: str | None = None, *, finished: bool = True) -> Row:
    row = Row(tuple(trail.entries), error, finished)
    if trail.transitions:  # a loop that was cut short leaves its entries out of order
        row.entries = tuple(filter(None, (row.entry(step.name) for step in run.steps)))
    for call in row.calls:  # attached files would otherwise stay in memory until the batch ends
        if any(isinstance(message.get("content"), list) for message in call.request.messages):
            call.request = replace(call.request, messages=without_files(call.request.messages))
    return row


def drained(queue: SimpleQueue[T], seconds: float = 0) -> Iterator[T]:
    """Take everything that is in a queue, waiting up to `seconds` for the first item."""
    with suppress(Empty):
        yield queue.get(timeout=seconds)
        for _ in range(queue.qsize()):
            yield queue.get_nowait()

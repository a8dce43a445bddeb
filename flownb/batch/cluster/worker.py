"""A worker's part: run a chunk of rows, reporting to the driver as it goes."""

from __future__ import annotations

import pickle
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import fields, replace
from functools import lru_cache
from itertools import count
from queue import SimpleQueue
from threading import Lock, Thread
from time import monotonic
from typing import Any

from distributed import Event, Queue, get_client, get_worker

from flownb.batch.cluster.relay import Send, Sent, send_here
from flownb.batch.cluster.shipping import Lookup, Question, Report, Wire, unpack
from flownb.batch.rows import NOT_STARTED, Row, RowPlan, Task, ThreadRunner, drained
from flownb.calls.open_call import Next, OpenCall, passing
from flownb.calls.replay import Replay, SharedAnswers
from flownb.calls.stages import Stages
from flownb.clients.provider import ClientProvider
from flownb.core.calls import Call, Reply
from flownb.core.errors import Stopped, UsageError, describe
from flownb.core.running.stop import Stop
from flownb.core.trail import Entry, Trail
from flownb.llm.gateway import Gateway
from flownb.providers.adapters.attempts import SharedPlace
from flownb.recording.cached_results import CachedResults
from flownb.recording.records import Record

# How often a worker reports when it has no question, and how long it goes on without a word from the driver.
_EVERY, _PATIENCE = 0.2, 120.0

_position: ContextVar[int] = ContextVar("flownb_row")
_unpacked = lru_cache(maxsize=1)(unpack)
_lock = Lock()


def unpacked(packed: bytes) -> tuple[RowPlan, Wire]:
    with _lock:  # unpickling a class changes it, so no other chunk may be using it meanwhile
        return _unpacked(packed)


def run_chunk(packed: bytes, tasks: bytes, threads: int, inbox: str, before_effects: bool) -> None:
    plan, wire = unpacked(packed)
    line = _Line(inbox, wire)
    line.serve(_Rows(_through(line, plan, before_effects), threads, line.stop), pickle.loads(tasks))


def run_and_keep(packed: bytes, tasks: Sequence[Task], threads: int, inbox: str) -> list[Row]:
    """The driver hears only of these rows' calls."""
    if not Event(inbox, get_client()).wait(timeout=5):
        raise UsageError("The cluster has lost part of this batch with a worker. Map again; calls are replayed.")
    plan, wire = unpacked(packed)
    kept: dict[int, Row] = {}
    line = _Line(inbox, wire, kept)
    line.serve(ThreadRunner(_through(line, plan, False), threads, line.stop), tasks)
    return [kept.get(task.position, NOT_STARTED) for task in tasks]


def _through(line: _Line, plan: RowPlan, before_effects: bool) -> RowPlan:
    # The recording, the budget and the pace are the driver's, whose own stages take each call on from `keying`.
    stages = Stages(replay=Replay(shared=SharedAnswers()), lookup_only=passing, budget=passing, send=line.send)
    gateway = Gateway(stages, "stop" if before_effects else "refuse", results=_DriversResults(line))
    gateway = gateway._replace(driver=line.result_of)
    return replace(plan, run=plan.run._replace(gateway=gateway, stop=line.stop))


class _Rows(ThreadRunner):
    def _run(self, task: Task, trail: Trail) -> Row:
        _position.set(task.position)
        return super()._run(task, trail)


class _DriversResults(CachedResults):
    def __init__(self, line: _Line) -> None:
        super().__init__()
        self._line = line

    def get(self, key: str) -> Any:
        return self._line.result_of(Lookup(key))

    def put(self, record: Record) -> None:
        self._line.result_of(record)


class _Line:
    """Carries the questions of a chunk's threads to the driver, and its answers back."""

    def __init__(self, inbox: str, wire: Wire, kept: dict[int, Row] | None = None) -> None:
        client = get_client()
        self.stop = Stop()
        self._address = get_worker().address
        self._wire, self._kept = wire, kept
        self._inbox: Any = Queue(inbox, client)
        self._replies: Any = Queue(f"{inbox}-{uuid.uuid4().hex}", client)
        self._driver_present: Any = Event(inbox, client)
        self._unsent: SimpleQueue[tuple[int, int, bytes] | None] = SimpleQueue()
        self._waiting: dict[int, Future[Any]] = {}
        self._numbers = count()
        self._heard = monotonic()
        self._closed = False
        # The shared results that the driver has been sent.
        self._sent: set[str] = set()

    def send(self, call: OpenCall, next: Next) -> Reply:
        attempt = call.attempt and replace(call.attempt, shared=SharedPlace())  # the place is taken here
        question = Question(call.provider, call.request, call.place, attempt, call.turn, call.is_inner)
        if isinstance(call.provider, ClientProvider):
            question = question._replace(provider=replace(call.provider, fetch=None), worker=self._address)
        answer = self.ask(question)
        while isinstance(answer, Send):
            answer = self.ask(send_here(call, answer.ticket))
        answered, error = answer
        for part in fields(Call) if answered is not None else ():
            if part.name not in ("request", "item"):
                setattr(call.outcome, part.name, getattr(answered, part.name))
        if error is not None:
            raise error
        return call.outcome.reply

    def result_of(self, question: Lookup | Record | Callable[[Replay], Any]) -> Any:
        answer, error = self.ask(question)
        if error is not None:
            raise error
        return answer

    def ask(self, question: Question | Sent | Lookup | Record | Callable[[Replay], Any]) -> Any:
        try:
            data = self._wire.dumps(question)
        except Exception as error:
            raise UsageError(f"This call cannot be sent to the driver: {describe(error)}") from error
        number = next(self._numbers)
        answer = self._waiting[number] = Future()
        self._unsent.put((number, _position.get(-1), data))
        if self._closed:
            raise Stopped("The run was stopped.")
        return self._wire.loads(answer.result())

    def serve(self, rows: ThreadRunner, tasks: Iterable[Task]) -> None:
        listener = Thread(target=self._listen, daemon=True)
        listener.start()
        try:
            for task in tasks:
                rows.submit(task)
            rows.finish()
            Thread(target=self._wake_when_done, args=(rows,), daemon=True).start()
            ended = False
            while not ended and not self._closed and not self._abandoned():
                questions = list(filter(None, drained(self._unsent, _EVERY)))
                ended = rows.wait(0)
                self._report(rows.done, questions)
        finally:
            self._close()
            self._replies.put([None, "close"])
            listener.join()
            self._replies.close()
            self._inbox.close()

    def _abandoned(self) -> bool:
        """Whether the driver has left, or has been silent for so long that it must have died."""
        silence = monotonic() - self._heard
        return silence > _PATIENCE or (silence > 2 * _EVERY and not self._driver_present.is_set())

    def _wake_when_done(self, rows: ThreadRunner) -> None:
        while not rows.wait(1) and not self._closed:
            pass
        self._unsent.put(None)

    def _report(self, done: SimpleQueue[tuple[int, Row]], questions: list[tuple[int, int, bytes]]) -> None:
        rows = [(position, self._lightened(row)) for position, row in drained(done)]
        if self._wire.fault_in(rows):
            rows = [(position, self._sendable(row)) for position, row in rows]
        if self._kept is not None:
            self._kept.update(rows)
            rows = []
        self._sent.update(entry.shared for _, row in rows for entry in row.entries if entry.shared)
        signal = self.stop.signal
        if signal is not None and self._wire.fault_in(signal):
            signal = Stopped(describe(signal))
        self._inbox.put(self._wire.dumps(Report(self._replies.name, rows, questions, signal)))

    def _lightened(self, row: Row) -> Row:
        """Without shared results that the driver has, or exceptions: many cannot be pickled, and notes tell of them."""
        for entry in row.entries:
            entry.error = None
            if entry.shared in self._sent:
                entry.value = None
        return row

    def _sendable(self, row: Row) -> Row:
        for position, entry in enumerate(row.entries):
            if fault := self._wire.fault_in(entry):
                note = f"The result cannot be sent back from a Dask worker: {fault}. Return data."
                return Row((*row.entries[:position], Entry(entry.step, "failed", calls=entry.calls, note=note)), note)
        return row

    def _listen(self) -> None:
        """A message is a question's number with its answer, or a word: go, stop or close."""
        try:
            while True:
                for number, message in [self._replies.get(), *self._replies.get(batch=True)]:
                    self._heard = monotonic()
                    if number is not None:
                        if (answer := self._waiting.pop(number, None)) is not None:
                            answer.set_result(message)
                    elif message == "stop":
                        self.stop.because(Stopped("The run was stopped."))
                    elif message == "close":
                        return
        finally:
            self._close()

    def _close(self) -> None:
        self._closed = True
        self.stop.because(Stopped("The worker lost touch with the driver."))
        with suppress(KeyError):
            while True:
                self._waiting.popitem()[1].set_exception(Stopped("The run was stopped."))

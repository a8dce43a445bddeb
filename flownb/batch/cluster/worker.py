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

from flownb.batch.cluster.relay import MaySend, SendResult, send_here
from flownb.batch.cluster.shipping import CacheLookup, CallRequest, Wire, WorkerReport, unpack
from flownb.batch.rows import NOT_STARTED, Row, RowPlan, Task, ThreadRunner, drained
from flownb.calls.open_call import Next, OpenCall, passing
from flownb.calls.replay import Replay, SharedAnswers
from flownb.calls.stages import Stages
from flownb.core.calls import Call, Reply
from flownb.core.errors import Stopped, UsageError, describe
from flownb.core.running.stop import Stop
from flownb.core.system.pool import in_background
from flownb.core.trail import Entry, Trail
from flownb.llm.gateway import Gateway
from flownb.providers.adapters.attempts import SharedPlace
from flownb.recording.cached_results import CachedResults
from flownb.recording.records import Record

# In seconds: how often a worker reports if it has nothing to ask, and how long the driver may be silent.
_REPORT_EVERY, _DRIVER_TIMEOUT = 0.2, 120.0

_position: ContextVar[int] = ContextVar("flownb_row")
_unpacked = lru_cache(maxsize=1)(unpack)
_lock = Lock()


def unpacked(packed: bytes) -> tuple[RowPlan, Wire]:
    with _lock:  # unpickling a class changes it, so no other chunk may be using it meanwhile
        return _unpacked(packed)


def run_chunk(packed: bytes, tasks: bytes, threads: int, inbox: str, before_effects: bool) -> None:
    plan, wire = unpacked(packed)
    channel = _Channel(inbox, wire)
    runner = _PositionedRunner(_plan_using(channel, plan, before_effects), threads, channel.stop)
    channel.serve(runner, pickle.loads(tasks))


def run_and_keep(packed: bytes, tasks: Sequence[Task], threads: int, inbox: str) -> list[Row]:
    """Run a partition. Its calls go to the driver, but its rows stay on the cluster as the task's result."""
    if not Event(inbox, get_client()).wait(timeout=5):
        raise UsageError("The cluster has lost part of this batch with a worker. Map again; calls are replayed.")
    plan, wire = unpacked(packed)
    kept: dict[int, Row] = {}
    channel = _Channel(inbox, wire, kept)
    channel.serve(ThreadRunner(_plan_using(channel, plan, False), threads, channel.stop), tasks)
    return [kept.get(task.position, NOT_STARTED) for task in tasks]


def _plan_using(channel: _Channel, plan: RowPlan, before_effects: bool) -> RowPlan:
    # The recording, the budget and the pace are the driver's, whose own stages take each call on from `keying`.
    stages = Stages(replay=Replay(shared=SharedAnswers()), lookup_only=passing, budget=passing, send=channel.send)
    gateway = Gateway(stages, "stop" if before_effects else "refuse", results=_DriversResults(channel))
    gateway = gateway._replace(driver=channel.result_of)
    return replace(plan, run=plan.run._replace(gateway=gateway, stop=channel.stop))


class _PositionedRunner(ThreadRunner):
    """Notes which row is running, so that each question can name its row."""

    def _run(self, task: Task, trail: Trail) -> Row:
        _position.set(task.position)
        return super()._run(task, trail)


class _DriversResults(CachedResults):
    """The results of `cache=True` steps, which are kept on the driver."""

    def __init__(self, channel: _Channel) -> None:
        super().__init__()
        self._channel = channel

    def get(self, key: str) -> Any:
        return self._channel.result_of(CacheLookup(key))

    def put(self, record: Record) -> None:
        self._channel.result_of(record)


class _Channel:
    """Carries the questions of a chunk's threads to the driver, and its answers back."""

    def __init__(self, inbox: str, wire: Wire, kept: dict[int, Row] | None = None) -> None:
        client = get_client()
        self.stop = Stop()
        self._address = get_worker().address
        self._wire = wire
        # If given, ended rows go here and not to the driver.
        self._kept = kept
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
        question = CallRequest(call.provider, call.request, call.place, attempt, call.turn, call.is_inner)
        if call.provider.uses_own_client:
            question = question._replace(worker=self._address)
        answer = self.ask(question)
        while isinstance(answer, MaySend):
            answer = self.ask(send_here(call, answer.ticket))
        answered, error = answer
        if answered is not None:
            for part in fields(Call):
                if part.name not in ("request", "item"):
                    setattr(call.outcome, part.name, getattr(answered, part.name))
        if error is not None:
            raise error
        return call.outcome.reply

    def result_of(self, question: CacheLookup | Record | Callable[[Replay], Any]) -> Any:
        answer, error = self.ask(question)
        if error is not None:
            raise error
        return answer

    def ask(self, question: CallRequest | SendResult | CacheLookup | Record | Callable[[Replay], Any]) -> Any:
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
        """Run the tasks, and exchange messages until they have ended or the driver has gone."""
        listener = Thread(target=self._listen, daemon=True)
        listener.start()
        try:
            for task in tasks:
                rows.submit(task)
            rows.finish()
            in_background(lambda: self._wake_when_done(rows))
            ended = False
            while not ended and not self._closed and not self._abandoned():
                questions = list(filter(None, drained(self._unsent, _REPORT_EVERY)))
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
        return silence > _DRIVER_TIMEOUT or (silence > 2 * _REPORT_EVERY and not self._driver_present.is_set())

    def _wake_when_done(self, rows: ThreadRunner) -> None:
        while not rows.wait(1) and not self._closed:
            pass
        self._unsent.put(None)

    def _report(self, done: SimpleQueue[tuple[int, Row]], questions: list[tuple[int, int, bytes]]) -> None:
        rows = [(position, self._trimmed(row)) for position, row in drained(done)]
        if self._wire.pickling_error(rows):
            rows = [(position, self._sendable(row)) for position, row in rows]
        if self._kept is not None:
            self._kept.update(rows)
            rows = []
        self._sent.update(entry.shared for _, row in rows for entry in row.entries if entry.shared)
        signal = self.stop.signal
        if signal is not None and self._wire.pickling_error(signal):
            signal = Stopped(describe(signal))
        self._inbox.put(self._wire.dumps(WorkerReport(self._replies.name, rows, questions, signal)))

    def _trimmed(self, row: Row) -> Row:
        """Drop shared results that the driver already has, and exceptions, which often cannot be pickled."""
        for entry in row.entries:
            entry.error = None
            if entry.shared in self._sent:
                entry.value = None
        return row

    def _sendable(self, row: Row) -> Row:
        """The row, failed at the first step whose result cannot be pickled."""
        for position, entry in enumerate(row.entries):
            if fault := self._wire.pickling_error(entry):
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

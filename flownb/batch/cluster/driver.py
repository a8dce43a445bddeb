"""The driver's part: hand out chunks of rows, and answer the workers' model calls."""

from __future__ import annotations

import math
import uuid
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Event as Flag
from threading import Lock, Thread
from time import sleep
from typing import Any
from weakref import WeakValueDictionary

from flownb.batch.cluster.relay import Relay, Sent
from flownb.batch.rows import Row, RowPlan, Task
from flownb.calls.open_call import OpenCall
from flownb.calls.stages import KEYING, stages_of
from flownb.core.calls import as_it_stands
from flownb.core.context import FlowContext
from flownb.core.errors import ProviderError, RecordingError, Stopped, UsageError, describe
from flownb.core.running.stop import Stop
from flownb.core.scope import Scope
from flownb.core.step import Step
from flownb.core.trail import Entry, Trail
from flownb.llm.gateway import gateway_of
from flownb.recording.keys import call_key, request_digest
from flownb.recording.records import Record
from flownb.values.copies import Copies
from flownb.values.kinds import is_instance

_LARGEST_CHUNK = 500
_POLL = 0.01


class Driver:
    def __init__(self, client: Any, plan: RowPlan, stop: Stop) -> None:
        _check(client, plan)
        from distributed import Event, Queue

        from flownb.batch.cluster.shipping import pack

        self.done: SimpleQueue[tuple[int, Row]] = SimpleQueue()
        self._client, self._plan, self._stop = client, plan, stop
        packed, self.wire = pack(plan)
        # The result of a task, because data that was scattered is lost with the worker that held it.
        self.shipped = client.submit(bytes, packed, pure=False)
        self.slots = _slots_of(client)
        self._threads = math.ceil(plan.run.concurrency / self.slots)
        self.width = self.slots * max(_LARGEST_CHUNK // 2, self._threads)
        self._tasks: deque[Task] = deque()
        self._chunks: deque[Sequence[Task]] = deque()
        self._suspects: deque[Sequence[Task]] = deque()
        self._alone: Sequence[Task] | None = None
        self._running: dict[Any, Sequence[Task]] = {}
        self._unreported: set[int] = set()
        self.inbox: Any = Queue(f"flownb-{uuid.uuid4().hex}", client)
        # Set while the driver listens. Dask may run a chunk again after it has ended, even after the batch has.
        self._present: Any = Event(self.inbox.name, client)
        self._replies: dict[str, Any] = {}
        # By row, until it ends. If its worker dies, the next gets the same calls, so what was paid is counted once.
        self._answers: defaultdict[int, dict[str, Future[bytes | None]]] = defaultdict(dict)
        self._relays: WeakValueDictionary[int, Relay] = WeakValueDictionary()
        self._shared: dict[str, Any] = {}
        self._lock = Lock()
        self._ended = Flag()
        self._finished = self._closed = False
        # On a thread of its own, so that an interrupt never lands in the middle of a message.
        Thread(target=self._drive, daemon=True).start()

    def submit(self, task: Task) -> None:
        self._unreported.add(task.position)
        self._tasks.append(task)

    def finish(self) -> None:
        self._finished = True

    def wait(self, seconds: float) -> bool:
        return self._ended.wait(seconds)

    def close(self) -> None:
        self._closed = True

    def _drive(self) -> None:
        try:
            self._present.set()
            while not self._closed and (self._hand_out() or not self._finished):
                ended = [future for future in self._running if future.done()]
                self._read_reports(wait=not ended)  # first, because an ended task's last report may be among them
                for future in ended:
                    self._settle(future, self._running.pop(future))
                    self.slots = _slots_of(self._client)  # a cluster may grow
            self._leave()
        except BaseException as error:
            hint = "Check that the cluster is up, and that its workers can import flownb and what the steps use."
            self._stop.because(Stopped(f"Dask failed with {describe(error).rstrip('.')}. {hint}"))
            with suppress(Exception):
                self._leave()
        finally:
            self._ended.set()

    def _hand_out(self) -> bool:
        """Keep every worker busy, and say whether any chunk is out."""
        while (self._chunks or self._tasks) and len(self._running) < 2 * self.slots and not self._stop.is_set():
            self._chunks = self._chunks or self._next_chunks()
            self._submit(self._chunks.popleft())
        if self._suspects and not self._running and not self._stop.is_set():
            self._alone = self._suspects.popleft()
            self._submit(self._alone)
        return bool(self._running)

    def _next_chunks(self) -> deque[Sequence[Task]]:
        """One for each worker, of the rows that have come by now."""
        waiting = len(self._tasks)
        size = max(min(waiting // (4 * self.slots), _LARGEST_CHUNK), self._threads)
        size = min(size, math.ceil(waiting / self.slots))
        tasks = [self._tasks.popleft() for _ in range(min(waiting, size * self.slots))]
        return deque(tasks[start : start + size] for start in range(0, len(tasks), size))

    def _leave(self) -> None:
        self._present.clear()
        if self._running:  # the queues stay, for calls that are in flight
            self._client.cancel(list(self._running))
        else:
            for queue in (self.inbox, *self._replies.values()):
                queue.close()

    def _submit(self, chunk: Sequence[Task]) -> None:
        import cloudpickle

        from flownb.batch.cluster.worker import run_chunk

        try:
            tasks = cloudpickle.dumps(chunk)
        except Exception as error:
            if len(chunk) > 1:
                self._chunks.extend([task] for task in chunk)
            else:
                self._fail(chunk[0], f"The input cannot be sent to a Dask worker: {describe(error)}")
            return
        before_effects = gateway_of(self._plan.run).effects == "stop"
        arguments = self.shipped, tasks, self._threads, self.inbox.name, before_effects
        self._running[self._client.submit(run_chunk, *arguments, pure=False)] = chunk

    def _settle(self, future: Any, chunk: Sequence[Task]) -> None:
        """See to the rows that an ended task has not reported."""
        from distributed import KilledWorker

        missing = [task for task in chunk if task.position in self._unreported]
        if not missing or self._stop.is_set():
            return
        try:
            if future.done():  # no longer, if its worker has died since; waiting for it would leave it unanswered
                future.result()
        except KilledWorker:
            # Dask blames every chunk that a dead worker had. Halves that run alone find the row that is to blame.
            if len(chunk) == 1 and chunk is self._alone:
                self._fail(chunk[0], "This row ended every Dask worker that ran it. Look for a crash, or its memory.")
            else:
                middle = len(missing) // 2
                self._suspects.extend(half for half in (missing[:middle], missing[middle:]) if half)
        else:
            self._chunks.append(missing)

    def _fail(self, task: Task, error: str) -> None:
        self._unreported.discard(task.position)
        entries = tuple(Entry(step.name, "failed", note=error) for step in self._plan.run.steps[:1])
        self.done.put((task.position, Row(entries, error)))

    def _read_reports(self, *, wait: bool) -> None:
        from distributed import Queue

        messages = self.inbox.get(batch=True)
        if wait and not messages:
            sleep(_POLL)  # the scheduler would log each `get` that timed out as an error
        for report in map(self.wire.loads, messages):
            if report.reply_to not in self._replies:
                self._replies[report.reply_to] = Queue(report.reply_to, self._client)
            replies = self._replies[report.reply_to]
            if report.stopped is not None:
                self._stop.because(report.stopped)
            for position, row in report.rows:
                self._share_results(row)
                self._unreported.discard(position)
                self._answers.pop(position, None)
                self.done.put((position, row))
            for asked in report.questions:
                Thread(target=self._reply, args=(replies, *asked), daemon=True).start()
            if self._stop.is_set() or not report.questions:
                replies.put([None, "stop" if self._stop.is_set() else "go"])

    def _reply(self, replies: Any, number: int, position: int, data: bytes) -> None:
        relay = None
        try:
            question = self.wire.loads(data)
            if isinstance(question, Sent):
                self._relays[question.ticket].received.put((number, question))
                return
            if hasattr(question, "request"):
                relay = self._relay_for(question, replies, number) if question.worker else None
                answer = self._answer(position, question, relay)
            else:
                answer = self._stored(question)
        except Exception as error:
            answer = self.wire.dumps((None, UsageError(f"The driver cannot make this call: {describe(error)}")))
        with suppress(Exception):  # the batch may have ended, and its cluster with it
            replies.put([number if relay is None else relay.number, answer])

    def _relay_for(self, question: Any, replies: Any, number: int) -> Relay:
        worker = question.worker
        relay = Relay(
            number,
            tell=lambda latest, message: replies.put([latest, self.wire.dumps(message)]),
            is_alive=lambda: not self._ended.is_set() and worker in self._client.nthreads(),
        )
        self._relays[id(relay)], question.provider.fetch = relay, relay.fetch
        return relay

    def _stored(self, question: Any) -> bytes:
        results = gateway_of(self._plan.run).cached_results()
        try:
            if callable(question):
                return self.wire.dumps((gateway_of(self._plan.run).beside_recording(question), None))
            if not isinstance(question, Record):
                return self.wire.dumps((results.get(question.key), None))
            results.put(question)
        except RecordingError as error:
            return self.wire.dumps((None, error))
        return self.wire.dumps((None, None))

    def _share_results(self, row: Row) -> None:
        """A chunk sends a result that its rows share only once."""
        for entry in row.entries:
            if entry.shared:
                if entry.shared not in self._shared:
                    self._shared[entry.shared] = Copies.sharing_arrays(entry.value)
                entry.copies = self._shared[entry.shared]
                entry.value = self._shared[entry.shared].value

    def _answer(self, position: int, question: Any, relay: Relay | None) -> bytes:
        provider, request, place, attempt, turn, is_inner, _ = question
        scope = Scope(self._plan.run, Trail(), Step(request.step, _elsewhere) if request.step else None)
        call = stages_of(scope.run).new_call(
            scope, provider, request, place=place, attempt=attempt, turn=turn, is_inner=is_inner
        )
        if place is None:
            return self._made(call)[0]
        # Keyed here, because the key holds the endpoint, which comes from this process's environment.
        key = call_key(request_digest(provider.recording_key, request), place)
        mine: Future[bytes | None] = Future()
        with self._lock:
            answers = self._answers[position] if position >= 0 else {}
            first = answers.setdefault(key, mine)
        if first is mine:
            answer, failed = self._made(call)
            if failed:
                del answers[key]  # a step may try again
            mine.set_result(None if relay and relay.is_lost else answer)
            return answer
        # There is no answer if the worker that had this row before died while it sent the request.
        return first.result() or self._answer(position, question, relay)

    def _made(self, call: OpenCall) -> tuple[bytes, bool]:
        """The call for the worker, with any error, and whether it failed."""
        try:
            gateway_of(self._plan.run).stages.answer(call, KEYING)
            return self.wire.dumps((as_it_stands(call.outcome), None)), False
        except BaseException as error:
            made, sent = (
                as_it_stands(call.outcome),
                ProviderError(describe(error)) if self.wire.fault_in(error) else error,
            )
            return self.wire.dumps((None if self.wire.fault_in(made) else made, sent)), True


def _slots_of(client: Any) -> int:
    return max(int(sum(client.nthreads().values())), 1)


def _elsewhere(ctx: FlowContext) -> None:
    """Stands for a step that is running on a worker."""


def _check(client: Any, plan: RowPlan) -> None:
    if not is_instance(client, "distributed", "Client") or client.asynchronous:
        raise UsageError(
            f"`executor` takes a synchronous dask.distributed.Client, not a {type(client).__name__}. "
            "For threads in this process, set `concurrency`."
        )
    if client.status != "running":
        raise UsageError(f"The Dask client is {client.status}. Make a new one.")
    for step in () if plan.run.dry or gateway_of(plan.run).effects == "stop" else plan.run.steps:
        if step.effect:
            raise UsageError(
                f"Step {step.name!r} is an effect, and Dask runs a row again when its worker dies. "
                "Map without `executor`, or leave the effect to a second flow over the results."
            )

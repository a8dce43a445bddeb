"""The Runner for Dask: submits chunks of rows to the workers, and reads their reports."""

from __future__ import annotations

import math
import uuid
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Event as Flag
from threading import Thread
from time import sleep
from typing import Any

from flownb.batch.rows import Row, RowPlan, Task
from flownb.core.errors import Stopped, UsageError, describe
from flownb.core.running.stop import Stop
from flownb.core.trail import Entry
from flownb.llm.gateway import gateway_of
from flownb.values.copies import Copies
from flownb.values.kinds import is_instance

_LARGEST_CHUNK = 500
_POLL = 0.01


class DaskRunner:
    def __init__(self, client: Any, plan: RowPlan, stop: Stop) -> None:
        _check(client, plan)
        from distributed import Event, Queue

        from flownb.batch.cluster.responder import Responder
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
        # Chunks whose worker died. Each is run again alone, to find the row that is the cause.
        self._suspects: deque[Sequence[Task]] = deque()
        self._alone: Sequence[Task] | None = None
        self._running: dict[Any, Sequence[Task]] = {}
        self._unreported: set[int] = set()
        self.inbox: Any = Queue(f"flownb-{uuid.uuid4().hex}", client)
        # Set while the driver listens. Dask may run a chunk again after it has ended, even after the batch has.
        self._present: Any = Event(self.inbox.name, client)
        self._replies: dict[str, Any] = {}
        self._responder = Responder(plan.run, self.wire, self._is_alive)
        self._shared: dict[str, Any] = {}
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

    def _is_alive(self, worker: str) -> bool:
        return not self._ended.is_set() and worker in self._client.nthreads()

    def _drive(self) -> None:
        try:
            self._present.set()
            while not self._closed and (self._submit_chunks() or not self._finished):
                ended = [future for future in self._running if future.done()]
                self._read_reports(wait=not ended)  # first, because an ended task's last report may be among them
                for future in ended:
                    self._handle_missing_rows(future, self._running.pop(future))
                    self.slots = _slots_of(self._client)  # a cluster may grow
            self._disconnect()
        except BaseException as error:
            hint = "Check that the cluster is up, and that its workers can import flownb and what the steps use."
            self._stop.because(Stopped(f"Dask failed with {describe(error).rstrip('.')}. {hint}"))
            with suppress(Exception):
                self._disconnect()
        finally:
            self._ended.set()

    def _submit_chunks(self) -> bool:
        """Keep every worker busy. Returns whether any chunk is running."""
        while (self._chunks or self._tasks) and len(self._running) < 2 * self.slots and not self._stop.is_set():
            self._chunks = self._chunks or self._next_chunks()
            self._submit(self._chunks.popleft())
        if self._suspects and not self._running and not self._stop.is_set():
            self._alone = self._suspects.popleft()
            self._submit(self._alone)
        return bool(self._running)

    def _next_chunks(self) -> deque[Sequence[Task]]:
        """A chunk for each worker thread, from the rows submitted so far. Chunks shrink as the rows run out."""
        waiting = len(self._tasks)
        size = max(min(waiting // (4 * self.slots), _LARGEST_CHUNK), self._threads)
        size = min(size, math.ceil(waiting / self.slots))
        tasks = [self._tasks.popleft() for _ in range(min(waiting, size * self.slots))]
        return deque(tasks[start : start + size] for start in range(0, len(tasks), size))

    def _disconnect(self) -> None:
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

    def _handle_missing_rows(self, future: Any, chunk: Sequence[Task]) -> None:
        """Run again, or fail, the rows that an ended Dask task has not reported."""
        from distributed import KilledWorker

        missing = [task for task in chunk if task.position in self._unreported]
        if not missing or self._stop.is_set():
            return
        try:
            if future.done():  # false again if its worker has just died, and waiting here would then deadlock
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
                self._responder.forget(position)
                self.done.put((position, row))
            for asked in report.questions:
                Thread(target=self._responder.reply, args=(replies, *asked), daemon=True).start()
            if self._stop.is_set() or not report.questions:
                replies.put([None, "stop" if self._stop.is_set() else "go"])

    def _share_results(self, row: Row) -> None:
        """Restore the results that all rows share, which a worker sends only once for each chunk."""
        for entry in row.entries:
            if entry.shared:
                if entry.shared not in self._shared:
                    self._shared[entry.shared] = Copies.sharing_arrays(entry.value)
                entry.copies = self._shared[entry.shared]
                entry.value = self._shared[entry.shared].value


def _slots_of(client: Any) -> int:
    return max(int(sum(client.nthreads().values())), 1)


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

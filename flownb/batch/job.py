"""One pass of a flow over a table: what `map`, `estimate` and `compare` have in common."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import count
from math import inf
from numbers import Integral
from threading import Thread
from time import monotonic
from typing import Any, TypedDict

from flownb.batch.progress import Progress
from flownb.batch.repeats import Repeats, identities_of
from flownb.batch.results.batch import Batch
from flownb.batch.results.results import Results, bare, context_of_row
from flownb.batch.rows import CONCURRENCY, NOT_STARTED, Row, RowPlan, Runner, Task, Threads
from flownb.batch.table import Table, chunks_of
from flownb.batch.window import TICK, Ended, Window
from flownb.calls.budget import Budget
from flownb.calls.pace import Pace
from flownb.calls.quota import Quota
from flownb.calls.replay import SharedAnswers
from flownb.core.context import FlowContext
from flownb.core.errors import Stopped, Unanswered, UsageError, check_options
from flownb.core.run import Run
from flownb.core.running.stop import INTERRUPTED, Stop
from flownb.core.running.watching import Watch
from flownb.core.scope import current_scope
from flownb.core.step import Step
from flownb.core.system.awaiting import blocking
from flownb.llm.gateway import Gateway, gateway_of
from flownb.plan import Plan, ProviderLike, RecordingLike, Settings
from flownb.recording.stores.opening import DEFAULT_PATH
from flownb.values.equality import occurrence, times_the_same
from flownb.values.kinds import is_instance

MOST_CONCURRENCY = 1024
# For each row that may be under way, so many may have been read and not yet handed over.
_AHEAD = 8
# Equal rows of an outer batch must not share inner effects, so each counts its inner rows from a multiple of its
# table's length. This stands for the length of a table that has none.
_ENDLESS = 10**15


class MapOptions(TypedDict, total=False):
    """What `map`, `estimate` and `compare` all take."""

    column: Hashable | None
    provider: ProviderLike
    config: Settings
    concurrency: int
    budget: float | None
    share: bool
    recording: RecordingLike
    executor: Any
    until: str | None
    defer: bool
    rpm: float | None
    tpm: float | None


def map_flow(plan: Plan, data: Any, options: MapOptions, watch: Watch | None) -> Batch:
    job = Job.of(plan, plan.steps_to_run(until=options.get("until")), options, budget_of(options), watch)
    if is_instance(data, "dask.dataframe", "DataFrame", "Series") and job.take_a_cluster():
        from flownb.batch.cluster.partitions import map_partitions

        return map_partitions(job, data, options.get("column"))
    return Batch(job.run(Table.of(data, options.get("column"))))


def imap_flow(plan: Plan, data: Any, options: MapOptions) -> Iterator[FlowContext]:
    job = Job.of(plan, plan.steps_to_run(until=options.get("until")), options, budget_of(options))
    return job.contexts(chunks_of(data, options.get("column")))


def budget_of(options: MapOptions) -> Budget:
    return Budget(options.get("budget"), raise_with="`budget=` or --budget")


@dataclass
class Job:
    plan: RowPlan
    stop: Stop
    pace: Pace
    executor: Any
    defer: bool = False
    # What tells some rows' inputs from others.
    identify: Callable[[Iterable[Any]], list[tuple[str, str | None]]] = identities_of

    @classmethod
    def of(
        cls, plan: Plan, steps: Sequence[Step], options: MapOptions, budget: Budget, watch: Watch | None = None
    ) -> Job:
        _check(steps, options)
        recording, concurrency = options.get("recording"), int(options.get("concurrency", CONCURRENCY))
        if current_scope.get() is None and plan.recording_for(recording) is None:
            recording = DEFAULT_PATH
        run = plan.start(steps, provider=options.get("provider"), config=options.get("config"), recording=recording)
        run = run if watch is None else watch(run)
        stages, stop = gateway_of(run).stages, Stop(run.stop)
        _check_place(run, options)
        pace = Pace(concurrency, Quota(options.get("rpm"), options.get("tpm")))
        pace = stages.pace if isinstance(stages.pace, Pace) else pace  # a batch inside a row keeps to it
        replay = replace(stages.replay, shared=stages.replay.shared or SharedAnswers())
        gateway = gateway_of(run).staged(replay=replay, budget=budget.for_batch(stages.budget), pace=pace)
        run = run._replace(gateway=gateway, on_text=None, concurrency=concurrency, stop=stop)
        if options.get("defer") or budget.limit is not None:
            run = run._replace(batch_option="defer" if options.get("defer") else "budget")
        return cls(
            RowPlan(run, options.get("share", True)), stop, pace, options.get("executor"), options.get("defer", False)
        )

    @property
    def gateway(self) -> Gateway:
        return gateway_of(self.plan.run)

    def change(self, **settings: Any) -> None:
        """Give each row's run these in place of its own."""
        self.plan = replace(self.plan, run=self.plan.run._replace(**settings))

    def take_a_cluster(self) -> bool:
        """Whether it has an executor, if need be Dask's current client."""
        needs_this_process = self.defer or any(step.effect for step in self.plan.run.steps)
        if self.executor is None and not needs_this_process and (distributed := sys.modules.get("distributed")):
            with suppress(ValueError):
                self.executor = distributed.default_client()
        return self.executor is not None

    def contexts(self, chunks: Iterable[Sequence[Any]]) -> Iterator[FlowContext]:
        """Each row's context. A stop is raised where the finished rows end."""
        run = bare(self.plan.run)
        with closing(self._stream(chunks, _ENDLESS, _AHEAD)) as stream:
            for inputs, rows in stream:
                for input, row in zip(inputs, rows, strict=True):
                    if not row.finished or isinstance(self.stop.signal, Unanswered):
                        raise self.why_stopped()
                    yield context_of_row(run, input, row)
        if self.stop.is_set():
            raise self.why_stopped()

    def run(self, table: Table, title: str | None = None, *, keep_bar: bool = True) -> Results:
        run, started = self.plan.run, monotonic()
        rows: list[Row] = []
        progress = Progress(title or run.flow, len(table), self.pace, shown=run.parent is None)
        self.drain([table.inputs], len(table), lambda _, ended: rows.extend(ended), progress)
        rows += [NOT_STARTED] * (len(table) - len(rows))
        stopped = None if all(row.finished for row in rows) else self.stop.reason
        results = Results.of(run, table, rows, stopped, monotonic() - started)
        progress.close(results.summary if keep_bar and progress.shown else None)
        return results

    def drain(
        self,
        chunks: Iterable[Sequence[Any]],
        length: int,
        take: Callable[[list[Any], list[Row]], None],
        progress: Progress,
        ahead: float = inf,
    ) -> None:
        """Hand the rows to `take` in order, with their inputs. After a stop, those that were not read are left out."""
        if any(step.effect for step in self.plan.run.steps):
            self.gateway.check_folder(self.plan.run)  # before any call is paid for

        def work() -> None:
            with closing(self._stream(chunks, length, ahead, progress.add)) as stream:
                for ended in stream:
                    take(*ended)

        self.watch(work, progress)

    @blocking
    def watch(self, work: Callable[[], None], progress: Progress) -> None:
        """Show progress while `work` runs on a thread of its own, where an interrupt cannot leave it half done."""
        outcome: Future[None] = Future()

        def attempt() -> None:
            try:
                work()
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        Thread(target=copy_context().run, args=(attempt,), daemon=True).start()
        while not outcome.done():
            try:
                wait([outcome], TICK)
                progress.show()
            except BaseException as error:
                self.stop.because(error)
                if not isinstance(error, KeyboardInterrupt):
                    raise
                self.stop.reason = INTERRUPTED  # also after another stop, whose calls in flight may hang
        outcome.result()
        if self.plan.run.parent is not None and (self.stop.is_set() or self.stop.signal):
            # The step must not go on with half a batch.
            raise self.why_stopped()

    def why_stopped(self) -> BaseException:
        return self.stop.signal or Stopped("The run was stopped.")

    def _stream(
        self, chunks: Iterable[Sequence[Any]], length: int, ahead: float, on_end: Callable[[Row], None] | None = None
    ) -> Generator[Ended]:
        runner = self._runner()
        try:
            yield from Window(runner, self.stop, ahead * runner.width, on_end).over(self._tasks(chunks, length))
        finally:
            self.plan.run.gateway.close()

    def _tasks(self, chunks: Iterable[Sequence[Any]], length: int) -> Iterator[Task]:
        outer, repeats, positions = self.plan.run.occurrence, Repeats(), count()
        for chunk in chunks:
            for input, one in zip(chunk, repeats.count(self.identify(chunk)), strict=True):
                if outer:
                    one = occurrence(outer * length + one, times_the_same(outer) * length + times_the_same(one))
                yield Task(next(positions), input, one)

    def _runner(self) -> Runner:
        if self.defer:
            from flownb.batch.deferred.rounds import Rounds

            return Rounds(self.plan, self.stop, self.pace)
        if self.executor is None:
            return Threads(self.plan, self.plan.run.concurrency, self.stop)
        from flownb.batch.cluster.driver import Driver

        return Driver(self.executor, self.plan, self.stop)


def _check(steps: Sequence[Step], options: Mapping[str, Any]) -> None:
    check_options(options, MapOptions, "A batch")
    concurrency = options.get("concurrency", CONCURRENCY)
    if not isinstance(concurrency, Integral) or not 1 <= int(concurrency) <= MOST_CONCURRENCY:
        raise UsageError(f"The concurrency must be a whole number from 1 to {MOST_CONCURRENCY}, not {concurrency!r}.")
    for step in steps:
        if step.kind == "chat":
            raise UsageError(
                f"Step {step.name!r} talks with a person, so it cannot run over a table. "
                "Use FlowEngine, or map a flow without that step."
            )


def _check_place(run: Run, options: Mapping[str, Any]) -> None:
    gateway = gateway_of(run)
    for option in ("defer", "rpm", "tpm") if isinstance(gateway.stages.pace, Pace) else ():
        if options.get(option):
            raise UsageError(f"A batch inside a row is sent as the outer batch is. Give `{option}` to that one.")
    if options.get("defer") and options.get("executor") is not None:
        raise UsageError("A deferred batch runs its rows in this process. Leave out `defer` or `executor`.")
    if options.get("defer") and gateway.store is None:
        raise UsageError("A deferred batch keeps its jobs in the recording. Give it one, or leave out `defer`.")

"""One pass of a flow over a table: what `map`, `estimate` and `compare` have in common.

A Job turns inputs into tasks, and gives them to a Runner: threads, a Dask cluster, or rounds of deferred requests.
A Window puts the finished rows back in order. All rows share one recording, budget, pace and stop flag.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import count
from math import inf
from numbers import Integral
from time import monotonic
from typing import Any, TypedDict

from flownb.batch.progress import ProgressBar
from flownb.batch.repeats import Identity, Repeats, identities_of
from flownb.batch.results.results import Results, bare, context_of_row
from flownb.batch.rows import CONCURRENCY, NOT_STARTED, Row, RowPlan, Runner, Task, ThreadRunner
from flownb.batch.table import Table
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
from flownb.core.system.pool import in_background
from flownb.llm.gateway import Gateway, gateway_of
from flownb.plan import Plan, ProviderLike, RecordingLike, Settings
from flownb.recording.stores.opening import DEFAULT_PATH
from flownb.values.equality import occurrence, times_the_same

MOST_CONCURRENCY = 1024
# `imap` reads at most this many times the concurrency ahead of its caller.
_AHEAD = 8
# Stands in for the length of an iterable, which is unknown. See `Job._tasks`.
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


def budget_of(options: MapOptions) -> Budget:
    return Budget(options.get("budget"), raise_with="`budget=` or --budget")


@dataclass
class Job:
    plan: RowPlan
    stop: Stop
    pace: Pace
    executor: Any
    defer: bool = False
    # Gives each input's identity, by which equal rows are found.
    identify: Callable[[Iterable[Any]], list[Identity]] = identities_of
    # A bar that several runs share, and that the caller closes. By default, each run has its own.
    progress: ProgressBar | None = None

    @classmethod
    def for_flow(cls, plan: Plan, options: MapOptions, watch: Watch | None = None) -> Job:
        """A job with the steps and the budget that the options name."""
        return cls.of(plan, plan.steps_to_run(until=options.get("until")), options, budget_of(options), watch)

    @classmethod
    def of(
        cls, plan: Plan, steps: Sequence[Step], options: MapOptions, budget: Budget, watch: Watch | None = None
    ) -> Job:
        _check_arguments(steps, options)
        recording, concurrency = options.get("recording"), int(options.get("concurrency", CONCURRENCY))
        if current_scope.get() is None and plan.recording_for(recording) is None:
            recording = DEFAULT_PATH
        run = plan.start(steps, provider=options.get("provider"), config=options.get("config"), recording=recording)
        if watch is not None:
            run = watch(run)
        stages, stop = gateway_of(run).stages, Stop(run.stop)
        _check_combination(run, options)
        pace = Pace(concurrency, Quota(options.get("rpm"), options.get("tpm")))
        if isinstance(stages.pace, Pace):  # this batch runs inside a row, and shares the outer batch's pace
            pace = stages.pace
        replay = replace(stages.replay, shared=stages.replay.shared or SharedAnswers())
        gateway = gateway_of(run).staged(replay=replay, budget=budget.for_batch(stages.budget), pace=pace)
        run = run._replace(gateway=gateway, on_text=None, concurrency=concurrency, stop=stop)
        defer = options.get("defer", False)
        if defer or budget.limit is not None:
            run = run._replace(batch_option="defer" if defer else "budget")
        return cls(RowPlan(run, options.get("share", True)), stop, pace, options.get("executor"), defer)

    @property
    def gateway(self) -> Gateway:
        return gateway_of(self.plan.run)

    def change(self, **settings: Any) -> None:
        """Replace fields of the Run that each row copies."""
        self.plan = replace(self.plan, run=self.plan.run._replace(**settings))

    def for_steps(self, steps: Sequence[Step]) -> Job:
        """A job for other steps, with the same budget, pace, recording and stop flag."""
        job = replace(self)
        job.change(steps=steps)
        return job

    def find_cluster(self) -> bool:
        """Use Dask's current client if no executor was given. Returns whether the job now has an executor."""
        needs_this_process = self.defer or any(step.effect for step in self.plan.run.steps)
        if self.executor is None and not needs_this_process and (distributed := sys.modules.get("distributed")):
            with suppress(ValueError):
                self.executor = distributed.default_client()
        return self.executor is not None

    def contexts(self, chunks: Iterable[Sequence[Any]]) -> Iterator[FlowContext]:
        """Yield each row's context, in order. If the batch stops, raise at the first unfinished row."""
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
        progress = self.progress or ProgressBar(title or run.flow, len(table), self.pace, shown=run.parent is None)
        self.drain([table.inputs], len(table), lambda _, ended: rows.extend(ended), progress)
        rows += [NOT_STARTED] * (len(table) - len(rows))
        stopped = None if all(row.finished for row in rows) else self.stop.reason
        results = Results.of(run, table, rows, stopped, monotonic() - started)
        if self.progress is None:
            progress.close(results.summary if keep_bar and progress.shown else None)
        return results

    def drain(
        self,
        chunks: Iterable[Sequence[Any]],
        length: int,
        take: Callable[[list[Any], list[Row]], None],
        progress: ProgressBar,
        ahead: float = inf,
    ) -> None:
        """Run the rows, and pass inputs and rows to `take` in order. After a stop, unread inputs are left out."""
        if any(step.effect for step in self.plan.run.steps):
            self.gateway.check_folder(self.plan.run)  # before any call is paid for

        def work() -> None:
            with closing(self._stream(chunks, length, ahead, progress.add)) as stream:
                for ended in stream:
                    take(*ended)

        self.watch(work, progress)

    @blocking
    def watch(self, work: Callable[[], None], progress: ProgressBar) -> None:
        """Show progress while `work` runs on a thread of its own, where an interrupt cannot leave it half done."""
        outcome = in_background(work)
        while not outcome.done():
            try:
                wait([outcome], TICK)
                progress.redraw_if_due()
            except BaseException as error:
                self.stop.because(error)
                if not isinstance(error, KeyboardInterrupt):
                    raise
                self.stop.reason = INTERRUPTED  # overrides an earlier reason, so that hung calls are not awaited
        outcome.result()
        if self.plan.run.parent is not None and (self.stop.is_set() or self.stop.signal):
            # The step that ran this batch must not continue with half of the rows.
            raise self.why_stopped()

    def why_stopped(self) -> BaseException:
        return self.stop.signal or Stopped("The run was stopped.")

    def _stream(
        self, chunks: Iterable[Sequence[Any]], length: int, ahead: float, on_end: Callable[[Row], None] | None = None
    ) -> Generator[Ended]:
        runner = self._runner()
        try:
            yield from Window(runner, self.stop, ahead * runner.width, on_end).run(self._tasks(chunks, length))
        finally:
            self.plan.run.gateway.close()

    def _tasks(self, chunks: Iterable[Sequence[Any]], length: int) -> Iterator[Task]:
        outer, repeats, positions = self.plan.run.occurrence, Repeats(), count()
        for chunk in chunks:
            for input, repeat in zip(chunk, repeats.count(self.identify(chunk)), strict=True):
                if outer:
                    # Equal rows of an outer batch must not share their inner rows' effects. So each outer row
                    # counts from a different multiple of the inner table's length.
                    exact = times_the_same(outer) * length + times_the_same(repeat)
                    repeat = occurrence(outer * length + repeat, exact)
                yield Task(next(positions), input, repeat)

    def _runner(self) -> Runner:
        if self.defer:
            from flownb.batch.deferred.rounds import DeferredRunner

            return DeferredRunner(self.plan, self.stop, self.pace)
        if self.executor is None:
            return ThreadRunner(self.plan, self.plan.run.concurrency, self.stop)
        from flownb.batch.cluster.driver import DaskRunner

        return DaskRunner(self.executor, self.plan, self.stop)


def _check_arguments(steps: Sequence[Step], options: Mapping[str, Any]) -> None:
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


def _check_combination(run: Run, options: Mapping[str, Any]) -> None:
    gateway = gateway_of(run)
    is_nested = isinstance(gateway.stages.pace, Pace)
    for option in ("defer", "rpm", "tpm"):
        if is_nested and options.get(option):
            raise UsageError(f"A batch inside a row is sent as the outer batch is. Give `{option}` to that one.")
    if options.get("defer") and options.get("executor") is not None:
        raise UsageError("A deferred batch runs its rows in this process. Leave out `defer` or `executor`.")
    if options.get("defer") and gateway.store is None:
        raise UsageError("A deferred batch keeps its jobs in the recording. Give it one, or leave out `defer`.")

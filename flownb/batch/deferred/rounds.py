"""Runs each row until it needs an answer, waits for the jobs that bring those, and goes on."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from queue import SimpleQueue
from time import monotonic, sleep

from flownb.batch.deferred.deferral import Deferral
from flownb.batch.rows import Row, RowPlan, Task, ThreadRunner, drained
from flownb.batch.unanswered import unanswered
from flownb.batch.window import TICK
from flownb.calls.open_call import both
from flownb.calls.pace import Pace
from flownb.calls.vectors import replay_vectors
from flownb.core.calls import Call
from flownb.core.context import snapshot
from flownb.core.errors import EffectError, StepError, Unanswered, UsageError
from flownb.core.events import Event, EventKind, Listener
from flownb.core.formatting import counted
from flownb.core.run import Run
from flownb.core.running.postponing import MOST_POSTPONEMENTS, Postponed, may_postpone
from flownb.core.running.runner import advance
from flownb.core.running.stop import Stop
from flownb.core.step import Step
from flownb.core.system.pool import Pool
from flownb.core.trail import NOTHING, Entry, Trail
from flownb.llm.gateway import gateway_of

# The pause between polls is a tenth of the time waited so far, within these bounds in seconds.
_SOONEST, _LATEST = 0.05, 60.0


class DeferredRunner:
    """A Runner. It starts once it has all the rows, so that they share their jobs."""

    width = sys.maxsize

    def __init__(self, plan: RowPlan, stop: Stop, pace: Pace) -> None:
        if plan.run.parent is not None:  # the outer run may be an estimate, which sends nothing
            raise UsageError("A batch inside a step is sent as its outer run is. Give `defer` to the outermost `map`.")
        self.done: SimpleQueue[tuple[int, Row]] = SimpleQueue()
        self._deferral, gateway = Deferral(plan.run, stop), gateway_of(plan.run)
        gateway = gateway.staged(
            vectors=partial(replay_vectors, in_parts=False),  # or each part would take a round
            budget=both(self._deferral.mark, gateway.stages.budget),
            send=self._deferral,
        )
        self._plan, self._stop, self._pace = replace(plan, run=plan.run._replace(gateway=gateway)), stop, pace
        self._tasks: dict[int, Task] = {}
        self._waiting: dict[int, Row] = {}
        self._runner = ThreadRunner(plan, 1, stop)  # replaced in each round
        self._pool = Pool(1)

    def submit(self, task: Task) -> None:
        self._tasks[task.position] = task._replace(take=_ResumingSteps(self._deferral))

    def finish(self) -> None:
        self._pool.submit(self._work)
        self._pool.close()

    def wait(self, seconds: float) -> bool:
        return self._pool.wait(seconds)

    def close(self) -> None:
        self._runner.close()
        for ended in (*self._waiting.copy().items(), *drained(self._runner.done)):
            self.done.put(ended)
        if isinstance(self._stop.signal, UsageError):
            raise self._stop.signal

    def _work(self) -> None:
        try:
            for round in count(1):
                self._run_rows(_without_event("run_start" if round > 1 else None, self._plan.run))
                if self._stop.is_set() or not self._waiting:
                    return
                self._deferral.plan_round(call for row in self._waiting.values() for call in unanswered(row.calls))
                self._wait_for_jobs(round)
        except BaseException as error:
            self._stop.because(error)
        finally:
            self._pace.waiting_for = None

    def _run_rows(self, run: Run) -> None:
        self._pace.waiting_for = None
        runner = self._runner = ThreadRunner(replace(self._plan, run=run), run.concurrency, self._stop)
        for task in self._tasks.values():
            runner.submit(task)
        runner.finish()
        ended = False
        while not ended:
            ended = runner.wait(TICK)
            for position, row in drained(runner.done):
                self._waiting[position] = row
                if row.finished:
                    del self._tasks[position]
                    self.done.put((position, self._waiting.pop(position)))
        if not self._stop.is_set():
            for jobs in self._deferral.jobs.values():
                jobs.forget_used()

    def _wait_for_jobs(self, round: int) -> None:
        all_jobs, started = list(self._deferral.jobs.values()), monotonic()
        wanted = sum(len(jobs.wanted) for jobs in all_jobs)
        while not self._stop.is_set():
            for jobs in all_jobs:
                jobs.advance()
            if not (left := sum(len(jobs.wanted) for jobs in all_jobs)):
                return
            running = {job: done for jobs in all_jobs for job, (_, done) in jobs.running.items()}
            idle = "room in the service's queue" if any(jobs.is_queue_full for jobs in all_jobs) else "the service"
            self._pace.waiting_for = (
                f"round {round}: {min(wanted - left + sum(running.values()), wanted):,} of "
                f"{counted(wanted, 'request')} answered, waiting for {', '.join(running) or idle}"
            )
            again_at = monotonic() + min(max((monotonic() - started) / 10, _SOONEST), _LATEST)
            while monotonic() < again_at and not self._stop.is_set():
                sleep(_SOONEST)


class _ResumingSteps:
    """Runs one row's steps in every round. Steps that have ended are restored, and the waiting step runs again."""

    def __init__(self, deferral: Deferral) -> None:
        self._deferral = deferral
        # The keys are a step's name and the number of Gotos before it, because a loop visits a step many times.
        self._ended: dict[tuple[str, int], tuple[Trail, Exception | None]] = {}
        self._waiting: dict[tuple[str, int], Sequence[Call]] = {}
        self._postponements: Counter[tuple[str, int]] = Counter()

    def __call__(self, step: Step, run: Run, trail: Trail) -> Entry:
        visit = step.name, trail.transitions
        if visit not in self._ended:
            failure = self._take(visit, step, run, trail)
            self._ended[visit] = trail.fork(), failure
        after, failure = self._ended[visit]
        trail.join(after, step.name)
        trail.acted |= after.acted
        if failure is not None:
            raise failure
        return trail.entries[-1]

    def _take(self, visit: tuple[str, int], step: Step, run: Run, trail: Trail) -> Exception | None:
        has_started, is_postponed = visit in self._waiting, False
        before, failure = self._waiting.pop(visit, ()), None
        outer = may_postpone.set(self._postponements[visit] < MOST_POSTPONEMENTS)
        try:
            advance(step, _without_event("step_start", run) if has_started else run, trail)
        except Postponed:
            is_postponed = True
            self._postponements[visit] += 1
        except Unanswered:
            pass  # detected from the calls below, which also works if the step has caught this signal
        except (StepError, EffectError) as error:
            failure = error
        finally:
            may_postpone.reset(outer)
            entry = trail.entries[-1]
            _count_as_paid(entry, before)
        if not is_postponed and not unanswered(entry.latest_calls):
            return failure
        entry.value, entry.goto = NOTHING, None
        if unanswered(before) and self._deferral.no_results_used(unanswered(before)):
            return _request_changed(entry, run, trail)
        entry.status, entry.error, entry.note = "waiting", None, "for a deferred answer"
        self._waiting[visit] = entry.latest_calls
        raise Unanswered


def _count_as_paid(entry: Entry, before: Sequence[Call]) -> None:
    """Calls that a step paid for in an earlier round were replayed in this one. List them as paid all the same."""
    by_key = {call.key or id(call): call for call in before if call.paid}
    calls = [by_key.pop(call.key, call) if call.replayed and call.key else call for call in entry.calls]
    entry.calls = [*calls, *by_key.values()]


def _request_changed(entry: Entry, run: Run, trail: Trail) -> StepError:
    entry.note = (
        f"Step {entry.step!r} asks something else each time it runs, so no deferred answer fits. Move what changes, "
        "such as the time or a random choice, to a step before it, or map without `defer`."
    )
    entry.status, entry.error = "failed", UsageError(entry.note)
    return StepError(entry.note, entry.step, snapshot(run, trail))


def _without_event(kind: EventKind | None, run: Run) -> Run:
    """Hide one kind of event, and Unanswered errors, so that listeners see a row as if it had never waited."""

    def tell(listener: Listener, event: Event) -> None:
        if event.kind != kind and not isinstance(event.error, Unanswered):
            listener(event)

    return run._replace(listeners=[partial(tell, listener) for listener in run.listeners])

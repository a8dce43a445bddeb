"""Runs a table as far as the recording can answer, with no model asked and no effect performed.

This finds the requests that a real run would have to pay for. `estimate` prices them, and `learn` chooses among them.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from dataclasses import replace
from typing import Any

from flownb.batch.job import Job
from flownb.batch.results.results import Results
from flownb.batch.table import Table
from flownb.batch.unanswered import Unsent, unanswered
from flownb.calls.open_call import passing
from flownb.core.context import FlowContext, context_of, scope_of
from flownb.core.errors import EffectAhead, StepError, Stopped, Unanswered
from flownb.core.run import Run
from flownb.core.running.runner import advance
from flownb.core.running.user_code import run_user_code
from flownb.core.scope import Scope, current_scope
from flownb.core.step import Step
from flownb.core.system.awaiting import awaited
from flownb.core.trail import NOTHING, Entry, Trail
from flownb.values.tables import loaded

# The note of a waiting step whose condition also needs a missing answer.
UNDECIDED = "whether it runs is not known yet"


def collect(job: Job, table: Table, title: str) -> tuple[Results, Unsent]:
    """Run the rows at no cost. A step that lacks an answer is left `waiting`, and a row ends before an effect."""
    unsent, replay = Unsent(), replace(job.gateway.stages.replay, reads_only=True)
    gateway = job.gateway.staged(replay=replay, budget=passing, pace=passing, send=unsent)._replace(effects="stop")
    job = replace(job, plan=replace(job.plan, new_take=_WithoutAnswers), defer=False)
    job.change(gateway=gateway, listeners=(), tracer=None, keeps_logs=True)
    results = job.run(table, title, keep_bar=False)
    if results.stopped is not None:
        raise job.stop.signal or Stopped(results.stopped)
    return results, unsent


class _WithoutAnswers:
    """Runs one row's steps. A step is left `waiting` if it lacks an answer, or if it reads a step that waits."""

    def __init__(self) -> None:
        # The names in the context whose values are not known.
        self._waiting: set[str] = set()

    def __call__(self, step: Step, run: Run, trail: Trail) -> Entry:
        failure, when = None, step.when
        decided = when is None  # whether it is known that the step runs

        def condition(ctx: FlowContext) -> object:
            nonlocal decided
            assert when is not None
            holds = awaited(when(ctx))
            decided = scope_of(ctx).log.reads.isdisjoint(self._waiting)
            return holds

        before = trail if step.each is None else trail.fork()
        try:
            advance(step if when is None else replace(step, when=condition), run, trail)
        except (Unanswered, StepError, EffectAhead) as error:
            failure = error
        entry = trail.entries[-1]
        is_blocked = entry.log is not None and not entry.log.reads.isdisjoint(self._waiting)
        calls_to_come, entry.log = sum(entry.log.calls_to_come) if entry.log else 0, None
        if isinstance(failure, EffectAhead) or (is_blocked and step.effect):
            entry.error = EffectAhead()
            raise entry.error
        if is_blocked or unanswered(entry.calls):
            entry.status, entry.value, entry.goto, entry.error = "waiting", NOTHING, None, None
            if is_blocked:  # its requests were made from missing values, so a real run would make others
                entry.calls = entry.calls[: len(entry.calls) - len(entry.latest_calls)]
            entry.calls_to_come = 0 if is_blocked else calls_to_come
            entry.note = "" if decided else UNDECIDED
            entry.item_count = self._count_items(step, Scope(run, before, step))
            self._waiting.update((step.name, "result", "trail"))
        elif failure is not None:
            raise failure
        elif entry.status != "skipped":
            self._waiting.discard("result")
            if step.each is not None and isinstance(entry.value, list):
                entry.item_count = len(entry.value)
        return entry

    def _count_items(self, step: Step, scope: Scope) -> int | None:
        """A waiting step's number of items. `None` if it has no `each`, or if the items need a missing answer too."""
        if step.each is None:
            return None
        outer = current_scope.set(scope)
        try:
            count = run_user_code(_count, step.each, scope)
        except (Exception, Unanswered):
            return None
        finally:
            current_scope.reset(outer)
        return count if scope.log.reads.isdisjoint(self._waiting) else None


def _count(each: Callable[[FlowContext], Any], scope: Scope) -> int:
    items = loaded(awaited(each(context_of(scope))))
    return len(items) if isinstance(items, Sized) else sum(1 for _ in items)

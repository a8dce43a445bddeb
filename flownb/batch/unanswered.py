"""The requests that the recording cannot answer: rows run as far as it takes them, and no model is asked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sized
from dataclasses import replace
from typing import Any

from flownb.batch.job import Job
from flownb.batch.results.results import Results
from flownb.batch.table import Table
from flownb.calls.open_call import Next, OpenCall, passing
from flownb.core.calls import Call, Reply
from flownb.core.context import FlowContext, context_of, scope_of
from flownb.core.errors import EffectAhead, StepError, Stopped, Unanswered
from flownb.core.run import Run
from flownb.core.running.runner import advance
from flownb.core.running.user_code import run_user_code
from flownb.core.scope import Scope, current_scope
from flownb.core.step import Step
from flownb.core.system.awaiting import awaited
from flownb.core.trail import NOTHING, Entry, Trail
from flownb.providers.provider import Provider
from flownb.values.tables import loaded

_UNANSWERED = "The recording has no answer to this request yet."
# The note of a waiting step whose condition also waits.
UNDECIDED = "whether it runs is not known yet"


class Unsent:
    """In the place of the stage `send`: it marks the call, which the trail then lists, and ends its step."""

    def __init__(self) -> None:
        # By `call.provider`, who would have answered.
        self.providers: dict[str, Provider] = {}

    def __call__(self, call: OpenCall, next: Next) -> Reply:
        call.outcome.error, call.outcome.key = _UNANSWERED, call.key
        self.providers[call.provider_name] = call.provider
        raise Unanswered(_UNANSWERED)


def unanswered(calls: Iterable[Call]) -> list[Call]:
    return [call for call in calls if call.error == _UNANSWERED]


def collect(job: Job, table: Table, title: str) -> tuple[Results, Unsent]:
    """Run the rows for nothing. A step that lacks an answer is left `waiting`, and a row ends before an effect."""
    unsent, replay = Unsent(), replace(job.gateway.stages.replay, reads_only=True)
    gateway = job.gateway.staged(replay=replay, budget=passing, pace=passing, send=unsent)._replace(effects="stop")
    job = replace(job, plan=replace(job.plan, new_take=_WithoutAnswers), defer=False)
    job.change(gateway=gateway, listeners=(), tracer=None, keeps_logs=True)
    results = job.run(table, title, keep_bar=False)
    if results.stopped is not None:
        raise job.stop.signal or Stopped(results.stopped)
    return results, unsent


class _WithoutAnswers:
    """Takes a row's steps. One that lacks an answer is left `waiting`, as is one that reads such a step."""

    def __init__(self) -> None:
        self._waiting: set[str] = set()

    def __call__(self, step: Step, run: Run, trail: Trail) -> Entry:
        failure, when, decided = None, step.when, step.when is None

        def condition(ctx: FlowContext) -> object:
            nonlocal decided
            holds = when and awaited(when(ctx))
            decided = scope_of(ctx).log.reads.isdisjoint(self._waiting)
            return holds

        before = trail if step.each is None else trail.fork()
        try:
            advance(step if when is None else replace(step, when=condition), run, trail)
        except (Unanswered, StepError, EffectAhead) as error:
            failure = error
        entry = trail.entries[-1]
        blind = entry.log is not None and not entry.log.reads.isdisjoint(self._waiting)
        entry.log = None
        if isinstance(failure, EffectAhead) or (blind and step.effect):
            entry.error = EffectAhead()
            raise entry.error
        if blind or unanswered(entry.calls):
            entry.status, entry.value, entry.goto, entry.error = "waiting", NOTHING, None, None
            entry.calls = entry.calls[: len(entry.calls) - len(entry.latest_calls)] if blind else entry.calls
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
        """Of a step that waits. `None` if it has no `each`, or if its items wait for an answer too."""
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

"""The stages of a deferred batch: a request is held back for a job, and answered when its step runs again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from flownb.batch.deferred.jobs import Jobs
from flownb.batch.deferred.own_clients import cannot_defer, check_no_clients
from flownb.batch.unanswered import Unsent
from flownb.calls.budget import Budget
from flownb.calls.open_call import Next, OpenCall
from flownb.calls.prices import is_priced
from flownb.calls.sending import send
from flownb.core.calls import Call, Reply, Request, Usage, total
from flownb.core.errors import AccessError, BudgetExceeded, ProviderError, Stopped, Unavailable, UsageError
from flownb.core.run import Run
from flownb.core.running.stop import Stop
from flownb.core.scope import current_scope
from flownb.llm.gateway import gateway_of
from flownb.providers.adapters.adapter import innermost
from flownb.providers.choice import choose
from flownb.providers.provider import Provider
from flownb.recording.keys import vector_keys
from flownb.recording.vector_records import vectors_from_json, vectors_to_json


class _DeferredCall(NamedTuple):
    call: OpenCall
    jobs: Jobs
    # Its requests as lines of a job's file, by key.
    lines: dict[str, bytes]

    @property
    def is_used(self) -> bool:
        return any(self.jobs.is_used(key) for key in self.lines)

    @property
    def is_of_unknown_cost(self) -> bool:
        return any(not budget.costs_of(self.call).ended for budget in self.call.budgets)


class Deferral:
    """`mark` is the stage before the budget, and the object itself replaces the stage `send`."""

    def __init__(self, run: Run, stop: Stop) -> None:
        check_no_clients(run)
        asking = [step for step in run.steps if step.kind == "prompt" or step.provider is not None] or run.steps
        for provider in (innermost(choose(run.provider, step.provider, run.namespace)) for step in asking):
            if provider is not None and not provider.answers_offline:
                _check_provider(provider)
        self._run, self._stop, self._unsent = run, stop, Unsent()
        # By key: the calls held back in this round, and the calls submitted in the previous round.
        self._this_round: dict[str | None, _DeferredCall] = {}
        self._last_round: dict[str | None, _DeferredCall] = {}
        # Calls submitted under a budget, which is charged only when a row uses the answer.
        self._uncharged: list[_DeferredCall] = []
        # By the provider's recording key.
        self.jobs: dict[str, Jobs] = {}

    def mark(self, call: OpenCall, next: Next) -> Reply:
        """Decide whether a call is deferred. The budget and the pace then let a deferred call pass."""
        # Not inside an effect, which would be performed again in the next round. Nor for a free, local model.
        in_effect = any(scope and scope.log.performing for scope in (*call.scope.outwards(), current_scope.get()))
        provider = call.provider
        if provider.uses_own_client and not in_effect:
            refusal = cannot_defer(call.request.step, provider.trail_name)
            self._stop.because(refusal)
            raise Stopped(str(refusal))
        is_local = provider.answers_with_vectors and not is_priced(provider) and not provider.batch_service
        if in_effect:
            call.scope.log.notes.append("a request inside an effect is not deferred")
        return next(call._replace(deferred=not in_effect and not is_local))

    def __call__(self, call: OpenCall, next: Next) -> Reply:
        if not call.deferred:
            return send(call, next)
        jobs, parts = self._jobs_for(call.provider), _parts(call)
        if lines := {key: jobs.line(key, request) for key, request in parts.items() if key not in jobs.results}:
            self._this_round[call.key] = _DeferredCall(call, jobs, lines)
            return self._unsent(call, next)
        try:
            return send(call, next, lambda _: _joined(jobs.replies(parts)))
        except (Unavailable, AccessError) as error:
            if call.attempt is not None and call.attempt.has_backup:
                raise
            raise ProviderError(str(error)) from None  # these would stop the batch, whose other answers are paid for

    def _jobs_for(self, provider: Provider) -> Jobs:
        key = getattr(provider, "recording_key", "")
        if key not in self.jobs:
            _check_provider(provider)
            assert provider.batch_service is not None
            about = {"flow": self._run.flow, "provider": provider.trail_name}
            self.jobs.setdefault(key, Jobs(provider.batch_service, gateway_of(self._run).stages.replay, about))
        return self.jobs[key]

    def plan_round(self, calls: Iterable[Call]) -> None:
        """Queue as many of these calls for the next round as the budgets allow. The rest are asked again after it."""
        wanted = [self._this_round[key] for key in dict.fromkeys(call.key for call in calls)]
        for deferred in wanted:
            deferred.jobs.wanted |= deferred.lines
        new = {key for jobs in self.jobs.values() for key in jobs.still_to_submit()}
        chosen = self._affordable(wanted, new)
        held_back = new.difference(key for deferred in chosen for key in deferred.lines)
        for jobs in self.jobs.values():
            jobs.wanted = {key: line for key, line in jobs.wanted.items() if key not in held_back}
        self._last_round, self._this_round = {deferred.call.key: deferred for deferred in chosen}, {}

    def _affordable(self, wanted: list[_DeferredCall], new: set[str]) -> list[_DeferredCall]:
        """The calls already submitted, and the new calls that fit the budgets. Raises BudgetExceeded if none do."""
        chosen = [deferred for deferred in wanted if new.isdisjoint(deferred.lines)]
        uncharged = [deferred for deferred in self._uncharged if not deferred.is_used]
        submitted: defaultdict[Budget, float] = defaultdict(float)
        refusal = None

        def count(deferred: _DeferredCall) -> None:
            for budget in deferred.call.budgets:
                submitted[budget] += budget.deferred_cost(deferred.call)

        for deferred in (*uncharged, *chosen):
            count(deferred)
        # Calls of unknown cost go last, since a few of them take all the room that is left.
        unsubmitted = [deferred for deferred in wanted if not new.isdisjoint(deferred.lines)]
        for deferred in sorted(unsubmitted, key=lambda deferred: deferred.is_of_unknown_cost):
            try:
                for budget in deferred.call.budgets:
                    budget.check_round(deferred.call, submitted[budget])
            except BudgetExceeded as error:
                refusal = error
            else:
                chosen.append(deferred)
                count(deferred)
        if refusal is not None and not chosen:
            raise refusal
        self._uncharged = [deferred for deferred in (*uncharged, *chosen) if deferred.call.budgets]
        return chosen

    def no_results_used(self, calls: Iterable[Call]) -> bool:
        """Whether some of these calls were submitted in the previous round, and none of their answers was used."""
        earlier = [self._last_round[call.key] for call in calls if call.key in self._last_round]
        return bool(earlier) and not any(deferred.is_used for deferred in earlier)


def _check_provider(provider: Provider) -> None:
    if provider.batch_service is None:
        raise UsageError(f"{provider.trail_name} has no batch service. Map without `defer`, or use another provider.")
    if getattr(provider, "recording_key", None) is None:
        raise UsageError(f"{provider.trail_name} needs a `recording_key`, by which a deferred answer finds its row.")


def _parts(call: OpenCall) -> dict[str, Request]:
    """A call's requests, by key. Each text to embed is a separate request, because each is recorded separately."""
    request = call.request
    if not call.provider.answers_with_vectors:
        return {str(call.key): request}
    keys = vector_keys(getattr(call.provider, "recording_key", ""), request)
    return {key: replace(request, messages=[text]) for key, text in zip(keys, request.messages, strict=True)}


def _joined(replies: list[Reply]) -> Reply:
    """One reply with the vectors of all these."""
    first, *others = replies
    if not others:
        return first
    vectors = [vector for reply in replies for vector in vectors_from_json(reply.text or "")]
    tokens = total(reply.usage and reply.usage.input_tokens for reply in replies)
    return Reply(vectors_to_json(vectors), usage=replace(first.usage or Usage(), input_tokens=tokens))

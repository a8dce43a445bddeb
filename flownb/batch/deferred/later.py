"""In the place of the stage `send`: a request is put aside for a job, and is answered when its row asks again."""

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
from flownb.clients.provider import ClientProvider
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
from flownb.recording.vector_records import AS_JSON


class _Aside(NamedTuple):
    call: OpenCall
    jobs: Jobs
    lines: dict[str, bytes]

    @property
    def is_used(self) -> bool:
        return any(self.jobs.is_used(key) for key in self.lines)

    @property
    def is_of_unknown_cost(self) -> bool:
        return any(not budget.costs_of(self.call).ended for budget in self.call.budgets)


class Later:
    def __init__(self, run: Run, stop: Stop) -> None:
        check_no_clients(run)
        asking = [step for step in run.steps if step.kind == "prompt" or step.provider is not None] or run.steps
        for provider in (innermost(choose(run.provider, step.provider, run.namespace)) for step in asking):
            if provider is not None and not provider.answers_offline:
                _check(provider)
        self._run, self._stop, self._unsent = run, stop, Unsent()
        # By a call's key: those of this round, and those that were submitted in the one before.
        self._aside: dict[str | None, _Aside] = {}
        self._earlier: dict[str | None, _Aside] = {}
        # Submitted under a budget, which hears of the cost only when a row uses the answer.
        self._owed: list[_Aside] = []
        # By the provider's recording key.
        self.jobs: dict[str, Jobs] = {}

    def sort(self, call: OpenCall, next: Next) -> Reply:
        """Before the budget and the pace, which are for what is sent now."""
        # An effect that was left half-way would be performed again, and a model on this machine is free anyway.
        in_effect = any(scope and scope.log.performing for scope in (*call.scope.outwards(), current_scope.get()))
        provider = call.provider
        if isinstance(provider, ClientProvider) and not in_effect:
            self._stop.because(refusal := cannot_defer(call.request.step, provider.name))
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
            self._aside[call.key] = _Aside(call, jobs, lines)
            return self._unsent(call, next)
        try:
            return send(call, next, lambda _: _joined(jobs.replies(parts)))
        except (Unavailable, AccessError) as error:
            if call.attempt is not None and call.attempt.has_backup:
                raise
            raise ProviderError(str(error)) from None  # these would stop the batch, whose other answers are paid for

    def _jobs_for(self, provider: Provider) -> Jobs:
        if (key := getattr(provider, "recording_key", "")) not in self.jobs:
            _check(provider)
            assert provider.batch_service is not None
            about = {"flow": self._run.flow, "provider": provider.trail_name}
            self.jobs.setdefault(key, Jobs(provider.batch_service, gateway_of(self._run).stages.replay, about))
        return self.jobs[key]

    def want(self, calls: Iterable[Call]) -> None:
        """Make these calls the next round, as far as the budgets have room. The others' rows ask again after it."""
        wanted = [self._aside[key] for key in dict.fromkeys(call.key for call in calls)]
        for aside in wanted:
            aside.jobs.wanted |= aside.lines
        new = {key for jobs in self.jobs.values() for key in jobs.unsubmitted(look=True)}
        chosen = self._affordable(wanted, new)
        held_back = new.difference(key for aside in chosen for key in aside.lines)
        for jobs in self.jobs.values():
            jobs.wanted = {key: line for key, line in jobs.wanted.items() if key not in held_back}
        self._earlier, self._aside = {aside.call.key: aside for aside in chosen}, {}

    def _affordable(self, wanted: list[_Aside], new: set[str]) -> list[_Aside]:
        """Those that are submitted already, and the new ones that fit. Raises BudgetExceeded if that is none."""
        chosen = [aside for aside in wanted if new.isdisjoint(aside.lines)]
        owed = [aside for aside in self._owed if not aside.is_used]
        submitted: defaultdict[Budget, float] = defaultdict(float)
        refusal = None

        def count(aside: _Aside) -> None:
            for budget in aside.call.budgets:
                submitted[budget] += budget.deferred_cost(aside.call)

        for aside in (*owed, *chosen):
            count(aside)
        # Calls of unknown cost go last, since a few of them take all the room that is left.
        unsubmitted = [aside for aside in wanted if not new.isdisjoint(aside.lines)]
        for aside in sorted(unsubmitted, key=lambda aside: aside.is_of_unknown_cost):
            try:
                for budget in aside.call.budgets:
                    budget.check_round(aside.call, submitted[budget])
            except BudgetExceeded as error:
                refusal = error
            else:
                chosen.append(aside)
                count(aside)
        if refusal is not None and not chosen:
            raise refusal
        self._owed = [aside for aside in (*owed, *chosen) if aside.call.budgets]
        return chosen

    def was_in_vain(self, calls: Iterable[Call]) -> bool:
        """Whether some of these calls were submitted in the round before, and no answer has been asked for again."""
        earlier = [self._earlier[call.key] for call in calls if call.key in self._earlier]
        return bool(earlier) and not any(aside.is_used for aside in earlier)


def _check(provider: Provider) -> None:
    if provider.batch_service is None:
        raise UsageError(f"{provider.trail_name} has no batch service. Map without `defer`, or use another provider.")
    if getattr(provider, "recording_key", None) is None:
        raise UsageError(f"{provider.trail_name} needs a `recording_key`, by which a deferred answer finds its row.")


def _parts(call: OpenCall) -> dict[str, Request]:
    """By key. Each text to embed is a request of its own, as it is a record of its own."""
    request = call.request
    if not call.provider.answers_with_vectors:
        return {str(call.key): request}
    keys = vector_keys(getattr(call.provider, "recording_key", ""), request)
    return {key: replace(request, messages=[text]) for key, text in zip(keys, request.messages, strict=True)}


def _joined(replies: list[Reply]) -> Reply:
    first, *others = replies
    if not others:
        return first
    vectors = [vector for reply in replies for vector in AS_JSON.validate_json(reply.text or "")]
    tokens = total(reply.usage and reply.usage.input_tokens for reply in replies)
    return Reply(AS_JSON.dump_json(vectors).decode(), usage=replace(first.usage or Usage(), input_tokens=tokens))

"""Answers the workers' questions on the driver: model calls, and reads and writes of the recording."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from flownb.batch.cluster.relay import Relay, SendResult
from flownb.batch.cluster.shipping import CallRequest, Wire
from flownb.calls.open_call import OpenCall
from flownb.calls.stages import KEYING, stages_of
from flownb.core.calls import as_it_stands
from flownb.core.context import FlowContext
from flownb.core.errors import ProviderError, RecordingError, UsageError, describe
from flownb.core.run import Run
from flownb.core.scope import Scope
from flownb.core.step import Step
from flownb.core.trail import Trail
from flownb.llm.gateway import gateway_of
from flownb.recording.keys import call_key, request_digest
from flownb.recording.records import Record


class Responder:
    """An answer is a pickled pair of a value and an error. `is_alive` says whether a worker can still be reached."""

    def __init__(self, run: Run, wire: Wire, is_alive: Callable[[str], bool]) -> None:
        self._run, self._wire, self._is_alive = run, wire, is_alive
        # By row and key, until the row ends. If a row runs again after its worker died, it gets the same answers, so
        # that its calls are still listed as paid, and only once.
        self._answers: defaultdict[int, dict[str, Future[bytes | None]]] = defaultdict(dict)
        self._relays: WeakValueDictionary[int, Relay] = WeakValueDictionary()
        self._lock = Lock()

    def forget(self, position: int) -> None:
        self._answers.pop(position, None)

    def reply(self, replies: Any, number: int, position: int, data: bytes) -> None:
        """Answer one question on the queue `replies`, blocking until the call ends.

        `number` is the question's id. `position` is the row that asked, or -1 outside any row.
        """
        relay = None
        try:
            question = self._wire.loads(data)
            if isinstance(question, SendResult):
                self._relays[question.ticket].received.put((number, question))
                return
            if isinstance(question, CallRequest):
                relay = self._relay_for(question, replies, number) if question.worker else None
                answer = self._answer(position, question, relay)
            else:
                answer = self._use_recording(question)
        except Exception as error:
            answer = self._wire.dumps((None, UsageError(f"The driver cannot make this call: {describe(error)}")))
        with suppress(Exception):  # the batch may have ended, and its cluster with it
            replies.put([number if relay is None else relay.number, answer])

    def _relay_for(self, question: Any, replies: Any, number: int) -> Relay:
        relay = Relay(
            number,
            tell=lambda latest, message: replies.put([latest, self._wire.dumps(message)]),
            is_alive=lambda: self._is_alive(question.worker),
        )
        self._relays[id(relay)], question.provider.fetch = relay, relay.fetch
        return relay

    def _use_recording(self, question: Any) -> bytes:
        """A question is a function to call with the recording, a CacheLookup, or a Record to store."""
        results = gateway_of(self._run).cached_results()
        try:
            if callable(question):
                return self._wire.dumps((gateway_of(self._run).beside_recording(question), None))
            if not isinstance(question, Record):
                return self._wire.dumps((results.get(question.key), None))
            results.put(question)
        except RecordingError as error:
            return self._wire.dumps((None, error))
        return self._wire.dumps((None, None))

    def _answer(self, position: int, question: CallRequest, relay: Relay | None) -> bytes:
        provider, request, place, attempt, turn, is_inner, _ = question
        scope = Scope(self._run, Trail(), Step(request.step, _remote_step) if request.step else None)
        call = stages_of(scope.run).new_call(
            scope, provider, request, place=place, attempt=attempt, turn=turn, is_inner=is_inner
        )
        if place is None:  # the provider is not recorded, so the call has no key
            return self._make_call(call)[0]
        # Keyed here, because the key holds the endpoint, which comes from this process's environment.
        key = call_key(request_digest(getattr(provider, "recording_key", ""), request), place)
        mine: Future[bytes | None] = Future()
        with self._lock:
            answers = self._answers[position] if position >= 0 else {}
            first = answers.setdefault(key, mine)
        if first is mine:
            answer, failed = self._make_call(call)
            if failed:
                del answers[key]  # a step may try again
            mine.set_result(None if relay and relay.is_lost else answer)
            return answer
        # The result is None if the row's previous worker died while sending the request, so make the call again.
        return first.result() or self._answer(position, question, relay)

    def _make_call(self, call: OpenCall) -> tuple[bytes, bool]:
        """The answer for the worker, and whether the call failed."""
        try:
            gateway_of(self._run).stages.answer(call, KEYING)
            return self._wire.dumps((as_it_stands(call.outcome), None)), False
        except BaseException as error:
            outcome = as_it_stands(call.outcome)
            sent = ProviderError(describe(error)) if self._wire.pickling_error(error) else error
            return self._wire.dumps((None if self._wire.pickling_error(outcome) else outcome, sent)), True


def _remote_step(ctx: FlowContext) -> None:
    """A placeholder for the function of a step that runs on a worker."""

"""The stage that answers from the recording, and records what the later stages pay for."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from flownb.calls.moved import key_for
from flownb.calls.open_call import Next, OpenCall
from flownb.calls.prices import price_of
from flownb.core.calls import Reply, Request
from flownb.core.errors import NotRecorded
from flownb.core.running.each import waiting_for_model
from flownb.core.running.places import place_of
from flownb.core.system.scratch import Scratch
from flownb.providers.adapters.attempts import NotOnRecord
from flownb.providers.provider import VectorProvider
from flownb.recording.call_records import record_of, reply_of
from flownb.recording.keys import backup_place, call_key, request_digest
from flownb.recording.recording import Mode
from flownb.recording.records import Record, used

if TYPE_CHECKING:
    from flownb.recording.stores.store import Store


class SharedAnswers:
    """Where the rows of a batch share answers if they have no recording."""

    def __init__(self) -> None:
        self._answers = Scratch(most=500)
        self._claims: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._claiming = Lock()

    def get(self, key: str) -> dict[str, Any] | None:
        found = self._answers.get(key)
        return found and json.loads(found[0])  # type: ignore[no-any-return]

    def put(self, record: Record) -> None:
        self._answers.put(record.key, [json.dumps(record.answer)])

    def claim(self, key: str) -> Lock:
        with self._claiming:
            return self._claims.setdefault(key, Lock())


@dataclass(frozen=True, slots=True)
class Replay:
    store: Store | None = None
    mode: Mode = "auto"
    shared: SharedAnswers | None = None
    # For an estimate, whose calls go no further and so need neither a claim nor leave to be made.
    reads_only: bool = False
    # On a Dask worker, whose calls go on to the recording of the driver.
    has_driver: bool = False
    # In the mode `fresh`: the keys that have been asked again already.
    renewed: Scratch = field(default_factory=Scratch)
    # For a request with an idempotency key: given a call's key, replays an earlier try's answer or keeps a new one.
    retried: Callable[[OpenCall, str, Callable[[], Reply]], Reply] | None = None

    def __call__(self, call: OpenCall, next: Next) -> Reply:
        scope, answers = call.scope, self.store or self.shared
        identity = None if answers is None else getattr(call.answerer, "recording_key", None)
        retried = None if isinstance(call.answerer, VectorProvider) else self.retried
        if identity is None and retried is None:
            with waiting_for_model(scope):
                return self._unrecorded(call, next)
        digest = self._digest(call, call.provider if identity is None else identity)

        def answer_at(place: str) -> Reply:
            key = call_key(digest, place) if self.store is None else key_for(self.store, call, digest, place)
            if answers is None or identity is None:
                ask = partial(self._unrecorded, call, next)
            else:
                ask = partial(self._once, call, next, answers, key)
            return ask() if retried is None else retried(call, key, ask)

        if call.place is not None:  # it has come from a Dask worker
            return answer_at(call.place)
        with self._place(call, digest) as place, waiting_for_model(scope):
            call.place = place if call.attempt else place + scope.run.key_suffix
            return answer_at(call.place)

    def _unrecorded(self, call: OpenCall, next: Next) -> Reply:
        if call.attempt is not None and call.attempt.recorded_only:
            raise NotOnRecord
        self.check_may_call(call)
        return next(call)

    def _place(self, call: OpenCall, digest: str) -> AbstractContextManager[str]:
        scope = call.scope
        taking = place_of(scope, digest, self._first_place(call, digest) if scope.run.results_given else 0)
        if call.attempt is None:
            return taking
        shared = call.attempt.shared
        if shared.first_digest is None:
            shared.first_digest, shared.first_provider = digest, call.provider
            shared.place = shared.enter_context(taking) + scope.run.key_suffix
        first = digest == shared.first_digest
        return nullcontext(shared.place if first else backup_place(shared.place, shared.first_provider))

    def _digest(self, call: OpenCall, identity: str) -> str:
        if getattr(call.answerer, "key_includes_request", False):
            return request_digest(identity, Request([]))
        if "timeout" in call.request.params and self.store is not None:
            earlier = request_digest(identity, call.request, with_timeout=True)
            if self.store.get(call_key(earlier, call.place or f"0{call.scope.run.key_suffix}")) is not None:
                return earlier
        return request_digest(identity, call.request)

    def _once(self, call: OpenCall, next: Next, answers: Store | SharedAnswers, key: str) -> Reply:
        call.wanted_key = key
        if not self._replay(call, answers, key):
            if isinstance(call.answerer, VectorProvider):  # only older recordings hold such a request whole
                from flownb.calls.vector_replay import VectorReplay

                return VectorReplay(self, answers, call).answer(next, claim=key)
            if call.attempt is not None and call.attempt.recorded_only and not self.has_driver:
                raise NotOnRecord
            if self.reads_only:
                return next(call)
            self.check_may_call(call)
            with answers.claim(key):
                if not self._replay(call, answers, key):  # whoever held the claim may have asked the same
                    call.reply = next(call)
                    record = record_of(key, call.scope.run.flow, call)
                    answers.put(record)
                    call.reply = reply_of(record.answer)  # as every replay will give it: with any key hidden
                    if self.mode == "fresh":
                        self.renewed.count([key])
        call.key = call.key or key
        used.note(key, self.store)
        return call.reply

    def recorded(self, answers: Store | SharedAnswers, key: str) -> dict[str, Any] | None:
        return None if self.mode == "fresh" and not self.renewed.get(key) else answers.get(key)

    def _replay(self, call: OpenCall, answers: Store | SharedAnswers, key: str) -> bool:
        answer = self.recorded(answers, key)
        if answer is None:
            return False
        try:
            call.reply = reply_of(answer)
        except (TypeError, ValueError):
            assert self.store is not None
            raise self.store.damaged(f"the record {key} is not a reply") from None
        call.replayed, call.seconds = True, answer["seconds"]
        priced_by_hand = getattr(call.answerer, "price", None) is not None
        call.price = price_of(call.answerer, call.reply.usage) if priced_by_hand else answer.get("price")
        return True

    def _first_place(self, call: OpenCall, digest: str) -> int:
        """For a step that runs alone: where its own answers began when it ran after the others."""
        records = () if self.store is None else self.store.records(call_key(digest, ""))
        places = (one.key.rpartition(":")[2] for one in records if one.about.get("step") == call.scope.step_name)
        return min((int(place) for place in places if place.isdigit()), default=0)

    def check_may_call(self, call: OpenCall) -> None:
        if self.mode != "replay" or self.reads_only:
            return
        if self.store is None:
            lines = ["there is no recording.", "Give the run one."]
        elif getattr(call.answerer, "recording_key", None) is None:
            lines = ["that provider is not recorded.", "Give it a `recording_key`."]
        else:
            from flownb.calls.unrecorded import how_it_changed, how_to_record

            path, changes = self.store.path, how_it_changed(self.store, call.scope.run.flow, call)
            lines = [f"{path.name} has no answer to this request.", *changes, how_to_record(path)]
        cause = "\n".join(lines)
        raise NotRecorded(f"{call.scope.subject} would call {call.provider}, but the mode is `replay` and {cause}")

"""The stage that replays and records embeddings. Each text has its own record, so only new texts are sent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Condition
from typing import Any

from flownb.calls.open_call import Next, OpenCall
from flownb.calls.prices import replayed_price
from flownb.calls.replay import Answers
from flownb.calls.unrecorded import check_may_send
from flownb.core.calls import Call, Message, Reply, Usage, as_it_stands, total
from flownb.recording.keys import vector_keys
from flownb.recording.records import used
from flownb.recording.vector_records import vector_of, vector_records, vectors_from_json, vectors_to_json

# The keys of the texts that this process is embedding now. Locking each of thousands in the store would be slow.
_in_flight: set[str] = set()
_changed = Condition()
# More texts than this are sent and recorded in parts, so that a failure or an interrupt loses at most one.
_PART = 2048


def replay_vectors(call: OpenCall, next: Next, *, in_parts: bool = True) -> Reply:
    if not call.provider.answers_with_vectors or call.answers is None:
        return next(call)
    keys = vector_keys(getattr(call.provider, "recording_key", ""), call.request)
    return _VectorCall(call, call.answers, keys).answer(next, in_parts)


class _VectorCall:
    def __init__(self, call: OpenCall, answers: Answers, keys: list[str]) -> None:
        self._call, self._answers, self._keys = call, answers, keys
        self._found: dict[str, dict[str, Any]] = {}

    def answer(self, next: Next, in_parts: bool) -> Reply:
        call, outcome = self._call, self._call.outcome
        if missing := self._missing():
            if call.replay.reads_only:
                return next(self._call_for(missing))
            check_may_send(call)
            with self._answers.claim(str(call.key)), self._lock_missing() as missing:
                if in_parts and len(missing) > _PART:
                    self._send_in_parts(missing, next)
                elif missing:
                    self._send_and_record(missing, next)
        if not missing:
            self._mark_replayed()
        for key in self._found:
            used.note(key, call.replay.store)
        vectors = [self._vector(key) for key in self._keys]
        outcome.key, outcome.reply = self._keys[0], replace(outcome.reply, text=vectors_to_json(vectors))
        return outcome.reply

    def _missing(self) -> dict[str, Message]:
        """The messages that have no vector yet, by key."""
        for key in self._keys:
            if key not in self._found and (answer := self._call.replay.recorded(self._answers, key)) is not None:
                self._found[key] = answer
        pairs = zip(self._keys, self._call.request.messages, strict=True)
        return {key: message for key, message in pairs if key not in self._found}

    @contextmanager
    def _lock_missing(self) -> Iterator[dict[str, Message]]:
        """Waits for threads that are embedding some of the same texts, and locks the texts that are still missing."""
        with _changed:
            while not _in_flight.isdisjoint(missing := self._missing()):
                _changed.wait()
            _in_flight.update(missing)
        try:
            yield missing
        finally:
            with _changed:
                _in_flight.difference_update(missing)
                _changed.notify_all()

    def _call_for(self, missing: dict[str, Message]) -> OpenCall:
        """The call for only these texts. Later stages must not record its reply as a whole."""
        request = self._call.outcome.request = replace(self._call.request, messages=list(missing.values()))
        return self._call._replace(request=request, answers=None)

    def _send_in_parts(self, missing: dict[str, Message], next: Next) -> None:
        """Each part passes the later stages alone. The outcome then has the sum, even after a failure."""
        outcome, keys = self._call.outcome, list(missing)
        parts: list[Call] = []
        try:
            for start in range(0, len(keys), _PART):
                outcome.reply, outcome.paid, outcome.cost = Reply(), False, 0.0
                try:
                    self._send_and_record({key: missing[key] for key in keys[start : start + _PART]}, next)
                finally:
                    parts.append(as_it_stands(outcome))
        finally:
            paid = [part for part in parts if part.paid]
            outcome.reply = Reply(usage=Usage(total(part.tokens for part in paid), 0))
            outcome.cost = outcome.price = total((part.cost for part in paid), 0.0)
            outcome.paid, outcome.seconds = bool(paid), sum(part.seconds for part in paid)

    def _send_and_record(self, missing: dict[str, Message], next: Next) -> None:
        call, outcome = self._call, self._call.outcome
        outcome.reply = next(self._call_for(missing))
        vectors = vectors_from_json(outcome.reply.text or "")
        records = list(vector_records(list(missing), vectors, call.scope.run.flow, outcome))
        outcome.request = call.request
        if call.replay.store is not None:
            call.replay.store.put(*records)  # in one write
        else:
            for record in records:
                self._answers.put(record)
        self._found |= {record.key: record.answer for record in records}
        call.replay.note_recorded(list(missing))

    def _mark_replayed(self) -> None:
        outcome, tokens = self._call.outcome, self._total("tokens")
        outcome.reply = Reply(usage=None if tokens is None else Usage(tokens, 0))
        outcome.replayed, outcome.seconds = True, self._total("seconds") or 0.0
        outcome.price = replayed_price(self._call.provider, outcome.reply.usage, self._total("price"))

    def _total(self, field: str) -> Any:
        return total(answer.get(field) for answer in self._found.values())

    def _vector(self, key: str) -> list[float]:
        try:
            return vector_of(self._found[key])
        except ValueError:
            assert self._call.replay.store is not None
            raise self._call.replay.store.damaged(f"the record {key} is not a vector") from None

"""The stages that answer a call from the recording, and that record a new reply."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

from flownb.calls.open_call import Next, OpenCall
from flownb.calls.prices import replayed_price
from flownb.calls.unrecorded import check_may_send
from flownb.core.calls import Reply
from flownb.core.system.scratch import Scratch
from flownb.recording.call_records import record_of, reply_of
from flownb.recording.recording import Mode
from flownb.recording.records import Record, used

if TYPE_CHECKING:
    from flownb.recording.stores.store import Store

Answers: TypeAlias = "Store | SharedAnswers"


class SharedAnswers:
    """A temporary stand-in for a recording, so that the rows of an unrecorded batch still share their answers."""

    def __init__(self) -> None:
        self._answers = Scratch(most=500)
        self._claims: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._claiming = Lock()

    def get(self, key: str) -> dict[str, Any] | None:
        found = self._answers.get(key)
        return json.loads(found[0]) if found else None

    def put(self, record: Record) -> None:
        self._answers.put(record.key, [json.dumps(record.answer)])

    def claim(self, key: str) -> Lock:
        with self._claiming:
            return self._claims.setdefault(key, Lock())


@dataclass(frozen=True, slots=True)
class Replay:
    """How a run uses its recording."""

    store: Store | None = None
    mode: Mode = "auto"
    # Used if there is no store.
    shared: SharedAnswers | None = None
    # For a run that sends nothing: it takes no locks, writes nothing, and is not refused in the mode `replay`.
    reads_only: bool = False
    # The keys that this run has recorded in the mode `fresh`, which ignores all older records.
    renewed: Scratch = field(default_factory=Scratch)

    def recorded(self, answers: Answers, key: str) -> dict[str, Any] | None:
        if self.mode == "fresh" and not self.renewed.get(key):
            return None
        return answers.get(key)

    def note_recorded(self, keys: list[str]) -> None:
        if self.mode == "fresh":
            self.renewed.count(keys)


def look_up(call: OpenCall, next: Next) -> Reply:
    """Returns the recorded reply if there is one. Otherwise the call goes on."""
    if call.answers is None or call.key is None:
        return next(call)
    answer = call.found
    if answer is None or call.replay.mode == "fresh":
        answer = call.replay.recorded(call.answers, call.key)
    return next(call) if answer is None else _replay(call, call.key, answer)


def record_reply(call: OpenCall, next: Next) -> Reply:
    """Sends the call on while holding the lock on its key, so that no other thread or process pays for it too."""
    replay, answers, key = call.replay, call.answers, call.key
    if replay.reads_only:
        return next(call)
    check_may_send(call)
    if answers is None or key is None:
        return next(call)
    with answers.claim(key):
        if (answer := replay.recorded(answers, key)) is not None:  # recorded while this call waited for the lock
            return _replay(call, key, answer)
        outcome = call.outcome
        outcome.reply = next(call)
        record = record_of(key, call.scope.run.flow, outcome)
        answers.put(record)
        outcome.reply = reply_of(record.answer)  # the same as a replay will give, with API keys redacted
        replay.note_recorded([key])
    outcome.key = outcome.key or key
    used.note(key, replay.store)
    return outcome.reply


def _replay(call: OpenCall, key: str, answer: dict[str, Any]) -> Reply:
    outcome, store = call.outcome, call.replay.store
    try:
        outcome.reply = reply_of(answer)
    except (TypeError, ValueError):
        assert store is not None
        raise store.damaged(f"the record {key} is not a reply") from None
    outcome.replayed, outcome.seconds, outcome.key = True, answer["seconds"], key
    outcome.price = replayed_price(call.provider, outcome.reply.usage, answer.get("price"))
    used.note(key, store)
    return outcome.reply

"""The model's answers to a request that has an idempotency key, kept until the request's reply is saved.

A retry replays them. Asked again, a model would reword the arguments of an effect tool, and that is a second effect.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from flownb.calls.keying import give_key
from flownb.calls.open_call import Next, OpenCall
from flownb.chat.effects import SessionEffects
from flownb.chat.errors import StoreError
from flownb.chat.stores.store import Claim, SessionStore
from flownb.core.calls import Reply
from flownb.core.errors import EffectError, ProviderError, StepError, root_cause
from flownb.recording.call_records import record_of, reply_of
from flownb.recording.records import Record, as_json

VERSION = 1


class Attempts(SessionEffects):
    """The EffectStore of a request with an idempotency key. It also keeps the model's answers, for a retry."""

    def __init__(self, store: SessionStore, claim: Claim, request: str) -> None:
        super().__init__(store, claim)
        self._request = request
        kept = {key: store.parse(text) for key, text in store.answers(claim.session, request).items()}
        self._answers = {key: stored["answer"] for key, stored in kept.items() if "answer" in stored}
        # The effect tools that earlier tries started, and that this try has not come to yet.
        self._unreached = {key: stored["caller"] for key, stored in kept.items() if "caller" in stored}
        # The keys of the answers that this try has used since it last came to an effect, with their steps.
        self._since_effect: dict[str, str | None] = {}
        self._call_errors: list[BaseException] = []
        self._asked_again = False

    def keying(self, call: OpenCall, next: Next) -> Reply:
        """Replaces the stage of that name, so that an earlier try's answers replay even without a recording."""
        if call.provider.answers_with_vectors:
            return give_key(call, next)
        return give_key(call, lambda keyed: self._answer(keyed, next), always=True)

    def _answer(self, call: OpenCall, next: Next) -> Reply:
        key, outcome = str(call.key), call.outcome
        with self.claim(key):  # the rows of a batch inside a step share their answers
            if (answer := self._answers.get(key)) is not None:
                outcome.replayed, outcome.seconds, outcome.price = True, answer["seconds"], answer.get("price")
            else:
                try:
                    outcome.reply = next(call)
                except ProviderError as error:
                    self._call_errors.append(error)
                    raise
                answer = record_of(key, call.scope.run.flow, outcome).answer
                self._keep(key, answer=answer)
                self._answers[key], self._asked_again = answer, True
        self._since_effect[key] = list(call.scope.outwards())[-1].step_name
        outcome.reply = reply_of(answer)
        return outcome.reply

    def reached(self, key: str) -> None:
        self._unreached.pop(key, None)

    def get(self, key: str) -> dict[str, Any] | None:
        self._since_effect.clear()  # every effect starts with a look-up
        return super().get(key)

    def put(self, record: Record) -> None:
        if record.answer.get("state") == "started" and record.about.get("tool") and record.key not in self.started:
            caller = [record.about.get(name) for name in ("flow", "step", "input", "item", "tool")]
            self._refuse_a_reworded_call(record.key, caller)
            self._keep(record.key, caller=caller)
        super().put(record)

    def _refuse_a_reworded_call(self, own: str, caller: list[Any]) -> None:
        """A prompt that changes between tries, as with the time, is not replayed, so the model may reword its call."""
        earlier = [key for key, other in self._unreached.copy().items() if other == caller and key != own]
        if self._asked_again and any(self._store.effects(self._claim.session, key) for key in earlier):
            raise EffectError(
                f"Tool {caller[-1]!r} did not run. An earlier try of this request called it with other arguments, and "
                "the model was asked again because the prompt or a tool's result has changed since. To call it "
                "anyway, send the request with a new idempotency key."
            )

    def _keep(self, key: str, **kept: Any) -> None:
        self._store.keep_answer(self._claim, self._request, key, as_json({"version": VERSION, **kept}))

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Wraps one try, including the save of its reply, and then deletes the answers that no retry should use."""
        try:
            yield
        except StepError as error:
            cause = root_cause(error)
            if isinstance(cause, ProviderError) and cause not in self._call_errors:
                # The answers arrived but were unusable. Replaying them would fail every retry in the same way.
                unusable = [key for key, step in self._since_effect.items() if step == error.step]
                self._store.forget_answers(self._claim.session, self._request, unusable)
            raise
        with suppress(StoreError):  # the reply is saved, and what is left goes with the session
            self._store.forget_answers(self._claim.session, self._request)

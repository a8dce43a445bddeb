"""Performs, replays or refuses one effect. The package's docstring gives the strategy and the states."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock
from typing import Any

from flownb.core.errors import (
    EffectAhead,
    EffectError,
    FlownbError,
    NotDone,
    OutcomeUnknown,
    RecordingError,
    ToolError,
    WrongType,
    describe,
    is_stop,
)
from flownb.core.scope import Scope, current_scope
from flownb.core.step import Done, Goto
from flownb.core.stored import revive, to_stored
from flownb.core.system.awaiting import blocking
from flownb.core.system.secrets import redacted
from flownb.recording.effects.advice import note_unknown_outcome, unsettled_error, warn_unrecorded
from flownb.recording.effects.history import history_of
from flownb.recording.effects.identity import EffectIdentity
from flownb.recording.effects.lookup import look_up, put
from flownb.recording.effects.states import (
    VERSION,
    Answer,
    changed_reads,
    circumstances,
    is_recorded,
    reason_to_refuse,
)
from flownb.recording.records import EffectPolicy, EffectStore, Record
from flownb.values.copies import own_copy
from flownb.values.equality import dumped
from flownb.values.stored import as_returned, stored_form, stored_in
from flownb.values.text import digest
from flownb.values.types import return_type

Perform = Callable[[Scope], Any]
_REFUSALS = {
    "refuse": "and Dask may run a row twice. Map without `executor`.",
    "withhold": "which is never performed for an example, and the input is the first example. To perform it, choose "
    "the input yourself: `%flow input VALUE`, or `%flow input --row 0` for that one.",
}
_NOT_AGAIN = "Not run: an earlier call of this tool failed, and may still have taken effect. A person must check it."


@dataclass
class Effect(EffectIdentity):
    """One use of an effect step, or one call of an effect tool."""

    # The steps and tools that have been warned of, for running with no recording. `None` turns the warning off.
    warned: set[str] | None = None

    @blocking
    def once(self, perform: Perform, store: EffectStore | None, policy: EffectPolicy) -> Any:
        """The effect's result: from its record if it has happened, and otherwise from calling `perform`."""
        if self.tool is None or store is None:
            return self._once(perform, store, policy)
        # Equal calls from a step's threads take turns, or they would get the same number and count as one effect.
        with self.scope.effect_locks.setdefault(self._call_digest, Lock()):
            return self._once(perform, store, policy)

    def _once(self, perform: Perform, store: EffectStore | None, policy: EffectPolicy) -> Any:
        self._check_allowed(policy)
        if self.tool is not None:
            self.call = self.scope.effect_calls.get(self._call_digest, 0)
        answer = None if store is None else look_up(self, store, writes=policy == "perform")
        if policy == "replay" and answer is None:
            case = ", ".join(f"{name}: {text}" for name, text in self.case().items()) or "no input"
            raise EffectError(
                f"{self.subject} is an effect that has not happened ({case}), and a refresh, an export or the "
                "mode `replay` never performs one. Run its own cell, or the flow, to perform it."
            )
        if store is None:
            return self._perform_unrecorded(perform)
        # Look again under the lock. That may find the record under another key, whose lock is then needed instead.
        locked_key = None
        while locked_key != self.key and _needs_lock(answer, policy):
            locked_key = self.key
            with store.claim(locked_key):
                answer = None if policy == "repeat" else look_up(self, store, writes=True)
                if answer is None and locked_key == self.key:
                    return self._result_from(self._perform(perform, store, is_forced=policy == "repeat"))
        assert answer is not None
        return self._replay(self._adopt(answer, store, writes=policy != "replay"), store)

    def _check_allowed(self, policy: EffectPolicy) -> None:
        scope = self.scope
        if policy == "stop" or scope.run.dry:
            raise EffectAhead(f"{self.subject} is an effect, so the run ends before it.")
        if policy in _REFUSALS:
            raise EffectError(f"{self.subject} is an effect, {_REFUSALS[policy]}")
        scope.check_stop()
        scope.log.reads.add("input")
        if scope.for_model and (scope.position, self.tool) in scope.log.unknown:
            raise ToolError(_NOT_AGAIN)  # whatever the arguments: a model may reword them

    def _perform(self, perform: Perform, store: EffectStore, *, is_forced: bool) -> Answer:
        """Store `started`, call the function, and store its outcome. The caller holds the key's lock."""
        earlier = store.get(self.key)
        intent = self._store_intent(store, earlier, is_forced)
        own = self.scope.with_own_reads()  # what `when`, `each` or another item read is no part of this effect
        own.effect_id = lambda: self._effect_id(store)
        outer = current_scope.set(own)
        try:
            value = perform(own)
        except Exception as error:
            self._store_failure(store, intent, earlier, error, own)
            raise
        finally:
            current_scope.reset(outer)
            self.scope.log.reads.update(own.log.reads)
        try:
            answer: Answer = intent.answer | {"state": "done"} | redacted(self._serialise(value))
            answer |= circumstances(self.scope, self.arguments, own.log.reads)
        except WrongType as error:
            store.put(replace(intent, answer=intent.answer | {"state": "unstored"}))
            raise unsettled_error(self, store, f"{error} The effect has happened, and will not be repeated.") from None
        store.put(replace(intent, answer=answer))
        self.scope.log.effects.append((self.key, False))
        self._count_call()
        return answer

    def _store_intent(self, store: EffectStore, earlier: Answer | None, is_forced: bool) -> Record:
        started = {"state": "started", "version": VERSION, "code": self.code, "identity": self.identity}
        if self.tool is not None:
            started["counted"] = True
        is_permitted = is_forced or (earlier is not None and earlier.get("state") == "cleared")
        if is_permitted and history_of(self, store, self.names).doubt(self, store):
            started["approved"] = True
        if self.origins:
            self.origins.before_performing(self.scope)
            if origin := self.origins.origin(self):
                started["origin"] = origin
        if earlier is not None and not is_recorded(earlier):
            store.delete([self.key])  # a session store accepts an intent only for a key that has no record
        return put(self, store, started)

    def _store_failure(
        self, store: EffectStore, intent: Record, earlier: Answer | None, error: Exception, own: Scope
    ) -> None:
        # A NotDone from a tool that this effect called says nothing about the effect itself.
        if isinstance(error, NotDone) and error is not own.log.not_done:
            self.scope.log.not_done = error
            if earlier is None:
                store.delete([self.key])
            else:
                store.put(replace(intent, answer=earlier))
            return
        note_unknown_outcome(self, store)
        if isinstance(error, OutcomeUnknown):
            raise unsettled_error(self, store, f"{error} Find out whether it happened.") from None
        if not is_stop(error):  # after a stop signal the record stays `started`
            store.put(replace(intent, answer=intent.answer | {"state": "failed", "error": describe(error)}))

    def _perform_unrecorded(self, perform: Perform) -> Any:
        """The value still passes through its stored form, so that a module gives what its notebook gave."""
        if self.warned is not None:
            warn_unrecorded(self, self.warned)
        if self.origins:
            self.origins.before_performing(self.scope)
        own = self.scope.afresh(self.scope.item)
        own.effect_id = lambda: self._effect_id(None)
        try:
            value = perform(own)
        except Exception as error:
            if not isinstance(error, NotDone):
                note_unknown_outcome(self, None)
            raise
        self._count_call()
        try:
            return self._result_from(self._serialise(value))
        except WrongType:
            return value

    def _adopt(self, answer: Answer, store: EffectStore, *, writes: bool) -> Answer:
        """Check that a record is this effect's, and update it for the present results, `key` function and cell."""
        other_notebook = self.origins and self.origins.other_notebook(self, answer)
        if answer.get("accepted"):  # a person has just settled it as done
            if other_notebook:
                answer = answer | {"shared": True}
            answer = answer | circumstances(self.scope, self.arguments, answer.get("reads", ())) | {"accepted": False}
            if writes:
                store.put(Record(self.key, answer, self.about()))
        elif other_notebook:
            raise unsettled_error(
                self,
                store,
                f"{self.subject} did not run: an effect of that name has been recorded for this input from "
                f"{other_notebook}, whose flow is also called {self.scope.run.flow!r}. If this is another effect, give "
                "the flow a name of its own with `%flow use NAME` above its steps, restart, and run all.",
            )
        if not writes:
            return answer
        if answer.get("state") == "done" and answer.get("identity", {}).get("key") != self.key_version:
            answer = answer | {"identity": self.identity}
            with suppress(RecordingError):  # a read-only recording still replays
                put(self, store, answer)
        if self.origins:
            self.origins.follow(self, Record(self.key, answer, self.about()), store)
        return answer

    def _replay(self, answer: Answer, store: EffectStore) -> Any:
        log, reads = self.scope.log, answer.get("reads", {})
        now = circumstances(self.scope, self.arguments, reads)
        log.reads.update(reads)
        if self.scope.for_model and answer.get("state") == "failed":
            # The model reads the same error as before, so its recorded answers still replay.
            note_unknown_outcome(self, store)
            log.effects.append((self.key, True))
            raise FlownbError(answer["error"])
        if reason := reason_to_refuse(answer, now):
            raise unsettled_error(self, store, f"{self.subject} {reason}")
        note = "effect replayed, not repeated" if self.tool is None else f"effect {self.tool} replayed, not repeated"
        if "was" in answer:
            note += f"; it happened as {answer['was']}"
        if answer.get("code", self.code) != self.code:
            note += "; its code has changed since"
        if "config" in changed_reads(answer, now):
            note += "; the config has changed since"
        log.notes.append(note)
        log.effects.append((self.key, True))
        if answer.get("counted"):
            self._count_call()
        return self._result_from(answer)

    @cached_property
    def _call_digest(self) -> str:
        """The same for all equal calls of a tool."""
        return digest([self.tool, dumped(self.arguments)])

    def _count_call(self) -> None:
        """Make the next equal call a new effect. Only a finished call counts, so a retry is the same effect."""
        if self.tool is not None:
            self.scope.effect_calls[self._call_digest] = self.call + 1

    def _effect_id(self, store: EffectStore | None) -> str:
        """`ctx.effect_id`. It includes the session, because two sessions may have equal keys for separate effects."""
        return digest([self.key, getattr(store, "session", None)])

    def _serialise(self, value: Any) -> Answer:
        value = own_copy(value)
        if isinstance(value, (Done, Goto)):
            return {**self._serialise(value.value), "goto": getattr(value, "step", None)}
        return stored_form(value, to_stored(value, self.subject))

    def _result_from(self, answer: Answer) -> Any:
        """The stored value, as the type that the step or the function declares."""
        scope, stored = self.scope, stored_in(answer)
        output = scope.step.output if self.tool is None and scope.step else None
        if self.tool is None:
            scope.log.stored[scope.position] = stored
        if "goto" in answer:
            value = as_returned(stored, output, lambda: own_copy(stored["value"]))
            return Done(value) if answer["goto"] is None else Goto(answer["goto"], value)
        try:
            expected = output or return_type(self.function)
            return as_returned(stored, expected, lambda: revive(own_copy(stored["value"]), expected))
        except WrongType as error:
            raise WrongType(f"{error}. The effect has happened, and will not be repeated. Mend its type.") from None


def _needs_lock(answer: Answer | None, policy: EffectPolicy) -> bool:
    """Whether the effect may have to be performed, or another thread or process may be performing it now."""
    if policy == "replay":
        return False
    return policy == "repeat" or answer is None or answer.get("state") == "started"

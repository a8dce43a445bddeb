"""Effects happen at most once: an intent is stored first, then the result."""

from __future__ import annotations

import copy
import logging
import shlex
import warnings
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
from flownb.recording.effects.history import history_of
from flownb.recording.effects.identity import EffectIdentity
from flownb.recording.effects.lookup import look_up, put
from flownb.recording.effects.states import (
    VERSION,
    Answer,
    changed_reads,
    circumstances,
    doubt_about,
    is_recorded,
)
from flownb.recording.keys import short_id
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
    warned: set[str] | None = None

    @blocking
    def once(self, perform: Perform, store: EffectStore | None, policy: EffectPolicy) -> Any:
        if self.tool is None or store is None:
            return self._once(perform, store, policy)
        # Equal calls from a step's threads take turns, or they would get one number and count as one effect.
        with self.scope.effect_locks.setdefault(self._call_name, Lock()):
            return self._once(perform, store, policy)

    def _once(self, perform: Perform, store: EffectStore | None, policy: EffectPolicy) -> Any:
        if policy == "stop" or self.scope.run.dry:
            raise EffectAhead(f"{self.subject} is an effect, so the run ends before it.")
        if policy in _REFUSALS:
            raise EffectError(f"{self.subject} is an effect, {_REFUSALS[policy]}")
        self.scope.check_stop()
        self.scope.log.reads.add("input")
        if self.scope.for_model and (self.scope.position, self.tool) in self.scope.log.unknown:
            raise ToolError(_NOT_AGAIN)  # whatever the arguments: a model may reword them
        if self.tool is not None:
            self.call = self.scope.effect_calls.get(self._call_name, 0)
        answer = None if store is None else look_up(self, store, writes=policy == "perform")
        if policy == "replay" and answer is None:
            case = ", ".join(f"{name}: {text}" for name, text in self.case().items()) or "no input"
            raise EffectError(
                f"{self.subject} is an effect that has not happened ({case}), and a refresh, an export or the "
                "mode `replay` never performs one. Run its own cell, or the flow, to perform it."
            )
        if store is None:
            return self._unrecorded(perform)
        claimed = None
        while claimed != self.key and policy != "replay":
            if policy != "repeat" and answer is not None and answer.get("state") != "started":
                break
            with store.claim(claimed := self.key):  # waits for whoever is performing it now
                answer = None if policy == "repeat" else look_up(self, store, writes=True)
                if answer is None and claimed == self.key:
                    return self._revived(self._perform(perform, store, is_forced=policy == "repeat"))
        assert answer is not None
        other_notebook = self.origins and self.origins.other_notebook(self, answer)
        if other_notebook and not answer.get("accepted"):
            raise self._unsettled(
                f"{self.subject} did not run: an effect of that name has been recorded for this input from "
                f"{other_notebook}, whose flow is also called {self.scope.run.flow!r}. If this is another effect, give "
                "the flow a name of its own with `%flow use NAME` above its steps, restart, and run all.",
                store,
            )
        if answer.get("accepted"):
            now = circumstances(self.scope, self.arguments, answer.get("reads", ()))
            answer = answer | {"shared": True} if other_notebook else answer
            answer = {**answer, **now, "accepted": False}
            if policy != "replay":
                store.put(Record(self.key, answer, self.about()))
        is_under_another_key = answer.get("identity", {}).get("key") != self.key_version
        if is_under_another_key and answer.get("state") == "done" and policy != "replay":
            answer = answer | {"identity": self.identity}
            with suppress(RecordingError):  # a recording that is read-only still replays
                put(self, store, answer)
        if self.origins and policy != "replay":
            self.origins.follow(self, Record(self.key, answer, self.about()), store)
        return self._replayed(answer, store)

    def _count(self, answer: Answer | None = None) -> None:
        """Only a finished call counts, so that a retry after an error is the same effect."""
        if self.tool is not None and (answer is None or answer.get("counted")):
            self.scope.effect_calls[self._call_name] = self.call + 1

    @cached_property
    def _call_name(self) -> str:
        return digest([self.tool, dumped(self.arguments)])

    def _unrecorded(self, perform: Perform) -> Any:
        """With nothing to store, the value is still revived, so that a module gives what its notebook gave."""
        self._warn_once()
        if self.origins:
            self.origins.before_performing(self.scope)
        own = self.scope.afresh(self.scope.item)
        own.effect_id = lambda: self._effect_id(None)
        try:
            value = perform(own)
        except Exception as error:
            if not isinstance(error, NotDone):
                self._note_unknown(None)
            raise
        self._count()
        try:
            return self._revived(self._packed(value))
        except WrongType:
            return value

    def _warn_once(self) -> None:
        name = f"step {self.scope.step_name}" if self.tool is None else f"tool {self.tool}"
        if self.warned is None or name in self.warned:
            return
        self.warned.add(name)
        message = (
            f"{self.subject} is an effect, and flow {self.scope.run.flow!r} has no recording, so a retry would repeat "
            'it. Add `recording="recording.db"` to the Flow or to `run`, or --recording to the command; over HTTP, '
            "an Idempotency-Key header will do."
        )
        code = getattr(self.function, "__code__", None)  # the warning points at the user's own line, if there is one
        file, line = (code.co_filename, code.co_firstlineno) if code else ("flownb", 0)
        warnings.warn_explicit(message, UserWarning, file, line)

    def _perform(self, perform: Perform, store: EffectStore, *, is_forced: bool) -> dict[str, Any]:
        scope, earlier = self.scope, store.get(self.key)
        # A log of its own for reads alone: what `when`, `each` or another item read is no part of this effect.
        own = scope.afresh(scope.item)
        own.log = copy.copy(scope.log)
        own.log.reads = set()
        own.effect_id = lambda: self._effect_id(store)
        started = {"state": "started", "version": VERSION, "code": self.code, "identity": self.identity}
        if self.tool is not None:
            started["counted"] = True
        is_permitted = is_forced or (earlier is not None and earlier.get("state") == "cleared")
        if is_permitted and history_of(self, store, self.names).doubt(self, store):
            started["approved"] = True
        intent = Record(self.key, started, self.about())
        if self.origins:
            self.origins.before_performing(scope)
            intent.answer.update({"origin": origin} if (origin := self.origins.origin(self)) else {})
        if earlier is not None and not is_recorded(earlier):
            store.delete([self.key])  # a session starts only an effect that has no record
        put(self, store, intent.answer)
        outer = current_scope.set(own)
        try:
            value = perform(own)
        except Exception as error:
            if not self._is_not_done(error, own):
                self._note_unknown(store)
                if isinstance(error, OutcomeUnknown):
                    raise self._unsettled(f"{error} Find out whether it happened.", store) from None
                if not is_stop(error):
                    store.put(replace(intent, answer=intent.answer | {"state": "failed", "error": describe(error)}))
            elif earlier is None:
                store.delete([self.key])
            else:
                store.put(replace(intent, answer=earlier))
            raise
        finally:
            current_scope.reset(outer)
            scope.log.reads.update(own.log.reads)
        try:
            answer: dict[str, Any] = intent.answer | {"state": "done"} | redacted(self._packed(value))
            answer |= circumstances(scope, self.arguments, own.log.reads)
        except WrongType as error:
            store.put(replace(intent, answer=intent.answer | {"state": "unstored"}))
            raise self._unsettled(f"{error} The effect has happened, and will not be repeated.", store) from None
        store.put(replace(intent, answer=answer))
        scope.log.effects.append((self.key, False))
        self._count()
        return answer

    def _effect_id(self, store: EffectStore | None) -> str:
        """Sessions have equal keys for their own effects, and a service must not take those for one."""
        return digest([self.key, getattr(store, "session", None)])

    def _is_not_done(self, error: Exception, own: Scope) -> bool:
        if not isinstance(error, NotDone) or error is own.log.not_done:
            return False
        self.scope.log.not_done = error
        return True

    def _note_unknown(self, store: EffectStore | None) -> None:
        for scope in self.scope.outwards():
            scope.log.unknown.add((scope.position, self.tool))
        note = "the effect's outcome is unknown" if self.tool is None else f"the outcome of {self.tool} is unknown"
        if store is not None:
            note += ", so it is not performed again"
            if self._offers_fresh:
                note += ". If it did not happen, run its cell with --fresh"
            elif store.address:
                note += f". If it did not happen: {self._settle_command(store)} --not-done"
        self.scope.log.notes.append(note)
        may_go_on = self.tool is not None or (self.scope.step and self.scope.step.fallbacks)
        if may_go_on and not self.origins:  # the run may end well, and only a notebook shows a step's notes
            logging.getLogger("flownb.effects").warning("%s: %s", self.scope.subject, note)

    def _replayed(self, answer: dict[str, Any], store: EffectStore) -> Any:
        reads = answer.get("reads", {})
        now = circumstances(self.scope, self.arguments, reads)
        self.scope.log.reads.update(reads)
        if self.scope.for_model and answer.get("state") == "failed":
            # The model reads the same error as before, so its recorded answers still replay.
            self._note_unknown(store)
            self.scope.log.effects.append((self.key, True))
            raise FlownbError(answer["error"])
        if doubt := doubt_about(answer, now):
            raise self._unsettled(f"{self.subject} {doubt}", store)
        note = "effect replayed, not repeated" if self.tool is None else f"effect {self.tool} replayed, not repeated"
        if "was" in answer:
            note += f"; it happened as {answer['was']}"
        if answer.get("code", self.code) != self.code:
            note += "; its code has changed since"
        if "config" in changed_reads(answer, now):
            note += "; the config has changed since"
        self.scope.log.notes.append(note)
        self.scope.log.effects.append((self.key, True))
        self._count(answer)
        return self._revived(answer)

    def _packed(self, value: Any) -> dict[str, Any]:
        value = own_copy(value)  # a lazy copy becomes plain
        if isinstance(value, (Done, Goto)):
            return {**self._packed(value.value), "goto": getattr(value, "step", None)}
        return stored_form(value, to_stored(value, self.subject))

    def _revived(self, answer: dict[str, Any]) -> Any:
        scope, stored = self.scope, stored_in(answer)
        output = scope.step.output if self.tool is None and scope.step else None
        if self.tool is None:
            scope.log.stored[scope.item.position if scope.item else 0] = stored
        if "goto" in answer:
            value = as_returned(stored, output, lambda: own_copy(stored["value"]))
            return Done(value) if answer["goto"] is None else Goto(answer["goto"], value)
        try:
            expected = output or return_type(self.function)
            return as_returned(stored, expected, lambda: revive(own_copy(stored["value"]), expected))
        except WrongType as error:
            raise WrongType(f"{error}. The effect has happened, and will not be repeated. Mend its type.") from None

    def _unsettled(self, cause: str, store: EffectStore) -> EffectError:
        if self._offers_fresh and "--fresh" not in cause:
            cause += " To perform it now, run its cell with --fresh."
        if not store.address:
            return EffectError(cause)
        command = self._settle_command(store)
        return EffectError(
            f"{cause}\nTo count it as done: {command} --done\nTo let it run: {command} --not-done\n"
            f"For all of the step's effects at once, put --step {self.scope.step_name} in place of the id."
        )

    @property
    def _offers_fresh(self) -> bool:
        """--fresh repeats all of a cell's effects on the notebook's input, so it suits a cell that has only one."""
        scope = self.scope
        is_alone = self.tool is None and scope.item is None and scope.run.parent is None
        return self.origins is not None and scope.run.keeps_logs and is_alone

    def _settle_command(self, store: EffectStore) -> str:
        return shlex.join(["flownb", "recording", "settle", short_id(self.key), *store.address])

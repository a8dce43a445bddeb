"""Effects happen at most once: an intent is stored first, then the result."""

from __future__ import annotations

import copy
import logging
import shlex
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from flownb.core.errors import (
    EffectAhead,
    EffectError,
    FlownbError,
    NotDone,
    OutcomeUnknown,
    ToolError,
    WrongType,
    describe,
    is_stop,
)
from flownb.core.reach import code_digest
from flownb.core.scope import Scope, current_scope
from flownb.core.step import Done, Goto
from flownb.core.stored import revive, to_stored
from flownb.core.system.awaiting import blocking
from flownb.core.system.secrets import redact, redacted
from flownb.recording.effect_records import VERSION, changed_reads, circumstances, doubt_about
from flownb.recording.keys import Names, effect_keys, short_id
from flownb.recording.records import NOTEBOOK_ORIGINS, EffectPolicy, EffectStore, Origins, Record
from flownb.values.copies import own_copy
from flownb.values.stored import as_returned, stored_form, stored_in
from flownb.values.text import NotData, as_text, digest, text_or_type
from flownb.values.types import return_type

Perform = Callable[[Scope], Any]
UNSEEN_CODE = digest(None)  # that of a prompt, or of a callable object
_REFUSALS = {
    "refuse": "and Dask may run a row twice. Map without `executor`.",
    "withhold": "which is never performed for an example, and the input is the first example. To perform it, choose "
    "the input yourself: `%flow input VALUE`, or `%flow input --row 0` for that one.",
}
_NOT_AGAIN = "Not run: an earlier call of this tool failed, and may still have taken effect. A person must check it."


@dataclass
class Effect:
    scope: Scope
    function: Callable[..., Any]
    tool: str | None = None
    arguments: Mapping[str, Any] | None = None
    warned: set[str] | None = None

    @property
    def key(self) -> str:
        return self._keys[0]

    @property
    def names(self) -> Names:
        return self.scope.run.flow, self.scope.step_name, self.tool

    @cached_property
    def code(self) -> str:
        code = getattr(self.function, "__code__", None)
        return code_digest(code) if code else digest(getattr(self.function, "text", None))

    @property
    def _origins(self) -> Origins | None:
        return self.scope.run.namespace.get(NOTEBOOK_ORIGINS)

    @cached_property
    def _keys(self) -> list[str]:
        return self.keys_under(self.names)

    def keys_under(self, names: Names) -> list[str]:
        try:
            return effect_keys(self.scope, names, self.arguments)
        except NotData as error:
            raise WrongType(
                f"{self._subject} is an effect, which is told from others by its input, item and arguments. "
                f"Those must be data, not a {error}."
            ) from None

    @blocking
    def once(self, perform: Perform, store: EffectStore | None, policy: EffectPolicy) -> Any:
        if policy == "stop" or self.scope.run.dry:
            raise EffectAhead(f"{self._subject} is an effect, so the run ends before it.")
        if policy in _REFUSALS:
            raise EffectError(f"{self._subject} is an effect, {_REFUSALS[policy]}")
        self.scope.check_stop()
        self.scope.log.reads.add("input")
        if self.scope.for_model and (self.scope.position, self.tool) in self.scope.log.unknown:
            raise ToolError(_NOT_AGAIN)  # whatever the arguments: a model may reword them
        answer = None if store is None or policy == "repeat" else self._answer(store, policy)
        if policy == "replay" and answer is None:
            case = ", ".join(f"{name}: {text}" for name, text in self._case().items()) or "no input"
            raise EffectError(
                f"{self._subject} is an effect that has not happened ({case}), and a refresh, an export or the "
                "mode `replay` never performs one. Run its own cell, or the flow, to perform it."
            )
        if store is None:
            return self._unrecorded(perform)
        if answer is None or (answer.get("state") == "started" and policy != "replay"):
            with store.claim(self.key):  # waits for whoever is performing it now
                answer = None if policy == "repeat" else self._answer(store, policy)
                if answer is None:
                    return self._revived(self._perform(perform, store))
        other_notebook = self._origins and self._origins.other_notebook(self, answer)
        if other_notebook and not answer.get("accepted"):
            raise self._unsettled(
                f"{self._subject} did not run: an effect of that name has been recorded for this input from "
                f"{other_notebook}, whose flow is also called {self.scope.run.flow!r}. If this is another effect, give "
                "the flow a name of its own with `%flow use NAME` above its steps, restart, and run all.",
                store,
            )
        if answer.get("accepted"):
            now = circumstances(self.scope, self.arguments, answer.get("reads", ()))
            answer = answer | {"shared": True} if other_notebook else answer
            answer = {**answer, **now, "accepted": False}
            if policy != "replay":
                store.put(Record(self.key, answer, self._about()))
        if self._origins and policy != "replay":
            self._origins.follow(self, Record(self.key, answer, self._about()), store)
        return self._replayed(answer, store)

    def _answer(self, store: EffectStore, policy: EffectPolicy) -> dict[str, Any] | None:
        if (answer := store.get(self.key)) is not None:
            return None if answer.get("state") == "cleared" else answer
        older = (earlier for earlier in map(store.get, self._keys[1:]) if earlier and "version" not in earlier)
        if earlier := next(older, None):
            answer = {**earlier, "state": "doubtful", "version": VERSION}
        elif self._origins:
            answer = self._origins.under_another_name(self, store)
        if answer is not None and policy != "replay":
            store.put(Record(self.key, answer, self._about()))
        return answer

    def _unrecorded(self, perform: Perform) -> Any:
        """With nothing to store, the value is still revived, so that a module gives what its notebook gave."""
        self._warn_once()
        if self._origins:
            self._origins.before_performing(self.scope)
        try:
            value = perform(self.scope)
        except Exception as error:
            if not isinstance(error, NotDone):
                self._note_unknown(None)
            raise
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
            f"{self._subject} is an effect, and flow {self.scope.run.flow!r} has no recording, so a retry would repeat "
            'it. Add `recording="recording.db"` to the Flow or to `run`, or --recording to the command; over HTTP, '
            "an Idempotency-Key header will do."
        )
        code = getattr(self.function, "__code__", None)  # the warning points at the user's own line, if there is one
        file, line = (code.co_filename, code.co_firstlineno) if code else ("flownb", 0)
        warnings.warn_explicit(message, UserWarning, file, line)

    def _perform(self, perform: Perform, store: EffectStore) -> dict[str, Any]:
        scope, earlier = self.scope, store.get(self.key)
        # A log of its own for reads alone: what `when`, `each` or another item read is no part of this effect.
        own = scope.afresh(scope.item)
        own.log = copy.copy(scope.log)
        own.log.reads = set()
        intent = Record(self.key, {"state": "started", "version": VERSION}, self._about())
        if self._origins:
            self._origins.before_performing(scope)
            intent.answer.update({"origin": origin} if (origin := self._origins.origin(self)) else {})
        if earlier is not None and earlier.get("state") == "cleared":
            store.delete([self.key])  # a session starts only an effect that has no record
        store.put(intent)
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
            answer |= circumstances(scope, self.arguments, own.log.reads) | {"code": self.code}
        except WrongType as error:
            store.put(replace(intent, answer=intent.answer | {"state": "unstored"}))
            raise self._unsettled(f"{error} The effect has happened, and will not be repeated.", store) from None
        store.put(replace(intent, answer=answer))
        scope.log.effects.append((self.key, False))
        return answer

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
            if self._origins:
                note += ". If it did not happen, run its cell with --fresh"
            elif store.address:
                note += f". If it did not happen: {self._settle_command(store)} --not-done"
        self.scope.log.notes.append(note)
        may_go_on = self.tool is not None or (self.scope.step and self.scope.step.fallbacks)
        if may_go_on and not self._origins:  # the run may end well, and only a notebook shows a step's notes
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
            raise self._unsettled(f"{self._subject} {doubt}", store)
        note = "effect replayed, not repeated" if self.tool is None else f"effect {self.tool} replayed, not repeated"
        if "was" in answer:
            note += f"; it happened as {answer['was']}"
        if answer.get("code", self.code) != self.code:
            note += "; its code has changed since"
        if "config" in changed_reads(answer, now):
            note += "; the config has changed since"
        self.scope.log.notes.append(note)
        self.scope.log.effects.append((self.key, True))
        return self._revived(answer)

    def _packed(self, value: Any) -> dict[str, Any]:
        value = own_copy(value)  # a lazy copy becomes plain
        if isinstance(value, (Done, Goto)):
            return {**self._packed(value.value), "goto": getattr(value, "step", None)}
        return stored_form(value, to_stored(value, self._subject))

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

    def _about(self) -> dict[str, Any]:
        return {"flow": self.scope.run.flow, "step": self.scope.step_name, "tool": self.tool, **self._case()}

    def _case(self) -> dict[str, str]:
        """What tells this effect from the step's others, for a person to read."""
        run, item = self.scope.run, self.scope.item
        shown = {"input": run.input, "item": item and item.value, "arguments": self.arguments}
        return {
            name: self.scope.shared("case", partial(_brief, value)) if name == "input" else _brief(value)
            for name, value in shown.items()
            if value is not None
        }

    @property
    def _subject(self) -> str:
        return self.scope.subject if self.tool is None else f"Tool {self.tool!r}"

    def _unsettled(self, cause: str, store: EffectStore) -> EffectError:
        if self._origins and "--fresh" not in cause:
            cause += " To perform it now, run its cell with --fresh."
        if not store.address:
            return EffectError(cause)
        command = self._settle_command(store)
        return EffectError(f"{cause}\nTo count it as done: {command} --done\nTo let it run: {command} --not-done")

    def _settle_command(self, store: EffectStore) -> str:
        return shlex.join(["flownb", "recording", "settle", short_id(self.key), *store.address])


def _brief(value: Any) -> str:
    return redact(as_text(value, text_or_type))[:200]

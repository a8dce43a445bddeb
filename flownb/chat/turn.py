"""One turn: runs a flow from the chat step that waits until another step waits, or the flow ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

from flownb.chat.conversation import BaseConversation, as_stored
from flownb.chat.effects import SessionEffects
from flownb.chat.errors import FlowChanged
from flownb.chat.session import State
from flownb.core.calls import Message
from flownb.core.context import FlowContext, snapshot
from flownb.core.errors import Waiting
from flownb.core.protocols import RunStep
from flownb.core.run import Run
from flownb.core.running.goto import refuse_to_undo
from flownb.core.running.runner import advance, run_steps
from flownb.core.scope import Scope
from flownb.core.step import Done, Goto, Step
from flownb.core.trail import NOTHING, Entry, Trail
from flownb.llm.actions import ChatAction
from flownb.values.stored import stored_in
from flownb.values.text import as_text, text_or_type


@dataclass(frozen=True)
class Turn:
    """What came of one message. `step` is the chat step that now waits, or `None` once the flow is `done`."""

    session_id: str
    reply: str
    step: str | None
    done: bool
    context: FlowContext = field(repr=False)


class TurnInProgress(BaseConversation):
    """Runs a turn. It updates `state`, and collects the reply, the new messages and the steps that ran, for saving."""

    def __init__(self, state: State, effects: SessionEffects, recall: Callable[[str], list[Message]]) -> None:
        self._state, self._effects, self._recall = state, effects, recall
        self._message: str | None = None
        # The stored form of each step's result.
        self._data = {name: stored_in(kept) for name, kept in state.trail.items()}
        self._positions: dict[str, int] = {}
        # For each step that ran: the Gotos so far, its position, its entry, and whether it had been waiting.
        self._taken: list[tuple[int, int, Entry, bool]] = []
        self.reply = ""
        self.entered: list[str] = []
        self.ran: list[Entry] = []
        self.memories: dict[str, list[Message]] = {}

    def take(self, run: Run, message: str) -> FlowContext:
        state, steps = self._state, {step.name: step for step in run.steps}
        if state.step is not None and state.step not in steps:
            raise FlowChanged(
                f"The session waits at step {state.step!r}, which flow {state.flow!r} no longer has. "
                "Put the step back, or start a new session."
            )
        self._message, self._positions = message, {name: position for position, name in enumerate(steps)}
        entries = (entry for entry in state.entries(steps) if entry.step != state.step or entry.value is not NOTHING)
        trail = Trail(self._with_shared(entries, run, steps), state.asked)
        start = 0 if state.step is None else self._positions[state.step]
        trail.rounds = state.rounds
        run_steps(run._replace(conversation=self, message=message), trail, self._take_step, start)
        for _, _, entry, resumed in sorted(self._taken, key=itemgetter(0, 1)):  # parallel steps end in any order
            self.ran.append(replace(entry, calls=entry.latest_calls))
            if not resumed and entry.status != "skipped":
                self.entered.append(entry.step)
        trail.drop([entry.step for entry in trail.entries if entry.status == "stale" and not entry.calls])
        state.trail = {entry.step: self._to_save(entry) for entry in trail.entries if entry.status != "stale"}
        ctx = snapshot(run, trail)  # without this conversation: a context must not keep the memories alive
        if state.step is None:
            state.done = True
            self.reply = "" if ctx.result is None else as_text(ctx.result, text_or_type)
        return ctx

    def _to_save(self, entry: Entry) -> dict[str, Any]:
        saved: dict[str, Any] = {"status": entry.status, "note": entry.note}
        if entry.shared:
            saved["shared"] = True
        elif entry.value is not NOTHING:
            saved.update(self._data[entry.step])
        return saved

    def _with_shared(self, entries: Iterable[Entry], run: Run, steps: Mapping[str, Step]) -> list[Entry]:
        """Restores the results that all sessions share, such as an index. They come from the cache, not the session."""
        whole: list[Entry] = []
        for entry in entries:
            if self._state.trail[entry.step].get("shared") and entry.step in steps:
                # The result was shared, so all that its step read was constant.
                before = Trail(replace(earlier, is_constant=True) for earlier in whole)
                entry = advance(replace(steps[entry.step], when=None), run._replace(listeners=()), before)
                self._data[entry.step] = {} if entry.shared else as_stored(steps[entry.step], entry)
                if entry.calls:
                    self.ran.append(entry)
            whole.append(entry)
        return whole

    def _take_step(self, step: Step, run: Run, trail: Trail) -> Entry | None:
        resumed, self._state.step = self._state.step is not None, None
        # A step that has begun to talk goes on, without its condition being asked again.
        entry = advance(replace(step, when=None) if resumed else step, run, trail)
        self._taken.append((trail.transitions, self._positions[step.name], entry, resumed))
        if entry.memory is not None:
            self.memories.setdefault(entry.memory, []).extend(entry.messages)
        if entry.status == "waiting":
            self._state.step = step.name
            return None
        return entry

    def talk(self, scope: Scope, action: ChatAction) -> Done | Goto:
        message, self._message = self._message, None
        memory = [*self._recall(action.memory), *self.memories.get(action.memory, ())]
        answer = self._answer(scope, action, memory, message)
        if not isinstance(answer, str):
            return answer
        self.reply = answer
        raise Waiting("waits for the person")

    def outcome(self, step: Step, scope: Scope, run_step: RunStep) -> Entry:
        entry = super().outcome(step, scope, run_step)
        if entry.goto is not None:  # the trail knows only this turn's effects
            refuse_to_undo(scope.run, step.name, entry.goto, {effect["step"] for effect in self._effects.all()})
        if entry.status != "waiting":
            self._data[step.name] = {} if entry.shared else as_stored(step, entry)
        elif (earlier := scope.entry(step.name)) is not None:
            # A step that went back to itself keeps that Goto's value while it waits.
            entry.value, entry.from_json, entry.stored = earlier.value, True, earlier.stored
        return entry

"""Runs chat steps with scripted messages (--say) in place of a person, in a notebook and in the check of an export.

A script sends the same requests as a session with the same messages, so either replays the other's recording. It keeps
all its state on the trail's entries, so one step can be run alone, given the entries before it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flownb.chat.conversation import BaseConversation, as_stored, revived
from flownb.core.calls import Message
from flownb.core.errors import UsageError, Waiting
from flownb.core.protocols import RunStep
from flownb.core.running.goto import steps_repeated
from flownb.core.scope import Scope
from flownb.core.step import Done, Goto, Step
from flownb.core.trail import NOTHING, Entry
from flownb.llm.actions import ChatAction


class Script(BaseConversation):
    """Set as `run.conversation`, with the person's lines by step name: `{"name": ["Hi", "Ada"]}`.

    A chat step whose lines run out is `waiting`, and so is every step after it. A Goto ahead skips the steps between.
    A Goto back over a chat step leaves its step `waiting`, because a script has no lines for a second round.
    """

    def __init__(self, lines: Mapping[str, Any] | None = None) -> None:
        self._lines = {step: checked_lines(said) for step, said in (lines or {}).items() if said is not None}

    def has_begun(self, scope: Scope) -> bool:
        """Every cell runs with a script, so a flow counts as a conversation only from its first chat step."""
        step = scope.step
        return (step is not None and step.kind == "chat") or has_talked(scope.entries)

    def outcome(self, step: Step, scope: Scope, run_step: RunStep) -> Entry:
        first = next(iter(scope.trail.beside), step.name)  # a Goto names only the first of steps that start together
        if step.name not in scope.run.pins and (cause := held_by(first, scope.entries)):
            if cause.status == "waiting":
                return Entry(step.name, "waiting", note=f"comes after {cause.step!r}, which is waiting")
            scope.log.reads.add(cause.step)
            if cause.goto == step.name:  # its cell was run before this step was known
                raise UsageError(f"{cause.step!r} goes to {step.name!r}, which is parallel. Go to {first!r} instead.")
            return Entry(step.name, "skipped", note=f"{cause.step!r} went to {cause.goto!r}")
        entry = super().outcome(step, scope, run_step)
        repeated = () if entry.goto is None else steps_repeated(scope.run, step.name, entry.goto)
        if any(other.kind == "chat" and other.name in repeated for other in scope.run.steps):
            entry.note = f"goes back to {entry.goto!r}, where a script cannot follow; try that path in `%flow chat`"
            entry.status, entry.value, entry.goto = "waiting", NOTHING, None
        elif entry.value is not NOTHING and self.has_begun(scope):
            now, later = type(entry.value).__name__, type(revived(step, as_stored(step, entry))).__name__
            if now != later and step.output is None:
                scope.log.notes.append(f"later turns get this {now} as a {later}; give the step an --output")
        return entry

    def talk(self, scope: Scope, action: ChatAction) -> Done | Goto:
        lines = self._lines.get(scope.step_name or "")
        if not lines:
            raise Waiting("waits for the person: script them with --say, or talk in `%flow chat`")
        # The first chat step answers the first message. A later one is reached within a turn, and speaks first.
        opening: list[str | None] = [None] if has_talked(scope.entries) else []
        memory = remembered(action.memory, scope.entries)
        scope.log.reads.update(entry.step for entry in scope.entries if entry.memory == action.memory)
        for said, line in enumerate([*opening, *lines], 1 - len(opening)):
            answer = self._answer(scope, action, memory, line)
            if not isinstance(answer, str):
                if left := len(lines) - said:
                    scope.log.notes.append(f"ended with {left} {'line' if left == 1 else 'lines'} of --say unsaid")
                return answer
        raise Waiting("has no result after the last line of --say: add a line, or talk in `%flow chat`")


def checked_lines(lines: Any) -> list[str]:
    listed = [lines] if isinstance(lines, str) else lines
    if not isinstance(listed, (list, tuple)) or not all(isinstance(line, str) and line.strip() for line in listed):
        raise UsageError(f'--say takes the person\'s messages as a list of text, ["Hi", "Ada"], not {lines!r:.80}.')
    return list(listed)


def held_by(name: str, before: Iterable[Entry]) -> Entry | None:
    """The entry that keeps the conversation from coming to a step: one that waits, or whose Goto leads past it."""
    jump = None
    for entry in before:
        if entry.status == "waiting":
            return entry
        if entry.goto is not None:
            jump = entry
        elif jump is not None and jump.goto == entry.step:
            jump = None
    return None if jump is None or jump.goto == name else jump


def situation(step: Step, before: Sequence[Entry]) -> Any:
    """What a scripted step depends on, apart from earlier results. The step is stale when this changes."""
    if (cause := held_by(step.name, before)) is not None:
        return cause.step, cause.goto
    if isinstance(step.action, ChatAction):
        return has_talked(before), remembered(step.action.memory, before)
    return None


def has_talked(entries: Iterable[Entry]) -> bool:
    return any(entry.memory is not None for entry in entries)


def remembered(memory: str, entries: Iterable[Entry]) -> list[Message]:
    return [message for entry in entries if entry.memory == memory for message in entry.messages]


def lines_said(entries: Iterable[Entry]) -> list[str]:
    """The lines that were used, in order: the messages that take a FlowEngine along the same trail."""
    return [message["content"] for entry in entries for message in entry.messages if message["role"] == "user"]

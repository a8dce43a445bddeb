"""What the runner needs of a conversation, whether the person is a script or a session's messages."""

from __future__ import annotations

from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Union, get_args, get_origin

from flownb.chat.finish import chat_tools, result_in
from flownb.chat.memory import shown
from flownb.chat.typed import Typed
from flownb.core.calls import Message, Reply
from flownb.core.context import context_of
from flownb.core.errors import UsageError, Waiting, WrongType
from flownb.core.protocols import RunStep
from flownb.core.scope import Scope
from flownb.core.step import Done, Goto, Step
from flownb.core.stored import revive, to_stored
from flownb.core.trail import NOTHING, Entry
from flownb.llm.actions import ChatAction
from flownb.llm.tool_loop import ToolLoop, provider_for
from flownb.values.copies import own_copy
from flownb.values.stored import Stored, as_returned, stored_form
from flownb.values.types import return_type


class BaseConversation:
    """What a script and a turn share. With a `talk`, it serves as `run.conversation`, for one run at a time."""

    # What the running step has added to its memory.
    _added: list[Message]

    def has_begun(self, scope: Scope) -> bool:
        return True

    def outcome(self, step: Step, scope: Scope, run_step: RunStep) -> Entry:
        self._added = []
        if step.kind == "chat" and step.each is not None:
            raise UsageError("A chat step talks with one person, so it takes no `each`. Loop with Goto instead.")
        try:
            entry = run_step(step, scope)
        except Waiting as waiting:
            entry = Entry(step.name, "waiting", note=str(waiting))
        if isinstance(step.action, ChatAction) and entry.status not in ("skipped", "pinned"):
            entry.memory, entry.messages = step.action.memory, self._added
        return entry

    def _answer(
        self, scope: Scope, action: ChatAction, memory: list[Message], message: str | None
    ) -> Done | Goto | str:
        """Let the model answer a message, or speak first if there is none. Gives the step's end, or what it said."""
        ctx, heard = context_of(scope), [] if message is None else [{"role": "user", "content": message}]
        system = action.template.render(ctx)
        messages = [{"role": "system", "content": system}] if system.strip() else []
        messages += shown(ctx, action, [*memory, *self._added, *heard])
        known, tools, typed = len(messages), chat_tools(action), Typed(ctx, message)
        loop = ToolLoop(
            scope, provider_for(scope, None), messages, tools, action.params, rounds=action.rounds, may_end=True
        )
        loop.substitute = typed.for_tools_provider
        answer = loop.answer()
        self._added += [*heard, *messages[known:]]
        if not isinstance(answer, Reply):
            return answer
        if scope.run.dry and message is not None:
            return Done(None)  # like any other step of a dry run, so that the later ones are reached
        text = answer.text or ""
        return (None if typed.replaced else result_in(action, text)) or text


def as_stored(step: Step, entry: Entry) -> dict[str, Any]:
    """The stored form of the entry's value. Until the turn ends, steps go on reading the value itself."""
    if entry.value is NOTHING:
        return {}
    entry.from_json = True  # so that `get` with a type works in this turn as it will in the next
    entry.stored = entry.stored or stored_form(entry.value, to_stored(entry.value, f"Step {step.name!r}"))
    return dict(entry.stored)


def revived(step: Step | None, stored: Stored) -> Any:
    """A step's stored result as its declared type. A fallback's or a Goto's value need not fit, and stays data."""
    data = own_copy(stored["value"])
    declared = step and (step.output or return_type(step.action))
    options = get_args(declared) if get_origin(declared) in (Union, UnionType) else (declared,)
    if step is None or not (kept := [option for option in options if option not in (None, Done, Goto)]):
        return as_returned(stored, None, lambda: data)
    expected: Any = reduce(or_, kept)
    try:
        if step.each is None:
            return as_returned(stored, expected, lambda: revive(data, expected))
        return as_returned(stored, list[expected | None], lambda: [revive(part, expected) for part in data])
    except (WrongType, UsageError):
        return data

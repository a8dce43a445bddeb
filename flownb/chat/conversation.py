"""Runs a chat step for one message: shows the model the memory, runs its tools, and notices when it has a result.

The messages come from a subclass: from a session in `turn.py`, or from a notebook's --say lines in `script.py`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Union, get_args, get_origin

from flownb.chat.typed import TypedRequests
from flownb.core.calls import Message, Reply
from flownb.core.context import FlowContext, context_of
from flownb.core.errors import ToolError, UsageError, Waiting, WrongType
from flownb.core.protocols import RunStep
from flownb.core.scope import Scope
from flownb.core.step import Done, Goto, Step
from flownb.core.stored import revive, to_stored
from flownb.core.system.awaiting import awaited
from flownb.core.trail import NOTHING, Entry
from flownb.llm.actions import ChatAction
from flownb.llm.extraction import extraction_of
from flownb.llm.reading import Invalid
from flownb.llm.tool_loop import ToolLoop, provider_for
from flownb.tools.toolbox import Tool, Toolbox
from flownb.values.copies import own_copy
from flownb.values.stored import Stored, as_returned, stored_form
from flownb.values.types import return_type

_FINISH_DESCRIPTION = "Hand over the result, once the person has given all that it needs. Until then, ask them."


class BaseConversation:
    """A subclass adds `talk`, and is then used as `run.conversation`, for one run at a time."""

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
        """Let the model answer a message, or speak first if there is none. Returns its text, or a Done or Goto."""
        ctx = context_of(scope)
        received = [] if message is None else [{"role": "user", "content": message}]
        system = action.template.render(ctx)
        messages = [{"role": "system", "content": system}] if system.strip() else []
        messages += _visible_history(ctx, action, [*memory, *self._added, *received])
        known, tools, typed = len(messages), _chat_tools(action), TypedRequests(ctx, message)
        loop = ToolLoop(
            scope, provider_for(scope, None), messages, tools, action.params, rounds=action.rounds, may_end=True
        )
        loop.substitute = typed.for_tools_provider
        answer = loop.answer()
        self._added += [*received, *messages[known:]]
        if not isinstance(answer, Reply):
            return answer
        if scope.run.dry and message is not None:
            return Done(None)  # like any other step of a dry run, so that the later ones are reached
        text = answer.text or ""
        if typed.replaced:  # the text is a tool's result, not a model's
            return text
        return _result_in(action, text) or text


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
    kept = [option for option in options if option not in (None, Done, Goto)]
    if step is None or not kept:
        return as_returned(stored, None, lambda: data)
    expected: Any = reduce(or_, kept)
    try:
        if step.each is None:
            return as_returned(stored, expected, lambda: revive(data, expected))
        return as_returned(stored, list[expected | None], lambda: [revive(part, expected) for part in data])
    except (WrongType, UsageError):
        return data


def _chat_tools(action: ChatAction) -> Toolbox:
    """The step's tools. With `output=` there is one more, `finish`, through which the model hands over the result."""
    tools = Toolbox(action.tools)
    if action.output is None:
        return tools
    extraction, name = extraction_of(action.output), "finish"
    while name in tools:
        name += "_step"

    def finish(**arguments: Any) -> Done:
        try:
            return Done(extraction.reader.value_of(arguments))
        except Invalid as invalid:
            raise ToolError(f"That is not valid: {invalid}.") from None

    # A tool rather than a response format, which would keep the model from talking.
    tools.add(Tool(name, _FINISH_DESCRIPTION, extraction.schema, finish))
    return tools


def _result_in(action: ChatAction, text: str) -> Done | None:
    """The result, where a model has written it out as its whole reply instead of calling the tool."""
    bare = text.strip().removeprefix("```json").strip("`").strip()
    if action.output is None or not (bare.startswith("{") and bare.endswith("}")):
        return None
    try:
        return Done(extraction_of(action.output).reader.read(bare))
    except Invalid:
        return None


def _visible_history(ctx: FlowContext, action: ChatAction, memory: list[Message]) -> list[Message]:
    """The memory as the step's `history` function leaves it. The memory itself stays whole."""
    if action.history is None:
        return memory
    kept = awaited(action.history(ctx, own_copy(memory)))
    if not isinstance(kept, (list, tuple)) or not all(map(_is_message, kept)):
        raise WrongType(
            f"`history` must give a list of messages such as {{'role': 'user', 'content': 'Hi'}}, not {kept!r:.80}."
        )
    return list(_with_paired_tool_calls(kept))


def _is_message(message: Any) -> bool:
    return isinstance(message, Mapping) and "role" in message and ("content" in message or "tool_calls" in message)


def _with_paired_tool_calls(messages: Sequence[Message]) -> Iterator[Message]:
    """Drops tool calls and results that `history` has separated. Services refuse either without the other."""
    for position, message in enumerate(messages):
        if message["role"] == "tool":
            continue
        end = position + 1
        while end < len(messages) and messages[end]["role"] == "tool":
            end += 1
        results = {result.get("tool_call_id"): result for result in messages[position + 1 : end]}
        wanted = [call["id"] for call in message.get("tool_calls") or ()]
        if results.keys() >= set(wanted):
            yield dict(message)
            yield from (dict(results[call]) for call in wanted)
        elif message.get("content"):
            yield {"role": message["role"], "content": message["content"]}

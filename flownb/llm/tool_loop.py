"""The tool loop: ask the model, run the tools that it calls, and ask again until it gives a final answer."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from flownb.calls.open_call import Substitute
from flownb.calls.stages import stages_of
from flownb.core.calls import NATIVE, Call, Message, Reply, Request, ToolCall, text_of
from flownb.core.context import context_of
from flownb.core.errors import ProviderError, ToolError, ToolUnavailable, UsageError, describe, is_stop
from flownb.core.formatting import counted
from flownb.core.scope import Scope, current_scope
from flownb.core.step import Done, Goto
from flownb.core.system.awaiting import blocking
from flownb.core.system.secrets import redacted
from flownb.llm.files import content_of
from flownb.providers.choice import choose
from flownb.providers.provider import Provider
from flownb.providers.thinking import without_thinking
from flownb.tools.arguments import read_json_arguments
from flownb.tools.toolbox import Toolbox, ToolRequest

if TYPE_CHECKING:
    from flownb.templates import Template

ROUNDS = 16


def provider_for(scope: Scope, named: Any) -> Provider:
    """The provider for a call of this step, given the one that the call named, if any."""
    if named is None and scope.step is not None:
        named = scope.step.provider
    scope.log.providers.append((scope.step_name, named))
    provider = choose(scope.run.provider, named, scope.run.namespace)
    if provider is None:
        raise UsageError(
            f"{scope.subject} calls a model, but no provider is set. In a notebook, run `%flow provider openai:MODEL`; "
            "in Python, pass provider='openai:MODEL' to Flow or run. `none` and `tools:yaml` need no model."
        )
    return provider


def checked_rounds(rounds: int | None) -> int:
    if rounds is not None and (type(rounds) is not int or rounds < 1):
        raise UsageError(f"`rounds` must be a whole number from 1, such as 30, not {rounds!r}.")
    return rounds or ROUNDS


@dataclass
class ToolLoop:
    scope: Scope
    provider: Provider
    messages: list[Message]
    tools: Toolbox
    params: Mapping[str, Any] | None = None
    schema: dict[str, Any] | None = None
    template: Template | None = None
    rounds: int | None = None
    shots: str = ""
    # In a chat step, a tool ends the loop by returning Done or Goto.
    may_end: bool = False
    # See OpenCall.
    substitute: Substitute | None = None
    # The trail's record of the latest request, to which tool results are added.
    latest: Call | None = None

    @blocking
    def answer(self) -> Reply | Done | Goto:
        """Ask until the model answers without a tool. Each reply and tool result is added to `messages`."""
        rounds = checked_rounds(self.rounds)
        for _ in range(rounds):
            reply = self.ask_once(self.scope.run.on_text)
            self.messages.append(message_of(reply))
            if not reply.tool_calls:
                if reply.text is None or self.provider.answers_offline:
                    return reply
                return replace(reply, text=without_thinking(reply.text))
            if (ending := self.run_tools(reply)) is not None:
                return ending
        raise ProviderError(
            f"The model was still calling tools after {counted(rounds, 'round')}, last {reply.tool_calls[-1].name!r}. "
            "Tell it in the prompt when to stop, or allow more with `rounds`."
        )

    def ask_once(self, on_text: Callable[[Scope, str], None] | None = None) -> Reply:
        request = Request(
            list(self.messages),
            tools=self.tools.definitions(),
            output_schema=self.schema,
            params=dict(self.params or {}),
            step=self.scope.step_name,
            shots=self.shots,
        )
        stages = stages_of(self.scope.run)
        call = stages.new_call(
            self.scope,
            self.provider,
            request,
            tools=self.tools,
            template=self.template,
            on_text=on_text,
            substitute=self.substitute,
        )
        outer = current_scope.set(self.scope)  # `ctx` may have reached another step's thread through a queue
        try:
            reply = stages.answer(call)
        finally:
            current_scope.reset(outer)
        self.latest = call.listed[-1] if call.listed else None
        return reply

    def run_tools(self, reply: Reply) -> Done | Goto | None:
        """Run a reply's tool calls in order. With `may_end`, return the first Done or Goto that a tool gives."""
        ending = None
        for tool_call in reply.tool_calls:
            value = "Not run: the step has ended." if ending else self._run_tool(tool_call)
            if self.may_end and isinstance(value, (Done, Goto)):
                ending, value = value, value.value
            content = redacted(content_of(value, self.scope, f"the result of {tool_call.name!r}"))
            self.messages.append({"role": "tool", "tool_call_id": tool_call.id, "content": content})
            if self.latest is not None:
                self.latest.tool_results += (text_of(content),)
        return ending

    def _run_tool(self, tool_call: ToolCall) -> Any:
        scope = self.scope.for_tool_call()
        outer = current_scope.set(scope)
        try:
            request = ToolRequest(tool_call.name, read_json_arguments(tool_call.name, tool_call.arguments))
            return self.tools.call(request, context_of(scope), self.provider.project_dir)
        except Exception as error:
            if is_stop(error) or isinstance(error, ToolUnavailable):
                raise
            if not isinstance(error, ToolError):  # a ToolError is the model's mistake, and no tool ran
                if not self.provider.handle_errors:
                    raise
                if self.latest is not None:
                    self.latest.failed_tools += (tool_call.name,)
            return f"Error: {describe(error)}"
        finally:
            current_scope.reset(outer)


def message_of(reply: Reply) -> Message:
    message: Message = {"role": "assistant", "content": reply.text}
    if reply.tool_calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _as_text(call.arguments)}}
            for call in reply.tool_calls
        ]
    elif reply.text is None:
        message["content"] = ""  # services refuse a message that has neither
    if reply.native:
        message[NATIVE] = list(reply.native)
    return message


def _as_text(arguments: str | dict[str, Any]) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)

"""A chat step under ToolsProvider: the person types the tool requests."""

from __future__ import annotations

from typing import Any

from flownb.core.calls import Reply, Request, ToolCall
from flownb.core.context import FlowContext
from flownb.core.errors import TemplateError, describe
from flownb.providers.provider import Provider
from flownb.providers.yaml_tools import ToolsProvider
from flownb.tools.yaml_request import YamlRequest


class Typed(Provider):
    """Answers as a model would, with a tool call and then with its result.

    ToolsProvider would run the tool itself, and it holds every tool of the notebook. This way the dialogue runs it,
    and knows only the step's.
    """

    _offline = True

    def __init__(self, provider: ToolsProvider, ctx: FlowContext, message: str | None) -> None:
        self._provider = provider
        self._ctx = ctx
        self._message = message
        self._called = False

    def complete(self, request: Request) -> Reply:
        if self._called:
            return Reply(request.messages[-1]["content"])
        if self._message is None:
            return Reply(_invitation(request))
        if (stand_in := self._provider._stand_ins.get(request.step or "")) is not None:
            wanted = stand_in.fill(self._ctx)
        else:
            try:
                wanted = YamlRequest.read(self._message).fill(self._ctx)  # without `vars`, braces are only text
            except TemplateError as error:
                return Reply(f"{describe(error)}\n{_invitation(request)}")
        self._called = True
        return Reply(tool_calls=[ToolCall(f"typed_{len(request.messages)}", wanted.tool, dict(wanted.arguments))])

    @property
    def _label(self) -> str:
        return self._provider._label


def _invitation(request: Request) -> str:
    if not request.tools:
        return f"Step {request.step!r} has no tools and no `output`, so without a model there is nothing to say to it."
    return "\n".join([f"Step {request.step!r} takes a tool request:", *map(_example, request.tools)])


def _example(tool: dict[str, Any]) -> str:
    """On one line, since a chat's box sends at the end of a line."""
    params = ", ".join(f"{name}: …" for name in tool["parameters"].get("properties", ()))
    return f"{{tool: {tool['name']}, params: {{{params}}}}}" if params else f"tool: {tool['name']}"

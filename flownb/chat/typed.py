"""A chat step under ToolsProvider: the person types the tool requests."""

from __future__ import annotations

from typing import Any

from flownb.core.calls import Reply, Request, ToolCall, text_of
from flownb.core.context import FlowContext
from flownb.core.errors import TemplateError, describe
from flownb.providers.provider import Provider
from flownb.tools.yaml_request import YamlRequest


class Typed(Provider):
    """Answers as a model would, with a tool call and then with its result.

    ToolsProvider would run the tool itself, and it holds every tool of the notebook. This way the tool loop runs it,
    and knows only the step's.
    """

    answers_offline = True

    def __init__(self, ctx: FlowContext, message: str | None) -> None:
        self.replaced: Provider | None = None
        self._ctx = ctx
        self._message = message
        self._called = False

    def for_tools_provider(self, provider: Provider, request: Request) -> tuple[Provider, Request]:
        if not provider.reads_tool_requests:
            return provider, request
        self.replaced = provider
        return self, request

    def complete(self, request: Request) -> Reply:
        assert self.replaced is not None
        if self._called:
            return Reply(text_of(request.messages[-1]["content"]))
        if self._message is None:
            return Reply(_invitation(request))
        if (stand_in := self.replaced.stand_in_requests.get(request.step or "")) is not None:
            wanted = stand_in.fill(self._ctx)
        else:
            try:
                wanted = YamlRequest.read(self._message).fill(self._ctx)  # without `vars`, braces are only text
            except TemplateError as error:
                return Reply(f"{describe(error)}\n{_invitation(request)}")
        self._called = True
        return Reply(tool_calls=[ToolCall(f"typed_{len(request.messages)}", wanted.tool, dict(wanted.arguments))])

    @property
    def trail_name(self) -> str:
        return "tools:yaml"


def _invitation(request: Request) -> str:
    if not request.tools:
        return f"Step {request.step!r} has no tools and no `output`, so without a model there is nothing to say to it."
    return "\n".join([f"Step {request.step!r} takes a tool request:", *map(_example, request.tools)])


def _example(tool: dict[str, Any]) -> str:
    """On one line, since a chat's box sends at the end of a line."""
    params = ", ".join(f"{name}: …" for name in tool["parameters"].get("properties", ()))
    return f"{{tool: {tool['name']}, params: {{{params}}}}}" if params else f"tool: {tool['name']}"

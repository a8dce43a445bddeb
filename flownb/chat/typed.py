"""Chat steps with the provider `tools:yaml`: there is no model, and the person types tool requests as YAML."""

from __future__ import annotations

from typing import Any

from flownb.core.calls import Reply, Request, ToolCall, text_of
from flownb.core.context import FlowContext
from flownb.core.errors import TemplateError, describe
from flownb.providers.provider import Provider
from flownb.tools.yaml_request import YamlRequest


class TypedRequests(Provider):
    """Answers as a model would, with a tool call and then with its result.

    It replaces ToolsProvider, which would run any tool of the notebook. The tool loop runs only the step's own tools.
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
            return Reply(_usage(request))
        if (stand_in := self.replaced.stand_in_requests.get(request.step or "")) is not None:
            wanted = stand_in.fill(self._ctx)
        else:
            try:
                wanted = YamlRequest.read(self._message).fill(self._ctx)  # without `vars`, braces are only text
            except TemplateError as error:
                return Reply(f"{describe(error)}\n{_usage(request)}")
        self._called = True
        return Reply(tool_calls=[ToolCall(f"typed_{len(request.messages)}", wanted.tool, dict(wanted.arguments))])

    @property
    def trail_name(self) -> str:
        return "tools:yaml"


def _usage(request: Request) -> str:
    if not request.tools:
        return f"Step {request.step!r} has no tools and no `output`, so without a model there is nothing to say to it."
    return "\n".join([f"Step {request.step!r} takes a tool request:", *map(_example, request.tools)])


def _example(tool: dict[str, Any]) -> str:
    """On one line, since a chat's box sends at the end of a line."""
    params = ", ".join(f"{name}: …" for name in tool["parameters"].get("properties", ()))
    return f"{{tool: {tool['name']}, params: {{{params}}}}}" if params else f"tool: {tool['name']}"

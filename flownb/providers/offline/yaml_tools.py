"""The provider that answers with a local tool, named in YAML."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from flownb.core.calls import Message, Reply, Request
from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import TemplateError, UsageError, describe, is_stop, suggest
from flownb.core.scope import Scope
from flownb.providers.in_progress import CallInProgress
from flownb.providers.provider import Provider
from flownb.tools.marks import tool_variables
from flownb.tools.toolbox import Toolbox, answer_of

if TYPE_CHECKING:
    from flownb.tools.yaml_request import YamlRequest

# The variable that holds a notebook's parsed %%flowtools cells. An exported module has their text in STAND_INS.
NOTEBOOK_STAND_INS = "_flownb_stand_ins"


class ToolsProvider(Provider):
    """Reads the latest prompt as a YAML request, calls that tool and answers with its value as text.

    `stand_ins` is YAML that maps step names to requests, which answer those steps' model calls instead.
    """

    handle_errors = False
    answers_offline = True
    runs_tools = True

    def __init__(self, model: str = "yaml", *, tools: Any = None, stand_ins: str | None = None) -> None:
        self.model = model
        self.stand_in_requests = _read(stand_ins, {}) if stand_ins else {}
        if tools is not None:
            self.add_tools(tools)

    @classmethod
    def beside(cls, namespace: Mapping[str, Any], model: str = "yaml") -> ToolsProvider:
        """What the spec `tools:yaml` means: the `@tool` functions and stand-ins of a notebook or a module."""
        provider = cls(model)
        for variable in tool_variables(namespace).values():
            provider.add_tools(namespace[variable])
        text = namespace.get("STAND_INS")
        provider.stand_in_requests = {
            **(_read(text, namespace) if isinstance(text, str) else {}),
            **namespace.get(NOTEBOOK_STAND_INS, {}),
        }
        return provider

    def complete(self, request: Request) -> Reply:
        if not self.reads_tool_requests:
            return Reply(None)
        call = self.call_in_progress
        ctx = FlowContext() if call is None else call.context
        scope = scope_of(ctx)
        own_tools = call.tools if call and call.tools else Toolbox()
        tools = Toolbox()
        tools.update(self.offered_tools | own_tools)
        wanted = self._request_for(request, call).fill(ctx)
        tools.find(wanted)
        is_from_author = request.step in self.stand_in_requests or (call and call.template)
        if not is_from_author and wanted.tool not in own_tools and any(map(_is_in_conversation, scope.outwards())):
            raise UsageError(
                f"{scope.subject} asks for the tool {wanted.tool!r} in a conversation, where a prompt may be the "
                "person's words and so reaches only the call's own tools. Pass it in `tools`, or add a stand-in."
            )
        try:
            return Reply(answer_of(tools.call(wanted, ctx, self.project_dir)))
        except Exception as error:
            if is_stop(error) or not self.handle_errors:
                raise
            return Reply(f"Error: {describe(error)}")

    def __repr__(self) -> str:
        return f"ToolsProvider({self.model!r}, tools={list(self.tool_names)}, stand_ins={list(self.stand_in_requests)})"

    @property
    def trail_name(self) -> str:
        return f"tools:{self.model}"

    @property
    def reads_tool_requests(self) -> bool:  # type: ignore[override]
        return self.model == "yaml"

    def _request_for(self, request: Request, call: CallInProgress | None) -> YamlRequest:
        from flownb.tools.yaml_request import YamlRequest

        if request.step is not None and request.step in self.stand_in_requests:
            return self.stand_in_requests[request.step]
        template = call.template if call else None
        try:
            if template:
                return YamlRequest.read(template.text, template.vars).require_literal_tool()
            return YamlRequest.read(latest_prompt(request.messages))
        except TemplateError as error:
            if request.step is None:
                raise
            raise TemplateError(
                f"Step {request.step!r} has no stand-in, so {self.trail_name} cannot answer it."
                f"{suggest(request.step, self.stand_in_requests)} Add one in a %%flowtools cell, or in `stand_ins`:\n"
                f"  {request.step}:\n    tool: NAME\n"
                f"Its prompt is no request either. {error}"
            ) from None


def _is_in_conversation(scope: Scope) -> bool:
    return scope.run.conversation is not None and scope.run.conversation.has_begun(scope)


def latest_prompt(messages: list[Message]) -> str:
    for message in reversed(messages):
        if message["role"] == "user":
            content = message["content"]
            return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
    raise UsageError("There is no prompt to read. Give one first: provider.prompt('tool: NAME').")


def _read(text: str, vars: Mapping[str, Any]) -> dict[str, YamlRequest]:
    from flownb.tools.yaml_request import read_stand_ins

    return read_stand_ins(text, vars)

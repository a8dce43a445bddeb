"""What prompt, YAML and chat steps do when they run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flownb.core.calls import Message
from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import UsageError
from flownb.core.running.outcome import outcome_of
from flownb.llm.client import StepLLM
from flownb.llm.tool_loop import checked_rounds
from flownb.providers.adapters.adapter import innermost
from flownb.tools.marks import tool_variables
from flownb.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from flownb.shots.picker import Picker
    from flownb.templates import Template
    from flownb.tools.yaml_request import YamlRequest


@dataclass(frozen=True)
class PromptAction:
    template: Template
    system: Template | None
    output: Any
    tools: Any
    files: Any
    params: Mapping[str, Any] | None
    rounds: int | None
    shots: Picker | None = None

    def __post_init__(self) -> None:
        checked_rounds(self.rounds)

    @property
    def text(self) -> str:
        return self.template.text

    @property
    def templates(self) -> list[Template]:
        return [self.template] if self.system is None else [self.template, self.system]

    def reads(self, name: str) -> bool:
        return any(template.reads(name) for template in self.templates)

    def __call__(self, ctx: FlowContext) -> Any:
        prompt = self.template.render(ctx)
        shots = "" if self.shots is None else self.shots.text(ctx)
        prompt, llm = shots + prompt, StepLLM(scope_of(ctx), self.template, shots)
        options: dict[str, Any] = {
            "system": None if self.system is None else self.system.render(ctx),
            "tools": self.tools,
            "params": self.params,
            "rounds": self.rounds,
        }
        if self.files is not None:
            options["files"] = outcome_of(self.files(ctx)) if callable(self.files) else self.files
        return llm.ask(prompt, **options) if self.output is None else llm.extract(self.output, prompt, **options)


@dataclass(frozen=True)
class YamlAction:
    text: str
    request: YamlRequest
    # `None` means the `@tool` functions in the flow's namespace, and the tools of the run's ToolsProvider.
    tools: Any

    def __call__(self, ctx: FlowContext) -> Any:
        run = scope_of(ctx).run
        tools = Toolbox(self.tools)
        if self.tools is None:
            provider = innermost(run.provider)
            if provider is not None and provider.runs_tools:
                tools.update(provider.offered_tools)
            for variable in tool_variables(run.namespace).values():
                tools.add(run.namespace[variable])
        request = self.request.fill(ctx)
        return tools.call(request, ctx, getattr(run.provider, "project_dir", None))

    def fingerprint_parts(self, namespace: Mapping[str, Any]) -> tuple[Any, set[str]]:
        """For staleness: the step's fields, and the name of the variable that holds its tool."""
        tool = self.request.tool or ""
        return vars(self), {tool_variables(namespace).get(tool, tool)} if self.tools is None else set()


@dataclass(frozen=True)
class ChatAction:
    template: Template
    output: Any
    tools: Any
    memory: str
    history: Callable[[FlowContext, list[Message]], list[Message]] | None
    params: Mapping[str, Any] | None
    rounds: int | None

    def __post_init__(self) -> None:
        checked_rounds(self.rounds)

    @property
    def text(self) -> str:
        return self.template.text

    def __call__(self, ctx: FlowContext) -> Any:
        scope = scope_of(ctx)
        if scope.run.conversation is None:
            name = scope.step_name
            raise UsageError(
                f"Step {name!r} talks with a person, so `run` and `map` cannot run it. "
                f"Use FlowEngine, or pin its result: pins={{{name!r}: VALUE}}."
            )
        return scope.run.conversation.talk(scope, self)

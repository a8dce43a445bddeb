"""What prompt, YAML and chat steps do when they run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_origin

from flownb.core.calls import Message
from flownb.core.context import FlowContext, context_of, scope_of
from flownb.core.errors import UsageError
from flownb.core.running.outcome import outcome_of
from flownb.core.scope import Scope
from flownb.core.step import Action, check_is_function
from flownb.llm.choices import Choices
from flownb.llm.client import StepLLM
from flownb.llm.folding import SIZE, Fold
from flownb.llm.tool_loop import checked_rounds
from flownb.providers.adapters.adapter import innermost
from flownb.splitting.chunks import checked_size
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
    fold: Fold | None = None
    choices: Action | None = None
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

    @property
    def own_names(self) -> set[str]:
        """The names that the step gives its templates, which hide steps and variables."""
        return {name for name, option in (("items", self.fold), ("choices", self.choices)) if option is not None}

    def __call__(self, ctx: FlowContext) -> Any:
        scope, choices = scope_of(ctx), None
        if self.choices is not None:
            if (choices := self._choices_for(self.choices, scope)) is None:
                return None
            scope.names = {"choices": choices.shown}
        ask = partial(self._ask, self.output if choices is None else choices.output)
        answer = ask(scope) if self.fold is None else self.fold.run(scope, ask)
        return answer if choices is None else choices.chosen(answer)

    def _choices_for(self, find: Action, scope: Scope) -> Choices | None:
        choices = Choices.of(find, scope, several=self.output is not None)
        if choices is None or not choices.is_numbered:
            return choices
        if self.shots or self.fold or not self.reads("choices"):
            raise UsageError(
                f"{scope.subject} has records as its choices, and the model picks one by its number. So the prompt "
                "must show {{ choices }}, and can have neither shots nor a fold. Or give ids as the choices."
            )
        if not any(template.reads_values_of("choices") for template in self.templates):
            raise UsageError(
                f"{scope.subject} has records as its choices, so `choices` is a dict by number, and the prompt would "
                "show only the numbers. Write {{ choices }}, or {% for number, record in choices.items() %}."
            )
        return choices

    def _ask(self, output: Any, scope: Scope) -> Any:
        ctx = context_of(scope)
        prompt = self.template.render(ctx)
        shots = "" if self.shots is None else self.shots.text(ctx)
        prompt, llm = shots + prompt, StepLLM(scope, self.template, shots)
        options: dict[str, Any] = {
            "system": None if self.system is None else self.system.render(ctx),
            "tools": self.tools,
            "params": self.params,
            "rounds": self.rounds,
        }
        if self.files is not None:
            options["files"] = outcome_of(self.files(ctx)) if callable(self.files) else self.files
        return llm.ask(prompt, **options) if output is None else llm.extract(output, prompt, **options)


def with_fold_and_choices(action: PromptAction, step: str, fold: Any, size: Any, choices: Any) -> PromptAction:
    for option, function in (("fold", fold), ("choices", choices)):
        check_is_function(step, option, function)
    if fold is None and size is not None:
        raise UsageError(f"Step {step!r} has a `size`, which is for `fold`. Add that, or take `size` off.")
    if fold is not None and not action.reads("items"):
        raise UsageError(f"Step {step!r} has `fold`, but its prompt does not show the items. Add {{{{ items }}}}.")
    if choices is not None and action.output is not None and list not in (action.output, get_origin(action.output)):
        raise UsageError(
            f"Step {step!r} has `choices`, which decide its type. Leave `output` out, or for several give `list`."
        )
    return replace(action, fold=fold and Fold(fold, SIZE if size is None else checked_size(size)), choices=choices)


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

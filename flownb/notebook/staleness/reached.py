"""The notebook's variables that a step reaches, as far as its definition tells."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from flownb.core.errors import UsageError
from flownb.core.step import Step
from flownb.llm.actions import ChatAction, PromptAction, YamlAction
from flownb.tools.marks import tool_variables

if TYPE_CHECKING:
    from flownb.notebook.definitions import Definition
    from flownb.notebook.staleness.variables import VariablesNow


def variables_of(definition: Definition, steps: Iterable[str], now: VariablesNow) -> list[str]:
    """`steps` are the flow's step names. In a template, an earlier step's name hides a variable of that name."""
    step = definition.step
    earlier = takewhile(lambda name: name != step.name, steps)
    in_templates = _template_names(step).difference(earlier)
    return now.reached(definition.names | now.of(code_of(step)).names | in_templates | _yaml_tool(step, now))


def checked_variables_of(definition: Definition, steps: Iterable[str], now: VariablesNow) -> list[str]:
    """Like `variables_of`, but refuses a step that reaches the notebook's variable `ctx`."""
    reached = variables_of(definition, steps, now)
    if "ctx" in reached:
        helpers = [name for name in reached if "ctx" in now.at(name).names]
        reader = f"{helpers[0]}, which reads" if helpers else "for"
        raise UsageError(
            f"Step {definition.source.name!r} reaches {reader} the notebook's variable `ctx`. That is the "
            "example's context, so every row would read the example. Pass the step's own `ctx` as an argument."
        )
    return reached


def code_of(step: Step) -> Iterable[Any]:
    """The parts of a step that may hold the notebook's functions or classes."""
    action = step.action
    parts = ("tools", "files", "history", "fold", "choices")
    own = [action] if step.kind == "python" else [getattr(action, part, None) for part in parts]
    return [*own, step.output, step.when, step.each, step.key, step.fallbacks, step.provider, step.depends]


def _template_names(step: Step) -> set[str]:
    action = step.action
    if isinstance(action, YamlAction):
        return action.request.names
    if isinstance(action, PromptAction):
        return {name for template in action.templates for name in template.names} - action.own_names
    return set(action.template.names) if isinstance(action, ChatAction) else set()


def _yaml_tool(step: Step, now: VariablesNow) -> set[str]:
    """The variable that holds the tool which a YAML step calls by name."""
    if not isinstance(step.action, YamlAction) or step.action.tools is not None:
        return set()
    name = step.action.request.tool or ""
    return {tool_variables(now.namespace).get(name, name)}

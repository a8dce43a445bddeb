"""A notebook's flow as plain Python: `Flow(...)`, then a function or a call for each step."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from types import ModuleType
from typing import Any
from unicodedata import normalize

from flownb.core.trail import NOTHING
from flownb.export.refusal import ExportRefused
from flownb.export.writing.python_source import (
    argument,
    bracketed,
    expression,
    indented,
    quoted,
    replaced,
    segment,
    text_literal,
)
from flownb.export.writing.returns import return_type
from flownb.sources.body import awaits, results_in
from flownb.sources.records import Cell, FlowSource, StepSource, template_names
from flownb.sources.scoping import additions, last_name
from flownb.sources.statements import Statement, parse, python_of
from flownb.values.kinds import MODEL, kind_of


class FlowWriter:
    """`history` is the statements of every cell that has run."""

    def __init__(
        self, flow: FlowSource, history: Sequence[Statement], variables: Collection[str], input_type: str | None = None
    ) -> None:
        self._input_type = input_type
        self.flow = flow
        self._history = history
        self._variables = variables
        self._definitions = {min(statement.sets): statement.node for statement in history if statement.is_definition}

    def pieces(self, taken: set[str] | None) -> Iterator[tuple[str, Cell, str]]:
        """The subject, cell and source of the `Flow(...)` line and of each step.

        Steps' functions avoid the names in `taken`. With `None` they get temporary names, which clash with nothing.
        """
        flow = self.flow
        if not flow.steps:
            raise ExportRefused(f"Flow {flow.name!r} has no steps. Add one with %%flowstep.")
        cell = next((setting.cell for setting in flow.settings.values()), flow.steps[0].cell)
        yield f"Flow {flow.name!r}", cell, self._opening()
        written: Statement | None = None
        earlier: set[str] = set()
        for step in flow.steps:
            subject = f"Step {step.name!r}"
            if step.made is not None or step.function is not None:
                statement = self._statement_of(step)
                if statement is not written:  # a loop may add several
                    yield subject, statement.cell, with_own_method(statement.text, flow.variable)
                written = statement
            else:
                code = self.code_of(step, earlier, taken)
                yield subject, step.cell, "\n".join(filter(None, (flow.comments.get(step.name), code)))
            earlier.add(step.name)

    def code_of(self, step: StepSource, earlier: set[str], taken: set[str] | None) -> str:
        """A %%flowstep cell as a function or a call. `earlier` names the steps before it."""
        return self._function(step, self._name_for(step, taken)) if step.kind == "python" else self._call(step, earlier)

    def _opening(self) -> str:
        flow = self.flow
        options = self._options_as_made() if flow.taken_over else {}
        options |= {
            name: expression(flow.settings[name].code) for name in ("provider", "config") if name in flow.settings
        }
        if input_type := options.pop("input_type", self._input_type):
            options["input_type"] = input_type
        return bracketed(f"{flow.variable} = Flow(", [quoted(flow.name), *_keywords(options)], ")")

    def _options_as_made(self) -> dict[str, str]:
        """For a flow that `%flow use` took over: the keyword arguments that it was made with."""
        variable = self.flow.variable
        made = next((statement for statement in reversed(self._history) if variable in statement.sets), None)
        call = getattr(made.node, "value", None) if made else None
        if made is None or not isinstance(call, ast.Call) or last_name(call) != "Flow":
            raise ExportRefused(
                f"The flow {variable} was made by {made or 'no cell'}, so the notebook does not hold its source. "
                f"Make it in a cell, with `{variable} = Flow(...)` or `%flow use {variable}`, and add its steps there."
            )
        source = python_of(made.cell.source)
        return {word.arg: argument(source, word.value) for word in call.keywords if word.arg and word.arg != "name"}

    def _name_for(self, step: StepSource, taken: set[str] | None) -> str:
        if taken is None:
            return f"_{self.flow.variable}_step_{step.name}"
        name = step.name
        while name in taken or hasattr(builtins, name):
            name = f"{name}_step" if name == step.name else f"{self.flow.variable}_{name}"
        taken.add(name)
        return name

    def _function(self, step: StepSource, name: str) -> str:
        source = python_of(step.body)
        tree = parse(source)
        returning = replaced(source, {result: f"return {segment(source, result)}" for result in results_in(tree.body)})
        body = indented(returning.strip("\n").rstrip())
        signature = f"def {name}(ctx: FlowContext)"
        if awaits(tree):
            signature = f"async {signature}"
        returns = self._return_type(step, parse(f"{signature}:\n{body}").body[0])
        options = _flags(step)
        if normalize("NFKC", name) != step.name:  # as Python does with the name of a function
            options = {"name": quoted(step.name)} | options
        decorator = f"@{self.flow.variable}.step"
        if options:
            decorator = bracketed(f"{decorator}(", _keywords(options), ")")
        return f"{decorator}\n{signature}{returns}:\n{body}"

    def _return_type(self, step: StepSource, function: Any) -> str:
        values = (entry.value for entry in self.flow.entries if entry.step == step.name and entry.status == "ok")
        value: Any = next(values, NOTHING)
        examples: list[Any] = []
        if value is not NOTHING and "output" not in step.flags:
            examples = value if "each" in step.flags else [value]
        found = return_type(function, self._definitions, examples)
        # A replayed effect's result is converted to the annotated type, so a new annotation could change it.
        if "effect" in step.flags and found not in ("str", "bool", "int", step.flags.get("output")):
            return ""
        return f" -> {found}" if found else ""

    def _call(self, step: StepSource, earlier: set[str]) -> str:
        options = _flags(step)
        if names := sorted(name for name in template_names(step) - earlier if name in self._variables):
            options["vars"] = bracketed("{", [f"{quoted(name)}: {name}" for name in names], "}", room=78)
        parts = [quoted(step.name), text_literal(step.body), *_keywords(options)]
        return bracketed(f"{self.flow.variable}.{step.kind}(", parts, ")")

    def _statement_of(self, step: StepSource) -> Statement:
        """The latest statement that adds a step of that name or, failing that, a step whose name is computed."""
        own = (
            statement for statement in reversed(self._history) if statement.cell is step.cell or not step.cell.source
        )
        adding = [(statement, _names_added(statement, self.flow.variable)) for statement in own]
        for wanted in (step.name, None):
            for statement, names in adding:
                if wanted in names:
                    return statement
        raise ExportRefused(
            f"Step {step.name!r} was added by code that export cannot find in {step.cell}, perhaps inside a function. "
            f"Write it as a %%flowstep cell, or as a call of `{self.flow.variable}.step(...)` at the top of a cell."
        )


def with_own_method(text: str, flow: str) -> str:
    """A statement's text with `FLOW.step` in place of `flowstep`, and without the notebook's own options."""
    codes = {}
    for call in additions(parse(text), ()):
        parts: list[ast.expr | ast.keyword] = [*call.args, *call.keywords] if isinstance(call, ast.Call) else []
        kept = [argument(text, part) for part in parts if getattr(part, "arg", None) not in ("after", "fresh")]
        codes[call] = bracketed(f"{flow}.step(", kept, ")") if kept else f"{flow}.step"
    return replaced(text, codes)


def _names_added(statement: Statement, flow: str) -> set[str | None]:
    """The names of the steps that the statement adds. `None` stands for a name that is not a literal."""
    names: set[str | None] = set()
    for call in additions(statement.node, [flow]):
        given = [word.value for word in getattr(call, "keywords", ()) if word.arg == "name"]
        match [*given, *getattr(call, "args", ())]:
            case [ast.Constant(value=str(name)), *_]:
                names.add(name)
            case [first, *_] if (
                not given and last_name(call) in ("step", "flowstep") and isinstance(statement.node, ast.Expr)
            ):
                names.add(last_name(first))
            case []:
                names.add(getattr(statement.node, "name", None))
            case _:
                names.add(None)
    return names


def _flags(step: StepSource) -> dict[str, str]:
    return {flag: expression(code) for flag, code in step.flags.items()}


def _keywords(options: Mapping[str, str]) -> list[str]:
    return [f"{name}={code}" for name, code in options.items()]


def input_type_of(example: Any, namespace: Mapping[str, Any], defined: Collection[str]) -> str | None:
    """Source for the type of a model, a dataclass or a list of either. Plain data says too little about other inputs.

    The module declares the type, so that a JSON input is validated and converted.
    `defined` has the variables that the notebook's cells make.
    """
    if type(example) is list and len(set(map(type, example))) == 1:
        item = input_type_of(example[0], namespace, defined)
        return f"list[{item}]" if item else None
    cls = type(example)
    if kind_of(cls) is not MODEL and not is_dataclass(cls):
        return None
    for name in sorted(defined, key=lambda name: (name != cls.__name__, name)):
        if (value := namespace.get(name)) is cls:
            return name
        if isinstance(value, ModuleType) and vars(value).get(cls.__name__) is cls:
            return f"{name}.{cls.__name__}"
    return None

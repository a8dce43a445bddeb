"""Builds a step from what the user wrote, through the same methods of Flow that an export calls."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from numbers import Number
from types import FunctionType
from typing import TYPE_CHECKING, Any

from flownb.core.errors import UsageError
from flownb.core.reach import names_read
from flownb.core.step import Step
from flownb.flow import Flow, plan_of
from flownb.notebook.magics.arguments import evaluate
from flownb.sources.body import awaits, results_in
from flownb.sources.records import StepSource

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from flownb.shots.picker import Picker
    from flownb.shots.shots import Shots


class Definition:
    """A step's source, with the Step that was last built from it and the notebook's variables."""

    def __init__(self, source: StepSource, shell: InteractiveShell, shots_for: Callable[[str, int], Shots]) -> None:
        """`shots_for` gives what `--shots N` stands for, by the step's name and that number."""
        self.source, self._shots_for = source, shots_for
        self._shots_are_labels = False
        self._namespace = shell.user_ns
        is_cell_of_python = source.kind == "python" and source.body
        self._function = _compile(source, shell) if is_cell_of_python else source.function
        self.step: Step = source.made or self._build()
        # The status and the digest of the result that the cell's output shows, if any.
        self.displayed: tuple[str, str | None] | None = None

    def rebuild(self) -> Step:
        """Look the flags up again, so that `--output Order` follows a new `Order`."""
        if self.source.flags or self.source.options:
            self.step = self._build()
        return self.step

    def label_picker(self, *, now: bool = False) -> Picker | None:
        """If the step has `--shots N`, what picks them: from the labels as they were at its last build, or `now`."""
        picker: Picker | None = getattr(self.step.action, "shots", None) if self._shots_are_labels else None
        if picker is None or not now:
            return picker
        return replace(picker, shots=self._shots_for(self.source.name, picker.shots.k))

    @cached_property
    def names(self) -> set[str]:
        """The variables that its flags or options name."""
        codes = filter(None, (*self.source.flags.values(), self.source.say))
        named = {name for code in codes for name in names_read(compile(code, "<flag>", "eval"))}
        given = (part for value in self.source.options.values() for part in _parts(value))
        return named | {part.__name__ for part in given if self._is_variable(part)}

    def reads(self, name: str) -> bool:
        """Whether its own function reads this global or built-in name."""
        return isinstance(self._function, FunctionType) and name in names_read(self._function.__code__)

    @cached_property
    def holds_objects(self) -> bool:
        """Whether the step has objects of its own, which it reaches by no variable: `def step(ctx, limits=LIMITS)`."""
        function = self._function
        if type(function) is not FunctionType:
            return function is not None or self.source.made is not None
        return bool(function.__defaults__ or function.__kwdefaults__ or function.__closure__ or self.source.options)

    def _build(self) -> Step:
        source, flow = self.source, Flow()
        options = {name: self._latest(value) for name, value in source.options.items()}
        for flag, code in source.flags.items():
            options[flag] = evaluate(code, self._namespace, f"Step {source.name!r}, --{flag}")
        self._shots_are_labels = isinstance(options.get("shots"), Number)
        if self._shots_are_labels:
            if "each" in options:
                raise UsageError(
                    f"Step {source.name!r} has --each, and its labels are of whole lists, so they cannot be its shots. "
                    "Give pairs of an item and its answer: --shots Shots(pairs)."
                )
            options["shots"] = self._shots_for(source.name, options["shots"])
        if self._function is not None:
            flow.step(self._function, name=source.name, **options)
        else:
            getattr(flow, source.kind)(source.name, source.body, vars=self._namespace, **options)
        return plan_of(flow).steps[source.name]

    def _latest(self, value: Any) -> Any:
        """A decorator's option, with each function or class of the notebook replaced by its latest definition."""
        if isinstance(value, list):
            return [self._latest(part) for part in value]
        return self._namespace[value.__name__] if self._is_variable(value) else value

    def _is_variable(self, value: Any) -> bool:
        return (
            isinstance(value, (type, FunctionType))
            and value.__module__ == self._namespace["__name__"]
            and value.__qualname__ in self._namespace
        )


def _parts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _compile(source: StepSource, shell: InteractiveShell) -> Callable[..., Any]:
    """The body as a function of `ctx`. It is wrapped as a tree, since indenting its text would change its strings."""
    # Padding, so that line numbers are those of the cell.
    text = "\n" * (source.first_line - 2) + f"# %%flowstep {source.name}\n"
    try:
        try:
            tree = ast.parse(text + source.body)
        except SyntaxError:
            python = shell.input_transformer_manager.transform_cell(source.body)  # it may hold a magic
            if "run_line_magic('pinfo" in python:  # a question, which IPython takes for a request for help
                raise
            tree = ast.parse(text + python)
        if not tree.body:
            raise UsageError(f"Step {source.name!r} holds only comments. Write its code below the magic.")
        if any(map(_is_double_braces, ast.walk(tree))):
            raise UsageError(
                f"Step {source.name!r} is Python, where {{{{ }}}} inserts nothing. For a prompt, add --prompt."
            )
        filename = shell.compile.cache(text + source.body, source.cell.number)
        code = compile(_as_function(source.name, tree), filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        lines, number = (text + source.body).split("\n"), error.lineno or 1
        line = lines[number - 1].strip() if number <= len(lines) else ""
        raise UsageError(
            f"Step {source.name!r} is not valid Python on line {error.lineno}: {error.msg}.\n    {line}\n"
            "If the cell is a prompt, add --prompt."
        ) from None
    defined: dict[str, FunctionType] = {}  # kept out of the namespace, where a function may have the step's name
    exec(code, shell.user_ns, defined)
    [function] = defined.values()  # not by name, since Python normalises some letters, as in Thai
    # A traceback then takes its lines from the whole cell, rather than look for an indented block.
    function.__code__ = function.__code__.replace(co_name="<module>")
    return function


def _is_double_braces(node: ast.AST) -> bool:
    """`Summarise: {{ input }}` parses as Python, but no program means it: a set cannot hold a set."""
    return isinstance(node, ast.Set) and isinstance(node.elts[0], ast.Set)


def _as_function(name: str, tree: ast.Module) -> ast.Module:
    """Wrap a cell's code in `def name(ctx)`, with its final expressions turned into `return` statements."""
    results = set(results_in(tree.body))

    class Returning(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> ast.stmt:
            return ast.copy_location(ast.Return(node.value), node) if node in results else node

    keyword = "async def" if awaits(tree) else "def"
    module = ast.parse(f"{keyword} {name}(ctx): pass")
    function: Any = module.body[0]
    function.body, function.end_lineno = Returning().visit(tree).body, tree.body[-1].end_lineno
    return module

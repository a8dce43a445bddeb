"""What the user wrote. The notebook builds its steps from these records, and export writes its module from them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flownb.core.step import Kind, Step
from flownb.core.trail import Entry


@dataclass(eq=False)
class Cell:
    """One execution of a cell."""

    number: int  # as in `In [12]`
    source: str
    id: str | None = None  # where the front end sends one
    failed: bool = False
    # The line on which it failed. The statements above it have run.
    failed_on: int = 0

    def __str__(self) -> str:
        return f"cell In[{self.number}]"


@dataclass(frozen=True)
class Expression:
    """Python source that was given to `%flow input`, `config` or `provider`, or that sets a scorer."""

    code: str
    cell: Cell


@dataclass(frozen=True, eq=False)
class StepSource:
    """A step as the user gave it: a `%%flowstep` cell, a decorated `function`, or a Step `made` by a Flow method."""

    name: str
    kind: Kind
    cell: Cell
    # The cell's text below the magic, byte for byte, and the line of the cell on which it begins.
    body: str = ""
    first_line: int = 2
    # Each flag as the keyword argument that it stands for, in Python source: {"when": "lambda ctx: ctx['ok']"}.
    flags: Mapping[str, str] = field(default_factory=dict)
    # Python source for a chat step's list of what the person says.
    say: str | None = None
    # The `flowstep` decorator's function and keyword arguments.
    function: Callable[..., Any] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    made: Step | None = None

    def reads_like(self, other: StepSource) -> bool:
        """Whether both are `%%flowstep` cells that say the same."""
        parts = ("kind", "body", "flags", "say")
        return bool(self.body) and all(getattr(self, part) == getattr(other, part) for part in parts)


@dataclass(frozen=True, eq=False)
class FlowSource:
    """A flow of the notebook, with the trail of its example."""

    variable: str
    name: str
    steps: Sequence[StepSource]
    entries: Sequence[Entry]
    settings: Mapping[Any, Expression]
    # By step, the comment above its magic.
    comments: Mapping[str, str]
    # It was made by `Flow(...)`, before `%flow use`.
    taken_over: bool = False
    # The variables that its steps looked up at run time, through `eval` or a pandas query.
    looked_up: Collection[str] = ()
    # For each step with `--shots N`: the inputs and right answers that it picks from.
    shots: Mapping[str, Sequence[tuple[Any, Any]]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class BranchExample:
    """An example that runs steps which the input skips: the `reached` ones. The `held` steps were not run for it."""

    row: int
    input: Any
    entries: Sequence[Entry]
    reached: Sequence[str]
    held: Sequence[str]


@dataclass(frozen=True, eq=False)
class NotebookSource:
    """All that an export is made from."""

    # The flow to export, with what its example ran on.
    flow: FlowSource
    input: Any
    config: Mapping[str, Any]
    provider: Any
    # The steps that give another value each time.
    volatile: set[str]
    # What the person says to each chat step.
    lines: Mapping[str, list[str]]
    # Every flow of the notebook, since a step may call another.
    flows: Sequence[FlowSource]
    # Every run of an ordinary cell, in the order of running.
    cells: Sequence[Cell]
    # The latest run of each cell on the page, from the top.
    page: Sequence[Cell]
    # For a cell that has left the page, the reason, as words that follow "that cell".
    absences: Mapping[Cell, str]
    # Each %%flowtools cell, with the YAML that answers model calls offline.
    stand_ins: Sequence[tuple[Cell, str]]
    namespace: dict[str, Any]
    branches: Sequence[BranchExample] = ()
    # The statements that set the flow's scorers, and the kernel's scorers by step or field.
    scorer_statements: Sequence[Expression] = ()
    scorers: Mapping[str, Any] = field(default_factory=dict)


def template_names(step: StepSource) -> set[str]:
    """The names that the step's templates take from variables or earlier steps."""
    from flownb.templates import Template
    from flownb.tools.yaml_request import YamlRequest

    if step.kind == "yaml":
        return YamlRequest.read(step.body, {}).names
    system = ast.literal_eval(step.flags["system"]) if "system" in step.flags else ""
    given_by_flags = {name for name, flag in (("items", "fold"), ("choices", "choices")) if flag in step.flags}
    return {*Template(step.body).names, *Template(system).names} - given_by_flags

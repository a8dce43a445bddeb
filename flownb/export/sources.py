"""What the user wrote. The notebook builds its steps from these records, and export writes its module from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flownb.core.step import Kind, Step


@dataclass(eq=False)
class Cell:
    """One execution of a cell."""

    number: int  # as in `In [12]`
    source: str
    id: str | None = None  # where the front end sends one
    failed: bool = False

    def __str__(self) -> str:
        return f"cell In[{self.number}]"


@dataclass(frozen=True)
class Expression:
    """Python source that was given to `%flow input`, `config` or `provider`."""

    code: str
    cell: Cell


@dataclass(frozen=True, eq=False)
class StepSource:
    """A step as a `%%flowstep` cell has it, or as a decorated function, or ready made by a method of the Flow."""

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

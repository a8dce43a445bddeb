"""A saved notebook, cut down to what its flows need: no plot, no batch and no `%pip install` runs for an export."""

from __future__ import annotations

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from flownb.core.errors import UsageError
from flownb.export.reading.slicing import Slice
from flownb.sources.records import Cell
from flownb.sources.scoping import QUERY_VARIABLE
from flownb.sources.statements import Statement, environment_read, parsed, python_of, statements_of

# The subcommands of %flow whose line may name variables.
SETTINGS = ("use", "input", "examples", "config", "provider", "score")
# Cells with these tags are not meant to run to their end.
_LEFT_OUT = frozenset({"skip-execution", "raises-exception"})


def read_cells(path: Path) -> list[Cell]:
    """The code cells, numbered as a run from the top numbers them."""
    try:
        sources = []
        for cell in json.loads(path.read_bytes())["cells"]:
            if cell["cell_type"] == "code" and (text := "".join(cell["source"])).strip():
                tags = cell.get("metadata", {}).get("tags", ())
                sources.append(text if _LEFT_OUT.isdisjoint(tags) else "pass")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Give the path of a saved notebook.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"{path} is not a notebook. Give a .ipynb file as Jupyter saves it.") from None
    return [Cell(number, re.sub(r"\A%%capture\b.*", "", text), str(number)) for number, text in enumerate(sources, 1)]


def flow_lines(statement: Statement) -> Iterator[tuple[str, str]]:
    """Each `%flow` line in it, as its subcommand and the rest."""
    for part in ast.walk(statement.node):
        match part:
            case ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant("flow"), ast.Constant(str(line))]):
                name, _, rest = line.strip().partition(" ")
                yield name, rest


def needed_sources(cells: Sequence[Cell], magics: Mapping[Cell, tuple[str, str]], module: Path) -> dict[Cell, str]:
    """What to run of each cell, up to the line that exports to a file of the module's name, if there is one.

    `magics` has two pieces of Python for each %%flowstep and %%flowtools cell. The first reads the names that the cell
    reads as it is defined, and the second those that its step reads as it runs.
    """
    found: list[Statement] = []
    for cell in cells:
        found += parsed(magics[cell][0], cell) if cell in magics else statements_of(cell)
    if exports := [index for index, statement in enumerate(found) if _exports_to(statement, module)]:
        found = found[: exports[-1]]
    flows = {"flow", *(rest.strip() for statement in found for name, rest in flow_lines(statement) if name == "use")}
    statements, roots, steps = [], [], []
    for statement in found:
        cell, group = statement.cell, [statement]
        # A `%flow` line is a string to Python, so a tuple of its variables stands in for it in the slice.
        if names := [word for name, rest in flow_lines(statement) for word in _names_in(name, rest)]:
            group = [*parsed(f"({','.join(names)},)", cell), statement]
        statements += group
        if cell in magics or any(flow_lines(statement)) or statement.adds_steps(flows) or statement.sets_scorers(flows):
            roots += group
            # These are repeated at the end, since an export takes each name's last value.
            if cell in magics:
                steps += parsed(magics[cell][1], cell, "A step")
            for root in group:
                steps += parsed(root.text, cell, "A step")
    sliced = Slice([*statements, *steps])
    sliced.need(["STAND_INS"], [*roots, *steps])
    # No step has run yet, so nothing has shown which strings are pandas queries. Any `@name` may be in one.
    sliced.need(QUERY_VARIABLE.findall("\n".join(statement.text for statement in sliced.kept)))
    text = "\n".join(cell.source for cell in cells)
    sliced.need_tools("\n".join(cell.source for cell in magics), every="tools:" in text and ".llm" in text)
    in_environment = environment_read("\n".join(statement.text for statement in sliced.kept))
    sliced.need((), [statement for statement in found if statement.environment_variable in in_environment])
    needed_lines: dict[Cell, set[int]] = defaultdict(set)
    for statement in found:
        if statement in sliced.kept:
            needed_lines[statement.cell].update(statement.lines)
    reached = cells[: found[-1].cell.number] if found else []
    return {cell: cell.source if cell in magics else _only(cell, needed_lines[cell]) for cell in reached}


def _exports_to(statement: Statement, module: Path) -> bool:
    lines = [rest for name, rest in flow_lines(statement) if name == "export"]
    return any(Path(word.strip("\"'")).name == module.name for line in lines for word in line.split())


def _names_in(command: str, rest: str) -> list[str]:
    if command not in SETTINGS:
        return []
    code = rest.strip()
    if command in ("examples", "score"):
        code = re.split(r"\s--(?:column|expected|blank|holdout)\b", code)[0].strip()
    if command == "score":
        code = code.partition(" ")[2].strip()  # after the step's name
    try:
        return sorted(part.id for part in ast.walk(ast.parse(code, mode="eval")) if isinstance(part, ast.Name))
    except SyntaxError:  # a provider's spec
        return []


def _only(cell: Cell, wanted: set[int]) -> str:
    """The cell's source with every other line blank, so that errors keep their line numbers."""
    typed, lines = cell.source.rstrip().split("\n"), python_of(cell.source).rstrip().split("\n")
    numbered = enumerate(typed if len(typed) == len(lines) else lines, 1)
    return "\n".join(line if number in wanted else "" for number, line in numbered) if wanted else "pass"

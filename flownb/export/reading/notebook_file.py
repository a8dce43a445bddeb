"""A saved notebook, cut down to what its flows need: no plot, no batch and no `%pip install` runs for an export."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from flownb.core.errors import UsageError
from flownb.export.reading.slicing import Slice
from flownb.sources.records import Cell
from flownb.sources.scoping import QUERY_VARIABLE
from flownb.sources.statements import Statement, environment_read, parsed, python_of, statements_of

# The subcommands of %flow whose line may name variables.
SETTINGS = ("use", "input", "examples", "config", "provider")
# Cells with these tags are not meant to run to their end.
_LEFT_OUT = frozenset({"skip-execution", "raises-exception"})


def read_cells(path: Path) -> list[Cell]:
    """The code cells, numbered as a run from the top numbers them."""
    try:
        saved = [one for one in json.loads(path.read_bytes())["cells"] if one["cell_type"] == "code"]
        texts = [("".join(one["source"]), one.get("metadata", {}).get("tags", ())) for one in saved]
        sources = [text if _LEFT_OUT.isdisjoint(tags) else "pass" for text, tags in texts if text.strip()]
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

    `magics` has, for each %%flowstep and %%flowtools cell, Python that reads what the cell reads at once and later.
    """
    found = [
        one for cell in cells for one in (parsed(magics[cell][0], cell) if cell in magics else statements_of(cell))
    ]
    exports = [at for at, one in enumerate(found) if _exports_to(one, module)]
    found = found[: exports[-1]] if exports else found
    flows = {"flow", *(rest.strip() for one in found for name, rest in flow_lines(one) if name == "use")}
    statements, roots, steps = [], [], []
    for one in found:
        read = [word for name, rest in flow_lines(one) for word in _names_in(name, rest)]
        reading = parsed(f"({''.join(f'{name},' for name in read)})", one.cell) if read else []
        statements += [*reading, one]
        if one.cell in magics or any(flow_lines(one)) or one.adds_steps(flows):
            roots += [*reading, one]
            # An export takes each name as it is in the end.
            later = [magics[one.cell][1]] if one.cell in magics else []
            for code in (*later, *(part.text for part in (*reading, one))):
                steps += parsed(code, one.cell, "A step")
    kept = Slice([*statements, *steps])
    kept.need(["STAND_INS"], [*roots, *steps])
    # No step has run yet, so nothing has shown which strings are pandas queries. Any `@name` may be in one.
    kept.need(QUERY_VARIABLE.findall("\n".join(one.text for one in kept.kept)))
    text = "\n".join(cell.source for cell in cells)
    kept.need_tools("\n".join(cell.source for cell in magics), every="tools:" in text and ".llm" in text)
    in_environment = environment_read("\n".join(one.text for one in kept.kept))
    kept.need((), [one for one in found if one.environment_variable in in_environment])
    needed = [one for one in found if one in kept.kept]
    reached = cells[: found[-1].cell.number] if found else []
    return {cell: cell.source if cell in magics else _only(cell, needed) for cell in reached}


def _exports_to(statement: Statement, module: Path) -> bool:
    words = (word.strip("\"'") for name, rest in flow_lines(statement) if name == "export" for word in rest.split())
    return any(Path(word).name == module.name for word in words)


def _names_in(command: str, rest: str) -> list[str]:
    if command not in SETTINGS:
        return []
    code = re.split(r"\s--(?:column|expected)\b", rest)[0].strip() if command == "examples" else rest.strip()
    try:
        return sorted(part.id for part in ast.walk(ast.parse(code, mode="eval")) if isinstance(part, ast.Name))
    except SyntaxError:  # a provider's spec
        return []


def _only(cell: Cell, statements: list[Statement]) -> str:
    """Those of these statements that are its own, each on its own lines."""
    typed, lines = cell.source.rstrip().split("\n"), python_of(cell.source).rstrip().split("\n")
    wanted = {number for one in statements if one.cell is cell for number in one.lines}
    numbered = enumerate(typed if len(typed) == len(lines) else lines, 1)
    return "\n".join(line if number in wanted else "" for number, line in numbered) if wanted else "pass"

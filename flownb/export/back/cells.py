"""A flow's module as the cells of a notebook. The module is read, and never run."""

from __future__ import annotations

import ast
import hashlib
import json
import os
import re
import tokenize
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from flownb.core.errors import UsageError, suggest
from flownb.export.back.step_cells import StepCells
from flownb.export.checking.earlier_tests import EarlierTests
from flownb.export.reading.changes import Changes
from flownb.export.writing.python_source import expression, on_one_line, quoted
from flownb.export.writing.stamps import is_unedited, unstamped
from flownb.sources.records import Cell
from flownb.sources.scoping import last_name
from flownb.sources.statements import Statement, joined, parsed


class ModuleAsNotebook:
    """`name` is that of the flow whose steps become %%flowstep cells. By default it is the module's last."""

    def __init__(self, path: Path, name: str | None, input: str | None) -> None:
        text, self._statements = _read(path)
        self._path, self._exact = path, is_unedited(text)
        self._flows = {one: found for one in self._statements if (found := _flow_made_by(one))}
        by_name = {_name_of(call): one for one, call in self._flows.items()}
        if not by_name:
            raise UsageError(f"{path} makes no flow at its top level. Write `orders = Flow(...)` there.")
        self.name = list(by_name)[-1] if name is None else name
        if self.name not in by_name:
            raise UsageError(f"{path} has no flow {name!r}.{suggest(self.name, by_name, 'Its flows')}")
        self._opening = by_name[self.name]
        self._tests = EarlierTests.of(path)
        defined = {name for one in self._statements for name in one.sets}
        # The lines that set the example input, if one is known.
        self.example = self._tests.example(defined) if self._tests else ""
        if input is not None:
            self.example = f"%flow input {quoted(input)}"
        self.has_effects = "effect=True" in text
        # The first lines of the statements that add steps, and that %%flowstep cannot say.
        self.left_as_python: list[str] = []

    def text(self, folder: Path) -> str:
        """As Jupyter saves a notebook."""
        cells = []
        for number, (kind, source) in enumerate(self._cells(folder)):
            id = hashlib.sha256(f"{number} {source}".encode()).hexdigest()[:12]
            unrun: dict[str, object] = {"execution_count": None, "outputs": []} if kind == "code" else {}
            cells.append({"cell_type": kind, "id": id, "metadata": {}, "source": source.splitlines(True), **unrun})
        kernel = {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}}
        notebook = {"cells": cells, "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}
        return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"

    def _cells(self, folder: Path) -> list[tuple[str, str]]:
        statements, title = self._statements, f"# {self.name}"
        if docstring := ast.get_docstring(ast.Module([statements[0].node], [])):
            statements, title = statements[1:], title + f"\n\n{docstring}" * ("by flownb." not in docstring)
        own = self._own_cells()
        cells = []
        for has_own, run in groupby(_helpers_first(statements, self._opening), own.__contains__):
            for group in ([one] for one in run) if has_own else _grouped(list(run)):
                source = own.get(group[0]) or joined(group)
                cells.append(("raw" if group[0].is_main_block else "code", source))  # which a kernel would run
        setup = ["%load_ext flownb"]
        if any("flowstep(" in source or "@flowstep" in source for _, source in cells):
            setup.append("from flownb.notebook import flowstep")
        if any("__file__" in one.reads_now | one.reads_later for one in statements):
            place = quoted(Path(os.path.relpath(self._path, folder)).as_posix())
            setup.append(f"import os\n\n__file__ = os.path.abspath({place})")
        ending = [("code", "%flow run")] if self.left_as_python else []  # a method of the flow only adds its step
        return [("markdown", title), ("code", "\n".join(setup)), *cells, *ending]

    def _own_cells(self) -> dict[Statement, str]:
        """The statements that have a cell to themselves: the stand-ins, flows and steps."""
        variable = min(self._opening.sets)
        steps = StepCells(variable, self._statements, exact=self._exact)
        said = self._tests.lines_said() if self._tests else {}
        cells = {one: one.text for one in self._statements if one.is_main_block}
        for one in self._statements:
            match one.node:
                case ast.Assign([ast.Name("STAND_INS")], ast.Constant(str(text))) if text.strip():
                    cells[one] = f"%%flowtools\n{text.rstrip()}"
                    # Only a notebook's own flows keep their stand-ins in an export, which writes them after those.
                    others = (flow for flow in self._flows if not self._exact or flow.lines.start > one.lines.start)
                    cells |= {flow: self._use(flow) for flow in others if flow.lines.start < self._opening.lines.start}
                case _ if one.adds_steps([variable]) and not one.is_main_block:
                    if (magic := steps.as_magic(one, said)) is None:
                        self.left_as_python.append(one.first_line)
                    cells[one] = magic or steps.as_python(one)
        example = self.example or '# Give the steps an example to run on:\n# %flow input "..."'
        return cells | {self._opening: f"{self._use(self._opening)}\n{example}"}

    def _use(self, one: Statement) -> str:
        """The `%flow` lines for a `Flow(...)`, or one that takes it over if they cannot say it all."""
        variable, call = min(one.sets), self._flows[one]
        codes = {word.arg: on_one_line(one.cell.source, word.value) for word in call.keywords}
        plain = [name for name in ("provider", "config") if name in codes] == list(codes) and "#" not in one.text
        rewritten = self._exact and any(expression(code) not in one.text for code in codes.values())
        if not plain or rewritten or _name_of(call) != variable:
            return f"{one.text}\n%flow use {variable}"
        if spec := re.fullmatch(r'"(none|\w+:[\w.:/-]+)"', expression(codes.get("provider", ""))):
            codes["provider"] = spec[1]
        return "\n".join([f"%flow use {variable}", *(f"%flow {name} {code}" for name, code in codes.items())])


def _read(path: Path) -> tuple[str, list[Statement]]:
    try:
        with tokenize.open(path) as file:
            text = file.read()
        statements = parsed(source := unstamped(text), Cell(0, source))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Give the path of a flow's module.") from None
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid Python: {error}. Mend that first.") from None
    lines = source.split("\n")
    for first, second in pairwise(statements):
        if comments := "\n".join(lines[first.lines.stop - 1 : second.lines.start - 1]).strip():
            second.text = f"{comments}\n\n{second.text}"  # they stand apart, as a heading does
    return text, statements


def _flow_made_by(one: Statement) -> ast.Call | None:
    call = getattr(one.node, "value", None)
    return call if isinstance(call, ast.Call) and last_name(call) == "Flow" and len(one.sets) == 1 else None


def _name_of(call: ast.Call) -> str:
    given = [*call.args, *(word.value for word in call.keywords if word.arg == "name"), ast.Constant("flow")][0]
    return str(given.value) if isinstance(given, ast.Constant) else ast.unparse(given)


def _helpers_first(statements: Sequence[Statement], opening: Statement) -> list[Statement]:
    """A step's cell runs at once, so what the module defines further down goes above the flow, where it can."""
    at, changes = statements.index(opening), Changes(statements)
    above, below = list(statements[:at]), []
    # What the statements that stay below have read so far, and what they have set or changed.
    read: set[str] = set()
    written = set(opening.sets)
    for one in statements[at:]:
        writes = one.sets | changes.made_by(one)
        if writes and not (one.is_main_block or writes & read or (one.reads_now | one.reads_later | writes) & written):
            above.append(one)
        else:
            below.append(one)
            read |= one.reads_now - one.annotated
            written |= writes
    return above + below


def _grouped(run: Sequence[Statement]) -> Iterator[Sequence[Statement]]:
    """A cell for the imports and for each definition, except that a value shares a cell with what changes it."""
    changes, start = Changes(run), 0
    changed = [changes.made_by(one) for one in run]
    for at, (first, second) in enumerate(pairwise(run), 1):
        apart = first.is_definition or second.is_definition or first.is_import != second.is_import
        made = {name for one in run[start:at] if not one.is_import for name in one.sets}
        if apart and all(map(made.isdisjoint, changed[at:])):
            yield run[start:at]
            start = at
    yield run[start:]

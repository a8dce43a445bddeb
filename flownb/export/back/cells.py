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
from flownb.export.reading.changes import Mutations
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
        self._flows = {statement: found for statement in self._statements if (found := _flow_made_by(statement))}
        by_name = {_name_of(call): statement for statement, call in self._flows.items()}
        if not by_name:
            raise UsageError(f"{path} makes no flow at its top level. Write `orders = Flow(...)` there.")
        self.name = list(by_name)[-1] if name is None else name
        if self.name not in by_name:
            raise UsageError(f"{path} has no flow {name!r}.{suggest(self.name, by_name, 'Its flows')}")
        self._opening = by_name[self.name]
        self._tests = EarlierTests.of(path)
        defined = {name for statement in self._statements for name in statement.sets}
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
            statements = statements[1:]
            if "by flownb." not in docstring:
                title += f"\n\n{docstring}"
        own = self._own_cells()
        cells = []
        for has_own, consecutive in groupby(_helpers_first(statements, self._opening), own.__contains__):
            run = list(consecutive)
            groups = [[statement] for statement in run] if has_own else _grouped(run)
            for group in groups:
                kind = "raw" if group[0].is_main_block else "code"  # a kernel would run a main block
                cells.append((kind, own.get(group[0]) or joined(group)))
        setup = ["%load_ext flownb"]
        if any("flowstep(" in source or "@flowstep" in source for _, source in cells):
            setup.append("from flownb.notebook import flowstep")
        if any("__file__" in statement.reads_now | statement.reads_later for statement in statements):
            place = quoted(Path(os.path.relpath(self._path, folder)).as_posix())
            setup.append(f"import os\n\n__file__ = os.path.abspath({place})")
        ending = [("code", "%flow run")] if self.left_as_python else []  # Flow's methods add a step and do not run it
        return [("markdown", title), ("code", "\n".join(setup)), *cells, *ending]

    def _own_cells(self) -> dict[Statement, str]:
        """The statements that have a cell to themselves: the stand-ins, flows and steps."""
        variable = min(self._opening.sets)
        steps = StepCells(variable, self._statements, exact=self._exact)
        said = self._tests.lines_said() if self._tests else {}
        cells = {statement: statement.text for statement in self._statements if statement.is_main_block}
        for statement in self._statements:
            match statement.node:
                case ast.Assign([ast.Name("STAND_INS")], ast.Constant(str(text))) if text.strip():
                    cells[statement] = f"%%flowtools\n{text.rstrip()}"
                    # Only a notebook's own flows keep their stand-ins in an export, which writes them after those.
                    others = (
                        flow for flow in self._flows if not self._exact or flow.lines.start > statement.lines.start
                    )
                    cells |= {flow: self._use(flow) for flow in others if flow.lines.start < self._opening.lines.start}
                case _ if statement.adds_steps([variable]) and not statement.is_main_block:
                    magic = steps.as_magic(statement, said)
                    if magic is None:
                        self.left_as_python.append(statement.first_line)
                    cells[statement] = magic or steps.as_python(statement)
        example = self.example or '# Give the steps an example to run on:\n# %flow input "..."'
        return cells | {self._opening: f"{self._use(self._opening)}\n{example}"}

    def _use(self, statement: Statement) -> str:
        """A `Flow(...)` statement as `%flow` lines. If they cannot express it, the statement and then `%flow use`."""
        variable, call = min(statement.sets), self._flows[statement]
        codes = {word.arg: on_one_line(statement.cell.source, word.value) for word in call.keywords}
        is_plain = (
            list(codes) == [name for name in ("provider", "config") if name in codes] and "#" not in statement.text
        )
        rewritten = self._exact and any(expression(code) not in statement.text for code in codes.values())
        if not is_plain or rewritten or _name_of(call) != variable:
            return f"{statement.text}\n%flow use {variable}"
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
            second.text = f"{comments}\n\n{second.text}"  # comments between statements, such as headings
    return text, statements


def _flow_made_by(statement: Statement) -> ast.Call | None:
    call = getattr(statement.node, "value", None)
    return call if isinstance(call, ast.Call) and last_name(call) == "Flow" and len(statement.sets) == 1 else None


def _name_of(call: ast.Call) -> str:
    given = [*call.args, *(word.value for word in call.keywords if word.arg == "name"), ast.Constant("flow")][0]
    return str(given.value) if isinstance(given, ast.Constant) else ast.unparse(given)


def _helpers_first(statements: Sequence[Statement], opening: Statement) -> list[Statement]:
    """A step's cell runs at once, so what the module defines further down goes above the flow, where it can."""
    start, mutations = statements.index(opening), Mutations(statements)
    above, below = list(statements[:start]), []
    # What the statements that stay below have read so far, and what they have set or changed.
    read: set[str] = set()
    written = set(opening.sets)
    for statement in statements[start:]:
        writes = statement.sets | mutations.made_by(statement)
        must_stay = (
            statement.is_main_block or writes & read or (statement.reads_now | statement.reads_later | writes) & written
        )
        if writes and not must_stay:
            above.append(statement)
        else:
            below.append(statement)
            read |= statement.reads_now - statement.annotated
            written |= writes
    return above + below


def _grouped(run: Sequence[Statement]) -> Iterator[Sequence[Statement]]:
    """A cell for the imports and for each definition, except that a value shares a cell with what changes it."""
    mutations = Mutations(run)
    last_change = {name: index for index, statement in enumerate(run) for name in mutations.made_by(statement)}
    start = 0
    changed_until = 0  # the last statement that changes a variable made so far
    for index, (first, second) in enumerate(pairwise(run), 1):
        if not first.is_import:
            changed_until = max([changed_until, *(last_change.get(name, 0) for name in first.sets)])
        apart = first.is_definition or second.is_definition or first.is_import != second.is_import
        if apart and changed_until < index:
            yield run[start:index]
            start = index
    yield run[start:]

"""The module's text: imports, the statements that the steps reach, and the flow."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flownb.core.system.secrets import names_a_secret, redact
from flownb.export.reading.history import check_latest
from flownb.export.reading.slicing import Slice
from flownb.export.refusal import ExportRefused
from flownb.export.writing.flows import FlowWriter
from flownb.export.writing.imports import Imports
from flownb.export.writing.input_type import input_type_of
from flownb.export.writing.measured import measured_value
from flownb.export.writing.python_source import quoted, text_literal
from flownb.export.writing.secrets import Keys
from flownb.export.writing.stand_ins import stand_ins_for
from flownb.sources.body import awaits
from flownb.sources.records import Cell, NotebookSource
from flownb.sources.scoping import Function, declared_global, local_names
from flownb.sources.statements import Statement, environment_read, joined, parsed, statements_of

_SUPPLIED = "import os\nfrom flownb import Flow, FlowContext"
_IN_IPYTHON_ONLY = ("display", "get_ipython", "__IPYTHON__")


@dataclass
class Module:
    text: str
    order: list[Statement]
    kept: Slice
    # The statements of every cell that has run.
    history: list[Statement]
    # The keys that were taken out, by the environment variables that it reads instead.
    keys: dict[str, str]

    @property
    def keys_read(self) -> list[str]:
        """The variables from which it reads keys: its tests need placeholders for them."""
        own_client = ["OPENAI_API_KEY"] * bool(re.search(r"\bOpenAI\(", self.text))
        return sorted({*self.keys, *own_client, *filter(names_a_secret, environment_read(self.text))})

    def statement_at(self, line: int) -> Statement | None:
        start = 0
        for one in self.order:
            start = self.text.index(f"\n{one.text}\n", start) + 1
            if 0 < line - self.text.count("\n", 0, start) <= one.text.count("\n") + 1:
                return one
        return None


def write_module(notebook: NotebookSource, classes: Iterable[str], path: Path) -> Module:
    """`classes` are those of the example's input, which whoever calls the flow will need."""
    keys, by_cell = Keys(notebook.namespace), {cell: statements_of(cell) for cell in notebook.cells}
    history = [one for statements in by_cell.values() for one in statements]
    variables = {flow.variable for flow in notebook.flows}
    current = (one for cell in notebook.page for one in by_cell.get(cell, ()))
    # A module has a `__file__` of its own.
    current = (one for one in current if one.sets != {"__file__"})
    cells = [*parsed(_SUPPLIED, Cell(0, "")), *(keys.without(one) for one in current if not one.adds_steps(variables))]
    input_type = input_type_of(notebook.input, notebook.namespace, {name for one in cells for name in one.sets})
    writers = [FlowWriter(notebook.flow, history, notebook.namespace, input_type)]
    as_values: set[str] = set()
    while True:  # until the flows that it calls, and those that they call, are all in
        written = list(_written(writers, notebook, keys, None))
        kept = Slice([*cells, *written])
        kept.need([*classes, *_futures(cells)], written)
        kept.need(_looked_up(writers, kept))
        _keep_tools(kept, notebook)
        if measured := measured_value(kept, notebook, path):
            last, assignment = measured
            as_values |= assignment[-1].sets
            after = cells.index(last) + 1
            cells[after:after] = map(keys.without, assignment)
            continue
        called = [flow for flow in notebook.flows if flow.variable in _names_in(kept)]
        if not (new := [flow for flow in called if all(flow is not writer.flow for writer in writers)]):
            break
        writers[:0] = [FlowWriter(flow, history, notebook.namespace) for flow in new]
    _check_whole(kept, notebook, history)
    check_latest(kept, history, keys.without, variables | as_values)
    named = dict(zip(written, _written(writers, notebook, keys, _names_in(kept)), strict=True))
    order = [named.get(one, one) for one in kept.ordered() if not one.is_import]
    _check_no_key(order)
    body = joined(order)
    gap = "\n\n\n" if order[0].is_definition else "\n\n"
    docstring = f'"""Flow {quoted(notebook.flow.name)}, exported from a notebook by flownb."""'
    text = f"{docstring}\n\n{_imports(kept, body, path)}{gap}{body}\n"
    read = {name: key for name, key in keys.variables.items() if name in environment_read(text)}
    return Module(text, order, kept, history, read)


def _written(
    writers: list[FlowWriter], notebook: NotebookSource, keys: Keys, taken: set[str] | None
) -> Iterator[Statement]:
    steps = [step.name for writer in writers for step in writer.flow.steps]
    text, _ = stand_ins_for(dict.fromkeys(steps), notebook.stand_ins)
    if text:
        code = (
            f"# What answers each step's model calls under the provider tools:yaml.\nSTAND_INS = {text_literal(text)}"
        )
        yield from parsed(code, notebook.stand_ins[-1][0], "A stand-in")
    for writer in writers:
        writer.check_steps()
        for subject, cell, code in writer.pieces(taken):
            yield from parsed(keys.removed(code), cell, subject)


def _looked_up(writers: list[FlowWriter], kept: Slice) -> set[str]:
    """The variables that the steps found through `eval` or a pandas query, other than a function's own."""
    names = {name for writer in writers for name in writer.flow.looked_up}
    for statement in kept.kept:
        if names and isinstance(statement.node, Function):
            names -= local_names(statement.node)
    return names


def _futures(cells: list[Statement]) -> Iterator[str]:
    for one in cells:
        if isinstance(one.node, ast.ImportFrom) and one.node.module == "__future__":
            yield from one.sets


def _keep_tools(kept: Slice, notebook: NotebookSource) -> None:
    """What YAML reaches: tools by their names, and variables through its templates."""
    steps = {step.name for flow in notebook.flows for step in flow.steps}
    own = {one.subject for one in kept.kept}
    _, requests = stand_ins_for([name for name in steps if f"Step {name!r}" in own], notebook.stand_ins)
    kept.need(["STAND_INS", *(name for request in requests.values() for name in request.names - steps)])
    python = {step.name for flow in notebook.flows for step in flow.steps if step.kind == "python"} - requests.keys()
    calls = (call for entry in notebook.flow.entries for call in entry.calls)
    # A Python step with no stand-in makes up its request, which may name any tool.
    kept.need_tools(every=any(call.provider.startswith("tools:") and call.request.step in python for call in calls))


def _names_in(kept: Slice) -> set[str]:
    used = (names if one.is_import else one.sets | one.reads_now | one.reads_later for one, names in kept.kept.items())
    return set[str]().union(*used)


def _check_whole(kept: Slice, notebook: NotebookSource, history: list[Statement]) -> None:
    """Refuse what would be missing from the module, or would not work there."""
    assigned = {name for one in kept.kept for name in declared_global(one.node)}
    for name, reader in kept.missing.items():
        if name in _IN_IPYTHON_ONLY or not (hasattr(builtins, name) or name in assigned or name == "__file__"):
            raise ExportRefused(_why_missing(name, reader, notebook, history))
    for one, names in kept.kept.items():
        module = getattr(one.node, "module", None) or (one.is_import and one.aliases(min(names))[0].name) or ""
        if module.partition(".")[0] in ("IPython", "ipywidgets") or module.startswith("flownb.notebook"):
            raise ExportRefused(
                f"The flow needs {min(names)} from {one}, which works only in a notebook. Take it out of the steps "
                "and their helpers."
            )
        if not one.is_definition and awaits(one.node):
            raise ExportRefused(
                f"The flow needs {one}, but a module cannot `await` outside a function. Move the line into a step."
            )


def _why_missing(name: str, reader: Statement, notebook: NotebookSource, history: list[Statement]) -> str:
    who = reader.origin
    if name == "get_ipython":
        uses = [part for part in ast.walk(reader.node) if isinstance(part, ast.Name) and part.id == name]
        lines = reader.cell.source.split("\n")
        start = 0 if reader.subject else min(use.lineno for use in uses) - 1
        magic = next((n for n in range(start, len(lines)) if re.search(r"(^|=)\s*(!|%\w)|get_ipython", lines[n])), 0)
        return (
            f"{who} has a magic or a shell command on line {magic + 1}: `{lines[magic].strip()}`. A module cannot run "
            "it. Write it in Python, with `subprocess.run` or `pathlib` say, or take it out."
        )
    if name == "display":
        return f"{who} calls display, which exists only in a notebook. Use print or logging, or take the call out."
    if name == "ctx":
        return f"{who} reads the notebook's `ctx`, which is the example's. Read the result inside a step instead."
    if earlier := [one for one in history if name in one.sets]:
        if earlier[-1].is_main_block:
            return f"{who} needs {name}, which comes from {earlier[-1]}. An export leaves that out, so move it."
        absence = notebook.absences.get(earlier[-1].cell, "has been edited since, or comes later in the notebook")
        return (
            f"{who} needs {name}, which comes from {earlier[-1]}. But that cell {absence}. Define {name} in a cell "
            "above, and run it."
        )
    if name in notebook.namespace:
        return (
            f"{who} needs {name}, a live {type(notebook.namespace[name]).__name__} with no source: no cell's Python "
            f"makes it. Make it with a plain statement, `{name} = ...`, or import it from a module."
        )
    return f"{who} needs {name}, which the notebook does not define. Define or import it in a cell, and run that."


def _check_no_key(order: list[Statement]) -> None:
    for one in order:
        if redact(one.text) != one.text:
            raise ExportRefused(
                f"{one.origin} holds a key inside longer text, and a module "
                'never holds a key. Read it there with `os.environ["NAME"]`.'
            )


def _imports(kept: Slice, body: str, path: Path) -> Imports:
    imports = Imports(path.parent)
    origins: dict[str, tuple[str, Statement]] = {}
    for one in sorted(kept.kept, key=lambda one: one.is_import):
        for name in sorted(kept.kept[one] & one.sets if one.is_import else one.sets):
            module = getattr(one.node, "module", None)
            aliases = one.aliases(name)
            origin = f"{module} {aliases[0].name if module or aliases[0].asname else name}" if aliases else ""
            other = origins.setdefault(name, (origin, one))
            if other[0] != origin:
                raise ExportRefused(
                    f"The flow needs two things called {name}: {_origin(other[1])} and {_origin(one)}. A module has "
                    "its imports at the top, so give one of them another name."
                )
            if aliases and (module or aliases[0].name).partition(".")[0] == path.stem:
                raise ExportRefused(f"The flow needs {one}, which {path.name} would hide. Export under another name.")
            comment = re.search(r"\s+#.*$", one.text) if len(one.lines) == 1 else None
            for alias in aliases:
                others = [other for other in kept.writers(name) if other is not one and other.is_import]
                if module or alias.asname or not others or alias.name in body:
                    imports.add(
                        module or alias.name, module and alias.name, alias.asname, comment[0] if comment else ""
                    )
    return imports


def _origin(statement: Statement) -> str:
    return str(statement) if statement.cell.source else f"its own `{statement.text}`"

"""The module's text: imports, the statements that the steps reach, and the flow.

The flow and its steps are generated as Python and appended to the cells' statements. A slice then keeps what the
generated statements need. Anything that would not work outside the notebook is refused here, before the check.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flownb.core.system.secrets import names_a_secret, redact
from flownb.export.reading.slicing import Slice
from flownb.export.refusal import ExportRefused
from flownb.export.writing.flows import FlowWriter, input_type_of
from flownb.export.writing.imports import ImportBlock
from flownb.export.writing.measured import measured_value
from flownb.export.writing.python_source import quoted, text_literal
from flownb.export.writing.secrets import KeyRemover
from flownb.export.writing.shots_file import with_shots_in_files
from flownb.export.writing.stand_ins import stand_ins_for
from flownb.sources.body import awaits
from flownb.sources.records import Cell, NotebookSource
from flownb.sources.scoping import Function, declared_global, local_names
from flownb.sources.statements import Statement, environment_read, joined, parsed, statements_of

_SUPPLIED = "import os\nfrom pathlib import Path\nfrom flownb import Flow, FlowContext, Shots"
_IN_IPYTHON_ONLY = ("display", "get_ipython", "__IPYTHON__")


@dataclass
class Module:
    text: str
    # Its statements other than imports, from the top.
    order: list[Statement]
    sliced: Slice
    # The statements of every cell that has run.
    history: list[Statement]
    # The keys that were taken out, by the environment variables that it reads instead.
    keys: dict[str, str]
    # The files that it reads from its own folder, and that are written with it.
    shipped: dict[Path, str]

    @property
    def keys_read(self) -> list[str]:
        """The environment variables from which the module reads keys. Its tests need placeholders for them."""
        names = {*self.keys, *filter(names_a_secret, environment_read(self.text))}
        if re.search(r"\bOpenAI\(", self.text):
            names.add("OPENAI_API_KEY")
        return sorted(names)

    def statement_at(self, line: int) -> Statement | None:
        start = 0
        for statement in self.order:
            start = self.text.index(f"\n{statement.text}\n", start) + 1
            first_line = self.text.count("\n", 0, start) + 1
            if first_line <= line <= first_line + statement.text.count("\n"):
                return statement
        return None


def write_module(notebook: NotebookSource, classes: Iterable[str], path: Path) -> Module:
    """`classes` are those of the example's input, which whoever calls the flow will need."""
    keys = KeyRemover(notebook.namespace)
    notebook, shots = with_shots_in_files(notebook, path)
    by_cell = {cell: statements_of(cell) for cell in notebook.cells}
    history = [statement for statements in by_cell.values() for statement in statements]
    variables = {flow.variable for flow in notebook.flows}
    cells = parsed(_SUPPLIED, Cell(0, ""))
    for cell in notebook.page:
        for statement in by_cell.get(cell, ()):
            # A module has its own `__file__`, and `_generated` writes the statements that add steps or scorers.
            is_rewritten = statement.adds_steps(variables) or statement.sets_scorers(variables)
            if statement.sets != {"__file__"} and not is_rewritten:
                cells.append(keys.without(statement))
    defined = {name for statement in cells for name in statement.sets}
    input_type = input_type_of(notebook.input, notebook.namespace, defined)
    writers = [FlowWriter(notebook.flow, history, notebook.namespace, input_type)]
    as_values: set[str] = set()  # the variables that are written as literals
    # Each slice may show a variable that needs a literal, or another flow that is called. Either needs a new slice.
    while True:
        written = list(_generated(writers, notebook, keys, None))
        sliced = Slice([*cells, *written])
        sliced.need([*classes, *_futures(cells)], written)
        sliced.need(_looked_up(writers, sliced))
        _keep_tools(sliced, notebook)
        if measured := measured_value(sliced, notebook, path):
            last, assignment = measured
            as_values |= assignment[-1].sets
            after = cells.index(last) + 1
            cells[after:after] = map(keys.without, assignment)
            continue
        called = _names_in(sliced) - {writer.flow.variable for writer in writers}
        new = [flow for flow in notebook.flows if flow.variable in called]
        if not new:
            break
        writers[:0] = [FlowWriter(flow, history, notebook.namespace) for flow in new]
    _check_self_contained(sliced, notebook, history)
    _check_same_as_kernel(sliced, history, keys.without, variables | as_values)
    # Only now is it known which names are taken, so the steps are written again with their final function names.
    named = dict(zip(written, _generated(writers, notebook, keys, _names_in(sliced)), strict=True))
    order = [named.get(statement, statement) for statement in sliced.ordered() if not statement.is_import]
    _check_no_key(order)
    body = joined(order)
    gap = "\n\n\n" if order[0].is_definition else "\n\n"
    docstring = f'"""Flow {quoted(notebook.flow.name)}, exported from a notebook by flownb."""'
    text = f"{docstring}\n\n{_imports(sliced, body, path)}{gap}{body}\n"
    read = {name: key for name, key in keys.variables.items() if name in environment_read(text)}
    shipped = {file: lines for file, lines in shots.items() if quoted(file.name) in text}
    return Module(text, order, sliced, history, read, shipped)


def _generated(
    writers: list[FlowWriter], notebook: NotebookSource, keys: KeyRemover, taken: set[str] | None
) -> Iterator[Statement]:
    """The generated statements: the stand-ins, each flow and its steps, then the exported flow's scorers."""
    steps = [step.name for writer in writers for step in writer.flow.steps]
    text, _ = stand_ins_for(dict.fromkeys(steps), notebook.stand_ins)
    if text:
        comment = "# What answers each step's model calls under the provider tools:yaml."
        code = f"{comment}\nSTAND_INS = {text_literal(text)}"
        yield from parsed(code, notebook.stand_ins[-1][0], "A stand-in")
    for writer in writers:
        for subject, cell, code in writer.pieces(taken):
            yield from parsed(keys.removed(code), cell, subject)
    for scorer in notebook.scorer_statements:
        yield from parsed(keys.removed(scorer.code), scorer.cell, "A scorer")


def _looked_up(writers: list[FlowWriter], sliced: Slice) -> set[str]:
    """The variables that the steps found through `eval` or a pandas query, other than a function's own."""
    names = {name for writer in writers for name in writer.flow.looked_up}
    for statement in sliced.kept:
        if names and isinstance(statement.node, Function):
            names -= local_names(statement.node)
    return names


def _futures(cells: list[Statement]) -> Iterator[str]:
    for statement in cells:
        if isinstance(statement.node, ast.ImportFrom) and statement.node.module == "__future__":
            yield from statement.sets


def _keep_tools(sliced: Slice, notebook: NotebookSource) -> None:
    """Keep what YAML reaches: tools by their names, and variables through its templates."""
    steps = {step.name for flow in notebook.flows for step in flow.steps}
    own = {statement.subject for statement in sliced.kept}
    _, requests = stand_ins_for([name for name in steps if f"Step {name!r}" in own], notebook.stand_ins)
    sliced.need(["STAND_INS", *(name for request in requests.values() for name in request.names - steps)])
    python = {step.name for flow in notebook.flows for step in flow.steps if step.kind == "python"} - requests.keys()
    calls = (call for entry in notebook.flow.entries for call in entry.calls)
    # A Python step with no stand-in makes up its request, which may name any tool.
    sliced.need_tools(every=any(call.provider.startswith("tools:") and call.request.step in python for call in calls))


def _names_in(sliced: Slice) -> set[str]:
    """Every global name that the module will set or read."""
    used = set()
    for statement, kept_for in sliced.kept.items():
        if statement.is_import:
            used |= kept_for
        else:
            used |= statement.sets | statement.reads_now | statement.reads_later
    return used


def _check_self_contained(sliced: Slice, notebook: NotebookSource, history: list[Statement]) -> None:
    """Refuse what would be missing from the module, or would not work there."""
    assigned = {name for statement in sliced.kept for name in declared_global(statement.node)}
    for name, reader in sliced.missing.items():
        if name in _IN_IPYTHON_ONLY or not (hasattr(builtins, name) or name in assigned or name == "__file__"):
            raise ExportRefused(_why_missing(name, reader, notebook, history))
    for statement, names in sliced.kept.items():
        module = ""
        if statement.is_import:
            module = getattr(statement.node, "module", None) or statement.aliases(min(names))[0].name
        if module.partition(".")[0] in ("IPython", "ipywidgets") or module.startswith("flownb.notebook"):
            raise ExportRefused(
                f"The flow needs {min(names)} from {statement}, which works only in a notebook. Take it out of the "
                "steps and their helpers."
            )
        if not statement.is_definition and awaits(statement.node):
            raise ExportRefused(
                f"The flow needs {statement}, but a module cannot `await` outside a function. Move the line "
                "into a step."
            )


def _check_same_as_kernel(
    sliced: Slice, history: list[Statement], without_keys: Callable[[Statement], Statement], flows: set[str]
) -> None:
    """Refuse if the kernel took a name from one cell, and the module would take it from another."""
    ran_last = {name: statement for statement in history for name in statement.sets}
    for name in sorted((sliced.final & ran_last.keys()) - flows):
        ran = ran_last[name]
        written = [writer for writer in sliced.writers(name) if name in writer.sets]
        if not written or name not in ran.binds or ran.adds_steps(flows) or (ran.is_import and written[-1].is_import):
            continue
        if ast.dump(without_keys(ran).node) not in {ast.dump(writer.node) for writer in written}:
            raise ExportRefused(
                f"{name} is set twice: the kernel has it from {ran}, but a run from the top takes it from "
                f"{written[-1].origin}. Delete or rename one of them, and run the other."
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
    if earlier := [statement for statement in history if name in statement.sets]:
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
    for statement in order:
        if redact(statement.text) != statement.text:
            raise ExportRefused(
                f"{statement.origin} holds a key inside longer text, and a module "
                'never holds a key. Read it there with `os.environ["NAME"]`.'
            )


def _imports(sliced: Slice, body: str, path: Path) -> ImportBlock:
    _check_no_name_clash(sliced)
    imports = ImportBlock(path.parent)
    for statement in filter(lambda statement: statement.is_import, sliced.kept):
        module = getattr(statement.node, "module", None)
        found = re.search(r"\s+#.*$", statement.text) if len(statement.lines) == 1 else None
        comment = found[0] if found else ""
        for name in sorted(sliced.kept[statement] & statement.sets):
            aliases = statement.aliases(name)
            if aliases and (module or aliases[0].name).partition(".")[0] == path.stem:
                raise ExportRefused(
                    f"The flow needs {statement}, which {path.name} would hide. Export under another name."
                )
            # Of `import a.b` and `import a.c`, only those that the code mentions are needed.
            has_siblings = any(writer is not statement and writer.is_import for writer in sliced.writers(name))
            for alias in aliases:
                if module:
                    imports.add(module, alias.name, alias.asname, comment)
                elif alias.asname or not has_siblings or alias.name in body:
                    imports.add(alias.name, None, alias.asname, comment)
    return imports


def _check_no_name_clash(sliced: Slice) -> None:
    """Imports move to the top, so an imported name cannot also stand for something else."""
    first_seen: dict[str, tuple[str, Statement]] = {}
    for statement in sorted(sliced.kept, key=lambda statement: statement.is_import):
        for name in sorted(sliced.kept[statement] & statement.sets if statement.is_import else statement.sets):
            meaning = ""  # for all that is not imported
            if aliases := statement.aliases(name):
                module = getattr(statement.node, "module", None)
                meaning = f"{module} {aliases[0].name if module or aliases[0].asname else name}"
            first_meaning, first = first_seen.setdefault(name, (meaning, statement))
            if meaning != first_meaning:
                raise ExportRefused(
                    f"The flow needs two things called {name}: {_origin(first)} and {_origin(statement)}. A module has "
                    "its imports at the top, so give one of them another name."
                )


def _origin(statement: Statement) -> str:
    return str(statement) if statement.cell.source else f"its own `{statement.text}`"

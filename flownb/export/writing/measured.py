"""Variables that the notebook got by running the flow, such as the best variant of a `compare`, as their values.

The module needs them to define the flow, so it cannot compute them. Nor should an import pay for model calls.
"""

from __future__ import annotations

from pathlib import Path

from flownb.export.reading.slicing import Slice
from flownb.export.writing.imports import ImportBlock
from flownb.export.writing.literals import Literals
from flownb.export.writing.python_source import WIDTH
from flownb.sources.records import NotebookSource
from flownb.sources.statements import Statement, parsed
from flownb.values.text import NotData


class _InModule(Literals):
    """For the module itself, which defines the notebook's classes."""

    def _import(self, module: str, name: str) -> str:
        if module.partition(".")[0] == "flownb":
            raise NotData(name)
        return name if module == self._home else super()._import(module, name)


def measured_value(sliced: Slice, notebook: NotebookSource, path: Path) -> tuple[Statement, list[Statement]] | None:
    """Find the last such variable that has a literal. Returns its last writer, and the assignment to put after it."""
    home = notebook.namespace["__name__"]
    for statement in reversed(sliced.computed_from(notebook.flow.variable)):
        for name in sorted(sliced.kept[statement] & notebook.namespace.keys()):
            writers = [writer for writer in sliced.writers(name) if not writer.is_generated]
            if statement not in writers:  # the name has been given another value since
                continue
            imports = ImportBlock(path.parent)
            try:
                value = _InModule(imports, home, home).of(notebook.namespace[name], WIDTH, len(name) + 3)
            except (NotData, RecursionError):
                continue
            code = f"{imports}\n\n# Found by running the flow in the notebook.\n{name} = {value}"
            return writers[-1], list(parsed(code.lstrip(), writers[-1].cell))
    return None

"""Which of the notebook's variables were imported from the user's own modules.

After `from utils import clean`, reloading `utils` leaves `clean` as it was. A step that uses `clean` is then stale.
"""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

from flownb.dependencies.ownership import is_own_module
from flownb.sources.records import Cell
from flownb.values.kinds import ATOMS

if TYPE_CHECKING:
    from flownb.notebook.staleness.variables import VariablesNow

_OWN_SCOPE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


class Import(NamedTuple):
    """A variable's value, with the module and the name that it was imported from."""

    value: Any
    module: ModuleType
    name: str


class _Statement(NamedTuple):
    """The latest `from module import name` for a variable."""

    module: str
    name: str
    # Whether the statement has certainly run, and no code that could assign the variable has run since.
    is_certain: bool


class ImportTracker:
    """Reads the cells' import statements. Identity cannot tell where `LIMIT = 3` is from, as every 3 is one object."""

    def __init__(self, namespace: Mapping[str, Any], log: Sequence[Cell]) -> None:
        self._namespace, self._log = namespace, log
        self._cells_read = 0
        self._statements: dict[str, _Statement] = {}
        self._known: dict[str, Import] = {}
        self._modules: tuple[int, list[ModuleType]] = 0, []

    def among(self, variables: Iterable[str]) -> dict[str, Import]:
        for cell in self._log[self._cells_read :]:
            self._read(cell)
        self._cells_read = len(self._log)
        found = {name: self._find(name, self._namespace[name]) for name in variables if name in self._namespace}
        return {name: origin for name, origin in found.items() if origin is not None}

    def _read(self, cell: Cell) -> None:
        for statement in _statements_of(cell):
            for node in _in_global_scope(statement):
                if isinstance(node, ast.ImportFrom):
                    self._note_import(node, is_certain=node is statement and not cell.failed)
                elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node.id in self._statements:
                    self._statements[node.id] = self._statements[node.id]._replace(is_certain=False)
                    if isinstance(statement, (ast.Assign, ast.AnnAssign)) and not cell.failed:
                        del self._statements[node.id]
                        self._known.pop(node.id, None)

    def _note_import(self, node: ast.ImportFrom, *, is_certain: bool) -> None:
        module = node.module or ""
        for alias in node.names:
            if alias.name != "*":
                self._statements[alias.asname or alias.name] = _Statement(module, alias.name, is_certain)
            elif is_own_module(sys.modules.get(module)):
                members = vars(sys.modules[module])
                for name in members.get("__all__", [name for name in members if not name.startswith("_")]):
                    self._statements[name] = _Statement(module, name, is_certain=False)

    def _find(self, variable: str, value: Any) -> Import | None:
        if isinstance(value, (FunctionType, type)):
            module = sys.modules.get(value.__module__)
            return Import(value, module, value.__qualname__) if module and self._is_other_module(module) else None
        if isinstance(value, ModuleType):
            return None
        if statement := self._statements.get(variable):
            module = sys.modules.get(statement.module)
            if module and self._is_other_module(module):
                is_same_object = vars(module).get(statement.name) is value
                if statement.is_certain or is_same_object:
                    self._known[variable] = Import(value, module, statement.name)
        if (known := self._known.get(variable)) and known.value is value:
            return known
        self._known.pop(variable, None)
        return None if type(value) in ATOMS else self._find_by_identity(variable, value)

    def _find_by_identity(self, variable: str, value: Any) -> Import | None:
        """For an import that is in no cell's code, as under `%run`."""
        if self._modules[0] != len(sys.modules):
            self._modules = len(sys.modules), list(filter(self._is_other_module, list(sys.modules.values())))
        for module in self._modules[1]:
            if vars(module).get(variable) is value:
                return self._known.setdefault(variable, Import(value, module, variable))
        return None

    def _is_other_module(self, module: ModuleType) -> bool:
        return is_own_module(module) and vars(module) is not self._namespace


def _statements_of(cell: Cell) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(TransformerManager().transform_cell(cell.source)).body  # type: ignore[no-untyped-call]
    except (SyntaxError, ValueError):  # it did not run
        return []


def _in_global_scope(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, _OWN_SCOPE):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _in_global_scope(child)


def outdated_import(imports: Mapping[str, Import], now: VariablesNow) -> str | None:
    """A reason, if a reloaded module now has another value than the one that the notebook imported."""
    for variable, (value, module, name) in imports.items():
        latest = vars(module).get(name, value)
        # A decorator may have put an object of another type under a function's name.
        is_wrapped = isinstance(value, (FunctionType, type)) and type(latest) is not type(value)
        is_old = latest is not value and not is_wrapped and now.namespace.get(variable) is value
        if is_old and now.kept(f"{module.__name__}: {name}", latest).digest != now.at(variable).digest:
            return f"{module.__name__} was reloaded, and {variable} was not imported again"
    return None

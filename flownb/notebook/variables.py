"""The fingerprints of the notebook's variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from time import perf_counter
from typing import Any

from flownb.core.reach import reach
from flownb.flow import Flow
from flownb.notebook.cells import Cells
from flownb.notebook.fingerprints import Fingerprint, Fingerprinter
from flownb.notebook.tables import TableVersions

_UNDEFINED = Fingerprint("undefined")
_SLOW = 0.002  # seconds


class Variables:
    """A fingerprint that was slow to take is kept until an ordinary cell, or a step that reaches it, has run."""

    def __init__(self, namespace: Mapping[str, Any], cells: Cells) -> None:
        self.namespace = namespace
        self.tables = TableVersions()
        self._cells = cells
        self._slow: dict[str, tuple[int, Fingerprint]] = {}
        self._kept_at = cells.changes

    def look(self) -> Look:
        if self._kept_at != self._cells.changes or self._cells.in_ordinary_cell:
            self._slow, self._kept_at = {}, self._cells.changes
        return Look(self, self._slow)

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._slow.pop(name, None)


class Look:
    """The variables at one moment. Each is fingerprinted when it is first asked for."""

    def __init__(self, variables: Variables, slow: dict[str, tuple[int, Fingerprint]]) -> None:
        self.namespace = variables.namespace
        self.of = Fingerprinter(variables.namespace, variables.tables).of
        self._slow = slow
        self._taken: dict[str, Fingerprint] = {}

    def at(self, name: str) -> Fingerprint:
        if name not in self._taken:
            self._taken[name] = self._take(name)
        return self._taken[name]

    def reached(self, names: Iterable[str]) -> list[str]:
        return list(reach(names, lambda name: self.at(name).names))

    def _take(self, name: str) -> Fingerprint:
        if name not in self.namespace or name == "ctx":
            return _UNDEFINED
        value = self.namespace[name]
        if name in self._slow and self._slow[name][0] == id(value):
            return self._slow[name][1]
        started = perf_counter()
        found = self.of(value)
        if perf_counter() - started > _SLOW and not isinstance(value, Flow):  # magics change flows
            self._slow[name] = id(value), found
        return found

"""The fingerprints of the notebook's variables.

A large table is slow to fingerprint, so such fingerprints are cached until code that could change the value has run.
Quick ones are taken again for each `VariablesNow`.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from time import thread_time
from typing import Any

from flownb.core.reach import reach
from flownb.dependencies.fingerprints import fingerprint
from flownb.dependencies.mentions import UNDEFINED, look_up
from flownb.dependencies.parts import Fingerprint, PartsReader
from flownb.dependencies.tables import TableVersions
from flownb.flow import Flow
from flownb.notebook.page.cells import Cells
from flownb.notebook.staleness.imports import ImportTracker
from flownb.notebook.staleness.outside import OutsideNow, begin_watching

_UNDEFINED = Fingerprint("undefined")
_SLOW = 0.002  # seconds

Kept = dict[str, tuple[Any, Fingerprint]]


class Variables:
    """A fingerprint that was slow to take is cached until an ordinary cell, or a step that reaches it, has run."""

    def __init__(self, namespace: Mapping[str, Any], cells: Cells) -> None:
        self.namespace = namespace
        self.tables = TableVersions()
        self.imports = ImportTracker(namespace, cells.log)
        begin_watching()
        self._cells = cells
        self._slow: Kept = {}
        self._kept_at = cells.changes
        # For each thread that is in a command, the fingerprints that it reuses until steps run.
        self._in_command: dict[int, VariablesNow | None] = {}

    def now(self) -> VariablesNow:
        thread = threading.get_ident()
        # While an ordinary cell runs, any variable may change at any time, except during a command.
        if self._kept_at != self._cells.changes or (self._cells.in_ordinary_cell and thread not in self._in_command):
            self.forget()
        now = self._in_command.get(thread) or VariablesNow(self, self._slow)
        if thread in self._in_command:
            self._in_command[thread] = now
        return now

    @contextmanager
    def during_command(self) -> Iterator[None]:
        """Wraps a command. The only user code in a command is its steps, so fingerprints hold between those."""
        thread = threading.get_ident()
        if thread in self._in_command:
            yield
            return
        self._in_command[thread] = self.now()
        try:
            yield
        finally:
            del self._in_command[thread]

    def forget(self, cached: Iterable[str] | None = None) -> None:
        """Drop the quick fingerprints, and the cached ones of these variables or else of all."""
        if threading.get_ident() in self._in_command:
            self._in_command[threading.get_ident()] = None
        if cached is None:
            self._slow, self._kept_at = {}, self._cells.changes
        for name in cached or ():
            self._slow.pop(name, None)


class VariablesNow:
    """The variables at one moment. Each is fingerprinted when it is first asked for."""

    def __init__(self, variables: Variables, slow: Kept) -> None:
        self.namespace = variables.namespace
        self.imports = variables.imports
        self._tables = variables.tables
        self._slow = slow
        self._taken: Kept = {}
        self.outside = OutsideNow()

    def of(self, value: Any) -> Fingerprint:
        return fingerprint(value, PartsReader(self.namespace, self._tables))

    def once(self, value: Any) -> Fingerprint:
        """Like `of`, but computed only once at this moment, for an object that many steps use."""
        if (name := f"object {id(value)}") not in self._taken:
            self._taken[name] = value, self.of(value)
        return self._taken[name][1]

    def at(self, name: str) -> Fingerprint:
        """The fingerprint of a variable."""
        if name in self._taken:
            return self._taken[name][1]
        value = look_up(name, self.namespace)
        return _UNDEFINED if value is UNDEFINED or name == "ctx" else self.kept(name, value)

    def kept(self, name: str, value: Any) -> Fingerprint:
        """A value's fingerprint, cached by name. A value that is in no variable needs a name that is no identifier."""
        known = self._taken.get(name) or self._slow.get(name)
        if known is None or known[0] is not value:
            started = thread_time()
            known = value, self.of(value)
            if thread_time() - started > _SLOW and not isinstance(value, Flow):  # magics change flows
                self._slow[name] = known
        self._taken[name] = known
        return known[1]

    def reached(self, names: Iterable[str]) -> list[str]:
        """These variables, and those that their functions and classes read in turn."""
        return list(reach(names, lambda name: self.at(name).names))

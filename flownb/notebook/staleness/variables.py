"""The fingerprints of the notebook's variables, each kept for as long as nothing can have changed it."""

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
    """A fingerprint that was slow to take is kept until an ordinary cell, or a step that reaches it, has run."""

    def __init__(self, namespace: Mapping[str, Any], cells: Cells) -> None:
        self.namespace = namespace
        self.tables = TableVersions()
        self.imports = ImportTracker(namespace, cells.log)
        begin_watching()
        self._cells = cells
        self._slow: Kept = {}
        self._kept_at = cells.changes
        # For each thread that is in a command, the fingerprints that it goes on using.
        self._in_command: dict[int, VariablesNow | None] = {}

    def now(self) -> VariablesNow:
        thread = threading.get_ident()
        if self._kept_at != self._cells.changes or (self._cells.in_ordinary_cell and thread not in self._in_command):
            self.forget()
        now = self._in_command.get(thread) or VariablesNow(self, self._slow)
        if thread in self._in_command:
            self._in_command[thread] = now
        return now

    @contextmanager
    def during_command(self) -> Iterator[None]:
        """Around a command, in which none of the user's code runs but steps: between those, nothing can change."""
        thread = threading.get_ident()
        if thread in self._in_command:
            yield
            return
        self._in_command[thread] = self.now()
        try:
            yield
        finally:
            del self._in_command[thread]

    def forget(self, slow: Iterable[str] | None = None) -> None:
        """Take the quick fingerprints again, and these slow ones or else all."""
        if threading.get_ident() in self._in_command:
            self._in_command[threading.get_ident()] = None
        if slow is None:
            self._slow, self._kept_at = {}, self._cells.changes
        for name in slow or ():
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
        """As `of`, for what many steps ask about. It is not kept beyond this moment."""
        if (name := f"object {id(value)}") not in self._taken:
            self._taken[name] = value, self.of(value)
        return self._taken[name][1]

    def at(self, name: str) -> Fingerprint:
        if name in self._taken:
            return self._taken[name][1]
        value = look_up(name, self.namespace)
        return _UNDEFINED if value is UNDEFINED or name == "ctx" else self.kept(name, value)

    def kept(self, name: str, value: Any) -> Fingerprint:
        """A value's fingerprint, kept under a variable's name or, for what a flow holds, under one that none has."""
        known = self._taken.get(name) or self._slow.get(name)
        if known is None or known[0] is not value:
            started = thread_time()
            known = value, self.of(value)
            if thread_time() - started > _SLOW and not isinstance(value, Flow):  # magics change flows
                self._slow[name] = known
        self._taken[name] = known
        return known[1]

    def reached(self, names: Iterable[str]) -> list[str]:
        return list(reach(names, lambda name: self.at(name).names))

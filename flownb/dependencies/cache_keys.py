"""The keys of cached results, made of fingerprints that are the same in every process, and in an exported module."""

from __future__ import annotations

import inspect
import uuid
import weakref
from collections.abc import Mapping
from threading import Lock, RLock
from types import FunctionType
from typing import Any

from flownb.core.reach import reach
from flownb.core.scope import Scope
from flownb.core.step import Step
from flownb.core.trail import CALLS_OF, NOTHING, ROUND, calls_digest
from flownb.dependencies.declared import values_named
from flownb.dependencies.fingerprints import fingerprint
from flownb.dependencies.mentions import UNDEFINED, Mentions, look_up, mentions_of
from flownb.dependencies.needs import files_of_connection
from flownb.dependencies.ownership import claim_package, is_own_code
from flownb.dependencies.packages import versions_of
from flownb.dependencies.parts import Fingerprint, PartsReader
from flownb.dependencies.tables import TableVersions, cells_of
from flownb.providers.choice import choose
from flownb.values.packing import loaded_class
from flownb.values.text import digest

# What one run of a step used, as three lists: the names that it read from its context, the provider specs that it
# named, and the variables that it looked up at run time.
Use = list[list[Any]]

_LOCKS = (type(Lock()), type(RLock()))
# By the id of an opaque object: a random token that stands for it in keys, and what keeps that id reserved.
_tokens: dict[int, tuple[str, object]] = {}


class CacheKeys:
    """The keys of one step at one moment. `of_code` covers the step's code and the variables that the code reaches."""

    def __init__(self, step: Step, scope: Scope) -> None:
        self._step, self._scope = step, scope
        for outer in scope.outwards():
            claim_package(outer.run.namespace)
        function = inspect.unwrap(step.action)
        is_own = type(function) is FunctionType and is_own_code(function.__globals__)
        self._home = function.__globals__ if is_own else scope.run.namespace
        self._function = function
        self.module = self._home.get("__name__")
        self.taken: dict[str, Fingerprint] = {}
        self._classes: list[type] = []
        # The classes of the opaque objects that it reaches. Their tokens, and so the keys, last only for this process.
        self.opaque: list[type] = []
        self._digests: dict[str, str] = {}
        self.of_code = self._digest("its code", (step.name, step.action, step.output, scope.run.dry))

    def of_result(self, use: Use) -> str:
        """A digest of the current values of everything in `use`."""
        (reads, specs, variables), run, item = use, self._scope.run, self._scope.item
        digests: list[Any] = [self._context_digest(name) for name in reads]
        digests += [self._digest(name, look_up(name, self._home)) for name in variables]
        if self._step.depends is not None:
            digests.append(self._digest("its depends", values_named(self._scope)))
        if item is not None:  # equal items each get a result of their own, as when they are votes
            digests += [self._context_digest("item"), item.occurrence]
        for spec in specs:
            provider = choose(run.provider, self._step.provider if spec is None else spec, run.namespace)
            digests += [self._digest(f"provider {spec}", provider), run.key_suffix]
        return digest([use, digests])

    def reached(self) -> list[Fingerprint]:
        """The fingerprints taken so far, except those of providers, whose answers are recorded."""
        return [found for name, found in self.taken.items() if not name.startswith("provider ")]

    def find_class(self, module: str, name: str) -> Any:
        """Looks first among the classes that the step reaches, since export moves a notebook's to another module."""
        named = [cls for cls in self._classes if cls.__qualname__ == name]
        fitting = [cls for cls in named if cls.__module__ == module] or named
        return fitting[0] if fitting else loaded_class(module, name)

    def _context_digest(self, name: str) -> str:
        """A digest of what the context holds under this name."""
        scope = self._scope
        if name in ("input", "config"):
            return self._digest(f"ctx {name}", getattr(scope.run, name))
        if name == ROUND:
            return str(scope.trail.rounds.get(self._step.name, 0))
        if name.startswith(CALLS_OF):
            return calls_digest(scope.entries, name)
        if name == "item":
            return self._digest("ctx item", None if scope.item is None else scope.item.value)
        results = {entry.step: entry for entry in scope.entries if entry.value is not NOTHING}
        if name in ("result", "trail"):
            return repr(list(results)[-1:] if name == "result" else list(results))
        if name not in results:
            return "nothing"
        return results[name].shared or self._digest(f"ctx {name}", results[name].value)

    def _digest(self, name: str, value: Any) -> str:
        """A digest of a value, and of the variables and package versions that any code in it reaches."""
        if name not in self._digests:
            first = self._take(name, value)
            names = reach(first.names, lambda name: self._take(name, look_up(name, self._home)).names)
            reached = {"": first} | {name: self.taken[name] for name in list(names)}
            versions = versions_of(library for found in reached.values() for library in found.libraries)
            self._digests[name] = digest([{name: found.digest for name, found in reached.items()}, versions])
        return self._digests[name]

    def _take(self, name: str, value: Any) -> Fingerprint:
        if name not in self.taken:
            parts = _LastingParts(self._home, self._function)
            self.taken[name] = Fingerprint() if value is UNDEFINED else fingerprint(value, parts, lasting=True)
            self._classes += parts.classes
            self.opaque += parts.opaque
        return self.taken[name]


class _LastingParts(PartsReader):
    """Gives parts that are the same in every process, so without ids or what export changes."""

    def __init__(self, home: Mapping[str, Any], step_function: Any = None) -> None:
        super().__init__(home, _tables)
        self._step_function = step_function
        self.classes: list[type] = []
        self.opaque: list[type] = []

    def identity(self, value: Any) -> Any:
        if type(value) in _LOCKS:
            return "a lock"
        if files := files_of_connection(value):
            return [file.path for file in files]
        self.opaque.append(type(value))
        if id(value) not in _tokens:
            try:
                keeper: object = weakref.finalize(value, _tokens.pop, id(value), None)
            except TypeError:
                keeper = value  # held forever, so that no other object gets its id
            _tokens.setdefault(id(value), (uuid.uuid4().hex, keeper))
        return _tokens[id(value)][0]

    def variables(self, mentions: Mentions, namespace: Mapping[str, Any]) -> set[str]:
        """A log or a counter that the code only adds to cannot change its result."""
        names = mentions.names(namespace, load=True)
        return {name for name in names if not mentions.is_tally(name, namespace.get(name))}

    def closure(self, function: FunctionType) -> dict[str, Any]:
        mentions = mentions_of(function.__code__)
        return {name: value for name, value in super().closure(function).items() if not mentions.is_tally(name, value)}

    def signature(self, function: FunctionType) -> tuple[Any, dict[str, Any]]:
        """Export annotates a step's function, and may rename it."""
        return (None, {}) if function is self._step_function else super().signature(function)

    def _class(self, cls: Any) -> Any:
        self.classes.append(cls)
        return super()._class(cls)


_tables: TableVersions = TableVersions(
    lambda table: fingerprint(cells_of(table), _LastingParts({}), lasting=True).digest
)

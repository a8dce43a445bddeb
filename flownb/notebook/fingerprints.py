"""A value's fingerprint: what tells whether it has changed, and which variables the code in it reads.

Data is walked by `pickle`, which is quick and knows every container; the bytes go into a hash and are never loaded.
"""

from __future__ import annotations

import hashlib
import inspect
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from flownb.core.calls import Request
from flownb.core.copies import is_instance
from flownb.core.reach import code_digest, names_quoted, names_read
from flownb.flow import Flow
from flownb.llm.actions import YamlAction
from flownb.notebook.tables import TableVersions
from flownb.providers.choice import is_offline, resolve
from flownb.providers.provider import Provider
from flownb.tools.marks import tool_variables

_CLASS_SETTINGS = {"__doc__", "__slots__", "__constraints__", "__bound__"}
_CLASS_CACHES = {"_abc_impl", "_value2member_map_", "_member_map_", "_hashable_values_", "_unhashable_values_"}


@dataclass
class Fingerprint:
    digest: str = ""
    # The variables that the notebook's functions in the value read.
    names: set[str] = field(default_factory=set)
    # The notebook's classes of which it holds instances.
    classes: set[type] = field(default_factory=set)
    # Objects that count by identity. They are held, because an id is unique only while its object lives.
    live: list[object] = field(default_factory=list)


class Fingerprinter:
    """Takes fingerprints at one moment: it remembers each object's, so it must not outlive a change to any."""

    def __init__(self, namespace: Mapping[str, Any], tables: TableVersions) -> None:
        self._namespace = namespace
        self._tables = tables
        self._taken: dict[int, tuple[Any, Fingerprint]] = {}
        self._open: set[int] = set()

    def of(self, value: Any) -> Fingerprint:
        if value is None or type(value) in (int, bool, float) or (type(value) is str and len(value) < 100):
            return Fingerprint(repr(value))
        if type(value) in (set, frozenset):  # equal sets may list their members in different orders
            return self._walk([type(value).__name__, sorted(value, key=lambda member: self.of(member).digest)])
        if type(value) in (list, tuple, dict, str, bytes, bytearray):
            return self._walk(value)
        return self._of_object(value)

    def _of_object(self, value: Any) -> Fingerprint:
        if id(value) in self._taken:
            return self._taken[id(value)][1]
        if id(value) in self._open:
            return Fingerprint("itself")
        self._open.add(id(value))
        try:
            names: set[str] = set()
            found = self._walk(self._parts(value, names))
            found.names |= names
        except Exception:
            found = _by_identity(value)
        finally:
            self._open.discard(id(value))
        if self._is_own(type(value)):
            found.classes.add(type(value))
        elif found.live and _is_foreign(value):
            # A client or a connection: its buffers and counters change all the time, and mean nothing to a step.
            found = _by_identity(value)
        if not self._open or not isinstance(value, (type, FunctionType)):  # else it depends on where the walk began
            self._taken[id(value)] = value, found
        return found

    def _walk(self, data: Any) -> Fingerprint:
        # Without pickle's memo, equal data gives equal bytes however its parts are shared. A cycle needs the memo.
        for memo in (False, True):
            found, hasher = Fingerprint(), hashlib.sha256()
            walker = _Walker(SimpleNamespace(write=lambda part, to=hasher: to.update(_raw(part))), 5)
            walker.fast, walker.found, walker.fingerprint = not memo, found, self._of_object
            try:
                walker.dump(data)
            except (ValueError, RuntimeError):
                continue
            found.digest = hasher.hexdigest()
            return found
        return _by_identity(data)

    def _parts(self, value: Any, names: set[str]) -> Any:
        """What makes an object what it is, as data that may hold further objects."""
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type):
            return self._class(value, names) if self._is_own(value) else (value.__module__, value.__qualname__)
        if isinstance(value, FunctionType):
            return self._function(value, names)
        if isinstance(value, (MethodType, staticmethod, classmethod)):
            return value.__func__, getattr(value, "__self__", None)
        if isinstance(value, (property, cached_property)):
            return [getattr(value, part, None) for part in ("fget", "fset", "func")]
        if isinstance(value, Enum):
            return type(value), value.name, value.value
        if isinstance(value, MappingProxyType):
            return dict(value)
        if is_instance(value, "pandas", "DataFrame", "Series"):
            return self._tables.parts(value)
        if is_instance(value, "pydantic", "BaseModel"):
            return type(value), vars(value), value.__pydantic_extra__, value.__pydantic_private__
        if isinstance(value, Provider):
            return provider_parts(value)
        if isinstance(value, Flow):
            return self._flow(value, names)
        if isinstance(value, YamlAction) and value.tools is None:
            names.add(tool_variables(self._namespace).get(value.request.tool or "", value.request.tool or ""))
        if "__wrapped__" in getattr(value, "__dict__", ()):  # under lru_cache, say
            return type(value), value.__wrapped__
        reduced = value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return reduced
        return [list(part) if hasattr(part, "__next__") else part for part in reduced]

    def _function(self, function: FunctionType, names: set[str]) -> Any:
        if function.__globals__ is not self._namespace:
            if "<locals>" not in function.__code__.co_qualname:
                return function.__module__, function.__qualname__
            return function.__qualname__, vars(function) or _closure(function)  # perhaps around a notebook's function
        digest, read = _analysed(function.__code__)
        annotations = function.__annotations__
        names.update(read, *map(names_quoted, annotations.values()))
        defaults = function.__defaults__, function.__kwdefaults__
        return digest, function.__name__, function.__doc__, defaults, annotations, vars(function), _closure(function)

    def _class(self, cls: Any, names: set[str]) -> Any:
        annotations = inspect.get_annotations(cls)
        names.update(*map(names_quoted, annotations.values()))
        members = {name: member for name, member in vars(cls).items() if self._is_written(name, member)}
        fields = [
            (one.name, one.default, one.default_factory) for one in vars(cls).get("__dataclass_fields__", {}).values()
        ]
        parts = [
            cls.__qualname__,
            cls.__bases__,
            annotations,
            members,
            fields,
            repr(vars(cls).get("__dataclass_params__")),
        ]
        if hasattr(cls, "__pydantic_decorators__"):
            marks = cls.__pydantic_decorators__
            checks = {**marks.field_validators, **marks.model_validators, **marks.field_serializers}
            parts += [cls.model_fields, {name: check.info for name, check in checks.items()}]
        return parts

    def _is_written(self, name: str, member: Any) -> bool:
        """Whether the class's author wrote this member, as opposed to Python or a library."""
        if name.startswith("__"):
            function = getattr(member, "__func__", member)
            code = function.__code__ if isinstance(function, FunctionType) else None
            return name in _CLASS_SETTINGS or (code is not None and code.co_qualname.endswith(f".{name}"))
        return name not in _CLASS_CACHES and not inspect.ismemberdescriptor(member)

    def _flow(self, flow: Flow, names: set[str]) -> Any:
        provider = resolve(flow._provider, flow._namespace)
        names.update(getattr(flow, "_names", ()))
        return flow.name, provider, is_offline(provider), flow._config, list(flow._steps.values())

    def _is_own(self, cls: type) -> bool:
        return bool(cls.__module__ == self._namespace["__name__"])


class _Walker(pickle.Pickler):
    found: Fingerprint
    fingerprint: Any

    def reducer_override(self, value: Any) -> Any:
        """Called for all but the built-in containers and scalars."""
        if value is str:
            return NotImplemented
        part = self.fingerprint(value)
        self.found.names |= part.names
        self.found.classes |= part.classes
        self.found.live += part.live
        return str, (part.digest,)


def provider_parts(provider: Provider) -> Any:
    """What decides a provider's answers. A conversation held by hand does not."""
    if provider._innermost is provider and (key := getattr(provider, "recording_key", None)):
        return type(provider), key, provider._with_defaults(Request([])).params
    settings = {name: value for name, value in vars(provider).items() if name != "_by_hand"}
    return type(provider), settings, dict(provider._by_hand.tools) if provider._offline else None


def _is_foreign(value: Any) -> bool:
    holds_code = isinstance(value, (type, FunctionType, MethodType, staticmethod, classmethod, Provider))
    is_data = isinstance(value, (Mapping, list, tuple, SimpleNamespace)) or hasattr(value, "__dataclass_fields__")
    return not (holds_code or is_data or type(value).__module__.startswith(("flownb.", "functools", "pandas")))


def _by_identity(value: object) -> Fingerprint:
    return Fingerprint(f"object {id(value)}", live=[value])


def _raw(part: Any) -> Any:
    return part.raw() if isinstance(part, pickle.PickleBuffer) else part


def _closure(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or () if cell != type(cell)()]


@lru_cache(maxsize=4096)
def _analysed(code: CodeType) -> tuple[str, set[str]]:
    return code_digest(code), names_read(code)

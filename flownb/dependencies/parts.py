"""Takes an object apart for its fingerprint, into data that may hold further objects.

Data is read as its row in `values/kinds.py` says, or else as it pickles. This module adds functions, classes, modules,
providers and live objects such as connections. A value's *home* is the namespace whose variables are fingerprinted
separately: the notebook, or the module of a cached step. Cached results' keys are made from these parts, so a change
here makes them all miss.
"""

from __future__ import annotations

import copyreg
import inspect
import io
import sys
from collections.abc import Callable, Mapping, MappingView
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from operator import attrgetter
from types import CellType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from flownb.core.reach import names_quoted
from flownb.dependencies.mentions import UNDEFINED, Mentions, look_up, mentions_of
from flownb.dependencies.ownership import is_own_class, is_own_code, is_own_module
from flownb.dependencies.packages import UNTRACKED_MEMBERS, package_of
from flownb.dependencies.tables import TableVersions
from flownb.providers.adapters.adapter import innermost
from flownb.providers.provider import Provider
from flownb.values.kinds import ENUM, MODEL, OBJECT, OPAQUE, is_subclass, kind_of

# Prefixes of the class members that Python and libraries generate: caches, locations, and copies of other members.
_DERIVED = (
    *("__annotat", "__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__signature__", "__dataclass_f"),
    *("__pydantic_", "_abc_impl", "_value2member_map_", "_member_map_", "_hashable_values_", "_unhashable_values_"),
    *("__classdictcell__", "__module__"),
)
_VIEWS = (MappingProxyType, MappingView)  # these do not pickle
_MEMO: Any = type(cache(id))
_CODE = (type, FunctionType, MethodType, staticmethod, classmethod, property, partial, Provider)


class Live(Exception):
    """Raised for an object, such as a connection, that counts by its identity and not by its parts."""


@dataclass
class Fingerprint:
    digest: str = ""
    # The variables that the value's functions read in the home. What they read in other modules is in the digest.
    names: set[str] = field(default_factory=set)
    # The home's classes of which it holds instances.
    classes: set[type] = field(default_factory=set)
    # Objects that count by identity. They are held, because an id is unique only while its object lives.
    live: list[object] = field(default_factory=list)
    # The files of the user's other modules that it has code from.
    modules: set[str] = field(default_factory=set)
    # The installed packages that it has code or objects from, and the `UNTRACKED_MEMBERS` that it uses.
    libraries: set[str] = field(default_factory=set)
    # The user's functions under `functools.cache` or `lru_cache`.
    memos: list[Any] = field(default_factory=list)


class PartsReader:
    """Takes objects apart, and notes in `found` what the user's code in them mentions. `namespace` is the home."""

    def __init__(self, namespace: Mapping[str, Any], tables: TableVersions) -> None:
        self.found = Fingerprint()
        self.namespace = namespace
        self._tables = tables

    def is_own(self, cls: type) -> bool:
        """Whether the user wrote this class, as opposed to installing it."""
        return cls.__module__ == self.namespace.get("__name__") or is_own_class(cls)

    def is_of_home(self, cls: type) -> bool:
        return cls.__module__ in (self.namespace.get("__name__"), "types", "abc") and self.is_own(cls)

    def is_opaque(self, cls: type) -> bool:
        """Whether it is a library's class that holds neither code nor data, and so may be a client or a connection."""
        is_plain = kind_of(cls) not in (OBJECT, OPAQUE) or issubclass(cls, (SimpleNamespace, *_CODE))
        return not (is_plain or self.is_own(cls) or str(cls.__module__).startswith(("flownb.", "functools")))

    def reader(self, cls: type) -> Callable[[Any], Any]:
        """The function that gives the parts of this class's instances, or raises."""
        kind = kind_of(cls)
        readers: list[tuple[bool, Any]] = [
            # Code.
            (issubclass(cls, ModuleType), self._module),
            (issubclass(cls, type), self._class),
            (issubclass(cls, FunctionType), self._function),
            (issubclass(cls, MethodType), lambda method: (method.__func__, method.__self__)),
            (issubclass(cls, (staticmethod, classmethod)), lambda method: (cls, method.__func__)),
            (issubclass(cls, property), lambda member: (cls, member.fget, member.fset, member.fdel)),
            (issubclass(cls, cached_property), lambda member: (cls, member.func)),
            # Objects of which only some parts decide a result.
            (issubclass(cls, (WeakKeyDictionary, WeakSet)), type),  # a cache, as under singledispatch
            (str(cls.__module__).startswith("flownb.") and hasattr(cls, "fingerprint_parts"), self._of_flownb),
            (issubclass(cls, Provider), _provider),
            (self.is_own(cls) and hasattr(cls, "embed") and kind is not ENUM, _embedder),
            # Data.
            (kind.name == "table", self._tables.parts),
            (kind.state is not None, kind.state),
            (issubclass(cls, _VIEWS) and cls.__module__ == "builtins", kind.parts),
            # Libraries' objects that do not pickle well.
            (is_subclass(cls, "pydantic.fields", "ModelPrivateAttr"), attrgetter("default", "default_factory")),
            (is_subclass(cls, "ipywidgets", "ValueWidget"), lambda widget: (cls, widget.value)),
            (is_subclass(cls, "ipywidgets", "Widget") or is_subclass(cls, "IPython", "InteractiveShell"), _live),
            (issubclass(cls, io.IOBase) and not issubclass(cls, (io.StringIO, io.BytesIO)), _live),
            # The rest is read as it pickles.
            (all(map(self.is_own, cls.__mro__[:-1])), lambda value: (cls, object.__getstate__(value))),
            (cls in copyreg.dispatch_table, copyreg.dispatch_table.get(cls, _live)),  # `int | None`, a pattern
        ]
        return next((reader for fits, reader in readers if fits), self._reduced)

    def identity(self, value: Any) -> Any:
        return id(value)

    def of_live(self, value: Any) -> Any:
        """A live object's parts: its identity, its class, and any function of the user's that it was given."""
        attributes = object.__getstate__(value) if not isinstance(value, type) else None
        held = attributes.values() if isinstance(attributes, dict) else ()
        functions = list(filter(_is_own_function, held))
        return self.identity(value), type(value), functions

    def variables(self, mentions: Mentions, namespace: Mapping[str, Any]) -> set[str]:
        return set(mentions.names(namespace, load=False))

    def closure(self, function: FunctionType) -> dict[str, Any]:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        return {name: cell.cell_contents for name, cell in cells if _is_filled(cell)}

    def signature(self, function: FunctionType) -> tuple[Any, dict[str, Any]]:
        """The name and docstring, which a model sees if the function is a tool, and the annotations."""
        return (function.__name__, function.__doc__), function.__annotations__

    def _function(self, function: FunctionType) -> Any:
        mentions, namespace, found = mentions_of(function.__code__), function.__globals__, self.found
        if namespace is not self.namespace and not is_own_code(namespace):
            self._note_library(namespace.get("__name__"), function.__name__)
            held: Any = False
            if "<locals>" in function.__code__.co_qualname:  # a decorator's wrapper may hold a function of the user's
                held = vars(function), self.closure(function)
            return function.__module__, function.__qualname__, mentions.digest, held
        about, annotations = self.signature(function)
        names = self.variables(mentions, namespace).union(*map(names_quoted, annotations.values()))
        defaults, closure = (function.__defaults__, function.__kwdefaults__), self.closure(function)
        found.libraries |= mentions.libraries()
        return mentions.digest, about, defaults, annotations, vars(function), closure, self._read(names, namespace)

    def _read(self, names: set[str], namespace: Mapping[str, Any]) -> dict[str, Any]:
        """The values of another module's variables. The home's variables are only noted in `found.names`."""
        owners = (look_up(name.rpartition(".")[0], namespace) for name in names if "." in name)
        self.found.modules.update(file for owner in owners if (file := getattr(owner, "__file__", None)))
        if namespace is self.namespace:
            self.found.names |= names
            return {}
        if isinstance(file := namespace.get("__file__"), str):
            self.found.modules.add(file)
        return {name: value for name in sorted(names) if (value := look_up(name, namespace)) is not UNDEFINED}

    def _module(self, module: ModuleType) -> Any:
        if not is_own_module(module) or vars(module) is self.namespace:
            self._note_library(module.__name__)
            return module.__name__
        return module.__name__, self._read({name for name in vars(module) if not name.startswith("__")}, vars(module))

    def _note_library(self, module: object, member: str = "") -> None:
        self.found.libraries |= package_of(module) | (UNTRACKED_MEMBERS & {member})

    def _reduced(self, value: Any) -> Any:
        if inspect.isroutine(value):  # a compiled function, whose class does not say where it comes from
            self._note_library(getattr(value, "__module__", None))
        if type(value) is _MEMO and _is_own_function(value.__wrapped__):
            self.found.memos.append(value)
        reduced = value.__reduce_ex__(5)
        if isinstance(reduced, str):  # it pickles as its name, like a function under lru_cache
            return reduced, type(value), getattr(value, "__wrapped__", None)
        # The fourth and fifth parts are iterators over a list's or a dict's items.
        return reduced[:3], [None if items is None else list(items) for items in reduced[3:5]]

    def _of_flownb(self, value: Any) -> Any:
        parts, names = value.fingerprint_parts(self.namespace)
        self.found.names |= names
        return parts

    def _class(self, cls: Any) -> Any:
        if not self.is_own(cls):
            self._note_library(cls.__module__, cls.__name__)
            return cls.__module__, cls.__qualname__
        annotations = inspect.get_annotations(cls)
        module = None if self.is_of_home(cls) else sys.modules.get(cls.__module__)
        quoted = {name for annotation in annotations.values() for name in names_quoted(annotation)}
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith(_DERIVED) and not inspect.ismemberdescriptor(member)
        }
        fields = vars(cls).get("__dataclass_fields__", {})
        if fields and str(cls.__doc__).startswith(f"{cls.__name__}("):  # its signature, with its defaults' addresses
            del members["__doc__"]
        parts = [cls.__qualname__, type(cls), cls.__bases__, annotations, members, fields]
        parts.append(self._read(quoted, self.namespace if module is None else vars(module)))
        if decorators := vars(cls).get("__pydantic_decorators__"):
            parts.append(cls.model_fields if kind_of(cls) is MODEL else None)
            for group in decorators.__dataclass_fields__:
                parts.append({name: decorator.info for name, decorator in getattr(decorators, group).items()})
        return parts


def _provider(provider: Provider) -> Any:
    """The settings that decide a provider's answers, without the conversation that it keeps in `_by_hand`."""
    if innermost(provider) is provider and (key := getattr(provider, "recording_key", None)):
        return type(provider), key, dict(provider.default_params)
    settings = {name: value for name, value in vars(provider).items() if name != "_by_hand"}
    return type(provider), settings, dict(provider.offered_tools) if provider.runs_tools else None


def _embedder(embedder: Any) -> Any:
    return type(embedder), getattr(embedder, "recording_key", None) or object.__getstate__(embedder)


def _live(value: Any) -> Any:
    raise Live


def _is_own_function(value: Any) -> bool:
    return type(value) is FunctionType and is_own_code(value.__globals__)


def _is_filled(cell: CellType) -> bool:
    return cell != CellType()

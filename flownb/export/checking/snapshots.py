"""Snapshots: values as JSON data, so that the notebook's values can be compared with a fresh process's.

Text, integers, booleans, None and lists are themselves. Any other value is a dict with its class's name under "", its
attributes under ".name" and its items under "[key]".
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from inspect import CO_OPTIMIZED
from types import CodeType, FunctionType, MethodType
from typing import Any

from flownb.core.formatting import excerpt, first_difference
from flownb.core.reach import code_digest
from flownb.core.system.secrets import redact
from flownb.flow import Flow
from flownb.values.kinds import fields_of, is_instance, kind_of, state_of
from flownb.values.packing import key_of
from flownb.values.text import NotData, as_data, digest, text_or_type

_MOST_SHOWN = 1000  # cells of a table or an array that a message can show; all of them are compared
_WIDTH = 160  # characters of a value in a message
_DEEPEST = 60  # levels that are compared


class Snapshots:
    """Takes snapshots. `home` names the module whose classes and functions are the notebook's own."""

    def __init__(self, home: str, *, with_code: bool = False) -> None:
        self._home = home
        # A variable may still hold a function, or an object of a class, from before its cell was edited.
        self._with_code = with_code
        self._open: set[int] = set()  # the ids of the values that the current one lies within
        # The names of the notebook's classes met so far, and of the types whose contents could not be compared.
        self.classes: set[str] = set()
        self.opaque: set[str] = set()

    def of(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (str, int, bool):
            return value
        if cls is float:
            return {"": "float", "value": repr(value)}  # JSON would take 1.0 for 1, and NaN is not itself
        if id(value) in self._open:
            return {"": "itself"}
        if isinstance(value, Flow):
            return {"": "Flow"}
        if len(self._open) > _DEEPEST:
            return {"": "…"}
        if cls.__module__ == self._home:
            self.classes.add(cls.__qualname__.partition(".")[0])
        self._open.add(id(value))
        try:
            if cls is list:
                return [self.of(part) for part in value]
            owner: Any = value if isinstance(value, FunctionType) else cls
            snapshot = {"": cls.__name__, **self._parts(value)}
            if self._with_code and owner.__module__ == self._home:
                snapshot[".code"] = _code_of(owner)
            return snapshot
        finally:
            self._open.discard(id(value))

    def of_scorers(self, scorers: Mapping[str, Any]) -> dict[str, Any]:
        """By step or field. Of a callable object only the class counts, since scoring may have changed its state."""
        found = {}
        for target, scoring in scorers.items():
            scorer = scoring.scorer
            if callable(scorer) and not isinstance(scorer, (FunctionType, partial)):
                scorer = type(scorer)
            if scorer is not None or scoring.blank is not None:
                found[target] = self.of([scorer, scoring.blank])
        return found

    def _parts(self, value: Any) -> dict[str, Any]:
        kind = kind_of(type(value))
        match kind.name:
            case "enum":
                return {"value": value.name}
            case "mapping":
                items = value.items()
                if isinstance(value, defaultdict):  # merely reading one adds empty entries
                    items = [(key, part) for key, part in items if as_data(part, text_or_type)]
                return {f"[{self.of(key)!r}]": self.of(part) for key, part in items}
            case "sequence" | "named tuple":
                return {"items": [self.of(part) for part in value]}
            case "set" if kind.rebuild:
                return {"items": sorted(map(self.of, value), key=repr)}
            case "bytes" | "complex":
                return {"value": repr(value)}
            case "table" | "array":
                return _table_parts(value)
        if isinstance(value, re.Pattern):
            return {"value": repr((value.pattern, value.flags))}
        if (members := self._members(value)) is not None:
            return {f".{name}": self.of(part) for name, part in members.items()}
        # Another library's collection may be remote, so the check does not iterate over it.
        if not hasattr(value, "__len__") or type(value).__module__ in ("builtins", "numpy", self._home):
            with suppress(NotData):
                return {"value": as_data(value)}
        self.opaque.add(type(value).__name__)
        return {}

    def _members(self, value: Any) -> Mapping[str, Any] | None:
        """An object's attributes or, for a function or a class, the values that it captured when it was defined."""
        if isinstance(value, MethodType) and value.__module__ == self._home:
            return {"function": value.__func__}
        if isinstance(value, partial):
            return {"func": value.func, "args": value.args, "keywords": value.keywords}
        if isinstance(value, (type, FunctionType, MethodType)) and value.__module__ != self._home:
            return {"name": value.__qualname__}
        if isinstance(value, FunctionType):
            closure = [cell.cell_contents for cell in value.__closure__ or () if cell != type(cell)()]
            return {"defaults": value.__defaults__, "keywords": value.__kwdefaults__, "closure": closure}
        if isinstance(value, type):
            fields = getattr(value, "__pydantic_fields__", {})
            own = {name: part for name, part in vars(value).items() if not name.startswith("_")}
            return own | {name: (field.default, field.description) for name, field in fields.items()}
        if (named := fields_of(value)) is not None:
            return named
        if type(value).__module__ == self._home or is_instance(value, "types", "SimpleNamespace"):
            return {name: part for name, part in state_of(value).items() if name != "_by_hand"}
        return None


def _table_parts(value: Any) -> dict[str, Any]:
    try:
        key = key_of(value, text_or_type)
    except RecursionError:  # an object in a cell refers to itself
        key = digest(as_data(value, text_or_type))
    size = f"{' by '.join(map(str, value.shape))} values"
    return {"value": as_data(value, text_or_type) if value.size <= _MOST_SHOWN else size, ".digest": key[:16]}


@lru_cache(maxsize=1024)
def _code_of(owner: Any) -> str:
    """A digest of a function's code, or of a class's methods."""
    members = [owner] if isinstance(owner, FunctionType) else vars(owner).values()
    codes = [_without_class_bodies(member.__code__) for member in members if isinstance(member, FunctionType)]
    return digest([code_digest(code, portable=True) for code in codes])[:8]


def _without_class_bodies(code: CodeType) -> CodeType:
    """From Python 3.13, a class's body holds its line number, which differs between a cell and a module."""
    constants = list(code.co_consts)
    for position, constant in enumerate(constants):
        if isinstance(constant, CodeType):
            constants[position] = _without_class_bodies(constant) if constant.co_flags & CO_OPTIMIZED else None
    return code.replace(co_consts=tuple(constants))


def alike(first: Any, second: Any) -> bool:
    return first == second and repr(first) == repr(second)  # to `==`, True is 1 and a dict has no order


def contrast(first: Any, second: Any, labels: tuple[str, str]) -> str:
    """Two lines that show the values, or the first part of them that differs if they are long."""
    path = ""
    while max(len(shown(first)), len(shown(second))) > 100:
        key = _differing_part(first, second)
        if key is None:
            break
        first, second = first[key], second[key]
        if isinstance(key, int):
            path += f"[{key}]"
        elif key[0] in ".[":
            path += key
    texts = [redact(shown(first)), redact(shown(second))]
    start = max(0, first_difference(*texts) - 40) if max(map(len, texts)) > _WIDTH else 0
    lines = [f"    at {path}"] if path else []
    lines += [f"    {label + ':':<10}{excerpt(text, start, _WIDTH)}" for label, text in zip(labels, texts, strict=True)]
    return "\n".join(lines)


def _differing_part(first: Any, second: Any) -> Any:
    """The first position or key at which two snapshots of one shape differ, or None."""
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return next((at for at, part in enumerate(first) if not alike(part, second[at])), None)
    if isinstance(first, dict) and isinstance(second, dict) and list(first) == list(second):
        key = next((key for key, part in first.items() if not alike(part, second[key])), None)
        return None if key == "" else key  # values of different classes are shown whole
    return None


def shown(snapshot: Any) -> str:
    """A snapshot as text, much as Python would print its value."""
    if isinstance(snapshot, list):
        return f"[{', '.join(map(shown, snapshot))}]"
    if not isinstance(snapshot, dict) or "" not in snapshot:
        return repr(snapshot)
    name, parts = snapshot[""], {key: part for key, part in snapshot.items() if key}
    if name == "float":
        return str(parts["value"])
    if name == "dict":
        return f"{{{', '.join(f'{key[1:-1]}: {shown(part)}' for key, part in parts.items())}}}"
    inside = (f"{key.strip('.[]')}={shown(part)}" if key[0] in ".[" else shown(part) for key, part in parts.items())
    return f"{name}({', '.join(inside)})"

"""Serialises a value as JSON that restores it exactly, types included. Unlike a pickle, the JSON cannot run code.

Text, numbers, lists and dicts with text for keys are written as they are. Any other value is
`{"$": "module:Class", "parts": ..., "settings": ...}`. This is a stored format, with the parts in `kinds.py`.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

from flownb.values.kinds import DATACLASS, ENUM, KINDS, MODEL, NAMED_TUPLE, kind_of
from flownb.values.text import Convert, digest, refuse, set_order

VERSION = 1
# The kinds whose classes are the user's. Of other kinds, only the listed classes can be rebuilt, not subclasses.
OWN_KINDS = (ENUM, MODEL, DATACLASS, NAMED_TUPLE)
_LISTED = [name for kind in KINDS if kind.rebuild and kind not in OWN_KINDS for name in kind.classes.split()]

FindClass = Callable[[str, str], Any]


class Unreadable(ValueError):
    """A packed value cannot be rebuilt: a class is gone or has other fields now, or a later flownb wrote it."""


def pack(value: Any) -> dict[str, Any]:
    """Raises NotData for a secret or an object that is not data, and RecursionError if the value holds itself."""
    return {"version": VERSION, "data": _packed(value, None)}


def key_of(value: Any, other: Convert = refuse) -> str:
    """A digest that differs for values that differ at all: in a type, an order, a secret or a private attribute.

    It is the same in every process, whichever module defines a class. `other` converts any opaque part.
    """
    return digest(repr(_packed(value, other)))


def _packed(value: Any, other: Convert | None) -> Any:
    """`other` is given only when packing for a key, which is never unpacked."""
    cls: Any = type(value)
    if value is None or cls in (str, int, bool) or (cls is float and math.isfinite(value)):
        return value
    if cls is list:
        return [_packed(part, other) for part in value]
    if cls is dict and "$" not in value and all(type(key) is str for key in value):
        return {key: _packed(part, other) for key, part in value.items()}
    kind = kind_of(cls)
    name = cls.__name__ if other else _name_of(cls)
    if kind.parts is None or name is None:
        return {"$": name, "other": (other or refuse)(value)}
    parts = _packed([list(pair) for pair in value.items()] if kind.name == "mapping" else kind.parts(value), other)
    packed = {"$": name, "parts": sorted(parts, key=set_order) if kind.name == "set" else parts}
    if settings := kind.settings(value):
        packed["settings"] = _packed(settings, other)
    return packed


@lru_cache(maxsize=1024)
def _name_of(cls: Any) -> str | None:
    """The name by which a class is found again, if its values can be rebuilt."""
    kind = kind_of(cls)
    if kind in OWN_KINDS:
        return f"{cls.__module__}:{cls.__qualname__}"
    if kind.name == "numpy scalar":  # the dtype in its parts gives the exact class
        return kind.classes
    return next((name for name in _LISTED if loaded_class(*name.split(":")) is cls), None)


def loaded_class(module: str, name: str) -> Any:
    """A class of a module that has been imported already, or `None`."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def unpack(packed: dict[str, Any], find: FindClass = loaded_class) -> Any:
    """`find(module, qualified name)` gives a class of the user's. Raises Unreadable."""
    try:
        if packed["version"] != VERSION:
            raise ValueError(f"it has version {packed['version']}, so upgrade flownb")
        return _unpacked(packed["data"], find)
    except Exception as error:  # a library may raise anything for parts that do not fit
        raise Unreadable(f"The stored value cannot be rebuilt ({type(error).__name__}: {error}).") from error


def _unpacked(data: Any, find: FindClass) -> Any:
    if type(data) is list:
        return [_unpacked(part, find) for part in data]
    if type(data) is not dict:
        return data
    if "$" not in data:
        return {key: _unpacked(part, find) for key, part in data.items()}
    module, name = data["$"].split(":", 1)
    is_listed = data["$"] in _LISTED
    cls = getattr(import_module(module), name) if is_listed else find(module, name)
    kind = kind_of(cls) if isinstance(cls, type) else None
    if kind is None or kind.rebuild is None or not (is_listed or kind in OWN_KINDS):
        raise LookupError(f"there is no class of data called {name}")
    parts = _unpacked(data["parts"], find)
    settings = _unpacked(data.get("settings", {}), find)
    return kind.rebuild(cls, dict(parts) if kind.name == "mapping" else parts, **settings)

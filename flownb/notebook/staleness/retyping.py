"""Moves values over to a class that has been defined again, unchanged, so that `isinstance` and `==` still hold."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from flownb.dependencies.parts import Fingerprint
from flownb.notebook.staleness.variables import VariablesNow
from flownb.values.copies import Copier


def redefined(found: Fingerprint, now: VariablesNow) -> dict[type, type]:
    """Maps each of a value's classes that has been defined again unchanged to its new definition."""
    latest = {cls: _latest(cls, now.namespace) for cls in found.classes}
    return {
        old: new
        for old, new in latest.items()
        if new is not old and isinstance(new, type) and now.of(new).digest == now.of(old).digest
    }


def _latest(cls: type, namespace: Mapping[str, Any]) -> Any:
    """What a class's name means now: `Order`, `Order.Line` or, for a generic Pydantic model, `Page[Order]`."""
    generic = vars(cls).get("__pydantic_generic_metadata__", {})
    if generic.get("origin"):
        args = ((_latest(arg, namespace) or arg) if isinstance(arg, type) else arg for arg in generic["args"])
        with suppress(TypeError):  # the generic class is gone, or has other parameters now
            return _latest(generic["origin"], namespace)[tuple(args)]
        return None
    found: Any = None
    for name in cls.__qualname__.split("."):
        found = namespace.get(name)
        namespace = vars(found) if isinstance(found, type) else {}
    return found


class Retyper(Copier):
    """Copies a value, and gives each instance of an old class the new class."""

    def __init__(self, classes: dict[type, type]) -> None:
        super().__init__()
        self._classes = classes

    def copy(self, value: Any) -> Any:
        cls = self._classes.get(type(value))
        if type(value) in (set, frozenset):
            return type(value)(map(self.copy, value))
        if isinstance(value, Enum):
            return value if cls is None else cls(value.value)
        duplicate = super().copy(value)
        if isinstance(duplicate, dict):
            entries = [(self.copy(key), part) for key, part in duplicate.items()]
            duplicate.clear()
            for key, part in entries:
                duplicate[key] = part
        if cls is None:
            return duplicate
        if isinstance(duplicate, tuple):
            return tuple.__new__(cls, duplicate)
        if duplicate is value:  # an object that is shared rather than copied
            duplicate = self._record(value)
        object.__setattr__(duplicate, "__class__", cls)
        return duplicate

"""A reader's own copy of a value. Data is copied at every depth; other objects, such as a connection, are shared."""

from __future__ import annotations

import copy
from collections import deque
from typing import Any
from weakref import WeakValueDictionary

from flownb.values.kinds import ATOMS, MODEL, attributes_of, kind_of
from flownb.versions import copies_on_write

# By id, the read-only arrays that `Copies.sharing_arrays` has made. A reader gets only a view of one.
_shared_arrays: WeakValueDictionary[int, Any] = WeakValueDictionary()


def own_copy(value: Any) -> Any:
    return value if type(value) in ATOMS else Copier().copy(value)


class Copier:
    """Copies one value. Parts that it holds twice, or that hold themselves, keep that shape."""

    def __init__(self, made: dict[int, Any] | None = None) -> None:
        self._copies = made or {}  # by the id of the original
        self._originals: list[Any] = []  # an id is unique only while its object lives

    def copy(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, (dict, list, deque)):
            return self._container(value)
        if isinstance(value, (set, bytearray)):
            return self._keep(value, copy.copy(value))
        if isinstance(value, tuple):
            return self._tuple(value)
        kind = kind_of(type(value))
        if kind is MODEL or hasattr(type(value), "__dataclass_fields__"):
            return self._record(value)
        if kind.name in ("table", "array"):
            return self._keep(value, self._table(value) if kind.name == "table" else self._array(value))
        return value

    def _keep(self, original: Any, duplicate: Any) -> Any:
        self._copies[id(original)] = duplicate
        self._originals.append(original)
        return duplicate

    def _container(self, value: Any) -> Any:
        cls = type(value)
        duplicate = self._keep(value, value.copy() if cls is dict or cls is list else copy.copy(value))
        if ATOMS.issuperset(map(type, value.values() if isinstance(value, dict) else value)):
            return duplicate  # far quicker than the loop, for a vector or a row
        for place, part in value.items() if isinstance(value, dict) else enumerate(value):
            if type(part) not in ATOMS:
                duplicate[place] = self.copy(part)
        return duplicate

    def _tuple(self, value: Any) -> Any:
        parts = [self.copy(part) for part in value]
        if all(new is old for new, old in zip(parts, value, strict=True)):
            return value
        return tuple.__new__(type(value), parts)  # a named tuple's own constructor takes its parts one by one

    def _record(self, value: Any) -> Any:
        duplicate = self._keep(value, copy.copy(value))
        for name, part in attributes_of(value).items():
            if (new := self.copy(part)) is not part:
                object.__setattr__(duplicate, name, new)  # the class may be frozen
        return duplicate

    def _table(self, value: Any) -> Any:
        # Where pandas copies on write, a shallow copy is enough, except for objects held in cells.
        duplicate = value.copy(deep=not copies_on_write())
        if value.ndim == 1:
            return self._cells(duplicate) if value.dtype == object else duplicate
        for position, dtype in enumerate(value.dtypes):
            if dtype == object:  # noqa: E721
                duplicate.isetitem(position, self._cells(value.iloc[:, position]))
        return duplicate

    def _cells(self, column: Any) -> Any:
        return type(column)(self._array(column.to_numpy()), index=column.index, name=column.name, dtype=object)

    def _array(self, value: Any) -> Any:
        if id(value) in _shared_arrays:
            return value.view()
        duplicate = value.copy()
        if value.dtype == object and not ATOMS.issuperset(map(type, value.flat)):
            for position, part in enumerate(value.flat):
                if type(part) not in ATOMS:
                    duplicate.flat[position] = self.copy(part)
        return duplicate


class _ArraySharer(Copier):
    def _array(self, value: Any) -> Any:
        duplicate = super()._array(value)
        if not value.dtype.hasobject:
            duplicate.flags.writeable = False
            _shared_arrays[id(duplicate)] = duplicate
        return duplicate


class Copies:
    """Gives many readers what `own_copy` would, several times as fast. The value must not change meanwhile.

    Most of a copy's time goes into finding the lists and dicts in a value, so this finds them once.
    """

    def __init__(self, value: Any) -> None:
        self.value = value
        self._containers: list[Any] = [[value]]
        self._positions: dict[int, int] = {}
        # A container's position, a key in it, and the position of the container under that key.
        self._links: list[tuple[int, Any, int]] = []
        # The same for other data that needs a copy, such as a model, with the part itself.
        self._others: list[tuple[int, Any, Any]] = []
        trial = Copier()
        for position, container in enumerate(self._containers):  # which grows meanwhile
            for key, part in container.items() if type(container) is dict else enumerate(container):
                if type(part) in (dict, list):
                    self._links.append((position, key, self._position_of(part)))
                elif type(part) not in ATOMS and trial.copy(part) is not part:
                    self._others.append((position, key, part))

    @classmethod
    def sharing_arrays(cls, value: Any) -> Copies:
        """For an index: its NumPy arrays become read-only, so that all readers can use the same memory."""
        return cls(_ArraySharer().copy(value))

    def _position_of(self, container: Any) -> int:
        if id(container) not in self._positions:
            self._positions[id(container)] = len(self._containers)
            self._containers.append(container)
        return self._positions[id(container)]

    def make(self) -> Any:
        copies = [container.copy() for container in self._containers]
        for position, key, inner in self._links:
            copies[position][key] = copies[inner]
        if self._others:
            copier = Copier(dict(zip(self._positions, copies[1:], strict=True)))
            for position, key, part in self._others:
                copies[position][key] = copier.copy(part)
        return copies[0][0]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # ids mean nothing in another process, where `own_copy` serves

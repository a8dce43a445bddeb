"""Copies of values, so that one step cannot change what another reads.

Data is copied at every depth, in the way that its row in `kinds.py` names. Other objects, such as a connection, are
shared. Unlike `copy.deepcopy`, this never tries to copy a client or a lock; unlike `pickle`, it shares long texts.
"""

from __future__ import annotations

import copy
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from flownb.values.kinds import ATOMS, attributes_of, kind_of, slots_of
from flownb.versions import copies_on_write

# The read-only arrays that `Copies.sharing_arrays` has made, by id. Readers get views of them.
_shared_arrays: WeakValueDictionary[int, Any] = WeakValueDictionary()
_COPY_HOOKS = ("__copy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


def own_copy(value: Any) -> Any:
    """A deep copy. Lists and dicts, which most data consists of, are copied in a loop, and the rest by a `Copier`."""
    if type(value) in ATOMS:
        return value
    root = [value]
    copies: dict[int, Any] = {}
    copier = Copier(copies)
    unfinished: list[Any] = [root]  # shallow copies, which still hold the original's parts
    with _gc_paused():
        while unfinished:
            container = unfinished.pop()
            for key, part in container.items() if type(container) is dict else enumerate(container):
                cls = type(part)
                if cls is list or cls is dict:
                    duplicate = copies.get(id(part))
                    if duplicate is None:
                        duplicate = copies[id(part)] = part.copy()
                        if part and _has_nested_parts(part):
                            unfinished.append(duplicate)
                    container[key] = duplicate
                elif cls not in ATOMS:
                    container[key] = copier.copy(part)
    return root[0]


def _has_nested_parts(container: Any) -> bool:
    return not ATOMS.issuperset(map(type, container.values() if isinstance(container, dict) else container))


@contextmanager
def _gc_paused() -> Iterator[None]:
    """A copy makes many containers and no garbage. Collections meanwhile would take three quarters of its time."""
    if not gc.isenabled():  # the program, or another copy, has paused the collector and will resume it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Copier:
    """Copies one value, part by part. Cycles, and parts that the value holds twice, keep their shape."""

    def __init__(self, copies: dict[int, Any] | None = None) -> None:
        self._copies = {} if copies is None else copies  # by the id of the original
        self._originals: list[Any] = []  # an id is unique only while its object lives

    def copy(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        match kind_of(type(value)).copying:
            case "items":
                return self._container(value)
            case "shallow":
                return self._remember(value, copy.copy(value))
            case "tuple":
                return self._tuple(value)
            case "table":
                return self._remember(value, self._table(value))
            case "array":
                return self._remember(value, self._array(value))
            case "attributes":
                return self._record(value)
        # A dataclass that implements Mapping, say, has the kind of that interface.
        return self._record(value) if hasattr(type(value), "__dataclass_fields__") else value

    def _remember(self, original: Any, duplicate: Any) -> Any:
        self._copies[id(original)] = duplicate
        self._originals.append(original)
        return duplicate

    def _container(self, value: Any) -> Any:
        duplicate = self._remember(value, copy.copy(value))
        if _has_nested_parts(value):
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                if type(part) not in ATOMS:
                    duplicate[key] = self.copy(part)
        return duplicate

    def _tuple(self, value: Any) -> Any:
        parts = [self.copy(part) for part in value]
        if all(new is old for new, old in zip(parts, value, strict=True)):
            return value
        duplicate = tuple.__new__(type(value), parts)  # a named tuple's own constructor takes its parts one by one
        if hasattr(value, "__dict__"):  # as SciPy's results have
            vars(duplicate).update(vars(value))
        return duplicate

    def _record(self, value: Any) -> Any:
        duplicate = self._remember(value, copy.copy(value))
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
        if value.dtype == object and _has_nested_parts(value.flat):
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


class _Blank(NamedTuple):
    """Stands for a dataclass or a model in `Copies`. Its copy is an instance that has no attributes yet."""

    cls: type

    def copy(self) -> Any:
        return object.__new__(self.cls)


def _is_plain_record(cls: Any) -> bool:
    """Whether it is a dataclass or a model with no code of its own for making a copy."""
    if kind_of(cls).copying != "attributes" or cls.__new__ is not object.__new__:
        return False
    hooks = [getattr(cls, name, None) for name in _COPY_HOOKS]
    return all(getattr(hook, "__module__", None) in (None, "dataclasses", "pydantic.main") for hook in hooks)


class Copies:
    """Makes many copies of one value, each several times as fast as `own_copy`. The value must not change meanwhile.

    Most of a copy's time goes into finding the containers in a value, so this class finds them only once.

    Readers cannot share a copy until one of them writes: a plain list or dict does not report a change. Nor can they
    take turns with one copy: `==` misses some changes (1 to True, the order of keys), and a reader may keep a part.
    """

    def __init__(self, value: Any) -> None:
        self.value = value
        self._containers: list[Any] = [[value]]
        self._positions: dict[int, int] = {}
        # A container's position, a key in it, and the position of the container under that key.
        self._links: list[tuple[int, Any, int]] = []
        # The position of a dataclass or a model, and that of a dict of its slots.
        self._records: list[tuple[int, int]] = []
        # A container's position, a key in it, and the part there, for other data that needs a copy, such as a table.
        self._others: list[tuple[int, Any, Any]] = []
        trial = Copier()
        for position, container in enumerate(self._containers):  # the loop adds to this list
            if type(container) not in (dict, list):
                continue
            for key, part in container.items() if type(container) is dict else enumerate(container):
                if type(part) in ATOMS:
                    continue
                if type(part) in (dict, list, set) or _is_plain_record(type(part)):
                    self._links.append((position, key, self._position_of(part)))
                elif trial.copy(part) is not part:
                    self._others.append((position, key, part))

    @classmethod
    def sharing_arrays(cls, value: Any) -> Copies:
        """Copies whose NumPy arrays are read-only and share their memory, as suits a large search index."""
        return cls(_ArraySharer().copy(value))

    def _position_of(self, part: Any) -> int:
        if id(part) not in self._positions:
            position = self._positions[id(part)] = len(self._containers)
            if type(part) in (dict, list, set):
                self._containers.append(part)
            else:
                self._containers.append(_Blank(type(part)))
                self._records.append((position, self._position_of(slots_of(part))))
        return self._positions[id(part)]

    def make(self) -> Any:
        with _gc_paused():
            copies = [container.copy() for container in self._containers]
        for position, key, inner in self._links:
            copies[position][key] = copies[inner]
        if self._others:
            copier = Copier(dict(zip(self._positions, copies[1:], strict=True)))
            for position, key, part in self._others:
                copies[position][key] = copier.copy(part)
        set_attribute = object.__setattr__  # the class may be frozen
        for record, slots in self._records:
            for name, part in copies[slots].items():
                set_attribute(copies[record], name, part)
        return copies[0][0]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # pickles as None: ids mean nothing in another process, which uses `own_copy`

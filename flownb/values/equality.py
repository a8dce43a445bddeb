"""When two values are the same data. Types do not count: an enum equals its value, and a model the dict of its fields.

Effects and `each` items are identified by their data too. A stored key is made of a value's *dump*, which can leave
things out, such as a secret. So an identity is the dump plus, in that case, a digest of the whole value.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from flownb.values.kinds import (
    ARROW_DATA,
    ATOMS,
    DATACLASS,
    MODEL,
    OBJECT,
    POLARS_TABLE,
    attributes_of,
    fields_of,
    kind_of,
    state_of,
)
from flownb.values.text import Convert, as_data, digest, text_or_type


def equal(first: Any, second: Any) -> bool:
    """An object without `__eq__` is compared by its attributes. An opaque object equals only itself."""
    # Two models of one class are compared by all their fields. Against a dict, a model is compared by its dump.
    model = MODEL.parts if type(first).__name__ == type(second).__name__ else None

    def comparable(value: Any) -> Any:
        cls: Any = type(value)
        if kind_of(cls) is OBJECT and cls.__eq__ is object.__eq__:
            return cls.__name__, as_data(attributes_of(value), comparable, model)
        return value

    try:
        return first is second or bool(as_data(first, comparable, model) == as_data(second, comparable, model))
    except (RecursionError, TypeError, ValueError):  # a value is cyclic, or its `==` gives no truth value
        return False


def equal_for_rows() -> Callable[[Any, Any], bool]:
    """An `equal` that compares each pair of objects once, since all the rows of a table may share one index."""
    seen: dict[tuple[int, int], tuple[bool, Any, Any]] = {}

    def cached_equal(first: Any, second: Any) -> bool:
        if (pair := (id(first), id(second))) not in seen:
            seen[pair] = equal(first, second), first, second  # an id is unique only while its object lives
        return seen[pair][0]

    return cached_equal


def dumped(value: Any, other: Convert = text_or_type) -> tuple[Any, str | None]:
    """The value's dump, and a digest of the whole value if the dump leaves something out.

    Stored keys are made of the dump, so its form cannot change. It leaves out secrets, a model's excluded fields, and
    the fields that a model's subclass adds.
    """
    lossy_parts = []

    def dump_of(part: Any) -> Any:
        lossy_parts.append(part)
        return part.model_dump() if kind_of(type(part)) is MODEL else other(part)

    dump = as_data(value, dump_of, dump_of, for_key=True)
    whole = as_data(value, _revealed, _fields, for_key=True) if lossy_parts else dump
    return dump, None if whole is dump or _covers(dump, whole) else digest(whole)


def _revealed(part: Any) -> Any:
    if kind_of(type(part)).name == "secret":
        return as_data(part.get_secret_value(), _revealed, _fields, for_key=True)
    return text_or_type(part)


def _fields(model: Any) -> Any:
    return model.root if model.__pydantic_root_model__ else fields_of(model)


def _covers(dump: Any, whole: Any) -> bool:
    """Whether the dump holds all of the whole value. It may hold more, such as a computed field."""
    if dump == whole:
        return True
    if type(dump) is type(whole) is dict:
        return all(name in dump and _covers(dump[name], part) for name, part in whole.items())
    return type(dump) is type(whole) is list and len(dump) == len(whole) and all(map(_covers, dump, whole))


def objects_in(value: Any) -> Iterator[str]:
    """What the value's dump leaves out: for each object in it, its class name, or a digest with its private state.

    A Polars or Arrow table counts as such an object. Its dump lacks the names of its columns, or its middle rows.
    """
    cls = type(value)
    kind = kind_of(cls)
    if kind in (POLARS_TABLE, ARROW_DATA):
        yield digest(as_data(value, text_or_type))
    if kind in (MODEL, DATACLASS, OBJECT):
        private = state_of(value) if kind is OBJECT else getattr(value, "__pydantic_private__", None)
        yield digest([cls.__name__, as_data(private, text_or_type, for_key=True)]) if private else cls.__name__
    if kind.name == "mapping":
        parts = value.values()
    elif kind.name in ("sequence", "set"):
        parts = value
    else:
        parts = (fields_of(value) or {}).values()
    for part in parts:
        if type(part) not in ATOMS:
            yield from objects_in(part)


def identity_of(value: Any) -> tuple[Hashable, str | None]:
    """A hashable form of `dumped`. An effect treats values with equal identities as the same."""
    if type(value) in (str, int):
        return value, None
    dump, whole_digest = dumped(value)
    if type(dump) in (str, int):
        return dump, whole_digest
    return (digest(dump),), whole_digest  # in a tuple, so that the digest cannot equal a text


class Occurrence(int):
    """How many earlier values in a list have this value's dump. `same` counts those that have its whole identity."""

    same: int


def occurrence(dumps: int, same: int) -> int:
    if dumps == same:
        return dumps
    count = Occurrence(dumps)
    count.same = same
    return count


def times_the_same(count: int) -> int:
    """Of one of `occurrences`: how many earlier values have the same identity."""
    return count.same if isinstance(count, Occurrence) else count


def occurrences(values: Iterable[Any]) -> list[int]:
    """For each value, how often it has occurred before: `["a", "b", "a"]` gives `[0, 0, 1]`."""
    same: dict[Hashable, int] = {}
    dumps: dict[Hashable, int] = {}
    found = []
    for identity in map(identity_of, values):
        dumps[identity[0]] = dumps.get(identity[0], -1) + 1
        same[identity] = same.get(identity, -1) + 1
        found.append(occurrence(dumps[identity[0]], same[identity]))
    return found

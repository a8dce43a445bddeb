"""Declared types: finding one, naming it, and checking a value against it without converting the value."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Generator, Iterator, Mapping
from types import GenericAlias, UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin


def matches(value: Any, expected: Any) -> bool:
    origin, parts = get_origin(expected), get_args(expected)
    if expected is Any:
        return True
    if origin is Literal:
        return any(type(value) is type(part) and value == part for part in parts)
    if origin in (Union, UnionType):
        return any(matches(value, part) for part in parts)
    if origin is Annotated:
        return matches(value, parts[0])
    if isinstance(origin, type):
        return isinstance(value, origin) and _parts_match(value, parts)
    if is_typed_dict(expected):
        return isinstance(value, dict) and expected.__required_keys__ <= value.keys()
    if isinstance(expected, type):
        return isinstance(value, expected)
    # A NewType or an alias stands for another type, and a type variable matches anything.
    return matches(value, getattr(expected, "__supertype__", getattr(expected, "__value__", Any)))


def _parts_match(value: Any, parts: tuple[Any, ...]) -> bool:
    if isinstance(value, Mapping) and len(parts) == 2:
        return all(matches(key, parts[0]) and matches(part, parts[1]) for key, part in value.items())
    if isinstance(value, tuple) and len(parts) > 1 and parts[1] is not ...:
        return len(value) == len(parts) and all(map(matches, value, parts))
    if isinstance(value, Collection) and (len(parts) == 1 or ... in parts):  # an array's two are its shape and dtype
        return all(matches(part, parts[0]) for part in value)
    return True


def is_typed_dict(expected: Any) -> bool:
    """`typing.is_typeddict` does not know the TypedDict of typing_extensions, which Pydantic asks for."""
    return hasattr(expected, "__required_keys__")


def has_annotations(expected: Any) -> bool:
    """Whether a type is or holds an `Annotated` one, such as PositiveInt, whose constraints `matches` ignores."""
    return get_origin(expected) is Annotated or any(map(has_annotations, get_args(expected)))


def is_type(value: Any) -> bool:
    return isinstance(value, (type, NewType)) or bool(get_origin(value)) or hasattr(value, "__value__")


def name_of(expected: Any) -> str:
    if isinstance(expected, type):
        return expected.__name__
    return repr(expected).replace("typing.", "").replace("__main__.", "")


def return_type(function: Any) -> Any:
    """A function's return annotation, or `None` if it has none that can be looked up. An iterator becomes a list."""
    annotation = getattr(function, "__annotations__", {}).get("return")
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, getattr(function, "__globals__", {}))  # `get_type_hints` would need them all
        except (NameError, AttributeError):
            return None
    if (get_origin(annotation) or annotation) in (Iterator, Generator, AsyncIterator, AsyncGenerator):
        return GenericAlias(list, get_args(annotation)[:1] or Any)
    return annotation

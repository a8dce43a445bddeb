"""The form in which effects and sessions store a result.

`value` is the result's plain JSON data. If that loses anything, such as a class, `exact` holds the packed result too.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from flownb.values.kinds import MODEL, is_instance, is_table_or_array, kind_of
from flownb.values.packing import OWN_KINDS, VERSION, Unreadable, loaded_class, pack, unpack
from flownb.values.text import NotData
from flownb.values.types import is_typed_dict, matches

Stored = Mapping[str, Any]


def stored_form(value: Any, data: Any) -> dict[str, Any]:
    """`data` is the value's plain JSON data."""
    stored = {"value": data}
    with suppress(NotData, RecursionError):  # a model's excluded fields may hold a secret or a connection
        if (exact := pack(value))["data"] != data:
            stored["exact"] = exact
    return stored


def stored_in(record: Mapping[str, Any]) -> dict[str, Any]:
    """The stored result among the other fields of an effect's or a step's record."""
    return {"value": None} | {name: record[name] for name in ("value", "exact") if name in record}


def joined(parts: list[Any]) -> Stored | None:
    """The stored form of a list, from those of its items, if all have one."""
    if None in parts:
        return None
    stored: dict[str, Any] = {"value": [part["value"] for part in parts]}
    if any("exact" in part for part in parts):
        stored["exact"] = {
            "version": VERSION,
            "data": [(part.get("exact") or pack(part["value"]))["data"] for part in parts],
        }
    return stored


def as_returned(stored: Stored, expected: Any, otherwise: Callable[[], Any]) -> Any:
    """The exact value, if the `expected` type cannot be restored from plain data, and else `otherwise()`.

    Plain data is not enough for a class of the user's, whose validators would change the value again; for a table or
    an array; or for a dict with keys that are not text.
    """
    if "exact" not in stored:
        return otherwise()
    declared, found = _classes_in(expected), []

    def find(module: str, name: str) -> Any:
        # The name alone is enough, since export moves a notebook's classes to another module.
        named = [cls for cls in declared if cls.__qualname__ == name]
        found.append(name)
        if named:
            return ([cls for cls in named if cls.__module__ == module] or named)[-1]
        return loaded_class(module, name) if declared else None

    try:
        value = unpack(stored["exact"], find)
    except Unreadable:
        return otherwise()
    is_table = any(map(is_table_or_array, declared))
    if (found or is_table or _has_non_text_keys(value)) and (expected is None or matches(value, expected)):
        return value
    return otherwise()


def _classes_in(expected: Any) -> list[type]:
    """The classes of data that a type names, with their subclasses and those of their fields."""
    found: list[type] = []
    waiting = [expected]
    for annotation in waiting:  # the loop adds to this list
        waiting += typing.get_args(annotation)
        cls = typing.get_origin(annotation) or annotation
        if is_instance(cls, "typing", "TypeAliasType") and not any(part is cls.__value__ for part in waiting):
            waiting.append(cls.__value__)
        if not isinstance(cls, type) or cls in found:
            continue
        if kind_of(cls) in OWN_KINDS or is_table_or_array(cls) or is_typed_dict(cls):
            found.append(cls)
            if not cls.__module__.startswith(("pydantic.", "enum")):
                waiting += [*type.__subclasses__(cls), *_field_types(cls)]
    return found


def _field_types(cls: Any) -> list[Any]:
    if kind_of(cls) is MODEL:
        return [field.annotation for field in cls.model_fields.values()]
    with suppress(NameError, TypeError):  # an annotation that cannot be looked up
        return list(typing.get_type_hints(cls).values())
    return []


def _has_non_text_keys(value: Any) -> bool:
    if isinstance(value, dict):
        return any(type(key) is not str or _has_non_text_keys(part) for key, part in value.items())
    return isinstance(value, (list, tuple)) and any(map(_has_non_text_keys, value))

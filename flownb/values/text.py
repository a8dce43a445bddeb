"""Values as JSON and as text: complete, and the same in every process."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

from flownb.values.kinds import MODEL, kind_of

Convert = Callable[[Any], Any]


class NotData(TypeError):
    """The value, or a part of it, has no JSON form. The message is that part's type."""


def unfit_part(error: NotData | RecursionError) -> str:
    """Name the unserialisable part, to complete an error's "it holds ...": "a Lock", or "itself" for a cycle."""
    return f"a {error}" if isinstance(error, NotData) else "itself"


def refuse(value: object) -> Any:
    raise NotData(type(value).__name__)


def own_text(value: object) -> str:
    """`str(value)`. Raises NotData for a callable, or if the text is the default repr or holds a memory address."""
    cls: Any = type(value)
    if callable(value) or (cls.__str__ is object.__str__ and cls.__repr__ is object.__repr__):
        refuse(value)
    text = str(value)
    return refuse(value) if " at 0x" in text else text


def text_or_type(value: object) -> str:
    try:
        return own_text(value)
    except NotData:
        return f"<{type(value).__name__}>"


def as_data(value: Any, other: Convert = refuse, model: Convert | None = None) -> Any:
    """The value in JSON's types. A missing value (NaN, NA, NaT) is `None`.

    `other` converts any part that is not data. `model` converts any Pydantic model, in place of `model_dump`.
    """
    cls = type(value)
    if value is None or cls is str or cls is int or cls is bool:
        return value
    if cls is float:
        return None if math.isnan(value) else value
    if cls is list:
        return [as_data(part, other, model) for part in value]
    if cls is dict:
        return {
            key if type(key) is str else as_text(key, other): as_data(part, other, model) for key, part in value.items()
        }
    kind = kind_of(cls)
    simplify = model if model and kind is MODEL else kind.data
    if simplify is None:
        return other(value)
    data = as_data(simplify(value), other, model)
    return sorted(data, key=set_order) if kind.name == "set" else data


def finite(data: Any) -> Any:
    """The same data with `None` for each infinity, which JSON has no way to write."""
    try:
        json.dumps(data, allow_nan=False)
    except ValueError:
        return json.loads(json.dumps(data), parse_constant=lambda _: None)
    return data


def set_order(part: Any) -> tuple[float, str]:
    """A sort key for a set's members, whose own order differs from process to process."""
    return (part, "") if isinstance(part, (int, float)) else (math.inf, json.dumps(part, default=repr))


def as_text(value: Any, other: Convert = own_text, *, compact: bool = False) -> str:
    """Text as it is, and other data as JSON."""
    data = as_data(value, other)
    if isinstance(data, str):
        return data
    return json.dumps(data, ensure_ascii=False, separators=(",", ":") if compact else None)


canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=as_data).encode


def digest(data: Any) -> str:
    """A hash of the data's canonical JSON. Stored keys are made of these, so the method cannot change."""
    import hashlib  # it loads OpenSSL, which `import flownb` can do without

    return hashlib.sha256(canonical(data).encode()).hexdigest()[:32]

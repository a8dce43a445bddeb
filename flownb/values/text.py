"""Values as JSON and as text: complete, and the same in every process."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import methodcaller
from typing import Any

from flownb.values.kinds import MODEL, kind_of
from flownb.values.scientific import plain_scalar

Convert = Callable[[Any], Any]

# The kinds that stored keys hold in another form than their `data`. `None` means that keys treat one as not data.
KEY_FORMS: Mapping[str, Convert | None] = {
    "array": methodcaller("tolist"),
    "numpy scalar": plain_scalar,
    "polars table": list,
    "arrow data": None,
}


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


def as_data(value: Any, other: Convert = refuse, model: Convert | None = None, for_key: bool = False) -> Any:
    """The value in JSON's types. A missing value (NaN, NA, NaT) is `None`.

    `other` converts any part that is not data. `model` converts any Pydantic model, in place of `model_dump`.
    `for_key` gives the form of which stored keys are made.
    """
    cls = type(value)
    if value is None or cls is str or cls is int or cls is bool:
        return value
    if cls is float:
        return None if math.isnan(value) else value
    if cls is list:
        return [as_data(part, other, model, for_key) for part in value]
    if cls is dict:
        return {
            key if type(key) is str else _as_name(key, other, for_key): as_data(part, other, model, for_key)
            for key, part in value.items()
        }
    kind = kind_of(cls)
    simplify = model if model and kind is MODEL else kind.data
    if for_key:
        simplify = KEY_FORMS.get(kind.name, simplify)
    if simplify is None:
        return other(value)
    data = as_data(simplify(value), other, model, for_key)
    return sorted(data, key=set_order) if kind.name == "set" else data


def _as_name(key: Any, other: Convert, for_key: bool) -> str:
    """A dict's key as the text that JSON needs."""
    return as_text(as_data(key, other, for_key=for_key), other)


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


canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=partial(as_data, for_key=True)).encode


def digest(data: Any) -> str:
    """A hash of the data's canonical JSON. Stored keys are made of these, so the method cannot change."""
    import hashlib  # it loads OpenSSL, which `import flownb` can do without

    return hashlib.sha256(canonical(data).encode()).hexdigest()[:32]

"""The type of the notebook's input. The module declares it, so that a JSON input is validated and converted."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from types import ModuleType
from typing import Any

from flownb.values.kinds import MODEL, kind_of


def input_type_of(example: Any, namespace: Mapping[str, Any], defined: Collection[str]) -> str | None:
    """Source for the type of a model, a dataclass or a list of either. Plain data says too little about other inputs.

    `defined` has the variables that the notebook's cells make.
    """
    if type(example) is list and len(set(map(type, example))) == 1:
        item = input_type_of(example[0], namespace, defined)
        return f"list[{item}]" if item else None
    cls = type(example)
    if kind_of(cls) is not MODEL and not is_dataclass(cls):
        return None
    for name in sorted(defined, key=lambda name: (name != cls.__name__, name)):
        if (value := namespace.get(name)) is cls:
            return name
        if isinstance(value, ModuleType) and vars(value).get(cls.__name__) is cls:
            return f"{name}.{cls.__name__}"
    return None

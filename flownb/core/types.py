"""Checks that what a user passed as a type is one, generic types and aliases included."""

from __future__ import annotations

import typing
from typing import Any, get_origin

from flownb.core.errors import WrongType


def is_type(value: Any) -> bool:
    return isinstance(value, (type, typing.NewType)) or bool(get_origin(value)) or hasattr(value, "__value__")


def check_is_type(expected: Any) -> None:
    if not is_type(expected):
        raise WrongType(
            f"Expected a type to check against, such as str, but got {expected!r}. "
            "For a default value, write `ctx.get(name, default=...)`."
        )

"""Reports two kinds of read that raise no audit event: of an environment variable, and of a file's status."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import update_wrapper
from types import BuiltinFunctionType
from typing import Any

# Stands for the list of all the environment's names. No variable can have this name.
ALL_NAMES = "="


def variable(name: str) -> str | None:
    return "\n".join(sorted(os.environ)) if name == ALL_NAMES else os.environ.get(name)


def report_environment(hear: Callable[[str], None]) -> None:
    """The mapping stays the same object, so `from os import environ` and `os.getenv` are heard too."""

    class Environ(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            hear(name)
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[str]:
            hear(ALL_NAMES)
            return super().__iter__()  # type: ignore[no-any-return]

    os.environ.__class__ = Environ


def report_status(hear: Callable[[Any], None]) -> None:
    """`exists`, `isfile`, `getmtime` and pathlib all call `os.stat`, except where they are compiled, as on Windows."""
    for module, name in [(os, "stat"), (os.path, "exists"), (os.path, "isfile"), (os.path, "isdir")]:
        if isinstance(original := getattr(module, name), BuiltinFunctionType):
            setattr(module, name, reporting := _Reporting(original, module.__name__, hear))
            for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if original in functions:
                    functions.add(reporting)


class _Reporting:
    """Like the built-in function that it wraps, it does not bind as a method, and is pickled by its name."""

    def __init__(self, original: Callable[..., Any], module: str, hear: Callable[[Any], None]) -> None:
        update_wrapper(self, original)
        self._original, self._hear, self.__module__ = original, hear, module

    def __call__(self, path: Any, **options: Any) -> Any:
        self._hear(path)
        return self._original(path, **options)

    def __reduce__(self) -> str:
        return self._original.__name__

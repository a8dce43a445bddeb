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


def report_environment(report: Callable[[str], None]) -> None:
    """The mapping stays the same object, so `from os import environ` and `os.getenv` are reported too."""

    class Environ(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            report(name)
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[str]:
            report(ALL_NAMES)
            return super().__iter__()  # type: ignore[no-any-return]

    os.environ.__class__ = Environ


def report_status(report: Callable[[Any], None]) -> None:
    """`exists`, `isfile`, `getmtime` and pathlib all call `os.stat`, except where they are compiled, as on Windows."""
    for module, name in [(os, "stat"), (os.path, "exists"), (os.path, "isfile"), (os.path, "isdir")]:
        if isinstance(original := getattr(module, name), BuiltinFunctionType):
            reporting = _Reporting(original, module.__name__, report)
            setattr(module, name, reporting)
            for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if original in functions:
                    functions.add(reporting)


class _Reporting:
    """Wraps a built-in function. Like the original, it does not bind as a method, and is pickled by its name."""

    def __init__(self, original: Callable[..., Any], module: str, report: Callable[[Any], None]) -> None:
        update_wrapper(self, original)
        self._original, self._report, self.__module__ = original, report, module

    def __call__(self, path: Any, **options: Any) -> Any:
        self._report(path)
        return self._original(path, **options)

    def __reduce__(self) -> str:
        return self._original.__name__

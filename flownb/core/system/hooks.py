"""Patches of other libraries that steps need. They are applied when the first step or adapter runs, not on import."""

from __future__ import annotations

from collections.abc import Callable
from threading import Lock

_pending: list[Callable[[], None]] = []
_installing = Lock()


def before_first_step(patch: Callable[[], None]) -> Callable[[], None]:
    """A decorator that registers a function to be called once."""
    _pending.append(patch)
    return patch


def install_hooks() -> None:
    if _pending:
        with _installing:
            while _pending:
                _pending[0]()
                del _pending[0]  # only now, so that other threads wait for the patch

"""Inspects the stack, to tell whose code caused an event that reached a hook in `watching.py`."""

from __future__ import annotations

import sys
from types import FrameType

from flownb.dependencies.ownership import is_own_code

_HOOKS = frozenset({__name__, "flownb.dependencies.watching"})


def calling_frames() -> list[FrameType]:
    """The frames that have led to the hook, innermost first, as far as the user's own code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and module_of(frame) in _HOOKS:
        frame = frame.f_back
    if frame is not None and module_of(frame) == "flownb.dependencies.lookups":  # the wrapper that called the hook
        frame = frame.f_back
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = None if is_own_code(frame.f_globals) else frame.f_back
    return frames


def called_through(modules: tuple[str, ...]) -> bool:
    """Whether the stack between the event and the user's code has a library module with one of these prefixes."""
    return any(module_of(frame).startswith(modules) and not _is_users(frame) for frame in calling_frames())


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_standard_library(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _is_users(frame: FrameType) -> bool:
    """A module of the user's may have a name such as `platforms`. Python's frozen modules have no file."""
    return "__file__" in frame.f_globals and is_own_code(frame.f_globals)

"""Whose code has caused an event that `watching` hears."""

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
    if frame is not None and module_of(frame) == "flownb.dependencies.lookups":
        frame = frame.f_back
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = None if is_own_code(frame.f_globals) else frame.f_back
    return frames


def is_for(modules: tuple[str, ...]) -> bool:
    """Whether a library's module whose name begins so stands between the event and the user's code."""
    return any(module_of(frame).startswith(modules) and not _is_users(frame) for frame in calling_frames())


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_of_python(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _is_users(frame: FrameType) -> bool:
    """A module of the user's may have a name such as `platforms`. Python's frozen modules have no file."""
    return "__file__" in frame.f_globals and is_own_code(frame.f_globals)

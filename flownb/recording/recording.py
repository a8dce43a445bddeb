"""Recording: a file of answers, and the mode in which it is used."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, get_args

from flownb.core.errors import UsageError, suggest

if TYPE_CHECKING:
    from pathlib import Path

    from flownb.recording.stores.store import Store

Mode = Literal["auto", "replay", "fresh"]

# Where a notebook keeps the recording of its flows.
NOTEBOOK_RECORDING = "_flownb_recording"


class Recording:
    """Model calls and effects, kept in SQLite or, for a path that ends in `.jsonl`, as JSON Lines.

    The mode `auto` replays or calls, `replay` raises NotRecorded rather than call, and `fresh` calls again.
    """

    def __init__(self, path: str | os.PathLike[str], *, mode: Mode = "auto") -> None:
        from flownb.recording.effects.folders import if_relative
        from flownb.recording.stores.opening import store_at  # a flow with no recording loads nothing that reads files

        self.mode = checked_mode(mode, "The mode")
        self._store = store_at(path)
        self.path = self._store.path
        self._relative = if_relative(path)

    def open(self) -> Store:
        """The store of its file, checked for changes by other processes. This method is not public API."""
        self._store.refresh()
        return self._store

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r}, mode={self.mode!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Recording, (self.path,), {"mode": self.mode}


def as_recording(given: Any) -> Recording | None:
    """What `recording=` means: a Recording, a path, or `False` for none."""
    if given is None or given is False:
        return None
    if isinstance(given, Recording):
        return given
    if isinstance(given, (str, os.PathLike)):
        return Recording(given)
    raise UsageError(f"`recording` takes a Recording, a path or False, not {given!r}.")


def folder_check(recording: Recording, module: Path | None) -> Callable[[str], None] | None:
    """What to call before each effect of a module's flow, if the recording depends on the working directory."""
    from flownb.recording.effects.folders import RelativeFile, recording_has_effects

    given = recording._relative  # noqa: SLF001
    if module is None or given is None:
        return None
    option = "--recording (in Python, `recording=`)"
    return RelativeFile(module, given, recording.path, option, recording_has_effects).before_effect


def checked_mode(mode: Any, subject: str) -> Mode:
    if mode not in get_args(Mode):
        raise UsageError(f"{subject} cannot be {mode!r}.{suggest(str(mode), get_args(Mode), 'Modes')}")
    return mode  # type: ignore[no-any-return]

"""Refuses an effect when a change of working directory has hidden the record that it already happened.

A relative path names a different file in each directory, and a new file knows none of the old one's effects. So before
a run's first effect, the file's full path is noted beside the flow's module. If the same relative path later leads
elsewhere, effects are refused. The file in the module's own folder is always checked, whether it was noted or not.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flownb.core.errors import RecordingError
from flownb.core.system.files import make_folder_for, sync_to_disk

VERSION = 1
NOTES = Path(".flownb", "effect-files.jsonl")


@dataclass(frozen=True)
class RelativeFile:
    """A recording or a session store that a module's flows were given by a relative path."""

    module: Path
    given: Path
    # The full path of `given` in this process.
    path: Path
    # The option that sets the path, for error messages.
    option: str
    has_effects: Callable[[Path, str], bool]
    # The flows that have passed `before_effect`. Each run, batch or turn makes its own RelativeFile.
    _passed: set[str] = field(default_factory=set, init=False)

    def check(self, flow: str) -> None:
        """Refuse if the flow has effects in a file that this path names from another folder."""
        for other in [(self.module.parent / self.given).resolve(), *self._noted()]:
            if other != self.path and other.is_file() and self.has_effects(other, flow):
                raise RecordingError(
                    f"The effects of flow {flow!r} are in {other}, but from this folder {self.given} is another file, "
                    f"so they could happen again. To go on with them, give {self.option} that full path. To keep "
                    f"separate effects here, give it {self.path}."
                )

    def before_effect(self, flow: str) -> None:
        """Check the other folders and note this file. Only the first effect of a flow pays for that."""
        if flow not in self._passed:
            self.check(flow)
            self._note(flow)
            self._passed.add(flow)

    def _note(self, flow: str) -> None:
        folder = self.module.parent
        if self.path in [(folder / self.given).resolve(), *self._noted()]:
            return
        # Within the module's folder the note is relative, so that it stays true when the folder is moved.
        place = self.path.relative_to(folder) if self.path.is_relative_to(folder) else self.path
        note = {"version": VERSION, "module": self.module.name, "given": str(self.given), "path": str(place)}
        try:
            make_folder_for(folder / NOTES)
            with (folder / NOTES).open("a", encoding="utf-8") as file:
                file.write(json.dumps(note) + "\n")
                file.flush()
                sync_to_disk(file.fileno())
        except OSError as error:
            raise RecordingError(
                f"Flow {flow!r} has effects, and {self.given} is another file in each folder. flownb cannot note in "
                f"{folder} which one it uses ({error.strerror}). Give {self.option} a full path, such as {self.path}."
            ) from None

    def _noted(self) -> list[Path]:
        path, wanted = self.module.parent / NOTES, (self.module.name, str(self.given))
        try:
            notes = map(json.loads, path.read_text(encoding="utf-8").splitlines() if path.is_file() else ())
            places = [note["path"] for note in notes if (note["module"], note["given"]) == wanted]
            return [(self.module.parent / place).resolve() for place in places]
        except (OSError, ValueError, KeyError, TypeError):
            raise RecordingError(
                f"{path}, which lists the files that hold effects, cannot be read. Give {self.option} a full path."
            ) from None


def if_relative(given: str | os.PathLike[str]) -> Path | None:
    path = Path(given).expanduser()
    return None if path.is_absolute() else path


def script_module(namespace: Mapping[str, Any]) -> Path | None:
    """The file of a flow's module, if that is the script which Python was started with, or lies in its folder.

    A test runner or a server is not such a script, and its working directory is its own choice.
    """
    main = sys.modules.get("__main__")
    script, module = getattr(main, "__file__", None), namespace.get("__file__")
    if getattr(main, "__spec__", None) is not None or not isinstance(script, str) or not isinstance(module, str):
        return None
    path = Path(module).resolve()
    return path if path.is_file() and path.is_relative_to(Path(script).resolve().parent) else None


def recording_has_effects(path: Path, flow: str) -> bool:
    from flownb.recording.keys import EFFECT
    from flownb.recording.stores.opening import store_at

    return any(record.about.get("flow") == flow for record in store_at(path).records(EFFECT))

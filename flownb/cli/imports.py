"""Keeps apart what two versions of a module import, so that each gets the `prompts.py` of its own folder."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType


class Imports:
    """The modules imported from the folders of these files. The first file's folder is searched first."""

    def __init__(self, *files: Path) -> None:
        self._folders = [file.resolve().parent for file in files]
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        path, known = sys.path[:], set(sys.modules)
        sys.path[:] = [entry for entry in path if Path(entry).resolve() not in self._folders]
        sys.path.extend(map(str, self._folders))
        sys.modules.update(self._modules)
        try:
            yield
        finally:
            names = [name for name in sys.modules.keys() - known if self._is_from_folders(name)]
            self._modules = {name: sys.modules.pop(name) for name in names}
            sys.path[:] = path

    def _is_from_folders(self, name: str) -> bool:
        """Only what lies directly in a folder counts, since a virtual environment may lie deeper in it."""
        package = name.partition(".")[0]
        spec = getattr(sys.modules.get(package), "__spec__", None)
        if spec is None or package == "flownb":
            return False
        places = spec.submodule_search_locations or ([spec.origin] if spec.has_location else [])
        return any(Path(place).resolve().parent in self._folders for place in places)

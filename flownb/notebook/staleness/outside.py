"""What has changed outside the notebook since a step ran: files, the environment, and the user's modules."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from flownb.dependencies.files import File, short_path
from flownb.dependencies.fingerprints import fingerprint
from flownb.dependencies.lookups import ALL_NAMES
from flownb.dependencies.lookups import variable as environment_variable
from flownb.dependencies.modules import constants_taken_by, is_edited, note_those_loaded
from flownb.dependencies.needs import Outside
from flownb.dependencies.parts import PartsReader
from flownb.dependencies.tables import TableVersions
from flownb.dependencies.watching import listen, written_by_steps


def begin_watching() -> None:
    written_by_steps.paths = set()
    note_those_loaded()
    listen()


class OutsideNow:
    """The state outside the notebook at one moment. A file is checked once, however many steps have read it."""

    def __init__(self) -> None:
        self._mark, self._is_edited = cache(File.mark), cache(is_edited)

    def change_in(self, then: Outside) -> str | None:
        """The first thing that has changed since a step ran, in words."""
        written = written_by_steps.paths or ()
        files = [str(file) for file, mark in then.files.items() if file.differs(mark, self._mark(file), written)]
        if files:
            return f"{first_few(files)} changed"
        for name, value in then.environment.items():
            if environment_variable(name) != value:
                return "the environment changed" if name == ALL_NAMES else f"the environment variable {name} changed"
        if any(has_changed() for has_changed in then.declared):
            return "a value in its `depends` changed"
        paths = list(then.modules)
        for path in paths:  # the list grows, by the modules that these import constants from
            if self._is_edited(path):
                return f"{short_path(path)} was edited and not reloaded"
            for module, variable, source, name in constants_taken_by(path):
                if _differ(vars(module)[variable], vars(source)[name]):
                    return f"{source.__name__}.{name} changed, and {module.__name__} was not reloaded"
                if source.__file__ and source.__file__ not in paths:
                    paths.append(source.__file__)
        return None


def _differ(old: object, new: object) -> bool:
    return old is not new and _digest(old) != _digest(new)


def _digest(value: object) -> str:
    return fingerprint(value, PartsReader({}, TableVersions())).digest


def first_few(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join([*listed[:3], "…"] if len(listed) > 3 else listed)

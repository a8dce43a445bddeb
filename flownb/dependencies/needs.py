"""What a step depends on outside its process: files, the files of the user's modules, and environment variables."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flownb.dependencies.files import File, short_path
from flownb.dependencies.lookups import ALL_NAMES, variable
from flownb.dependencies.packages import untracked_among
from flownb.dependencies.parts import Fingerprint
from flownb.dependencies.watching import Watch, database_files, written_by_steps
from flownb.values.kinds import is_instance


class Needs(NamedTuple):
    """What steps use, listed for a person. A folder ends in a separator, and relative paths stay relative."""

    files: list[str]
    modules: list[str]
    environment: list[str]


@dataclass(frozen=True)
class Outside:
    """The state of what a step used outside its process: each file's mark, and each variable's value."""

    files: dict[File, Any] = field(default_factory=dict)
    modules: frozenset[str] = frozenset()
    environment: dict[str, str | None] = field(default_factory=dict)
    # Each says whether a value in `depends` has changed.
    declared: Sequence[Callable[[], bool]] = ()

    @classmethod
    def of(cls, reached: Iterable[Fingerprint], watch: Watch) -> Outside:
        """From the fingerprints of all that a step reached, and the watch of its run."""
        reached = list(reached)
        files = {file: file.mark() for file in _databases_in(reached) if file not in watch.read} | watch.read
        modules = frozenset(path for found in reached for path in found.modules)
        environment = {name: variable(name) for name in list(watch.environment)}  # the step may have set some itself
        return cls(files, modules, environment, list(watch.declared))


def untracked_in(reached: Iterable[Fingerprint], watch: Watch) -> str | None:
    """The name of something that a step uses whose file reads flownb cannot track, if there is any."""
    libraries = {name for found in reached for name in found.libraries}
    return next(iter([*untracked_among(libraries), *sorted(watch.untracked)]), None)


def note_databases(reached: Iterable[Fingerprint], watch: Watch) -> None:
    """Marks the databases that a step reaches through open connections. Call it first, so that its writes show."""
    for file in _databases_in(reached):
        watch.note(file, file.mark())


def _databases_in(reached: Iterable[Fingerprint]) -> Iterator[File]:
    for found in reached:
        for value in found.live:
            yield from files_of_connection(value)


def files_of_connection(value: Any) -> list[File]:
    if is_instance(value, "sqlite3", "Connection"):
        with suppress(value.Error):  # it is closed, or is another thread's
            cursor = value.cursor()
            cursor.row_factory = None
            return [file for _, _, path in cursor.execute("PRAGMA database_list") for file in database_files(path)]
    return []


def needs_in(outsides: Iterable[Outside]) -> Needs:
    files, modules, environment = set(), set(), set()
    written = written_by_steps.paths or ()
    for outside in outsides:
        for file, mark in outside.files.items():
            if mark not in (None, "folder") and os.path.abspath(file.path) not in written:
                files.add(os.path.join(file.path, "") if file.by == "listing" else file.path.removesuffix("-wal"))
        modules |= set(map(short_path, outside.modules))
        environment |= {name for name, value in outside.environment.items() if value is not None} - {ALL_NAMES}
    return Needs(sorted(files), sorted(modules), sorted(environment))

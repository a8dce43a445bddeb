"""A step's `depends`: the files, folders, globs and values that it uses in ways that flownb cannot see."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from flownb.core.context import context_of
from flownb.core.scope import Scope
from flownb.core.system.awaiting import awaited
from flownb.core.system.secrets import redact
from flownb.dependencies.files import File
from flownb.dependencies.fingerprints import fingerprint
from flownb.dependencies.parts import PartsReader
from flownb.dependencies.tables import TableVersions
from flownb.dependencies.watching import current_watches

_tables = TableVersions()


def declare(scope: Scope) -> None:
    """Notes the state of a step's `depends` before it runs, so that a file saved during the run counts as changed."""
    if not (watches := current_watches()):
        return
    named = values_named(scope)
    # Text counts both as a value and as a path. A path is stored with a cached result, so it cannot hold a secret.
    paths = [os.fspath(value) for value in named if isinstance(value, (str, os.PathLike))]
    files = [File(path, "declared") for path in paths if path and redact(path) == path]
    marks = {file: file.mark() for file in files}
    digest = _digest(named)
    for watch in watches:
        for file, mark in marks.items():
            watch.note(file, mark)
        watch.declared.append(lambda: _has_changed(scope, digest))


def values_named(scope: Scope) -> list[Any]:
    """The step's `depends` as a flat list, with each function replaced by what it returns."""
    assert scope.step is not None
    return list(_flattened(scope.step.depends, scope))


def _flattened(value: Any, scope: Scope) -> Iterator[Any]:
    if isinstance(value, (set, frozenset)):
        value = sorted(value, key=repr)
    if isinstance(value, (list, tuple, Iterator)):
        for part in value:
            yield from _flattened(part, scope)
    elif callable(value) and not isinstance(value, type):
        yield from _flattened(awaited(value(context_of(scope.afresh(scope.item)))), scope)
    else:
        yield value


def _has_changed(scope: Scope, digest: str) -> bool:
    try:
        return _digest(values_named(scope)) != digest
    except Exception:  # running the step again shows the error
        return True


def _digest(values: list[Any]) -> str:
    return fingerprint(values, PartsReader({}, _tables)).digest

"""Opens the store for a recording's path. A process has one store for each file."""

from __future__ import annotations

import os
from pathlib import Path
from threading import Lock
from weakref import WeakValueDictionary

from flownb.core.errors import UsageError
from flownb.recording.stores.lines import LinesStore
from flownb.recording.stores.sqlite import SqliteStore
from flownb.recording.stores.store import Store

DEFAULT_PATH = Path(".flownb", "recording.db")

_stores: WeakValueDictionary[Path, Store] = WeakValueDictionary()
_lock = Lock()


def store_at(given: str | os.PathLike[str]) -> Store:
    if given == ":memory:":  # a session store takes this, so it is an easy slip
        raise UsageError('A recording is a file, so it cannot be ":memory:". Give a path, or `recording=False`.')
    path = Path(given).expanduser().resolve()
    if path.is_dir():
        raise UsageError(f"{given} is a folder. A recording is a file, such as {Path(given) / 'recording.db'}.")
    store_class = LinesStore if is_lines(path) else SqliteStore
    with _lock:
        store = _stores.get(path) or _stores.setdefault(path, store_class(path))
    store.refresh()
    return store


def is_lines(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl"

"""A key-value store that spills to disk, so that a batch can keep a count for each row or call in bounded memory."""

from __future__ import annotations

import json
import weakref
from collections.abc import Sequence
from threading import RLock
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import sqlite3

_READ = "SELECT json_group_object(key, json(value)) FROM scratch WHERE key IN (SELECT value FROM json_each(?))"
_WRITE = "INSERT OR REPLACE INTO scratch SELECT key, value FROM json_each(?) ORDER BY key"


class Scratch:
    """Numbers or lists by key. Beyond `most`, they move to a temporary file, which is deleted with this object."""

    def __init__(self, most: int = 10_000) -> None:
        self._most = most
        self._recent: dict[str, Any] = {}
        self._file: sqlite3.Connection | None = None
        self._lock = RLock()

    def get(self, key: str) -> Any:
        with self._lock:
            return self._recent[key] if key in self._recent else self._read([key]).get(key)

    def put(self, key: str, value: int | list[Any]) -> None:
        with self._lock:
            self._make_room()
            self._recent[key] = value

    def count(self, keys: Sequence[str]) -> list[int]:
        """Add 1 to each key's count, and return the counts as they were before."""
        with self._lock:
            self._make_room()
            counts = self._recent
            counts.update(self._read([key for key in keys if key not in counts]))
            found = []
            for key in keys:
                before = counts.get(key, 0)
                found.append(before)
                counts[key] = before + 1
            return found

    def __reduce__(self) -> tuple[Any, ...]:
        """The contents are not pickled: a Dask worker gets an empty Scratch."""
        return Scratch, (self._most,)

    def _read(self, keys: list[str]) -> Any:
        if self._file is None or not keys:
            return {}
        # All keys come back in one row, because sqlite3 gives up the GIL for each row, which is slow among threads.
        return json.loads(self._file.execute(_READ, [json.dumps(keys)]).fetchone()[0])

    def _make_room(self) -> None:
        if len(self._recent) < self._most:
            return
        if self._file is None:
            import sqlite3

            self._file = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, self._file.close).atexit = False
            self._file.executescript(
                "PRAGMA journal_mode=OFF; CREATE TABLE scratch (key PRIMARY KEY, value) WITHOUT ROWID"
            )
        self._file.execute(_WRITE, [json.dumps(self._recent)])
        self._recent = {}

"""The base class of the SQLite and JSON Lines recordings: records by key, locks, and errors that say what to do."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import Any

from flownb.core.errors import FlownbError, RecordingError
from flownb.core.system.faults import Faults
from flownb.core.system.files import make_folder_for, size_of, state_of
from flownb.core.system.locks import locks_for
from flownb.recording.records import Record

VERSION = 1


class Store(ABC):
    """One file. A process has one Store for it, which its threads share."""

    def __init__(self, path: Path, *, is_for_git: bool = False) -> None:
        self.path = path
        # The arguments that identify this store in a suggested `flownb recording settle` command.
        self.address = [str(path)]
        self._lock = RLock()
        self._faults = Faults(str(path), "recording", "recording", RecordingError, VERSION)
        # The lock file's size is a flag: 1 once the recording has been written to. It detects a truncated recording.
        self._locks = locks_for(path, out_of_git=is_for_git)
        # Whether `_prepare` has run, and whether the flag was set, since the last `refresh`.
        self._prepared = self._flag_is_set = False
        # Answers that were paid for but could not be written, as on a full disk. Each later access retries.
        self._unwritten: dict[str, Record] = {}

    @abstractmethod
    def _get(self, key: str) -> dict[str, Any] | None: ...
    @abstractmethod
    def _put(self, records: list[Record]) -> None: ...
    @abstractmethod
    def _catch_up(self) -> bool:
        """Read the file's changes, and return whether it holds a recording. Raises if it holds anything else."""

    @abstractmethod
    def records(self, prefix: str = "") -> Iterator[Record]:
        """The records whose keys start with `prefix`."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Leave the file complete on its own, so that it can be copied."""

    def shrink(self) -> None:  # noqa: B027
        """Give back the space of deleted records."""

    def refresh(self) -> None:
        """Notice a file that has been deleted, replaced or changed by another process."""
        self._prepared = self._flag_is_set = False
        if not self._catch_up() and self._was_emptied():
            raise self.damaged("it is empty, though flownb has written to it")

    def _was_emptied(self) -> bool:
        state = state_of(self.path)
        if state is None or state.size or not size_of(self._locks.file):
            return False
        return state_of(self.path) == state  # otherwise another process has just made it

    def get(self, key: str) -> dict[str, Any] | None:
        if self._unwritten:
            self.put_all([])
        return self._get(key)

    def put(self, *records: Record) -> None:
        try:
            self.put_all(records)
        except RecordingError:
            # A "started" record is not retried: its effect does not run when the write fails.
            self._unwritten |= {record.key: record for record in records if record.answer.get("state") != "started"}
            raise

    def put_all(self, records: Iterable[Record]) -> None:
        self._prepare()
        if self._unwritten:
            with self._lock:
                self._put([*self._unwritten.values(), *records])
                self._unwritten.clear()
        else:
            self._put(list(records))
        if not self._flag_is_set:
            self._flag_is_set = True
            self._set_flag(written=True)

    def _set_flag(self, *, written: bool) -> None:
        with suppress(OSError):
            os.truncate(self._locks.file, int(written))  # by path: closing a descriptor would release our locks

    @contextmanager
    def claim(self, key: str) -> Iterator[None]:
        """Lock a key among threads and processes. Fails at once if the recording is not writable."""
        with self._errors():
            self._prepare()
            self._locks.acquire(key)
        try:
            yield
        finally:
            self._locks.release(key)

    def _prepare(self) -> None:
        if self._prepared:
            return
        with self._errors():
            if not self.path.exists():
                make_folder_for(self.path)
                self._set_flag(written=False)
            elif not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
                raise PermissionError(13, "it is read-only")
            if not self._locks.file.exists():
                make_folder_for(self._locks.file)
        self._prepared = True

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self._faults.gone() from None
        except OSError as error:
            raise self._faults.of_the_disk(error) from None

    def damaged(self, reason: object) -> FlownbError:
        return self._faults.damaged(reason)

    def _record(self, key: Any, answer: Any, about: Any, at: Any) -> Record:
        """Validate a record that was read, since anyone may have written the file."""
        if (type(key), type(answer), type(about)) != (str, dict, dict) or not isinstance(at, (int, float)):
            raise self.damaged(f"{key!r:.80} is not a record")
        return Record(key, answer, about, at)

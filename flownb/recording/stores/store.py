"""What the two forms of a recording have in common: records by key, and errors that say what to do."""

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

    def __init__(self, path: Path) -> None:
        self.path = path
        self.address = [str(path)]
        self._lock = RLock()
        self._faults = Faults(str(path), "recording", "recording", RecordingError, VERSION)
        # The locks' file is also given a byte once the recording has been written to.
        self._locks = locks_for(path)
        self._prepared = self._noted = False  # for writing, and as written, since the last `refresh`
        # Answers that were paid for but could not be written, on a full disk say. They are written when it can be.
        self._unwritten: dict[str, Record] = {}

    @abstractmethod
    def _get(self, key: str) -> dict[str, Any] | None: ...
    @abstractmethod
    def _put(self, records: list[Record]) -> None: ...
    @abstractmethod
    def _catch_up(self) -> bool:
        """Read what has become of the file, and say whether it holds a recording. Raises if it holds anything else."""

    @abstractmethod
    def records(self, prefix: str = "") -> Iterator[Record]:
        """The records whose keys begin so."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Leave the file complete on its own, so that it can be copied."""

    def shrink(self) -> None:  # noqa: B027
        """Give back the space of deleted records."""

    def refresh(self) -> None:
        """Notice a file that has been deleted, replaced or changed by another process."""
        self._prepared = self._noted = False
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
            # An intent that was not written was not acted on.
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
        if not self._noted:
            self._noted = True
            self._note(written=True)

    def _note(self, *, written: bool) -> None:
        with suppress(OSError):
            os.truncate(self._locks.file, int(written))  # by its path: closing a file would drop the locks on it

    @contextmanager
    def claim(self, key: str) -> Iterator[None]:
        """Sole charge of a key, among threads and processes. It fails if the answer could not be kept afterwards."""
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
                self._note(written=False)
            elif not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
                raise PermissionError(13, "it is read-only")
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
        """A record as it was read, which anyone may have written."""
        if (type(key), type(answer), type(about)) != (str, dict, dict) or not isinstance(at, (int, float)):
            raise self.damaged(f"{key!r:.80} is not a record")
        return Record(key, answer, about, at)

"""Named locks that hold among threads and processes. The system releases those of a process that dies.

Every call in flight holds one. So on POSIX each is a lock on one byte of a shared file, which needs no file or
descriptor of its own. Windows has no `fcntl`, and there each is a file that the filelock library manages.
"""

from __future__ import annotations

import os
import sys
import time
import zlib
from errno import EACCES, EAGAIN
from pathlib import Path
from threading import Event, Lock
from typing import Any
from weakref import WeakValueDictionary

_POLL = 0.02  # seconds
_by_file: WeakValueDictionary[Path, Locks] = WeakValueDictionary()
_creating = Lock()


def locks_for(path: Path, *, out_of_git: bool = False) -> Locks:
    """The locks of a recording or a store. A process has one set for each, as POSIX cannot tell its threads apart.

    With `out_of_git`, the lock file is in the folder `.flownb`, which git ignores. The caller makes that folder.
    """
    folder = path.parent
    if out_of_git and folder.name != ".flownb":
        folder /= ".flownb"
    with _creating:
        return _by_file.setdefault(path, Locks(folder / f"{path.name}-lock"))


class Locks:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.reset()

    def reset(self) -> None:
        self._mutex = Lock()
        self._held: dict[str, Event] = {}
        self._among_processes = _LockFiles(self.file) if sys.platform == "win32" else _LockedBytes(self.file)

    def acquire(self, name: str) -> None:
        # Polled, because a blocking lock is refused when the threads of two processes look like a deadlock.
        while not self.try_acquire(name):
            if holder := self._held.get(name):
                holder.wait()
            else:
                time.sleep(_POLL)

    def try_acquire(self, name: str) -> bool:
        with self._mutex:
            if name in self._held or not self._among_processes.try_lock(zlib.crc32(name.encode())):
                return False
            self._held[name] = Event()
            return True

    def release(self, name: str) -> None:
        with self._mutex:
            if released := self._held.pop(name, None):  # a forked process does not hold its parent's locks
                released.set()
                self._among_processes.unlock(zlib.crc32(name.encode()))


class _LockedBytes:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._descriptor = -1
        self._count = 0  # of locked bytes

    def try_lock(self, byte: int) -> bool:
        import fcntl

        if not self._count:
            self._descriptor = os.open(self._file, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except OSError as error:
            if not self._count:
                os.close(self._descriptor)
            if error.errno in (EACCES, EAGAIN):
                return False
            raise
        self._count += 1
        return True

    def unlock(self, byte: int) -> None:
        import fcntl

        self._count -= 1
        if self._count:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, byte)
        else:
            os.close(self._descriptor)  # only now, since closing drops every lock that the process has on the file


class _LockFiles:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._locks: dict[int, Any] = {}

    def try_lock(self, number: int) -> bool:
        import filelock

        lock = filelock.FileLock(f"{self._file}-{number}", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        self._locks[number] = lock
        return True

    def unlock(self, number: int) -> None:
        self._locks.pop(number).release()


def _after_fork() -> None:
    global _creating
    _creating = Lock()
    for locks in _by_file.values():
        locks.reset()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)

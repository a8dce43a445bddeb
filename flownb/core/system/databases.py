"""An SQLite file that threads and processes share: a recording, or a session store. Its contents are not trusted.

Writes go to SQLite's write-ahead log, the `-wal` file. A copy of the main file alone would look valid, yet lack them.
To detect such a copy, the main file is "marked" while the log has writes: its header holds the negated format version,
and the log holds the real version. A checkpoint by any program copies the log into the file, which clears the mark.
A marked file with no log is refused.
"""

from __future__ import annotations

import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from threading import RLock
from typing import Any, TypeVar

from flownb.core.errors import FlownbError
from flownb.core.system.faults import Faults
from flownb.core.system.files import FileState, make_folder_for, replacing, size_of, state_of
from flownb.core.system.locks import Locks, locks_for

T = TypeVar("T")
Values = Sequence[Any] | Mapping[str, Any]

PATIENCE = 30.0  # seconds to wait for another program to end its transaction

_FORMAT = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
_LOCK_ERRORS = ("SQLITE_IOERR_LOCK", "SQLITE_IOERR_SHMLOCK", "SQLITE_IOERR_SHMMAP", "SQLITE_PROTOCOL")
_DISK_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_CONSTRAINT")


class _Busy(sqlite3.OperationalError):
    sqlite_errorname = "SQLITE_BUSY"


class Database:
    """`schema` has the statement that makes each table and index, by its name. With no `path` it is in memory."""

    def __init__(self, path: Path | None, application_id: int, schema: Mapping[str, str], faults: Faults) -> None:
        self._path, self._application_id, self._schema, self._faults = path, application_id, schema, faults
        self._lock = RLock()
        self._db: Connection | None = None
        self._locks: Locks | None = None
        self._disconnect: Callable[[], object] = lambda: None
        self._process = os.getpid()
        self._seen: FileState | None = None  # the file as this connection last found or left it
        self._ready = False  # the tables exist
        self._written = False  # since the last flush
        self._marked = False
        self._durable: bool | None = None  # the connection's `synchronous` setting

    def rows(self, query: str, values: Values = ()) -> list[Any]:
        """Run a query. A missing or blank file gives no rows."""

        def read() -> list[Any]:
            db = self._connected()
            return [] if db is None else db.execute(query, values).fetchall()

        return self._with_retries(read)

    def change(self, statement: str, values: Values, *, durable: bool = False) -> int:
        """Run a statement, and count the changed rows. A write survives a kill, and if `durable`, a power cut."""
        return self._write(lambda db: db.execute(statement, values).rowcount, durable)

    def transaction(self, work: Callable[[Connection], T], *, durable: bool = False) -> T:
        def whole(db: Connection) -> T:
            with db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)

        return self._write(whole, durable)

    def create(self) -> None:
        """Make the file, and whichever of its tables are missing."""
        if not self._ready:
            self._with_retries(self._writable)

    def refresh(self) -> bool:
        """Notice a file that has been deleted or replaced, and say whether there is a database."""
        with self._lock:
            if self._path is not None and state_of(self._path) != self._seen:
                self.close()
        return self._with_retries(self._connected) is not None

    def flush(self) -> None:
        """Checkpoint, so that the main file is complete. If it is busy, give up: the data is safe in the log."""
        with self._lock, suppress(sqlite3.Error, OSError):
            if not self._written or self._db is None or self._path is None:
                return
            with self._write_lock():
                self._written = self._marked = False
                known = state_of(self._path) == self._seen
                _clear_mark(self._db)
                # The log is emptied because SQLite would apply it to any file that is put in this one's place.
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                if known:
                    self._seen = state_of(self._path)

    def shrink(self) -> None:
        """Give back the space of deleted rows."""
        self.change("VACUUM", ())
        self.flush()

    def close(self) -> None:
        with self._lock:
            if self._process == os.getpid():
                self.flush()
            self._disconnect()
            self._db, self._durable, self._process = None, None, os.getpid()
            self._ready = self._written = self._marked = False

    def _with_retries(self, work: Callable[[], T]) -> T:
        """Retry while the file is busy. SQLite's busy timeout would hold the connection, so threads' waits add up."""
        deadline, pause = time.monotonic() + PATIENCE, 0.001
        while True:
            try:
                with self._lock:
                    return work()
            except FileNotFoundError:
                self.close()
                raise self._faults.gone() from None
            except OSError as error:
                raise self._faults.of_the_disk(error) from None
            except sqlite3.Error as error:
                if not _error_name(error).startswith("SQLITE_BUSY"):
                    raise self._explained(error) from None
                if time.monotonic() > deadline:
                    raise self._faults.locked(PATIENCE) from TimeoutError(error)
            time.sleep(pause)
            pause = min(pause * 2, 0.05)

    def _explained(self, error: sqlite3.Error) -> FlownbError:
        if _error_name(error) in _LOCK_ERRORS or "invalid uri authority" in str(error):  # the server of a UNC path
            return self._faults.without_locks()
        if _error_name(error).startswith(_DISK_ERRORS):
            return self._faults.of_the_disk(error)
        return self._faults.damaged(error)

    def _write(self, work: Callable[[Connection], T], durable: bool) -> T:
        def write() -> T:
            db = self._writable()
            if durable != self._durable:
                db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            with self._write_lock():
                result = work(db)
                self._written = True
                if self._path is not None:
                    self._keep_marked(db, self._path)
            return result

        return self._with_retries(write)

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """Before 3.51.3, SQLite can lose a commit that races another connection's checkpoint (its "WAL-reset bug").

        Any commit may run a checkpoint, so every write holds this lock.
        """
        if (locks := self._locks) is None:
            yield
            return
        if not locks.try_acquire("write"):
            raise _Busy
        try:
            yield
        finally:
            locks.release("write")

    def _keep_marked(self, db: Connection, path: Path) -> None:
        """Mark the file after a write. Only a checkpoint changes the file, so this is usually one `stat`."""
        state = state_of(path)
        if self._marked and state == self._seen:
            return
        if state is None or self._seen is None or state.inode != self._seen.inode:
            self.close()
            raise self._faults.gone()
        self._marked = _is_marked(path)
        if not self._marked:
            with suppress(FlownbError):  # the write itself is safe, and the next one tries again
                self._with_retries(lambda: db.execute(f"PRAGMA user_version = {-self._faults.version}"))
                try:
                    self._with_retries(lambda: db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall())
                finally:
                    self._with_retries(lambda: _clear_mark(db))
            state = state_of(path)
        self._seen = state

    def _writable(self) -> Connection:
        db = self._connected()
        if db is not None and self._ready:
            return db
        if db is None:
            if self._path is not None:
                make_folder_for(self._path)
                if not os.access(self._path.parent, os.W_OK):
                    raise PermissionError("Permission denied")  # SQLite would not say why it cannot open the file
            db = self._adopt(_connect(self._path))
        try:
            if self._missing_from(db):
                db.execute("PRAGMA journal_mode = WAL")
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    for name in self._missing_from(db):  # another process may have come first
                        db.execute(self._schema[name])
                    db.execute(f"PRAGMA application_id = {self._application_id}")
                    db.execute(f"PRAGMA user_version = {self._faults.version}")
                self._written = True
        except BaseException:
            self.close()
            raise
        self._ready = True
        return db

    def _missing_from(self, db: Connection) -> list[str]:
        present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        return [name for name in self._schema if name not in present]

    def _connected(self) -> Connection | None:
        """Connect if the file holds a database of this kind, changing nothing. A blank one holds none yet."""
        if self._process != os.getpid():  # a connection must not cross a fork
            self.close()
        if self._db is not None or self._path is None or not (size := size_of(self._path)):
            return self._db
        if size == 1:  # which SQLite takes for an empty file
            raise self._faults.damaged("it has been cut to one byte")
        log = f"{self._path}-wal"
        if not size_of(log) and _is_marked(self._path) and not size_of(log):  # a writer may have begun meanwhile
            raise self._faults.without_log()
        # In a read-only folder there is no room for the log's index, and with no log nobody is writing.
        db = _connect(self._path, without_log=not (os.access(self._path.parent, os.W_OK) or size_of(log)))
        try:
            application, version, objects = db.execute(_FORMAT).fetchone()
            if not (application or objects):
                return None
            if application != self._application_id:
                raise self._faults.damaged("it is another program's database, or another kind of flownb's")
            self._faults.check_version(abs(version))
            return self._adopt(db)
        finally:
            if self._db is not db:
                db.close()

    def _adopt(self, db: Connection) -> Connection:
        self._db, self._seen = db, None if self._path is None else state_of(self._path)
        self._locks = None if self._path is None else locks_for(self._path.resolve())
        self._disconnect = weakref.finalize(self, _disconnect, db, os.getpid())
        return db


def copy_database(source: Path, target: Path) -> None:
    """Copy any SQLite database into one complete file, even while it is being written."""
    with replacing(target) as draft, closing(_connect(source)) as original, closing(_connect(draft)) as copy:
        original.backup(copy)
        _clear_mark(copy)


def _connect(path: Path | None, *, without_log: bool = False) -> Connection:
    """A connection for any thread, which trusts nothing in the file."""
    address = ":memory:" if path is None else path.resolve().as_uri()
    if without_log:
        address += "?immutable=1"
    db = sqlite3.connect(address, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA trusted_schema = OFF")
    db.execute("PRAGMA secure_delete = ON")
    db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain sync leaves the data in the drive's cache
    return db


def _disconnect(db: Connection, process: int) -> None:
    if process == os.getpid():
        with suppress(sqlite3.Error):
            _clear_mark(db)
    db.close()


def _is_marked(path: Path) -> bool:
    with suppress(sqlite3.Error), closing(_connect(path, without_log=True)) as db:
        return _version_of(db) < 0
    return False


def _clear_mark(db: Connection) -> None:
    """Restore the real version. `_keep_marked` leaves it negated only if its process was killed half-way."""
    if (version := _version_of(db)) < 0:
        db.execute(f"PRAGMA user_version = {-version}")


def _version_of(db: Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _error_name(error: sqlite3.Error) -> str:
    return getattr(error, "sqlite_errorname", "")

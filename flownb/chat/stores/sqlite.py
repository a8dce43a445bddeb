"""Sessions in SQLite, for the processes of one machine."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from sqlite3 import Connection

from flownb.chat.stores.store import IN_MEMORY, Claim, SessionStore, claim_lost
from flownb.core.errors import UsageError
from flownb.core.system.databases import Database

APPLICATION_ID = 0x666C6E73  # "flns"
_SCHEMA = {
    "claims": """
        CREATE TABLE claims (session TEXT PRIMARY KEY, holder TEXT NOT NULL, expires REAL NOT NULL) WITHOUT ROWID
    """,
    "parts": """
        CREATE TABLE parts (id INTEGER PRIMARY KEY, session TEXT NOT NULL, stream TEXT NOT NULL, text TEXT NOT NULL)
    """,
    "parts_by_stream": "CREATE INDEX parts_by_stream ON parts (session, stream)",
    "effects": """
        CREATE TABLE effects (session TEXT NOT NULL, key TEXT NOT NULL, text TEXT NOT NULL, PRIMARY KEY (session, key))
    """,
    "keys": "CREATE TABLE keys (key TEXT PRIMARY KEY, session TEXT NOT NULL, text TEXT NOT NULL) WITHOUT ROWID",
    "keys_by_session": "CREATE INDEX keys_by_session ON keys (session)",
    "answers": """
        CREATE TABLE answers (
            session TEXT NOT NULL, request TEXT NOT NULL, key TEXT NOT NULL, text TEXT NOT NULL,
            PRIMARY KEY (session, request, key)
        )
    """,
}
_TABLES = ("claims", "parts", "effects", "keys", "answers")
_END = "DELETE FROM claims WHERE session = ? AND holder = ?"


class SqliteSessions(SessionStore):
    def __init__(self, path: Path | None) -> None:
        if path is not None and path.is_dir():
            raise UsageError(f"{path} is a folder. A session store is a file, such as {path / 'sessions.db'}.")
        super().__init__(str(path or IN_MEMORY))
        self._db = Database(path, APPLICATION_ID, _SCHEMA, self._faults)
        self._db.create()

    def claim(self, session: str, seconds: float) -> Claim | None:
        claim = Claim(session, os.urandom(16).hex())
        statement = """
            INSERT INTO claims VALUES (:session, :holder, :now + :seconds)
            ON CONFLICT DO UPDATE SET holder = excluded.holder, expires = excluded.expires WHERE expires <= :now
        """

        def take(db: Connection) -> int:  # reads the clock inside the transaction, after any wait for the lock
            values = {"session": session, "holder": claim.holder, "now": time.time(), "seconds": seconds}
            return db.execute(statement, values).rowcount

        return claim if self._db.transaction(take) else None

    def renew(self, claim: Claim, seconds: float) -> bool:
        statement = "UPDATE claims SET expires = ? WHERE session = ? AND holder = ?"
        held = claim.session, claim.holder
        return self._db.transaction(lambda db: db.execute(statement, (time.time() + seconds, *held)).rowcount) > 0

    def release(self, claim: Claim) -> None:
        self._db.change(_END, (claim.session, claim.holder))

    def read(self, claim: Claim, stream: str) -> list[str]:
        query = "SELECT text FROM parts WHERE session = ? AND stream = ? ORDER BY id"
        return [text for (text,) in self._db.rows(query, (claim.session, stream))]

    def read_all(self, session: str, only: Collection[str] | None = None) -> dict[str, list[str]]:
        among = "" if only is None else f"AND stream IN ({', '.join('?' * len(only))})"
        query = f"SELECT stream, text FROM parts WHERE session = ? {among} ORDER BY id"
        streams: dict[str, list[str]] = {}
        for stream, text in self._db.rows(query, (session, *(only or ()))):
            streams.setdefault(stream, []).append(text)
        return streams

    def save(self, claim: Claim, parts: Mapping[str, str], afresh: Collection[str] = ()) -> None:
        def add(db: Connection) -> None:
            _end(db, claim)
            db.executemany("DELETE FROM parts WHERE session = ? AND stream = ?", [(claim.session, s) for s in afresh])
            rows = [(claim.session, stream, text) for stream, text in parts.items()]
            db.executemany("INSERT INTO parts (session, stream, text) VALUES (?, ?, ?)", rows)

        self._db.transaction(add)

    def effects(self, session: str, key: str | None = None) -> dict[str, str]:
        query = "SELECT key, text FROM effects WHERE session = ?"
        return dict(self._db.rows(f"{query} AND key = ?", (session, key)) if key else self._db.rows(query, (session,)))

    def start_effect(self, claim: Claim, key: str, text: str) -> None:
        statement = "INSERT OR IGNORE INTO effects SELECT session, ?, ? FROM claims WHERE session = ? AND holder = ?"
        if not self._db.change(statement, (key, text, claim.session, claim.holder), durable=True):
            raise claim_lost()

    def end_effect(self, session: str, key: str, text: str | None) -> None:
        if text is None:
            self._db.change("DELETE FROM effects WHERE session = ? AND key = ?", (session, key), durable=True)
        else:
            self._db.change("INSERT OR REPLACE INTO effects VALUES (?, ?, ?)", (session, key, text), durable=True)

    def bind(self, key: str, session: str, text: str) -> tuple[str, str]:
        def bound(db: Connection) -> tuple[str, str]:
            db.execute("INSERT OR IGNORE INTO keys VALUES (?, ?, ?)", (key, session, text))
            return tuple(db.execute("SELECT session, text FROM keys WHERE key = ?", (key,)).fetchone())

        return self._db.transaction(bound)

    def keys(self, session: str) -> list[str]:
        return [text for (text,) in self._db.rows("SELECT text FROM keys WHERE session = ?", (session,))]

    def answers(self, session: str, request: str) -> dict[str, str]:
        query = "SELECT key, text FROM answers WHERE session = ? AND request = ?"
        return dict(self._db.rows(query, (session, request)))

    def keep_answer(self, claim: Claim, request: str, key: str, text: str) -> None:
        """This write is not synced. Any later effect's intent is, and that syncs all earlier writes too."""
        held = "FROM claims WHERE session = ? AND holder = ?"
        statement = f"INSERT OR REPLACE INTO answers SELECT session, ?, ?, ? {held}"
        if not self._db.change(statement, (request, key, text, claim.session, claim.holder)):
            raise claim_lost()

    def forget_answers(self, session: str, request: str, keys: Collection[str] | None = None) -> None:
        statement = "DELETE FROM answers WHERE session = ? AND request = ?"
        if keys is None:
            self._db.change(statement, (session, request))
        else:
            rows = [(session, request, key) for key in keys]
            self._db.transaction(lambda db: db.executemany(f"{statement} AND key = ?", rows))

    def ids(self) -> list[str]:
        query = " UNION ".join(f"SELECT session FROM {table}" for table in _TABLES)
        return [session for (session,) in self._db.rows(query)]

    def delete(self, claim: Claim) -> None:
        def remove(db: Connection) -> None:
            _end(db, claim)
            for table in _TABLES:
                db.execute(f"DELETE FROM {table} WHERE session = ?", (claim.session,))

        self._db.transaction(remove, durable=True)

    def flush(self) -> None:
        self._db.flush()

    def close(self) -> None:
        self._db.close()


def _end(db: Connection, claim: Claim) -> None:
    if not db.execute(_END, (claim.session, claim.holder)).rowcount:
        raise claim_lost()

"""A recording in SQLite: one table of JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from flownb.core.system.databases import Database
from flownb.core.system.secrets import redacted_json
from flownb.recording.keys import DURABLE
from flownb.recording.records import Record
from flownb.recording.stores.store import Store

APPLICATION_ID = 0x666C6E62  # "flnb"
_PAGE = 1000
_SCHEMA = {
    "records": """
        CREATE TABLE records (key TEXT PRIMARY KEY, at REAL NOT NULL, answer TEXT NOT NULL, about TEXT NOT NULL)
    """,
}


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._db = Database(path, APPLICATION_ID, _SCHEMA, self._faults)

    def _get(self, key: str) -> dict[str, Any] | None:
        rows = self._db.rows("SELECT answer FROM records WHERE key = ?", (key,))
        return self._parse(key, rows[0][0]) if rows else None

    def _put(self, records: list[Record]) -> None:
        statement = "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)"
        rows = [(record.key, record.at, *redacted_json(record.answer, record.about)) for record in records]
        durable = any(record.key.startswith(DURABLE) for record in records)
        if len(rows) == 1:  # each statement lets go of the GIL while other rows wait, so one answer takes just one
            self._db.change(statement, rows[0], durable=durable)
        else:
            self._db.transaction(lambda db: db.executemany(statement, rows), durable=durable)

    def records(self, prefix: str = "") -> Iterator[Record]:
        query = "SELECT key, at, answer, about FROM records WHERE key >= ? AND key < ? ORDER BY key LIMIT ?"
        start = prefix
        while True:
            rows = self._db.rows(query, (start, f"{prefix}\uffff", _PAGE))
            for key, at, answer, about in rows:
                yield self._record(key, self._parse(key, answer), self._parse(key, about), at)
            if len(rows) < _PAGE:
                return
            start = f"{rows[-1][0]}\x01"

    def delete(self, keys: Iterable[str]) -> None:
        rows = [(key,) for key in keys]
        self._prepare()
        self._db.transaction(lambda db: db.executemany("DELETE FROM records WHERE key = ?", rows), durable=True)

    def shrink(self) -> None:
        self._db.shrink()

    def flush(self) -> None:
        self._db.flush()

    def _catch_up(self) -> bool:
        return self._db.refresh()

    def _prepare(self) -> None:
        super()._prepare()
        self._db.create()

    def _parse(self, key: str, text: Any) -> dict[str, Any]:
        try:
            data = json.loads(text)
        except (ValueError, TypeError, RecursionError):
            data = None
        if not isinstance(data, dict):
            raise self.damaged(f"the record {key} is not a JSON object")
        return data

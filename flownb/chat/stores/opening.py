"""Opens the session store that a path or a URL names."""

from __future__ import annotations

import os
from pathlib import Path

from flownb.chat.stores.store import DEFAULT_PATH, IN_MEMORY, SessionStore, StoreLike
from flownb.core.errors import UsageError
from flownb.core.system.extras import require


def open_store(place: StoreLike) -> SessionStore:
    """The store at a MongoDB URL, in an SQLite file, or for ":memory:" in this process alone."""
    if place is not None and (not isinstance(place, (str, os.PathLike)) or place == ""):
        raise UsageError(f"`store` takes a path, such as 'sessions.db', or a mongodb:// URL, not {place!r:.80}.")
    if isinstance(place, str) and "://" in place:
        if (scheme := place.partition("://")[0]) not in ("mongodb", "mongodb+srv"):
            raise UsageError(f"There is no store for {scheme}://. Give a path for SQLite, or a mongodb:// URL.")
        require("A MongoDB store", "mongo", "pymongo")
        from flownb.chat.stores.mongo import MongoSessions

        return MongoSessions(place)
    from flownb.chat.stores.sqlite import SqliteSessions

    return SqliteSessions(None if place == IN_MEMORY else Path(place or DEFAULT_PATH).expanduser().resolve())

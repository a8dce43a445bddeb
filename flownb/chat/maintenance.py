"""Looking after a session store: what it holds, and forgetting sessions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from flownb.chat.limits import check_session_id
from flownb.chat.session import LOG, STATE, State, no_such_session
from flownb.chat.stores import claims
from flownb.chat.stores.opening import open_store
from flownb.chat.stores.store import SessionStore
from flownb.core.errors import UsageError


@dataclass(frozen=True)
class Outline:
    """A session as `flownb sessions` lists it."""

    id: str
    # `None` if no turn was saved, and only the effects or the keys of those that failed are held.
    state: State | None
    turns: int
    # Its latest turn, effect or key, in seconds since 1970.
    last_used: float


def open_existing(place: str) -> SessionStore:
    if "://" not in place and not Path(place).expanduser().is_file():
        raise UsageError(f"There is no session store at {place}. Give its path, or its mongodb:// URL.")
    return open_store(place)


def has_effects(path: Path, flow: str) -> bool:
    with closing(open_store(path)) as store:
        effects = (store.parse(text) for id in store.ids() for text in store.effects(id).values())
        return any(effect["about"].get("flow") == flow for effect in effects)


def outlines(store: SessionStore) -> Iterator[Outline]:
    return filter(None, (_outline(store, id) for id in store.ids()))


def delete(store: SessionStore, id: str) -> None:
    """Delete a session, after waiting for any turn that is running in it."""
    check_session_id(id)
    with claims.Claims(store).holding(id) as claim:
        held = store.read(claim, STATE) or store.effects(id) or store.keys(id)
        store.delete(claim)
    store.flush()
    if not held:
        raise no_such_session(id)


def prune(store: SessionStore, before: float) -> int:
    """Delete the sessions that were last used before this time, and give their number. A busy session stays."""

    def is_old(id: str) -> bool:
        outline = _outline(store, id)
        return outline is None or outline.last_used < before

    count = 0
    for id in filter(is_old, store.ids()):
        if (claim := store.claim(id, claims.SECONDS)) is None:
            continue
        if is_old(id):  # a turn may have come between
            store.delete(claim)
            count += 1
        else:
            store.release(claim)
    store.flush()
    return count


def _outline(store: SessionStore, id: str) -> Outline | None:
    streams = store.read_all(id, only=(STATE, LOG))
    log = streams.get(LOG, [])
    times = [store.parse(text)["at"] for text in (*log[-1:], *store.effects(id).values(), *store.keys(id))]
    if not times:
        return None
    return Outline(id, State.read(store, streams[STATE][-1]) if STATE in streams else None, len(log), max(times))

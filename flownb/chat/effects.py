"""Keeps a session's effects in the session store. Each is written at once, so it survives a turn that fails."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from threading import Lock, RLock
from typing import Any

from flownb.chat.maintenance import open_existing
from flownb.chat.stores.claims import Claims
from flownb.chat.stores.store import IN_MEMORY, Claim, SessionStore
from flownb.core.errors import UsageError
from flownb.core.scope import current_scope
from flownb.core.trail import NOTHING
from flownb.recording.effects.states import VERSION, after_settling
from flownb.recording.keys import EFFECT, SHORT_ID
from flownb.recording.maintenance import unknown_of_step
from flownb.recording.records import Record, as_json
from flownb.recording.stores.store import Store


class SessionEffects:
    """The EffectStore of one turn."""

    def __init__(self, store: SessionStore, claim: Claim) -> None:
        self._store = store
        self._claim = claim
        self.session = claim.session
        self._lock = Lock()
        self._keys: dict[str, RLock] = {}
        self.address = [] if store.name == IN_MEMORY else [store.name, f"--session={claim.session}"]
        # During a first turn: the flow, input and config. Effects store it, so that a failed first turn can be resumed.
        self.beginning: dict[str, Any] | None = None
        # The effects that this turn has started, and that have not raised.
        self.started: set[str] = set()
        # In the mode `replay`: the recording, whose effects the session may replay too.
        self.recorded: Store | None = None

    def claim(self, key: str) -> AbstractContextManager[Any]:
        with self._lock:  # the turn has the session to itself, but a step may have threads
            return self._keys.setdefault(key, RLock())

    def get(self, key: str) -> dict[str, Any] | None:
        if (text := self._store.effects(self._claim.session, key).get(key)) is not None:
            return self._store.parse(text)["answer"]  # type: ignore[no-any-return]
        return None if self.recorded is None else self.recorded.get(key)

    def records(self, prefix: str = "") -> list[Record]:
        own = _records_of(self._store, self.session, prefix)
        return own if self.recorded is None else [*self.recorded.records(prefix), *own]

    def put(self, record: Record) -> None:
        kept = {"answer": record.answer, "about": record.about, "at": record.at}
        scope = current_scope.get()
        step = scope and list(scope.outwards())[-1].step_name  # the session's own, which may be running another flow
        text = as_json(kept | {"step": step, "beginning": self.beginning})
        if record.answer["state"] == "started":
            self._store.start_effect(self._claim, record.key, text)
            self.started.add(record.key)
        else:
            self._store.end_effect(self._claim.session, record.key, text)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._store.end_effect(self._claim.session, key, None)
            self.started.discard(key)

    def trying(self) -> AbstractContextManager[None]:
        return nullcontext()

    def all(self) -> list[dict[str, Any]]:
        return [self._store.parse(text) for text in self._store.effects(self._claim.session).values()]


def _records_of(store: SessionStore, session: str, prefix: str) -> list[Record]:
    kept = {key: store.parse(text) for key, text in store.effects(session).items() if key.startswith(prefix)}
    return [Record(key, effect["answer"], effect["about"], effect["at"]) for key, effect in kept.items()]


def settle_step(
    place: str, session: str, step: str, flow: str | None, *, done: bool, result: Any = NOTHING
) -> list[Record]:
    """Settle all of a step's unknown outcomes in one session."""
    with closing(open_existing(place)) as store, Claims(store).holding(session) as claim:
        ids = unknown_of_step(_records_of(store, session, EFFECT), step, flow)
        settled = [_settle(store, session, id, done, result) for id in ids]
        store.release(claim)
    return settled


def settle(place: str, session: str, id: str, *, done: bool, result: Any = NOTHING) -> Record:
    """Count a session's effect as done, so that it is replayed, or forget it. Gives its record as it was."""
    with closing(open_existing(place)) as store, Claims(store).holding(session) as claim:
        effect = _settle(store, session, id, done, result)
        store.release(claim)
    return effect


def _settle(store: SessionStore, session: str, id: str, done: bool, result: Any) -> Record:
    effects = store.effects(session)
    keys = [key for key in effects if len(id) >= SHORT_ID and key.startswith(EFFECT + id)]
    if len(keys) != 1:
        raise UsageError(f"Session {session!r} has no effect {id!r}. Copy the command from its EffectError.")
    kept = store.parse(effects[keys[0]])
    answer = after_settling(kept["answer"], done=done, result=result)
    if answer is None and kept.get("beginning"):  # after a failed first turn, this record is all there is of a session
        answer = {"state": "cleared", "version": VERSION}
    store.end_effect(session, keys[0], as_json(kept | {"answer": answer}) if answer else None)
    return Record(keys[0], kept["answer"], kept["about"], kept["at"])

"""A session's own effects. Each is written as it happens, so it outlasts a turn that fails."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from threading import Lock, RLock
from typing import Any

from flownb.chat.store import Claim, SessionStore
from flownb.recording.store import Record, Store, as_json


class SessionEffects:
    """The EffectStore of one turn."""

    def __init__(self, store: SessionStore, claim: Claim) -> None:
        self._store = store
        self._claim = claim
        self._lock = Lock()
        self._keys: dict[str, RLock] = {}
        # The step that is running, which may be running another flow.
        self.step: str | None = None
        # During a first turn, how the session began: there is no saved state yet to say so.
        self.beginning: dict[str, Any] | None = None
        # Whether the session is known to have an effect.
        self.used = False
        # In the mode `replay`, the recording: the effects of the script that it was made from are there.
        self.recorded: Store | None = None

    def claim(self, key: str) -> AbstractContextManager[Any]:
        with self._lock:  # the turn has the session to itself, but a step may have threads
            return self._keys.setdefault(key, RLock())

    def get(self, key: str) -> dict[str, Any] | None:
        if (text := self._store.effects(self._claim.session, key).get(key)) is not None:
            return self._store.parse(text)["answer"]  # type: ignore[no-any-return]
        return None if self.recorded is None else self.recorded.get(key)

    def put(self, record: Record) -> None:
        kept = {"answer": record.answer, "about": record.about, "at": record.at}
        text = as_json(kept | {"step": self.step, "beginning": self.beginning})
        if record.answer["state"] == "started":
            self._store.start_effect(self._claim, record.key, text)
            self.used = True
        else:
            self._store.end_effect(self._claim.session, record.key, text)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._store.end_effect(self._claim.session, key, None)

    def all(self) -> list[dict[str, Any]]:
        return [self._store.parse(text) for text in self._store.effects(self._claim.session).values()]

"""A request that is sent again under the same key gets its first reply.

A key is bound to its request and its session before anything runs, so a retry after a crash finds the effects that
have happened. The reply is a stream of that session, and so is saved with the turn or not at all.
"""

from __future__ import annotations

import hashlib
import json
import secrets
from dataclasses import dataclass
from time import time
from typing import Any

from flownb.chat.errors import KeyReused
from flownb.chat.limits import check_key
from flownb.chat.stores.store import Claim, SessionStore
from flownb.recording.records import as_json


@dataclass(frozen=True)
class IdempotencyKey:
    """A key and its request. Both are kept as digests, since either may hold personal data."""

    key: str
    request: str

    @classmethod
    def of(cls, key: str, request: Any) -> IdempotencyKey:
        """`request` is JSON data. The order of its objects' keys does not count."""
        check_key(key)
        return cls(_digest(key), _digest(request))

    def bind(self, store: SessionStore, session: str | None) -> str:
        """Tie the key to a session, and return its id. Given none, that is the session which the first try started."""
        text = as_json({"request": self.request, "opens": session is None, "at": time()})
        bound, text = store.bind(self.key, session or new_session_id(), text)
        first = store.parse(text)
        is_same_session = first["opens"] if session is None else bound == session
        if first["request"] != self.request or not is_same_session:
            raise KeyReused("This idempotency key was used for a different request. Give each request its own key.")
        return bound

    def reply(self, store: SessionStore, claim: Claim) -> dict[str, Any] | None:
        return next(map(store.parse, store.read(claim, self._stream)), None)

    def parts(self, reply: dict[str, Any]) -> dict[str, str]:
        """The parts to save with the turn, so that `reply` finds this reply."""
        return {self._stream: as_json(reply)}

    @property
    def _stream(self) -> str:
        return f"reply:{self.key}"


def new_session_id() -> str:
    return secrets.token_hex(16)


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()

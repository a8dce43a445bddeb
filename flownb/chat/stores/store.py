"""The interface of a session store. A session has named streams, effects, and idempotency keys with their answers.

A stream is a list of JSON texts, called parts. The streams are `state`, `log`, one for each memory and one for each
key's reply. A turn reads only the streams that it needs, and appends a part to each that it changes. So no row or
document grows with the session.
"""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flownb.chat.errors import SessionConflict, StoreError
from flownb.core.errors import FlownbError
from flownb.core.system.faults import Faults

VERSION = 1
DEFAULT_PATH = Path(".flownb", "sessions.db")
IN_MEMORY = ":memory:"

StoreLike = str | os.PathLike[str] | None


@dataclass(frozen=True, slots=True)
class Claim:
    """An exclusive lock on a session. It ends with a save or a release, or when it has expired and is taken over."""

    session: str
    holder: str
    # For the store's own use: MongoDB keeps the session's document here.
    detail: Any = None


class SessionStore(ABC):
    """Any number of threads and processes may use one. Every method may raise StoreError."""

    def __init__(self, name: str) -> None:
        self.name = name  # as errors give it, with no password
        self._faults = Faults(name, "session store", "sessions", StoreError, VERSION)

    @abstractmethod
    def claim(self, session: str, seconds: float) -> Claim | None:
        """Take a session, which need not exist yet. `None` while another's claim lasts."""

    @abstractmethod
    def renew(self, claim: Claim, seconds: float) -> bool:
        """Extend a claim. False if it has been lost."""

    @abstractmethod
    def release(self, claim: Claim) -> None:
        """End a claim and save nothing. A session that was never saved leaves only its effects."""

    @abstractmethod
    def read(self, claim: Claim, stream: str) -> list[str]:
        """A stream's parts, in order."""

    @abstractmethod
    def read_all(self, session: str, only: Collection[str] | None = None) -> dict[str, list[str]]:
        """Every stream, or `only` those, as one save left it, without a claim."""

    @abstractmethod
    def save(self, claim: Claim, parts: Mapping[str, str], afresh: Collection[str] = ()) -> None:
        """Add a part to each stream, all or none, and end the claim. Those in `afresh` lose their earlier parts.

        Raises SessionConflict if the claim has been lost.
        """

    @abstractmethod
    def effects(self, session: str, key: str | None = None) -> dict[str, str]:
        """A session's effects by key, or only the one."""

    @abstractmethod
    def start_effect(self, claim: Claim, key: str, text: str) -> None:
        """Write an intent. Raises SessionConflict if the claim has been lost or the key is taken."""

    @abstractmethod
    def end_effect(self, session: str, key: str, text: str | None) -> None:
        """Replace an intent, or remove it. It needs no claim: an effect that has happened must always be recorded."""

    @abstractmethod
    def bind(self, key: str, session: str, text: str) -> tuple[str, str]:
        """Give an idempotency key to a session, unless it is taken. Gives the session and the text that it has now."""

    @abstractmethod
    def keys(self, session: str) -> list[str]:
        """The texts of the idempotency keys that a session has."""

    @abstractmethod
    def answers(self, session: str, request: str) -> dict[str, str]:
        """What is kept for the retries of one request, by key. `request` is the digest of its idempotency key."""

    @abstractmethod
    def keep_answer(self, claim: Claim, request: str, key: str, text: str) -> None:
        """Add or replace one. Raises SessionConflict if the claim has been lost."""

    @abstractmethod
    def forget_answers(self, session: str, request: str, keys: Collection[str] | None = None) -> None:
        """Remove these, or all of the request's."""

    @abstractmethod
    def ids(self) -> list[str]:
        """Every session of which anything is held: a saved turn, an effect, a key, an answer or a claim."""

    @abstractmethod
    def delete(self, claim: Claim) -> None:
        """Remove all that is held of a session, and end the claim. Raises SessionConflict if that has been lost."""

    def flush(self) -> None:  # noqa: B027
        """After deleting: empty any log that still holds what was deleted."""

    @abstractmethod
    def close(self) -> None: ...

    def parse(self, text: Any) -> Any:
        try:
            return json.loads(text)
        except (ValueError, TypeError, RecursionError):
            raise self.damaged("a session holds something that is not JSON") from None

    def damaged(self, reason: object) -> FlownbError:
        return self._faults.damaged(reason)


def claim_lost() -> SessionConflict:
    return SessionConflict("Another turn took the session over, so this one was not saved. Send the message again.")

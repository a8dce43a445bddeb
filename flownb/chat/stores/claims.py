"""Locks a session for one turn at a time, among processes and machines.

A claim is a lease: it expires after SECONDS, so that a dead process frees its sessions. A background thread renews the
claims of the turns that are still running.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock, Thread

from flownb.chat.errors import SessionConflict, StoreError
from flownb.chat.stores.store import Claim, SessionStore

# How long a claim outlives its process.
SECONDS = 10.0


class Claims:
    def __init__(self, store: SessionStore) -> None:
        self._store = store
        self._lock = Lock()
        self._held: dict[str, Claim] = {}
        self._renewer: Thread | None = None

    @contextmanager
    def holding(self, session: str) -> Iterator[Claim]:
        """Claim a session. The block must save or release the claim. If the block raises, it is released here."""
        claim = self._take(session)
        try:
            with self._lock:
                self._held[claim.holder] = claim
                if self._renewer is None or not self._renewer.is_alive():
                    self._renewer = Thread(target=self._renew, name="flownb-claims", daemon=True)
                    self._renewer.start()
            yield claim
        except BaseException as error:
            locked = isinstance(error, StoreError) and isinstance(error.__cause__, TimeoutError)
            if not locked:  # releasing would wait for the locked store all over again
                with suppress(StoreError):  # the claim then expires by itself
                    self._store.release(claim)
            raise
        finally:
            with self._lock:
                self._held.pop(claim.holder, None)

    def _take(self, session: str) -> Claim:
        """Waits long enough for a dead process's claim to expire, so a conflict is always with a live turn."""
        deadline, pause = time.monotonic() + SECONDS * 1.1, 0.005
        while True:
            late = time.monotonic() > deadline
            if (claim := self._store.claim(session, SECONDS)) is not None:
                return claim
            if late:
                raise SessionConflict("The session is busy with another message. Send this one again after its reply.")
            time.sleep(pause)
            pause = min(pause * 2, 0.1)

    def _renew(self) -> None:
        while True:
            time.sleep(SECONDS / 4)
            with self._lock:
                if not (claims := list(self._held.values())):
                    self._renewer = None
                    return
            for claim in claims:
                with suppress(StoreError):  # a turn that has lost its claim finds out when it saves
                    self._store.renew(claim, SECONDS)

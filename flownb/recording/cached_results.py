"""Reads and writes the results of `cache=True` steps in a recording, as the recording's mode allows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from flownb.core.system.scratch import Scratch
from flownb.recording.recording import Mode
from flownb.recording.records import Record, used

if TYPE_CHECKING:
    from flownb.recording.stores.store import Store

# 2: a result also has the environment variables that it read, and its key has the versions of packages.
VERSION = 2


@dataclass
class CachedResults:
    store: Store | None = None
    mode: Mode = "auto"
    # In the mode `fresh`: the keys that have been computed again already.
    renewed: Scratch = field(default_factory=Scratch)

    @property
    def place(self) -> Any:
        return self.store and self.store.path

    def may_use(self, key: str) -> bool:
        return self.mode != "fresh" or bool(self.renewed.get(key))

    def get(self, key: str) -> dict[str, Any] | None:
        answer = self.store.get(key) if self.store is not None and self.may_use(key) else None
        return answer if answer is not None and answer.get("version") == VERSION else None

    def put(self, record: Record) -> None:
        if self.store is not None and self.mode != "replay":
            self.store.put(record)
            self.note_used([record.key])
        if self.mode == "fresh":
            self.renewed.count([record.key])

    def note_used(self, keys: Iterable[str]) -> None:
        for key in keys:
            used.note(key, self.store)

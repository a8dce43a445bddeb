"""What a recording holds: records by key, of model calls and of effects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from time import time
from typing import TYPE_CHECKING, Any, Literal, Protocol

from flownb.core.system.secrets import redacted_json

if TYPE_CHECKING:
    from flownb.core.scope import Scope
    from flownb.recording.effects.identity import EffectIdentity
    from flownb.recording.stores.store import Store

# What happens at an effect. `perform`: once. `repeat`: even if it has happened. `replay`: only its stored result may be
# used. `stop`: the run ends before it, with EffectAhead. `refuse`: it is an error, since the run may be repeated.
# `withhold`: it is an error, since the input is an example that nobody chose.
EffectPolicy = Literal["perform", "repeat", "replay", "stop", "refuse", "withhold"]


@dataclass(frozen=True, slots=True)
class Record:
    key: str
    # All that a replay needs.
    answer: dict[str, Any]
    # For people: the flow, the step, the request.
    about: dict[str, Any]
    at: float = field(default_factory=time)


class EffectStore(Protocol):
    """Where effects are kept: a recording's store, or a session."""

    # The arguments by which `flownb recording settle` finds it. Empty if another process cannot.
    address: list[str]

    def claim(self, key: str) -> Any:
        """A context manager, inside which no other thread or process is at work on this key."""

    def get(self, key: str) -> dict[str, Any] | None: ...
    def records(self, prefix: str = "") -> Iterable[Record]: ...
    def put(self, record: Record) -> None: ...
    def delete(self, keys: Iterable[str]) -> None: ...


class Origins(Protocol):
    """What a notebook knows of its effects beyond their names. Its namespace has it as NOTEBOOK_ORIGINS."""

    def origin(self, effect: EffectIdentity) -> dict[str, Any] | None: ...
    def under_another_name(self, effect: EffectIdentity, store: EffectStore) -> dict[str, Any] | None: ...
    def other_notebook(self, effect: EffectIdentity, answer: dict[str, Any]) -> str | None: ...
    def follow(self, effect: EffectIdentity, record: Record, store: EffectStore) -> None: ...
    def before_performing(self, scope: Scope) -> None: ...


NOTEBOOK_ORIGINS = "_flownb_origins"


class UsedRecords:
    """The store of each key that this process has recorded or replayed. Only a notebook keeps them."""

    stores: dict[str, Store] | None = None

    def note(self, key: str, store: Store | None) -> None:
        if self.stores is not None and store is not None:
            self.stores[key] = store


used = UsedRecords()


def as_json(data: Any) -> str:
    return next(redacted_json(data))

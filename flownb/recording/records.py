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

# What a run does when it reaches an effect:
#   perform   performs it unless it has happened
#   repeat    performs it even if it has happened
#   replay    uses its stored result, and fails if there is none
#   stop      ends before it, with EffectAhead
#   refuse    fails, because Dask may repeat the run
#   withhold  fails, because the input is an example that nobody chose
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
        """A context manager that locks the key against other threads and processes."""

    def get(self, key: str) -> dict[str, Any] | None: ...
    def records(self, prefix: str = "") -> Iterable[Record]: ...
    def put(self, record: Record) -> None: ...
    def delete(self, keys: Iterable[str]) -> None: ...


class Origins(Protocol):
    """Tells which notebook and cell an effect comes from. A notebook's namespace holds one as NOTEBOOK_ORIGINS."""

    def origin(self, effect: EffectIdentity) -> dict[str, Any] | None: ...
    def under_another_name(self, effect: EffectIdentity, store: EffectStore) -> dict[str, Any] | None: ...
    def other_notebook(self, effect: EffectIdentity, answer: dict[str, Any]) -> str | None: ...
    def follow(self, effect: EffectIdentity, record: Record, store: EffectStore) -> None: ...
    def before_performing(self, scope: Scope) -> None: ...


NOTEBOOK_ORIGINS = "_flownb_origins"


class UsedRecords:
    """The store of each key that this process has recorded or replayed. Only a notebook turns this on."""

    stores: dict[str, Store] | None = None

    def note(self, key: str, store: Store | None) -> None:
        if self.stores is not None and store is not None:
            self.stores[key] = store


used = UsedRecords()


def as_json(data: Any) -> str:
    return next(redacted_json(data))

"""FlowEngine: flows as conversations, with all their state in a store."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self, TypedDict, Unpack

from flownb.chat import maintenance
from flownb.chat.service import FlowService
from flownb.chat.session import Session
from flownb.chat.stores.store import StoreLike
from flownb.chat.turn import Turn
from flownb.core.running.watching import without_blocking
from flownb.flow import Flow
from flownb.plan import ProviderLike, RecordingLike, Settings


class TurnOptions(TypedDict, total=False):
    """What `run` takes."""

    session_id: str | None
    config: Settings
    create: bool
    key: str | None


class FlowEngine:
    """Takes the turns of any number of sessions, from any number of threads.

    `store` is an SQLite file (by default `.flownb/sessions.db`), a `mongodb://` URL or ":memory:". Engines on one
    store can take each other's turns. `provider` and `recording` are as in `Flow.run`.
    """

    def __init__(
        self,
        flows: Iterable[Flow] | Flow,
        *,
        store: StoreLike = None,
        provider: ProviderLike = None,
        recording: RecordingLike = None,
    ) -> None:
        self._service = FlowService(flows, store, provider, recording)

    def run(
        self,
        flow: str,
        message: str,
        *,
        session_id: str | None = None,
        config: Settings = None,
        create: bool = False,
        key: str | None = None,
    ) -> Turn:
        """Take one turn.

        Args:
            flow: The flow's name.
            message: What the person said. A session's first message is the flow's input.
            session_id: The session to go on with. Without one, a session starts.
            config: Its keys overlay the session's config, and are kept.
            create: Start the session if its id is unknown.
            key: An idempotency key. The same request under the same key gets the first reply, and is no new turn.
        """
        return self._service.turn(flow, message, session_id, config=config, create=create, key=key)

    async def arun(self, flow: str, message: str, **options: Unpack[TurnOptions]) -> Turn:
        """As `run`, without blocking the loop. A turn that is cancelled before its last step is not saved."""
        return await without_blocking(lambda watch: self._service.turn(flow, message, **options, watch=watch))

    def session(self, session_id: str) -> Session:
        """A session's results, memory, sequence, tokens and log."""
        return self._service.session(session_id)

    def delete(self, session_id: str) -> None:
        """Remove all that the store holds of a session: its turns, memories, results, effects and keys.

        A run log is apart from the store, and keeps its lines.
        """
        maintenance.delete(self._service.store, session_id)

    def close(self) -> None:
        """Close the store."""
        self._service.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"FlowEngine({list(self._service.flows)}, store={self._service.store.name!r})"


def service_of(engine: FlowEngine) -> FlowService:
    return engine._service  # noqa: SLF001

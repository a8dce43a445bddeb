"""The errors of sessions and their stores."""

from flownb.core.errors import FlownbError, StopSignal, UsageError


class UnknownFlow(UsageError):
    """The engine has no flow of that name."""


class UnknownSession(UsageError):
    """The store has no session with that id."""


class SessionFinished(UsageError):
    """The session's flow has ended."""


class KeyReused(UsageError):
    """The idempotency key belongs to a different request."""


class SessionConflict(StopSignal):
    """Another turn has the session. Nothing of this one was saved, so its message can be sent again."""


class StoreError(StopSignal):
    """The session store cannot be read or written."""


class FlowChanged(FlownbError):
    """The session waits at a step that its flow no longer has."""

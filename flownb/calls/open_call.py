"""A model call on its way through the stages, and the type of a stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from flownb.core.calls import Call, Reply, Request

if TYPE_CHECKING:
    from flownb.calls.budget import Budget
    from flownb.calls.replay import Answers, Replay
    from flownb.core.scope import Scope
    from flownb.providers.adapters.attempts import Attempt
    from flownb.providers.provider import Provider
    from flownb.templates import Template
    from flownb.tools.toolbox import Toolbox

Substitute = Callable[["Provider", Request], tuple["Provider", Request]]


class OpenCall(NamedTuple):
    """What was asked. It is immutable: a stage tells later stages something by passing on a changed copy."""

    scope: Scope
    provider: Provider
    request: Request
    replay: Replay
    # What came of the call. The stages fill this in, and the trail keeps a copy.
    outcome: Call
    # Receives the trail's copies. An adapter may turn one request into several calls, or none.
    listed: list[Call]

    # Optional, from the caller.
    tools: Toolbox | None = None
    template: Template | None = None
    # Receives the reply's text: in pieces if the provider streams, otherwise whole.
    on_text: Callable[[Scope, str], None] | None = None
    # Replaces the provider and the request after the adapters have seen them.
    substitute: Substitute | None = None

    # From the stage `adapters`.
    attempt: Attempt | None = None  # set if a backup provider may answer instead
    turn: int = 0  # how many requests the step has made before this one
    is_inner: bool = False  # whether its flow was started by a step of another flow

    # From `keying`.
    place: str | None = None  # its position among the run's identical requests
    key: str | None = None
    answers: Answers | None = None  # where the reply is looked up and recorded, if anywhere
    found: dict[str, Any] | None = None  # the answer under that key, if choosing the key has already read it

    # From `budget`.
    budgets: tuple[Budget, ...] = ()
    batch: object = None  # identifies its batch, since costs are learned for each batch apart
    deferred: bool = False  # whether a service's batch job answers it, so that nothing is sent now

    # From `pace`.
    on_rate_limit: Callable[[float | None], None] | None = None
    on_headers: Callable[[Mapping[str, str]], None] | None = None

    @property
    def provider_name(self) -> str:
        return self.outcome.provider


Next = Callable[[OpenCall], Reply]
Stage = Callable[[OpenCall, Next], Reply]


def passing(call: OpenCall, next: Next) -> Reply:
    """The stage that does nothing."""
    return next(call)


def both(first: Stage, second: Stage) -> Stage:
    """Two stages as one."""
    return lambda call, next: first(call, lambda passed_on: second(passed_on, next))

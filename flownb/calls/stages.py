"""The list of stages that every request passes, whether it asks for text or for vectors.

A stage is middleware: it takes a call and `next`, and returns the reply. A feature such as an estimate or a Dask worker
changes what happens to its calls by replacing stages.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, cast

from flownb.calls.adapters import stop_if_lookup_only, through_adapters
from flownb.calls.budget import kernel_budget
from flownb.calls.keying import give_key
from flownb.calls.listing import list_in_step
from flownb.calls.open_call import Next, OpenCall, Stage, passing
from flownb.calls.replay import Replay, look_up, record_reply
from flownb.calls.sending import send
from flownb.calls.vectors import replay_vectors
from flownb.core.calls import Call, Reply, Request

if TYPE_CHECKING:
    from flownb.core.run import Run
    from flownb.core.scope import Scope
    from flownb.llm.gateway import Gateway
    from flownb.providers.provider import Provider


def in_a_span(call: OpenCall, next: Next) -> Reply:
    tracer = call.scope.run.tracer
    return next(call) if tracer is None else tracer.around_call(call, next)


def within_kernel_budget(call: OpenCall, next: Next) -> Reply:
    return kernel_budget(call, next)


class Stages(NamedTuple):
    """The stages in order. The rows of a batch share one list."""

    adapters: Stage = through_adapters
    tracing: Stage = in_a_span
    listing: Stage = list_in_step
    keying: Stage = give_key
    lookup: Stage = look_up
    vectors: Stage = replay_vectors
    lookup_only: Stage = stop_if_lookup_only
    recording: Stage = record_reply
    budget: Stage = within_kernel_budget
    pace: Stage = passing  # a batch has a Pace
    send: Stage = send  # never calls `next`

    # Not a stage: the recording's settings, which each call carries.
    replay: Replay = Replay()

    def new_call(self, scope: Scope, provider: Provider, request: Request, **optional: Any) -> OpenCall:
        outcome = Call(request, Reply(), provider.trail_name)
        return OpenCall(scope, provider, request, self.replay, outcome, [], **optional)

    def answer(self, call: OpenCall, first: int = 0) -> Reply:
        """Take a call through the stages, starting with the one at index `first`."""
        stage = cast(Stage, self[first])
        return stage(call, lambda passed_on: self.answer(passed_on, first + 1))


KEYING = Stages._fields.index("keying")


def stages_of(run: Run) -> Stages:
    return cast("Gateway", run.gateway).stages

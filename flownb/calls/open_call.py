"""A call on its way through the stages."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from flownb.core.calls import Call, Reply, Request

if TYPE_CHECKING:
    from flownb.calls.budget import Budget
    from flownb.core.scope import Scope
    from flownb.providers.adapters.attempts import Attempt
    from flownb.providers.provider import Provider
    from flownb.templates import Template
    from flownb.tools.toolbox import Toolbox


@dataclass(slots=True)
class OpenCall(Call):
    """The stages fill in the fields of Call, which are what the trail keeps."""

    _: KW_ONLY
    scope: Scope
    answerer: Provider
    tools: Toolbox | None = None
    template: Template | None = None
    # Wants the reply's text: piece by piece, or whole if it does not come so.
    on_text: Callable[[Scope, str], None] | None = None
    # Given what the adapters have made of it, the provider and the request that really make the call.
    substitute: Callable[[Provider, Request], tuple[Provider, Request]] | None = None
    # What came of it on the trail. Under an adapter, that may be several calls, or none.
    listed: list[Call] = field(default_factory=list)
    # Its place among identical requests, and the key that its answer has or will have.
    place: str | None = None
    wanted_key: str | None = None
    # Set if other providers may answer in its stead.
    attempt: Attempt | None = None
    # The budgets that cap it. They are asked again last of all, since much may change while a call waits for its turn.
    budgets: tuple[Budget, ...] = ()
    # What a budget expects it to cost goes by its kind, of which its batch is a part.
    kind: Hashable = None
    batch: object = None
    # Given by a Dask worker, whose scope the driver lacks: see `turn_of` and `is_inner`.
    turn: int | None = None
    from_inner_flow: bool = False
    on_rate_limit: Callable[[float | None], None] | None = None
    on_headers: Callable[[Mapping[str, str]], None] | None = None
    # It is answered by a job, so nothing is sent or committed now.
    deferred: bool = False

    @property
    def is_inner(self) -> bool:
        """Whether it is made by a flow that a step runs."""
        return self.from_inner_flow or self.scope.run.parent is not None


Next = Callable[[OpenCall], Reply]
Stage = Callable[[OpenCall, Next], Reply]


def passing(call: OpenCall, next: Next) -> Reply:
    """The stage that does nothing."""
    return next(call)


def both(first: Stage, second: Stage) -> Stage:
    return lambda call, next: first(call, lambda same: second(same, next))

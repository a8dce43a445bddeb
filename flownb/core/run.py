"""What a run was given. What it has done is on its trail."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from threading import Event as Flag

    from flownb.core.events import Listener
    from flownb.core.protocols import Answering, Conversation, GatewayProtocol, Tracer
    from flownb.core.scope import Scope
    from flownb.core.step import Step


class Run(NamedTuple):
    """The settings of one run. It is immutable: each row of a batch makes its own copy with `_replace`."""

    gateway: GatewayProtocol
    flow: str = "flow"
    steps: Sequence[Step] = ()
    input: Any = None
    config: Mapping[str, Any] = {}
    pins: Mapping[str, Any] = {}
    # A Provider. Only a context built by hand holds a spec, which the flow that it is used with resolves.
    provider: Answering | str | None = None
    # The provider is a NoneProvider: templates accept `None`, and effects are skipped.
    dry: bool = False
    # The globals where the flow was made, in which `tools:yaml` finds its tools and stand-ins.
    namespace: Mapping[str, Any] = {}
    listeners: Sequence[Listener] = ()
    # The step that is running this flow, if another flow is.
    parent: Scope | None = None
    # How many earlier rows of the batch have an equal input.
    occurrence: int = 0
    # Sets this run's answers apart from those of runs with identical requests. Empty: they are shared.
    key_suffix: str = ""
    # How many threads an `each` step may use.
    concurrency: int = 16
    # Once set, the run raises Stopped before its next step or call.
    stop: Flag | None = None
    # Called with each piece of a model's text as it arrives, and the scope of the step that asked.
    on_text: Callable[[Scope, str], None] | None = None
    tracer: Tracer | None = None
    # Without one, chat steps are refused.
    conversation: Conversation | None = None
    # The steps that `until` left out, which a Goto may still name. `None` in a notebook, where any name is allowed.
    later_steps: Sequence[str] | None = ()
    # Each entry keeps its step's log.
    keeps_logs: bool = False
    # The earlier results were given rather than run, so the trail does not know what their steps asked.
    results_given: bool = False
    # The input came as JSON, so `input_as` makes it into the type that a step names.
    input_from_json: bool = False
    # "budget" or "defer", if the run is a row of a batch with that option. No request may then bypass the stages.
    batch_option: str | None = None
    # The id for the run log, if a server has chosen it for its reply.
    id: str | None = None
    # What the person said, if the run is a turn. The input is the session's first message.
    message: str | None = None

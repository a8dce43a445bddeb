"""A run's access to the outside world: the stages for its calls, and the stores for its effects and cached results.

`core/` may not import these layers, so it reaches them through the Gateway that each run holds.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from flownb.calls.replay import Replay
from flownb.calls.stages import Stages
from flownb.core.calls import Message, Reply
from flownb.core.protocols import LLM
from flownb.core.run import Run
from flownb.core.scope import Scope
from flownb.recording.cached_results import CachedResults
from flownb.recording.recording import Mode, Recording, checked_mode
from flownb.recording.records import EffectPolicy, EffectStore, used

if TYPE_CHECKING:
    from flownb.recording.stores.store import Store

T = TypeVar("T")


class Gateway(NamedTuple):
    stages: Stages
    effects: EffectPolicy = "perform"
    # Where effects are kept, if not in the recording.
    effect_store: EffectStore | None = None
    # The effects for which the flow has already warned that they are not recorded.
    warned: set[str] | None = None
    # Where cached results are kept, if not in the recording.
    results: CachedResults | None = None
    # On a Dask worker: calls a function on the driver, with the driver's Replay, and returns the result.
    driver: Callable[[Callable[[Replay], Any]], Any] | None = None
    # Given the flow's name, refuses an effect whose earlier records may be in another folder.
    before_effect: Callable[[str], None] | None = None
    # Called with the key of each effect that is performed or replayed.
    after_effect: Callable[[str], None] | None = None

    @classmethod
    def of(cls, recording: Recording | None = None, *, fresh: bool = False, within: Gateway | None = None) -> Gateway:
        """For one run or batch. A gateway `within` another keeps the outer one's budget and pace."""
        mode: Mode = "auto" if recording is None else recording.mode
        if forced := os.environ.get("FLOWNB_MODE"):
            mode = checked_mode(forced, "FLOWNB_MODE")
        if fresh and mode != "replay":
            mode = "fresh"
        store = None if recording is None else recording.open()
        if within is None:
            return cls(Stages(replay=Replay(store, mode)))
        outer = within.stages.replay
        return within.staged(replay=replace(outer, store=store, mode="replay" if outer.mode == "replay" else mode))

    def staged(self, **stages: Any) -> Gateway:
        """A copy with these stages replaced."""
        return self._replace(stages=self.stages._replace(**stages))

    @property
    def store(self) -> Store | None:
        return self.stages.replay.store

    def beside_recording(self, function: Callable[[Replay], T]) -> T:
        """Call a function in the process that has the recording, where all rows of a batch can share state."""
        return function(self.stages.replay) if self.driver is None else cast(T, self.driver(function))

    def llm(self, scope: Scope) -> LLM:
        from flownb.llm.client import StepLLM

        return StepLLM(scope)

    def converse(self, scope: Scope, provider: Any, messages: list[Message], tools: Any) -> Reply:
        from flownb.llm.tool_loop import ToolLoop, provider_for

        chosen = provider if provider.answers_offline else provider_for(scope, provider)
        return cast(Reply, ToolLoop(scope, chosen, messages, tools).answer())

    def effect(
        self,
        scope: Scope,
        function: Callable[..., Any],
        perform: Callable[[Scope], Any],
        tool: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Any:
        from flownb.recording.effects.effect import Effect

        def performing(own: Scope) -> Any:
            own.log.performing = True
            return perform(own)

        replays = self.stages.replay.mode == "replay" and self.effects != "stop"
        self.check_folder(scope.run)
        effect = Effect(scope, function, tool, arguments, self.warned)
        value = effect.once(performing, self.effect_store or self.store, "replay" if replays else self.effects)
        if self.after_effect is not None:
            self.after_effect(effect.key)
        for outer in scope.outwards():
            outer.trail.acted.add(str(outer.step_name))
        if self.store is not None and self.effect_store is None:
            used.note(effect.key, self.store)
        return value

    def check_folder(self, run: Run) -> None:
        performs = self.effects == "perform" and self.stages.replay.mode != "replay" and not run.dry
        if performs and self.before_effect is not None:
            self.before_effect(run.flow)

    def declare(self, scope: Scope) -> None:
        from flownb.dependencies.declared import declare

        declare(scope)

    def cached(self, scope: Scope, compute: Callable[[Scope], Any]) -> Any:
        from flownb.dependencies.cache import cached

        return cached(scope, compute, self.cached_results())

    def cached_results(self) -> CachedResults:
        replay = self.stages.replay
        return self.results or CachedResults(replay.store, replay.mode, replay.renewed)

    def close(self) -> None:
        if self.store is not None:
            self.store.flush()


def gateway_of(run: Run) -> Gateway:
    return cast(Gateway, run.gateway)

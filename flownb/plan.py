"""Plan: a flow's steps and settings, and how a run starts from them.

Flow is the public wrapper around a Plan. flownb's other packages use the Plan, and the notebook subclasses it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from flownb.core.context import FlowContext, use_gateways
from flownb.core.errors import UsageError, check_options, suggest
from flownb.core.events import Listener
from flownb.core.protocols import Tracer
from flownb.core.run import Run
from flownb.core.running.watching import Watch
from flownb.core.scope import Scope, current_scope
from flownb.core.step import Action, Kind, Step
from flownb.core.stored import input_from
from flownb.core.system.hooks import before_first_step
from flownb.core.trail import Entry, Trail
from flownb.providers.choice import check, is_dry, is_offline, resolve
from flownb.providers.provider import Provider
from flownb.recording.recording import NOTEBOOK_RECORDING, Recording, as_recording, folder_check
from flownb.values.copies import own_copy

if TYPE_CHECKING:
    from pathlib import Path

    from flownb.llm.gateway import Gateway

T = TypeVar("T")
ProviderLike = Provider | str | None
RecordingLike = Recording | str | os.PathLike[str] | Literal[False] | None
Settings = Mapping[str, Any] | None

# The fields that an inner flow's run takes from the run of the step that started it.
_INHERITED = ("stop", "on_text", "tracer", "key_suffix", "occurrence")


class StepOptions(TypedDict, total=False):
    """What every step takes."""

    when: Action | None
    each: Callable[[FlowContext], Iterable[Any]] | None
    fallback: Action | Sequence[Action] | None
    provider: ProviderLike
    effect: bool
    key: Action | None
    volatile: bool
    cache: bool
    depends: Sequence[Any] | Action | None
    parallel: bool


class RunOptions(TypedDict, total=False):
    """What `run` takes."""

    provider: ProviderLike
    config: Settings
    recording: RecordingLike
    pins: Settings
    until: str | None


@dataclass(frozen=True)
class Scoring:
    """How a step, or a field of its result, is scored."""

    # A function or a Judge. With `None`, a result must match its expected value.
    scorer: Any = None
    # "none" if an empty expected cell means that the right answer is nothing.
    blank: Literal["none"] | None = None
    # The expression given to `%flow score`. The notebook evaluates it again, to follow a redefined function.
    source: str | None = field(default=None, compare=False)


@dataclass(eq=False)
class Plan:
    """Some methods import what they need, so that `import flownb` does not load the code that calls models."""

    name: str
    provider: ProviderLike = None
    config: dict[str, Any] = field(default_factory=dict)
    recording: RecordingLike = None
    listeners: Sequence[Listener] = ()
    steps: dict[str, Step] = field(default_factory=dict)
    # The spec `tools:yaml` means the tools and stand-ins beside the flow, in its module as in its notebook.
    namespace: Mapping[str, Any] = field(default_factory=dict, repr=False)
    input_type: Any = None
    # The effects that have been warned of, for running with no recording.
    warned: set[str] = field(default_factory=set, repr=False)
    # The file that a command loaded it from.
    loaded_from: Path | None = None
    # By the name of a step, or of a field such as "label.team".
    scorers: dict[str, Scoring] = field(default_factory=dict)

    def add(self, step: Step) -> None:
        if step.name in self.steps:
            raise UsageError(f"Flow {self.name!r} already has a step {step.name!r}. Give this one another name.")
        check_parallel_neighbour(next(reversed(self.steps.values()), None), step)
        self.steps[step.name] = step

    def steps_to_run(self, named: Iterable[str] = (), until: str | None = None) -> list[Step]:
        """All steps, or those up to `until`. Raises if `until` or any of the `named` steps does not exist."""
        if not self.steps:
            raise UsageError(f"Flow {self.name!r} has no steps. Add one with `step`, `prompt` or %%flowstep.")
        for name in named if until is None else (*named, until):
            if name not in self.steps:
                raise UsageError(
                    f"Flow {self.name!r} has no step {name!r}.{suggest(str(name), self.steps, 'Its steps')}"
                )
        steps = list(self.steps.values())
        return steps if until is None else steps[: list(self.steps).index(until) + 1]

    def start(
        self,
        steps: Sequence[Step],
        input: Any = None,
        *,
        provider: Any = None,
        config: Settings = None,
        recording: RecordingLike = None,
        pins: Settings = None,
        fresh: bool = False,
    ) -> Run:
        """A new run. Inside another flow's step, it keeps that run's recording, limits and offline provider."""
        parent = current_scope.get()
        provider = resolve(self.provider if provider is None else provider, self.namespace)
        if parent is not None:
            inherited = resolve(parent.run.provider, parent.run.namespace)
            provider = inherited if provider is None or is_offline(inherited) else provider
        run = Run(
            self._gateway(recording, parent, fresh),
            flow=self.name,
            steps=steps,
            input=own_copy(input),
            config=own_copy(self.config) | as_config(config),
            pins=pins or {},
            provider=provider,
            dry=is_dry(provider),
            namespace=self.namespace,
            listeners=self.listeners,
            parent=parent,
            later_steps=tuple(self.steps)[len(steps) :],
        )
        if parent is not None:
            run = run._replace(**{name: getattr(parent.run, name) for name in _INHERITED})
        for listener in self.listeners:
            if isinstance(listener, Tracer):
                return run._replace(tracer=listener)
        return run

    def _gateway(self, recording: RecordingLike, parent: Scope | None, fresh: bool) -> Gateway:
        """The outer run's gateway, if this run shares its recording, and otherwise a new one."""
        from flownb.llm.gateway import Gateway, gateway_of

        outer = None if parent is None else gateway_of(parent.run)
        # A flow run on a thread that a step started keeps its own recording, which has its earlier effects.
        keeps_own = recording is not None or (current_scope.is_inherited() and self.recording_for(None) is not None)
        if outer is not None and outer.store is not None and not keeps_own:
            return outer
        chosen = as_recording(self.recording_for(recording))
        gateway = Gateway.of(chosen, fresh=fresh, within=outer)
        if chosen is None:
            return gateway._replace(warned=self.warned)
        if gateway.effect_store is None:
            return gateway._replace(before_effect=folder_check(chosen, self.module()))
        return gateway

    def start_from_json(self, data: Any, until: str | None = None, **options: Any) -> Run:
        """A run on an input from the command line or over HTTP."""
        input = data if self.input_type is None else input_from(data, self.input_type)
        run = self.start(self.steps_to_run(until=until), input, **options)
        return run._replace(input_from_json=self.input_type is None)

    def run(self, input: Any, watch: Watch | None = None, *, until: str | None = None, **options: Any) -> FlowContext:
        from flownb.core.running.runner import run_steps

        check_options(options, RunOptions, "A run")
        with self.running():
            run = self.start(self.steps_to_run(options.get("pins") or (), until), input, **options)
            with closing(run.gateway):
                return run_steps(run if watch is None else watch(run), Trail())

    def run_alone(self, name: str, scope: Scope, recording: RecordingLike) -> Entry:
        """One step, on the input, the settings and the earlier results of a context."""
        from flownb.core.running.runner import advance

        with self.running():
            steps, given = self.steps_to_run([name]), scope.run
            position = list(self.steps).index(name)
            run = self.start(steps, given.input, provider=given.provider, config=given.config, recording=recording)
            with closing(run.gateway):
                return advance(steps[position], run._replace(results_given=True), _trail_before(position, steps, scope))

    def recording_for(self, given: RecordingLike) -> RecordingLike:
        """The call's recording, else the flow's, else that of the notebook in which the flow was made."""
        choices = (given, self.recording, self.namespace.get(NOTEBOOK_RECORDING))
        return next((choice for choice in choices if choice is not None), None)

    def module(self) -> Path | None:
        """The file that defines the flow, if a flownb command or a script is running it."""
        from flownb.recording.effects.folders import script_module

        return self.loaded_from or script_module(self.namespace)

    def running(self, *, turn: bool = False) -> AbstractContextManager[None]:
        """A context manager around every run. The notebook's subclass overrides this and the next four methods."""
        return nullcontext()

    def running_on(self, data: Any, options: Mapping[str, Any]) -> AbstractContextManager[None]:
        """As `running`, for a table. The notebook uses it to check the column that the flow was built on."""
        return self.running()

    def make_batch(self, make: Callable[[], T], options: Mapping[str, Any]) -> T:
        """Wraps `map`. The notebook uses it to let the batch tell when it is out of date."""
        return make()

    def held_out_share(self) -> float | None:
        """The share of rows that a notebook's examples hold out."""
        return None

    def variables(self) -> set[str]:
        """The notebook's variables that its steps' flags name, for the staleness of a step that runs this flow."""
        return set()

    def fingerprint_parts(self, namespace: Mapping[str, Any]) -> tuple[Any, set[str]]:
        """What decides the results of a step that runs this flow."""
        provider = resolve(self.provider, self.namespace)
        return (self.name, provider, is_offline(provider), self.config, list(self.steps.values())), self.variables()

    def copy(self) -> Plan:
        """A plain Plan with the present steps, which later additions and edits do not affect."""
        given: dict[str, Any] = {part.name: getattr(self, part.name) for part in fields(Plan)}
        given["steps"], given["scorers"] = {**self.steps}, {**self.scorers}
        return Plan(**given)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.name,), vars(self.copy()) | {"namespace": {}}


def _trail_before(position: int, steps: Sequence[Step], scope: Scope) -> Trail:
    """A context's results, as a whole run would have them for the step at this position."""
    # An earlier step without a result still hides a template variable of its name.
    trail = Trail(Entry(step.name, "skipped") for step in steps[:position])
    # An effect's result is stored as JSON, so the type passed to `get` revives it.
    stored = {step.name for step in steps if step.effect or step.kind == "chat"}
    for entry in scope.entries:
        trail.add(replace(entry, from_json=True) if entry.step in stored else entry)
    trail.drop([step.name for step in steps[position:]])
    return trail


def step_of(name: str, kind: Kind, action: Action, output: Any, options: Mapping[str, Any]) -> Step:
    options = dict(options)
    check_options(options, StepOptions, "A step")
    fallback = options.pop("fallback", None)
    if fallback is None:
        fallback = ()
    fallbacks = tuple(fallback) if isinstance(fallback, (list, tuple)) else (fallback,)
    check(options.get("provider"))
    depends = options.get("depends")
    if not (isinstance(depends, list | tuple | None) or callable(depends)):
        raise UsageError(f"Step {name!r}: `depends` takes a list. Write depends=[{depends!r:.80}].")
    return Step(name, action, kind, output, fallbacks=fallbacks, **options)


def check_parallel_neighbour(before: Step | None, step: Step) -> None:
    if step.parallel and before is not None and before.kind == "chat":
        raise UsageError(f"Step {step.name!r} cannot start together with {before.name!r}, which waits for a person.")


def as_config(config: Settings) -> dict[str, Any]:
    if config is not None and not isinstance(config, Mapping):
        raise UsageError(f"A config must be a dict, such as {{'vip': True}}, not a {type(config).__name__}.")
    return own_copy(dict(config)) if config else {}


@use_gateways
def _bare_gateway() -> Any:
    from flownb.llm.gateway import Gateway

    return Gateway.of()


@before_first_step
def _follow_clients() -> None:
    from flownb.clients.hooks import follow_clients

    follow_clients()

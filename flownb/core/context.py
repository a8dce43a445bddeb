"""FlowContext: what a step sees, and what a run gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

from flownb.core.errors import UnknownName, UsageError, WrongType, suggest
from flownb.core.run import Run
from flownb.core.scope import Scope
from flownb.core.stored import input_from, revive
from flownb.core.trail import CALLS_OF, NOTHING, ROUND, Entry, Trail, frame_of, shared_steps
from flownb.values.copies import own_copy
from flownb.values.stored import as_returned
from flownb.values.text import as_data, as_text, finite, text_or_type
from flownb.values.types import is_type, matches, name_of

if TYPE_CHECKING:
    import pandas as pd

    from flownb.core.calls import Call
    from flownb.core.protocols import LLM, Answering, GatewayProtocol

T = TypeVar("T")
D = TypeVar("D")
# Set by `use_gateways`, since core may not import the package that makes gateways.
_new_gateway: Callable[[], GatewayProtocol]


class FlowContext:
    """An immutable snapshot of a run: its input, its config and the results so far. A test can build one by hand."""

    __slots__ = ("_scope",)

    def __init__(
        self,
        input: Any = None,
        results: Mapping[str, Any] | None = None,
        *,
        provider: Answering | str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        input, config = own_copy(input), own_copy(dict(config or {}))
        run = Run(_new_gateway(), input=input, config=config, provider=provider, results_given=True)
        self._scope = Scope(run, Trail(Entry(name, "ok", own_copy(value)) for name, value in (results or {}).items()))

    @property
    def input(self) -> Any:
        return self._scope.read("input", self._scope.run.input)

    @overload
    def input_as(self, type: type[T]) -> T: ...
    @overload
    def input_as(self, type: Any) -> Any: ...
    def input_as(self, type: Any) -> Any:
        """The input, checked to be of this type. An input that came as JSON is converted to it."""
        _check_is_type(type)
        if self._scope.run.input_from_json and not matches(self.input, type):
            return input_from(self.input, type)
        return _checked("The input", self.input, type)

    @property
    def input_text(self) -> Any:
        """The input as a template would insert it, or `None`."""
        self._scope.log.reads.add("input")
        return None if self._scope.run.input is None else as_text(self._scope.run.input, text_or_type)

    @property
    def item(self) -> Any:
        """The item that an `each` step is working on."""
        if self._scope.item is None:
            raise UsageError(f"{self._scope.subject} reads the item, but only a step with `each` has one.")
        return self._scope.read("item", self._scope.item.value)

    @property
    def round(self) -> int:
        """How often the present step has been entered, from 1. It grows when a Goto goes back."""
        self._scope.log.reads.add(ROUND)
        return self._scope.trail.rounds.get(self._scope.step_name or "", 0) + 1

    @property
    def effect_id(self) -> str:
        """Inside an effect: a text that is the same on every try, to hand to a service as its idempotency key."""
        if self._scope.effect_id is None:
            raise UsageError(
                f"{self._scope.subject} reads `effect_id` outside an effect. Give the step `effect=True`, or read it "
                "from the `ctx` parameter of an effect tool."
            )
        return self._scope.effect_id()

    @property
    def config(self) -> Mapping[str, Any]:
        return Config(self._scope.read("config", self._scope.run.config))

    @overload
    def get(self, name: str, type: type[T]) -> T: ...
    @overload
    def get(self, name: str, type: type[T], *, default: D) -> T | D: ...
    @overload
    def get(self, name: str, type: Any = None, *, default: Any = ...) -> Any: ...
    def get(self, name: str, type: Any = None, *, default: Any = NOTHING) -> Any:
        """An earlier step's result, checked to be of `type` if one is given.

        `default` is for a step that has no result, as when it was skipped. A name that no step has is still an error.
        """
        if default is not NOTHING and name not in self and self._may_be_a_step(name):
            return default
        if type is None:
            return self[name]
        _check_is_type(type)
        value, entry = self[name], self._scope.entry(name)
        if entry is not None and entry.from_json and not matches(value, type):
            return as_returned(entry.stored or {}, type, lambda: revive(value, type, strict=True))
        return _checked(f"The result of {name!r}", value, type)

    def __getitem__(self, name: str) -> Any:
        entry = self._scope.entry(name)
        if entry is None or entry.value is NOTHING:
            raise self._unknown(name, entry)
        return self._scope.read(name, entry.value)

    def has(self, name: str) -> bool:
        """Whether that step stored a result."""
        entry = self._scope.entry(name)
        return entry is not None and entry.value is not NOTHING

    __contains__ = has
    __iter__ = None  # Python would otherwise try ctx[0], ctx[1], ...

    @property
    def result(self) -> Any:
        """The latest result, or `None`."""
        self._scope.log.reads.add("result")
        for entry in self._scope.latest_first():
            if entry.value is not NOTHING:
                return self[entry.step]
        return None

    @property
    def results(self) -> Mapping[str, Any]:
        return ResultsView(self)

    @property
    def error(self) -> str | None:
        """What the run failed with, as a batch's `flow_error` has it, or `None`."""
        return next((entry.note for entry in self._scope.entries if entry.status == "failed"), None)

    def trail(self) -> str:
        """The results so far, a line for each step."""
        return "\n".join(f"{name} → {as_text(value, text_or_type)}" for name, value in self.results.items())

    def to_dict(self) -> dict[str, Any]:
        """The results so far as JSON data. A part that is not data is given as its text."""
        shared = shared_steps(self._scope.entries)
        if self._scope.step is None:  # `as_data` builds new containers, so the results need no copy first
            entries = (entry for entry in self._scope.entries if entry.value is not NOTHING)
            results = {entry.step: entry.value for entry in entries if entry.step not in shared}
        else:
            results = {name: self[name] for name in self.results if name not in shared}
        return finite(as_data(results, text_or_type))  # type: ignore[no-any-return]

    def to_frame(self) -> pd.DataFrame:
        """The trail as a table, a row for each step."""
        self._scope.log.reads.update(self.results)
        return frame_of(self._scope.entries)

    def calls(self, step: str | None = None) -> list[Call]:
        """The model calls so far, or those of one step."""
        calls = {entry.step: entry.calls for entry in self._scope.entries}
        own = self._scope.step
        if step is None:
            self._scope.log.reads.update(self.results, (CALLS_OF + name for name in calls))
            return [call for made in (*calls.values(), self._scope.log.calls) for call in made]
        if own is not None and step == own.name:
            return [*calls.get(step, ()), *self._scope.log.calls]
        if self._scope.entry(step) is None:
            raise self._unknown(step, None)
        if own is not None and any(other.cache for other in self._scope.run.steps if other.name == step):
            raise UsageError(
                f"{self._scope.subject} reads the calls of {step!r}, which is cached and makes none when it is "
                f"skipped. Let {step!r} return what is needed from its calls, or do not cache it."
            )
        self._scope.log.reads.add(CALLS_OF + step)
        return list(calls[step])

    @property
    def llm(self) -> LLM:
        """Model calls: `ask`, `extract` and `embed`."""
        return self._scope.run.gateway.llm(self._scope)

    def __repr__(self) -> str:
        flow, entries = self._scope.run.flow, self._scope.entries
        steps = ", ".join(f"{entry.step}: {entry.status}" for entry in entries[-20:])
        if len(entries) > 20:
            steps = f"..., {steps}"
        return f"<FlowContext of {flow!r}: {steps or 'no steps yet'}>"

    def _may_be_a_step(self, name: str) -> bool:
        run = self._scope.run  # a context that was built by hand has no steps, and simply lacks a skipped one
        if not run.steps or run.later_steps is None or self._scope.entry(name) is not None:
            return True
        return name in run.later_steps or any(step.name == name for step in run.steps)

    def _unknown(self, name: str, entry: Entry | None) -> UnknownName:
        names = [entry.step for entry in self._scope.entries if entry.value is not NOTHING]
        if entry is None:
            cause = f"no earlier step has that name.{suggest(str(name), names, 'Results so far')}"
        else:
            cause = (
                f"that step stored no result: its status is {entry.status}. Check `{name!r} in ctx` first."
                f"{suggest('', names, 'Results so far')}"
            )
        return UnknownName(f"{self._scope.subject} reads {name!r}, but {cause}")


def context_of(scope: Scope) -> FlowContext:
    """Wrap a scope in the FlowContext that the user's code is given."""
    ctx = object.__new__(FlowContext)
    ctx._scope = scope
    return ctx


def scope_of(ctx: FlowContext) -> Scope:
    return ctx._scope  # noqa: SLF001


def snapshot(run: Run, trail: Trail) -> FlowContext:
    """The context at the present end of a trail."""
    return context_of(Scope(run, trail))


def use_gateways(make: Callable[[], GatewayProtocol]) -> None:
    """Register the function that makes a gateway for a context built by hand, so that its `ctx.llm` works."""
    global _new_gateway
    _new_gateway = make


def _check_is_type(expected: Any) -> None:
    if not is_type(expected):
        raise WrongType(
            f"Expected a type to check against, such as str, but got {expected!r}. "
            "For a default value, write `ctx.get(name, default=...)`."
        )


def _checked(subject: str, value: Any, expected: Any) -> Any:
    if value is None or matches(value, expected):
        return value
    found, wanted = type(value).__name__, name_of(expected)
    again = " The class has been defined again since; run the cell that made the value." if found == wanted else ""
    raise WrongType(f"{subject} is a {found}, not a {wanted}.{again}")


class ReadOnly(Mapping[str, Any]):
    def __repr__(self) -> str:
        return repr(dict(self))


class ResultsView(ReadOnly):
    """A context's results, in order. Only those that are looked up are copied, and count as read."""

    def __init__(self, ctx: FlowContext) -> None:
        self._ctx = ctx

    def __getitem__(self, name: str) -> Any:
        return self._ctx[name]

    def __iter__(self) -> Iterator[str]:
        scope = scope_of(self._ctx)
        scope.log.reads.add("trail")
        return (entry.step for entry in scope.entries if entry.value is not NOTHING)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Config(ReadOnly):
    """`ctx.config`. An unknown key gets an error that suggests the nearest one."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    def __getitem__(self, name: str) -> Any:
        if name not in self._settings:
            raise UnknownName(f"The config has no {name!r}.{suggest(str(name), map(str, self), 'It has')}")
        return self._settings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def __len__(self) -> int:
        return len(self._settings)

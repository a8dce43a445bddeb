"""A step: a named function of a context, with the options that say when and how it runs."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from flownb.core.errors import UsageError

if TYPE_CHECKING:
    from flownb.core.context import FlowContext

Action: TypeAlias = "Callable[[FlowContext], Any]"
Kind = Literal["python", "prompt", "yaml", "chat"]

RESERVED = ("input", "item", "result", "trail", "config", "ctx")


@dataclass(frozen=True, slots=True)
class Done:
    """Returned by a tool to end the chat step, with `value` as its result."""

    value: Any = None


@dataclass(frozen=True, slots=True)
class Goto:
    """Returned by a step, or a chat step's tool, to move the run to another step. `value` is its result."""

    step: str
    value: Any = None


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    action: Action
    kind: Kind = "python"
    output: Any = None
    when: Action | None = None
    each: Callable[[FlowContext], Iterable[Any]] | None = None
    fallbacks: tuple[Action, ...] = ()
    provider: Any = None
    effect: bool = False
    volatile: bool = False
    parallel: bool = False
    cache: bool = False
    key: Action | None = None
    # Paths, globs and values, or functions of the context that give them. `None` if the user has not said.
    depends: Any = None

    def __post_init__(self) -> None:
        check_name(self.name)
        fallbacks = [("fallback", fallback) for fallback in self.fallbacks]
        for option, function in [("when", self.when), ("each", self.each), *fallbacks, ("key", self.key)]:
            check_is_function(self.name, option, function)
        if self.kind != "python" and isinstance(self.output, (list, tuple, set)):
            raise UsageError(
                f"Step {self.name!r}: output must be a type, not a {type(self.output).__name__}. "
                "For one of several values, write Literal['a', 'b'], or Literal[*names]. For a list, write list[str]."
            )
        if self.parallel and self.kind == "chat":
            raise UsageError(f"Step {self.name!r} waits for a person, so it cannot be parallel. Take that off.")
        if self.effect and self.kind == "chat":
            raise UsageError(f"Step {self.name!r} takes many turns, so it cannot be an effect. Give it an effect tool.")
        if self.cache and self.kind != "python":
            raise UsageError(f"Step {self.name!r} is no Python step, so it takes no `cache`. Its calls are recorded.")
        if self.cache and self.effect:
            raise UsageError(
                f"Step {self.name!r} is an effect, so it cannot be cached: a cached step runs again after any change. "
                "An effect's result is recorded already, so take `cache` off."
            )
        if self.effect and self.fallbacks:
            raise UsageError(
                f"Step {self.name!r} is an effect, so it takes no fallback: after an error it may be half done. "
                "Handle the error inside the step."
            )


def check_is_function(step: str, option: str, function: object) -> None:
    if function is not None and not callable(function):
        raise UsageError(
            f"Step {step!r}: {option} must be a function of the context, not a {type(function).__name__}. "
            "Write it as `lambda ctx: ...`."
        )


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{name!r} cannot name a step. Give it a name that is a Python identifier, such as 'reply'.")
    if name in RESERVED:
        raise UsageError(f"{name!r} cannot name a step: templates use {', '.join(RESERVED)}. Choose another name.")

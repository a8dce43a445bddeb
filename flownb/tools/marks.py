"""`@tool`, `@prompt` and `@resource`, and how marked functions are found."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, wraps
from types import FunctionType
from typing import Any, Literal, TypeVar, overload

from flownb.core.context import FlowContext, context_of
from flownb.core.errors import UsageError
from flownb.core.running.outcome import outcome_of
from flownb.core.scope import Scope, current_scope

F = TypeVar("F", bound=Callable[..., Any])
MarkKind = Literal["tool", "prompt", "resource"]

# Parameters that flownb fills in, and that a model never sees.
SUPPLIED = ("ctx", "project_dir")


@dataclass(frozen=True)
class Mark:
    kind: MarkKind
    name: str
    description: str | None = None
    effect: bool = False


@overload
def tool(function: F, /, *, name: str | None = ..., description: str | None = ..., effect: bool = ...) -> F: ...
@overload
def tool(*, name: str | None = ..., description: str | None = ..., effect: bool = ...) -> Callable[[F], F]: ...
def tool(
    function: Any = None, /, *, name: str | None = None, description: str | None = None, effect: bool = False
) -> Any:
    """Mark a function or method as a tool. With `effect=True`, a recorded flow performs it at most once."""
    return _marker("tool", function, name, description, effect)


@overload
def prompt(function: F, /, *, name: str | None = ..., description: str | None = ...) -> F: ...
@overload
def prompt(*, name: str | None = ..., description: str | None = ...) -> Callable[[F], F]: ...
def prompt(function: Any = None, /, *, name: str | None = None, description: str | None = None) -> Any:
    """Mark a function that gives a prompt's text, for a user to pick by name."""
    return _marker("prompt", function, name, description)


@overload
def resource(function: F, /, *, name: str | None = ..., description: str | None = ...) -> F: ...
@overload
def resource(*, name: str | None = ..., description: str | None = ...) -> Callable[[F], F]: ...
def resource(function: Any = None, /, *, name: str | None = None, description: str | None = None) -> Any:
    """Mark a function that gives something for a model to read."""
    return _marker("resource", function, name, description)


def _marker(kind: MarkKind, function: Any, name: str | None, description: str | None, effect: bool = False) -> Any:
    def apply(target: Any) -> Any:
        if isinstance(target, (staticmethod, classmethod)):
            return type(target)(apply(target.__func__))
        if not callable(target):
            raise UsageError(f"@{kind} marks a function, not {target!r}. To name one, write @{kind}(name=...).")
        mark = Mark(kind, name or _name_of(target), description, effect)
        if effect:
            target = _performed_once(target, mark.name)
        elif not isinstance(target, FunctionType) or mark_of(target):
            target = _forwarding(target)  # a bound method takes no attribute, and a marked function keeps its mark
        vars(target)["_flownb_mark"] = mark
        return target

    return apply if function is None else apply(function)


def _forwarding(function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def _performed_once(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Inside a step, a call goes through the run's gateway, whether a model or the step's own code makes it."""

    def in_step(scope: Scope, args: Any, kwargs: Any) -> Any:
        bound = inspect.signature(plain_partial(function)).bind(*args, **kwargs)
        bound.apply_defaults()

        def perform(own: Scope) -> Any:
            if isinstance(bound.arguments.get("ctx"), FlowContext):
                bound.arguments["ctx"] = context_of(own)
            return outcome_of(function(*bound.args, **bound.kwargs))

        arguments = {key: value for key, value in bound.arguments.items() if key not in (*SUPPLIED, "self", "cls")}
        return scope.run.gateway.effect(scope, function, perform, name, arguments)

    def call(*args: Any, **kwargs: Any) -> Any:
        scope = current_scope.get()
        return function(*args, **kwargs) if scope is None else in_step(scope, args, kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        scope = current_scope.get()
        return await function(*args, **kwargs) if scope is None else in_step(scope, args, kwargs)

    return wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)


def plain_partial(function: Callable[..., Any]) -> Callable[..., Any]:
    """A partial without the wrappers around it, and any other function as it is.

    After `update_wrapper(partial(find, "east"), find)`, `inspect` sees only `find`, with the bound argument.
    """

    def wraps_its_function(wrapper: Any) -> bool:
        return isinstance(wrapper, partial) and inspect.unwrap(wrapper) == inspect.unwrap(wrapper.func)

    bare = inspect.unwrap(function, stop=wraps_its_function)
    return partial(plain_partial(bare.func), *bare.args, **bare.keywords) if isinstance(bare, partial) else function


def mark_of(value: object) -> Mark | None:
    function = getattr(value, "__func__", None) if inspect.ismethod(value) else value
    return vars(function).get("_flownb_mark") if type(function) is FunctionType else None


def marked(source: Any, kind: MarkKind) -> Iterator[tuple[Mark, Callable[..., Any]]]:
    """A function itself, marked or not; those of a list; or the marked members of an object or a module."""
    if isinstance(source, (list, tuple)):
        for part in source:
            yield from marked(part, kind)
    elif inspect.isroutine(source) or isinstance(source, partial):
        function = plain_partial(source) if isinstance(source, partial) else source
        yield mark_of(getattr(function, "func", function)) or Mark(kind, _name_of(source)), source
    elif source is None or isinstance(source, (str, int, float, Mapping, set)):
        raise UsageError(f"{source!r} is not a {kind}. Give a function, a list of them, an object or a module.")
    else:
        for name in dir(source):
            member = inspect.getattr_static(source, name, None)  # a property must not run
            mark = mark_of(member.__func__ if isinstance(member, (staticmethod, classmethod)) else member)
            if mark is not None and mark.kind == kind:
                yield mark, getattr(source, name)


def tool_variables(namespace: Mapping[str, Any]) -> dict[str, str]:
    """For each `@tool` function of a module or a notebook: its name as a tool, and the variable that holds it."""
    marks = ((variable, mark_of(value)) for variable, value in list(namespace.items()))
    # IPython keeps recent outputs under _, _12 and so on, where an outdated definition may linger.
    return {mark.name: name for name, mark in marks if mark and mark.kind == "tool" and name.strip("_0123456789")}


def _name_of(function: Any) -> str:
    return str(getattr(function, "func", function).__name__)  # functools.partial keeps its function in `func`

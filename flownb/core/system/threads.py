"""Carries a step's context into the threads and pool tasks that it starts.

Only `Inherited` variables are carried. Every other context variable behaves as Python has it.

A pool's task is one piece of work, known to be its submitter's, so it keeps the values until it ends. A thread may be
a library's worker that goes on to serve others, so it only borrows them, until the block that set them ends.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from functools import partial, wraps
from threading import Thread
from typing import Any, Generic, TypeVar

from flownb.core.system.hooks import before_first_step, install_hooks

T = TypeVar("T")

# A value; the cell through which threads borrow it, [value, the enclosing block's cell]; and whether it was inherited.
Binding = tuple[Any, list[Any], bool]
Bindings = list[tuple["Inherited[Any]", Binding]]

_BORROWED, _ENDED = object(), object()
_variables: list[Inherited[Any]] = []


class Inherited(Generic[T]):
    """A context variable that threads and pool tasks inherit. Every `set` needs its `reset`."""

    def __init__(self, name: str, default: T) -> None:
        self.unset: Binding = (default, [default, None], False)
        self.variable = ContextVar(name, default=self.unset)
        _variables.append(self)

    def get(self) -> T:
        value: T
        value, cell, _ = self.variable.get()
        if value is _BORROWED:
            while (value := cell[0]) is _ENDED:
                cell = cell[1]
        return value

    def set(self, value: T) -> Token[Binding]:
        install_hooks()
        return self.variable.set((value, [value, self.variable.get()[1]], False))

    def reset(self, token: Token[Binding]) -> None:
        self.variable.get()[1][0] = _ENDED
        self.variable.reset(token)

    def is_inherited(self) -> bool:
        return self.variable.get()[2]

    def is_borrowed(self) -> bool:
        """Whether the value is that of whoever started this thread, which may be working for someone else by now."""
        return self.variable.get()[0] is _BORROWED


def _current() -> Bindings:
    return [(one, binding) for one in _variables if (binding := one.variable.get()) is not one.unset]


def _borrowed(bindings: Bindings) -> Bindings:
    return [(one, (_BORROWED, cell, True)) for one, (_, cell, _) in bindings]


def _kept(bindings: Bindings) -> Bindings:
    return [(one, (value, cell, True)) for one, (value, cell, _) in bindings]


def _cleared(bindings: Bindings) -> Bindings:
    return [(one, one.unset) for one, _ in bindings]


def _call_with(bindings: Bindings, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    tokens = [one.variable.set(binding) for one, binding in bindings]
    try:
        return function(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)


@before_first_step
def follow_threads() -> None:
    """Patches `threading` and the standard pools. Outside a step, each patch only calls the original."""
    from concurrent.futures import Future, ThreadPoolExecutor
    from multiprocessing.pool import ThreadPool

    _patch(Thread, "start", _start)
    _patch(ThreadPoolExecutor, "submit", _submit)
    _patch(Future, "add_done_callback", _add_callback)
    _patch(ThreadPool, "__init__", _make_pool)
    for name in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        _patch(ThreadPool, name, _give_to_pool)


def _patch(owner: type, name: str, in_step: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        bindings = _current()
        return in_step(bindings, original, *args, **kwargs) if bindings else original(*args, **kwargs)

    setattr(owner, name, method)


def _start(bindings: Bindings, start: Callable[[Thread], None], thread: Thread) -> None:
    run, borrowed = thread.run, _borrowed(bindings)

    def run_in_step() -> None:
        vars(thread).pop("run", None)  # a reference cycle
        _call_with(borrowed, run)

    vars(thread)["run"] = run_in_step
    start(thread)


def _submit(bindings: Bindings, submit: Callable[..., T], pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> T:
    # The pool may start a worker now, which must not inherit anything: it will run other submitters' tasks too.
    return _call_with(_cleared(bindings), submit, pool, partial(_call_with, _kept(bindings), task), *args, **kwargs)


def _add_callback(bindings: Bindings, add: Callable[..., None], future: Any, fn: Callable[..., Any]) -> None:
    add(future, partial(_call_with, _borrowed(bindings), fn))  # a future keeps its callbacks after it has called them


def _make_pool(bindings: Bindings, make: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    _call_with(_cleared(bindings), make, *args, **kwargs)


def _give_to_pool(bindings: Bindings, give: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Callbacks are carried too: joblib submits its next tasks from them."""
    from inspect import signature

    bound = signature(give).bind(*args, **kwargs)
    for name in ("func", "callback", "error_callback"):
        if (function := bound.arguments.get(name)) is not None:
            bound.arguments[name] = partial(_call_with, _kept(bindings), function)
    return give(*bound.args, **bound.kwargs)

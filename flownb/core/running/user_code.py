"""Runs the user's code: a step as a whole and, inside that, its function, each fallback and each tool.

That code may call a model with a client of its own, which flownb intercepts. When the function ends, this module
finishes any request that it left open, and raises any stop signal that a library swallowed or a task group wrapped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from flownb.core.errors import errors_in, is_stop
from flownb.core.system.threads import Inherited

T = TypeVar("T")


class Escape(BaseException):
    """Carries a stop signal through a library, which would retry or wrap an ordinary Exception."""


class UserCode:
    """The state of one running function of the user's."""

    def __init__(self) -> None:
        # Its own clients' requests that may still be open. Each has a method `finish`.
        self.requests: list[Any] = []
        self.signal: BaseException | None = None

    def escape(self, signal: BaseException) -> Escape:
        """The exception to raise inside a library. The function ends with the signal, even if that is caught."""
        if self.signal is None:
            self.signal = signal
        return Escape(str(signal))


# `None` outside a step, and while a provider answers: its requests belong to a call that is already counted.
current_code: Inherited[UserCode | None] = Inherited("flownb_code", None)


def run_user_code(function: Callable[..., T], *args: Any) -> T:
    code = UserCode()
    outer = current_code.set(code)
    try:
        value = function(*args)
    except BaseExceptionGroup as group:
        code.signal = code.signal or next(filter(is_stop, errors_in(group)), None)
        if code.signal is None:
            raise
    except BaseException as error:
        if code.signal is None or isinstance(error, (KeyboardInterrupt, SystemExit)):
            raise
    finally:
        current_code.reset(outer)
        for request in code.requests.copy():
            request.finish()
    if code.signal is not None:
        raise code.signal
    return value

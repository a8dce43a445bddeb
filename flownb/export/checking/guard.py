"""Keeps a fresh process from paying or changing anything while it runs the notebook's statements again.

It is there for accidents, such as a needed line that also sends an email. It is not a sandbox.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from flownb import run_log
from flownb.core.context import FlowContext, scope_of
from flownb.core.running.user_code import UserCode, current_code
from flownb.core.scope import current_scope

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_NETWORK = ("socket.connect", "socket.getaddrinfo", "socket.sendto")
_PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
_FILES = ("os.remove", "os.rename", "os.rmdir", "os.truncate", "shutil.rmtree")
RESTART = "Make it work after a restart of the kernel, with only what it names."


class Forbidden(BaseException):
    """Says what the code was about to do. It is a BaseException, so that a retry or `except Exception` lets it by."""


def prevented_action(kind: str, message: str) -> str | None:
    """The action that the guard prevented, given an error's type name and message. `None` for any other error."""
    if kind in ("NotRecorded", "NotFollowed", "Escape"):
        return "call a model"
    return {"Forbidden": message, "EffectError": "perform an effect"}.get(kind)


def remedy_for(kind: str) -> str:
    """Advice for an error in a module's top-level statements, given the error's type name."""
    return {
        "ModuleNotFoundError": "Install it, or put it beside the module: a change to sys.path is not exported.",
        "OperationalError": "Importing a module must not write to a database. Put the statements that write under "
        '`if __name__ == "__main__":`, which a notebook runs and an export leaves out.',
    }.get(kind, RESTART)


class SideEffectGuard:
    """Lasts as long as the process, since an audit hook cannot be removed. Files may be written in `scratch`."""

    def __init__(self, scratch: Path) -> None:
        os.environ["FLOWNB_MODE"] = "replay"
        run_log.turn_off()
        tempfile.tempdir = str(scratch)
        self._scratch = scratch.resolve()
        self._strict_in: int | None = None
        sys.addaudithook(self._on_audit_event)
        # So that requests to a model are also stopped outside a step, and in the threads that the statements start.
        current_code.set(UserCode())

    @contextmanager
    def top_level(self) -> Iterator[None]:
        """Forbid model calls, effects, the network, programs and writes while a module's top-level statements run."""
        outer, self._strict_in = current_scope.set(scope_of(FlowContext())), threading.get_ident()
        try:
            with _databases_read_only():
                yield
        finally:
            self._strict_in = None
            current_scope.reset(outer)

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._strict_in != threading.get_ident():
            return
        if event in _NETWORK:
            act = "use the network"
        elif event in _PROGRAMS:
            act = "run a program"
        elif (event in _FILES or (event == "open" and arguments[2] & _WRITING)) and self._matters(arguments[0]):
            act = f"change the file {os.fsdecode(arguments[0])}"
        else:
            return
        if not _called_from("importlib._bootstrap", "flownb.recording"):  # libraries keep caches as they load
            raise Forbidden(act)

    def _matters(self, file: Any) -> bool:
        if isinstance(file, int) or file == os.devnull or _called_from("tempfile"):
            return False
        return not Path(os.fsdecode(file)).resolve().is_relative_to(self._scratch)


def _called_from(*modules: str) -> bool:
    names = (f"{frame.f_globals.get('__name__')}." for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name.startswith(tuple(f"{module}." for module in modules)) for name in names)


@contextmanager
def _databases_read_only() -> Iterator[None]:
    """SQLite writes its files in C, which raises no audit event."""
    import sqlite3

    connect, opened = sqlite3.connect, []

    def guarded(*args: Any, **options: Any) -> Any:
        connection = connect(*args, **options)
        in_file = connection.execute("PRAGMA database_list").fetchone()[2]
        if in_file and not _called_from("importlib._bootstrap", "flownb.recording"):
            connection.execute("PRAGMA query_only = ON")
            opened.append(connection)
        return connection

    sqlite3.connect = guarded
    try:
        yield
    finally:
        sqlite3.connect = connect
        for connection in opened:
            with suppress(sqlite3.ProgrammingError):  # it has been closed
                connection.execute("PRAGMA query_only = OFF")

"""Keeps a fresh process from paying or changing anything while it runs the notebook's statements again.

It is there for accidents, such as a needed line that also sends an email. It is not a sandbox: the network, programs
and files are guarded only inside `top_level`, on its thread, and not while another module is imported.
"""

from __future__ import annotations

import os
import sqlite3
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
_FILES = ("os.remove", "os.rmdir", "os.truncate", "shutil.rmtree")
# Libraries write caches as they load, and a replay locks its recording.
_EXEMPT = ("importlib._bootstrap", "flownb.recording")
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
        self._guarded_thread: int | None = None
        self._read_only: list[sqlite3.Connection] = []
        sys.addaudithook(self._on_audit_event)
        sqlite3.connect = self._guarded(sqlite3.connect)
        # So that requests to a model are also stopped outside a step, and in the threads that the statements start.
        current_code.set(UserCode())

    @contextmanager
    def top_level(self) -> Iterator[None]:
        """Forbid model calls, effects, the network, programs and writes while a module's top-level statements run."""
        token = current_scope.set(scope_of(FlowContext()))
        self._guarded_thread = threading.get_ident()
        try:
            yield
        finally:
            self._guarded_thread = None
            current_scope.reset(token)
            while self._read_only:
                with suppress(sqlite3.ProgrammingError):  # it has been closed
                    self._read_only.pop().execute("PRAGMA query_only = OFF")

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._guarded_thread != threading.get_ident():
            return
        if event in _NETWORK:
            act = "use the network"
        elif event in _PROGRAMS:
            act = "run a program"
        elif files := list(filter(self._is_protected, _files_changed(event, arguments))):
            act = f"change the file {os.fsdecode(files[-1])}"
        else:
            return
        if not _called_from(*_EXEMPT):
            raise Forbidden(act)

    def _is_protected(self, file: Any) -> bool:
        if isinstance(file, int) or file == os.devnull or _called_from("tempfile"):
            return False
        return not Path(os.fsdecode(file)).resolve().is_relative_to(self._scratch)

    def _guarded(self, connect: Any) -> Any:
        """SQLite writes its files in C, which raises no audit event. So a connection is made read-only instead."""

        def guarded(*args: Any, **options: Any) -> Any:
            connection = connect(*args, **options)
            if self._guarded_thread is None or _called_from(*_EXEMPT):
                return connection
            if connection.execute("PRAGMA database_list").fetchone()[2]:  # it has a file
                connection.execute("PRAGMA query_only = ON")
                self._read_only.append(connection)
            return connection

        return guarded


def _files_changed(event: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if event == "os.rename":
        return arguments[:2]
    if event in _FILES or (event == "open" and arguments[2] & _WRITING):
        return arguments[:1]
    return ()


def _called_from(*modules: str) -> bool:
    names = (f"{frame.f_globals.get('__name__')}." for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name.startswith(tuple(f"{module}." for module in modules)) for name in names)

"""Tracks which files and environment variables a step uses, and which of the user's modules are loaded.

Python's audit hook reports each file that is opened, and `lookups.py` reports the reads that raise no audit event. Each
report is added to the `Watch` of every step that is running in that thread.

An audit hook cannot be removed, so none is installed until a notebook loads flownb or a cached step runs.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from types import CodeType
from typing import Any
from urllib.parse import unquote, urlsplit

from flownb.core.reach import names_read
from flownb.core.scope import current_scope
from flownb.core.system.threads import Inherited
from flownb.dependencies.callers import called_through, calling_frames, is_standard_library, module_of
from flownb.dependencies.files import File
from flownb.dependencies.lookups import report_environment, report_status, variable
from flownb.dependencies.mentions import IMPORTED
from flownb.dependencies.modules import note_loaded, note_opened
from flownb.dependencies.ownership import is_own_code, is_own_file
from flownb.dependencies.packages import UNTRACKED_MEMBERS, imported_by, package_of

# A step does not depend on what these modules read: imports, tracebacks, the system's name, recordings, certificates.
_IGNORED_READERS = (
    *("importlib._bootstrap", "importlib.metadata", "_frozen_importlib", "linecache", "inspect", "platform"),
    *("flownb.recording", "flownb.chat.stores", "flownb.core.system.databases", "flownb.dependencies.files"),
    *("flownb.dependencies.modules", "flownb.providers.openai", "flownb.providers.vendors"),
)
# These start programs to learn about the machine, or to run an MCP server.
_IGNORED_LAUNCHERS = ("platform", "ctypes.util", "uuid", "joblib.externals.loky.backend.context", "matplotlib", "mcp.")
# These go through the whole environment, to find proxies or to hand it to another program.
_IGNORED_ENVIRONMENT_READERS = ("flownb.", "urllib.request", "subprocess")
_PROGRAM_EVENTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork"})
_CODE_EVENTS = frozenset({"compile", "exec", "import", *_PROGRAM_EVENTS})
_PANDAS_VARIABLE = re.compile(r"__pd_eval_local_(\w+)")  # what pandas makes of `@LIMIT` in a query
# The events that change a folder, each with the positions of the paths among its arguments.
_CHANGES = {"os.mkdir": (0,), "os.remove": (0,), "os.rmdir": (0,), "os.rename": (0, 1)}
_FILE_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect", *_CHANGES})


@dataclass(eq=False)
class Watch:
    """The files that some code has read, each with its mark at that moment, and those that it has written."""

    read: dict[File, Any] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    # The files that it read after writing them. They are marked again when the watch ends.
    read_back: set[File] = field(default_factory=set)
    folder: str = field(default_factory=os.getcwd)
    environment: dict[str, str | None] = field(default_factory=dict)
    # The variables that it has looked up through `eval` or a pandas query, each with the name of its module.
    variables: set[tuple[str, str]] = field(default_factory=set)
    # What it has run whose reads cannot be tracked.
    untracked: set[str] = field(default_factory=set)
    # For each `depends`, a function that says whether its values have changed since.
    declared: list[Callable[[], bool]] = field(default_factory=list)

    def names(self, home: object) -> set[str]:
        """The `variables` as names for `look_up`, seen from the module named `home`."""
        return {name if module == home else f"{IMPORTED}{module}.{name}" for module, name in list(self.variables)}

    def note(self, file: File, mark: Any) -> None:
        path = os.path.abspath(file.path)
        if os.getcwd() != self.folder:
            file = file._replace(path=path)
        if path in self.written and file not in self.read:
            self.read_back.add(file)
        self.read.setdefault(file, mark)


_watches: Inherited[tuple[Watch, ...]] = Inherited("flownb_watches", ())
_open_watches: set[Watch] = set()
# Watches of memoised functions, which are active whoever calls the function.
function_watches: dict[CodeType, Watch] = {}


class WrittenBySteps:
    """The absolute paths of the files that any step has written. Only a notebook keeps them."""

    paths: set[str] | None = None


written_by_steps = WrittenBySteps()


@cache
def listen() -> None:
    """Installs the hooks, once."""
    sys.addaudithook(_on_audit_event)
    report_environment(_on_variable)
    report_status(_on_status)


@contextmanager
def watching(watch: Watch) -> Iterator[None]:
    listen()
    _open_watches.add(watch)
    outer = _watches.set((*_watches.get(), watch))
    try:
        yield
    finally:
        _watches.reset(outer)
        _open_watches.discard(watch)
        _finish(watch)


def _finish(watch: Watch) -> None:
    """Accounts for the code's own writes, so that they do not count as changes later."""
    for file, mark in list(watch.read.items()):
        path = os.path.abspath(file.path)
        is_database = file.by == "stamp" and File(file.path.removesuffix("-wal") + "-wal", "stamp") in watch.read
        if file in watch.read_back or (file.by == "presence" and path in watch.written):
            watch.read[file] = file.mark()
        elif is_database and written_by_steps.paths is not None and file.mark() != mark:  # SQLite raises no event
            database = path.removesuffix("-wal")
            written_by_steps.paths.update(database + suffix for suffix in ("", "-wal", "-shm", "-journal"))


def current_watches() -> tuple[Watch, ...]:
    watches = _step_watches()
    frame = sys._getframe() if function_watches else None
    while frame is not None:
        if frame.f_code in function_watches:
            watches += (function_watches[frame.f_code],)
        frame = frame.f_back
    return watches


def _step_watches() -> tuple[Watch, ...]:
    watches = _watches.get()
    if not _open_watches or threading.current_thread() is threading.main_thread():
        return watches
    if (watches and not _watches.is_borrowed()) or (current_scope.get() and not current_scope.is_borrowed()):
        return watches
    return tuple(_open_watches)  # any step may have sent this thread work through a queue, so it counts for each


def count_as_read(files: dict[File, Any], environment: list[str], variables: set[tuple[str, str]]) -> None:
    """Adds to the current watches what a step that was skipped would have read."""
    for watch in _watches.get():
        watch.read = files | watch.read
        watch.environment = {name: variable(name) for name in environment} | watch.environment
        watch.variables |= variables


def database_files(name: str) -> list[File]:
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    if path in ("", ":memory:") or "mode=memory" in name:
        return []
    return [File(path, "stamp"), File(f"{path}-wal", "stamp")]


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _CODE_EVENTS and (watches := current_watches()):
        _on_code(event, arguments, watches)
    if event == "open" and written_by_steps.paths is not None:
        note_opened(arguments[0], sys._getframe().f_back)
    if event in _FILE_EVENTS:
        in_step, watches = current_scope.get() is not None, current_watches()
        if watches or (in_step and written_by_steps.paths is not None):
            with suppress(OSError, TypeError, ValueError):  # a descriptor, or a path that the call itself will refuse
                _on_file(event, arguments, watches)
    elif written_by_steps.paths is not None:
        if event == "exec" and getattr(arguments[0], "co_name", None) == "<module>":
            note_loaded(arguments[0].co_filename)
        elif event == "object.__setattr__" and arguments[1] == "__code__":  # how %autoreload patches a function
            note_loaded(arguments[0].__globals__.get("__file__"))


def _on_file(event: str, arguments: tuple[Any, ...], watches: tuple[Watch, ...]) -> None:
    path = os.fsdecode("." if arguments[0] is None else arguments[0])
    if not is_own_file(path) or called_through(_IGNORED_READERS):
        return
    read: list[File] = []
    written = [os.fsdecode(arguments[position]) for position in _CHANGES.get(event, ())]
    if event == "open":
        flags = arguments[2]
        written = [path] if flags & (os.O_WRONLY | os.O_RDWR) else []
        read = [] if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL) else [File(path, "content")]
    elif event == "sqlite3.connect":
        read = database_files(path)
    elif event == "os.mkdir" and os.path.isdir(path):  # with `exist_ok`
        return
    elif not written:
        read = [File(path, "listing")]
    for file in read if watches else ():
        mark = file.mark()
        for watch in watches:
            watch.note(file, mark)
    for paths in (written_by_steps.paths, *(watch.written for watch in watches)):
        if paths is not None:
            paths.update(map(os.path.abspath, written))


def _on_code(event: str, arguments: tuple[Any, ...], watches: tuple[Watch, ...]) -> None:
    if not (callers := calling_frames()):
        return
    modules, names = [module_of(frame) for frame in callers], set()
    if event in _PROGRAM_EVENTS and not called_through((*_IGNORED_READERS, *_IGNORED_LAUNCHERS)):
        for watch in watches:
            watch.untracked.add("another program")
    elif event == "import":
        importer = next((module for module in modules if not is_standard_library(module)), "")
        imported_by[importer.partition(".")[0]] |= package_of(arguments[0])
    elif event == "exec" and len(callers) == 1:
        names = names_read(arguments[0])
    elif event == "compile" and "pandas.core.computation.expr" in modules:
        names = set(_PANDAS_VARIABLE.findall(str(arguments[0])))
    for watch in watches:
        watch.variables.update((modules[-1], name) for name in names)


def _on_variable(name: str) -> None:
    if not (watches := current_watches()) or not isinstance(name, str):
        return
    callers = calling_frames()
    if (
        callers
        and is_own_code(callers[-1].f_globals)
        and not called_through((*_IGNORED_READERS, *_IGNORED_ENVIRONMENT_READERS))
    ):
        value = variable(name)
        for watch in watches:
            watch.environment.setdefault(name, value)


def _on_status(path: Any) -> None:
    """Counts only the user's own checks of a file, since libraries look for many files that do not matter."""
    if not (watches := current_watches()) or not isinstance(path, (str, os.PathLike)):
        return
    callers, path = calling_frames(), os.fsdecode(path)
    if not callers or not is_own_code(callers[-1].f_globals) or called_through(_IGNORED_READERS):
        return
    between = callers[:-1]
    for watch in watches:  # pandas looks at a path before it hands it over, also when a library has called pandas
        watch.untracked |= UNTRACKED_MEMBERS.intersection(frame.f_code.co_name for frame in between)
    if all(is_standard_library(module_of(frame)) for frame in between) and is_own_file(path):
        gives_details = not between or between[-1].f_code.co_name in ("stat", "getsize", "getmtime", "getctime")
        file = File(path, "stamp" if gives_details else "presence")
        mark = file.mark()
        for watch in watches:
            watch.note(file, mark)

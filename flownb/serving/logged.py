"""Writes a request's run to the server's run log, and gives the reply that run's id."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from uuid import uuid4

from flownb.core.events import Event, Listener
from flownb.core.run import Run
from flownb.core.running.watching import Watch
from flownb.run_log import RunLog

HEADER = "Flownb-Run-Id"


class LoggedRequest:
    """One request. Its line is written after the work, because a turn whose steps have ended can still fail to save."""

    def __init__(self, log: RunLog | None) -> None:
        self._log = log
        self._last: Event | None = None
        # Empty until a run has started, since a refused request has no line.
        self.headers: dict[str, str] = {}

    def name_run(self, id: str | None) -> None:
        if id is not None:
            self.headers[HEADER] = id

    def perform(self, work: Callable[[Watch], Any], watch: Watch) -> Any:
        if self._log is None:
            return work(watch)
        try:
            return work(lambda run: watch(self._watched(run)))
        except BaseException as error:
            if self._last is not None:
                self._last = replace(self._last, kind="run_error", error=error)
            raise
        finally:
            if self._last is not None:
                self._log(self._last)

    def _watched(self, run: Run) -> Run:
        id = str(uuid4())

        def listen(event: Event) -> None:
            if event.kind == "run_start":
                self.name_run(id)
            elif event.kind in ("run_end", "run_error"):
                self._last = event

        others = [listener for listener in run.listeners if not self._is_same_log(listener)]
        return run._replace(id=id, listeners=(listen, *others))

    def _is_same_log(self, listener: Listener) -> bool:
        return isinstance(listener, RunLog) and self._log is not None and listener.path == self._log.path

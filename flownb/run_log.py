"""RunLog: a listener that appends a line of JSON for every run, row and turn."""

from __future__ import annotations

import logging
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

from flownb.core.calls import Spend
from flownb.core.context import scope_of
from flownb.core.errors import Unanswered, UsageError, describe
from flownb.core.events import Event
from flownb.core.run import Run
from flownb.core.system.files import append_whole, make_folder_for
from flownb.core.system.locks import locks_for
from flownb.core.system.secrets import redacted_json
from flownb.core.trail import NOTHING, shared_steps
from flownb.llm.gateway import gateway_of
from flownb.values.text import as_data, finite, text_or_type

VERSION = 1
_is_on = True


class RunLog:
    """A listener that appends a line of JSON to a file for every run, row and turn, failed ones too.

    The lines hold users' text. Several processes can share the file, and a line that cannot be written fails no run.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.is_dir():
            raise UsageError(f"{path} is a folder. A run log is a file, such as {Path(path) / 'runs.jsonl'}.")

    def __call__(self, event: Event) -> None:
        if event.kind not in ("run_end", "run_error") or _is_trial(scope_of(event.context).run):
            return
        if isinstance(event.error, Unanswered):  # it waits for a deferred answer, and will be started again
            return
        line = _line_of(event)
        (text,) = redacted_json(line)
        try:
            append(self.path, f"{text}\n".encode())
        except OSError as error:
            logging.getLogger("flownb").error("Run %s is missing from %s: %s.", line["id"], self.path, error.strerror)

    def __repr__(self) -> str:
        return f"RunLog({str(self.path)!r})"


def append(path: Path, data: bytes) -> None:
    """Append all of the data or none of it, taking turns with other processes."""
    locks = locks_for(path, out_of_git=True)
    if not locks.file.exists():
        make_folder_for(locks.file)
    locks.acquire("write")
    try:
        with path.open("ab", buffering=0) as file:
            append_whole(file, data)
    finally:
        locks.release("write")


def turn_off() -> None:
    """For the process that checks an export, whose runs are not the user's."""
    global _is_on
    _is_on = False


def _is_trial(run: Run) -> bool:
    """Whether the run is part of an estimate, an example, a comparison or `learn`, which all stop before effects."""
    return not _is_on or gateway_of(run).effects == "stop"


def _line_of(event: Event) -> dict[str, Any]:
    scope = scope_of(event.context)
    run, shared = scope.run, shared_steps(scope.entries)
    results = [entry for entry in scope.entries if entry.value is not NOTHING and entry.step not in shared]
    seconds = event.seconds or 0.0
    return {
        "version": VERSION,
        "id": run.id or str(uuid4()),
        "at": (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat(timespec="milliseconds"),
        "flow": run.flow,
        "input": _as_json(run.input if run.message is None else run.message),
        "results": {entry.step: _as_json(entry.value) for entry in results},
        "error": None if event.error is None else _as_json(event.context.error or describe(event.error)),
        "failed_step": event.step,
        "cost": Spend.of(event.context.calls()).cost,
        "seconds": round(seconds, 6),
    }


def _as_json(value: Any) -> Any:
    try:
        return _readable(finite(as_data(value, text_or_type)))
    except Exception:  # a value that holds itself, or whose __str__ fails, must not cost the run its line
        return f"<{type(value).__name__}>"


def _readable(data: Any) -> Any:
    """The data without what makes pandas refuse a whole file: an integer over 64 bits, or half of a surrogate pair."""
    if isinstance(data, str):
        return data.encode(errors="backslashreplace").decode()
    if isinstance(data, int) and not -(2**63) <= data < 2**63:
        return str(data)
    if isinstance(data, list):
        return [_readable(part) for part in data]
    if isinstance(data, dict):
        return {_readable(name): _readable(part) for name, part in data.items()}
    return data

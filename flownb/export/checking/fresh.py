"""The fresh process of the check: it imports the module, runs its flow and its tests, and says what it saw."""

from __future__ import annotations

import json
import os
import pickle
import re
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from flownb.core.errors import FlownbError, describe, root_cause
from flownb.core.running.runner import run_steps
from flownb.core.trail import Trail
from flownb.dependencies.needs import Needs, Outside, needs_in
from flownb.dependencies.ownership import is_own_module
from flownb.dependencies.watching import Watch, watching
from flownb.export.checking.guard import Forbidden, SideEffectGuard
from flownb.export.checking.snapshots import Snapshots
from flownb.flow import plan_of

# Tests in a package import the module from it.
_PACKAGE = "_exported"


@dataclass
class CheckJob:
    """What the fresh process is sent."""

    path: Path
    text: str
    flow: str  # the flow's variable
    calls: Path
    # The variables to take snapshots of, and whether a function's snapshot includes its code.
    variables: list[str]
    with_code: bool
    # The input and the pins, pickled separately because the module defines their classes. If empty, nothing is run.
    example: bytes = b""
    lines: dict[str, list[str]] = field(default_factory=dict)
    tests: str = ""
    # The environment for the tests, with placeholders for keys.
    placeholders: dict[str, str] = field(default_factory=dict)


def main() -> None:
    """The job and the findings go through pipes, since a variable's value may be a key."""
    job: CheckJob = pickle.load(sys.stdin.buffer)
    found: dict[str, Any] = {}
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # the module's prints go to stderr, away from the findings
        with watching(watch := Watch()):
            _examine(job, SideEffectGuard(job.calls.parent), found)
        found["needs"] = _needs(job, watch)
        json.dump(found, answer)
    os._exit(0)  # a thread that a step left running must not hold up the export


def _examine(job: CheckJob, guard: SideEffectGuard, found: dict[str, Any]) -> None:
    sys.path.insert(0, str(job.path.parent))
    try:
        with guard.top_level():
            module = _load(job.path.stem, job.path, job.text)
    except BaseException as error:
        found["import"] = _failure(error, job.path)
        return
    snapshots, flow = Snapshots(module.__name__), getattr(module, job.flow)
    found["variables"] = _variables(job, module)
    found["config"] = snapshots.of(plan_of(flow).config)
    found["scorers"] = Snapshots(module.__name__, with_code=job.with_code).of_scorers(plan_of(flow).scorers)
    if not job.example:
        return
    sys.modules["__main__"] = module  # where the notebook had the example's classes
    input, pins = pickle.loads(job.example)
    run, trail = plan_of(flow).start(plan_of(flow).steps_to_run(), input, recording=job.calls, pins=pins), Trail()
    if job.lines or re.search(r"\b(chat|Goto|Done)\b", job.text):  # chat is slow to import
        from flownb.chat.script import Script

        run = run._replace(conversation=Script(job.lines))
    found["steps"] = flow.steps
    try:
        run_steps(run, trail)
    except BaseException as error:
        found["failure"] = _failure(error, job.path)
    found["trail"] = [[entry.status, snapshots.of(entry.result), entry.note] for entry in trail.entries]
    found["variables after"] = _variables(job, module)
    if job.tests and "failure" not in found:
        found["tests"] = _failed_tests(job, guard)


def _needs(job: CheckJob, watch: Watch) -> Needs:
    """The files and modules that were used here, by the module's top-level statements as well as by its steps."""
    scratch = str(job.calls.parent)
    files = {file: mark for file, mark in watch.read.items() if not file.path.startswith(scratch)}
    modules = [getattr(module, "__file__", None) for module in list(sys.modules.values()) if is_own_module(module)]
    others = {path for path in modules if path and path != str(job.path) and not path.startswith(scratch)}
    return needs_in([Outside(files, frozenset(others), dict(watch.environment))])


def _variables(job: CheckJob, module: ModuleType) -> dict[str, Any]:
    snapshots = Snapshots(module.__name__, with_code=job.with_code)
    return {name: snapshots.of(vars(module).get(name)) for name in job.variables}


def _failed_tests(job: CheckJob, guard: SideEffectGuard) -> dict[str, str]:
    """Run the tests on a new import of the module, as pytest will: the steps may have changed its variables."""
    failed = {}
    os.environ.update(job.placeholders)
    try:
        with guard.top_level():
            sys.modules[f"{_PACKAGE}.{job.path.stem}"] = _load(job.path.stem, job.path, job.text)
        tests = _load(f"{_PACKAGE}._tests", job.calls.with_suffix(".py"), job.tests)
        tests.setup_module()
    except BaseException as error:
        return {"setup_module": describe(error)}
    for name, test in list(vars(tests).items()):
        try:
            if name.startswith("test_") and getattr(test, "__module__", None) == tests.__name__:
                test()
        except BaseException as error:
            failed[name] = describe(error)
    return failed


def _load(name: str, path: Path, text: str) -> Any:
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = str(path), name.rpartition(".")[0]
    exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))
    return module


def _failure(error: BaseException, path: Path) -> dict[str, Any]:
    error = root_cause(error)
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    message = str(error) if isinstance(error, (Forbidden, FlownbError)) else describe(error)
    return {"kind": type(error).__name__, "message": message, "lines": lines}


if __name__ == "__main__":
    main()

"""The check: in a fresh process, on the recorded calls, the module must give the notebook's trail.

This is the notebook's side. It starts `fresh.py`, compares the snapshots that come back with the kernel's values, and
explains any difference.
"""

from __future__ import annotations

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from flownb.core.errors import describe
from flownb.core.trail import Entry
from flownb.dependencies.needs import Needs
from flownb.export.checking.fresh import CheckJob
from flownb.export.checking.guard import RESTART, prevented_action, remedy_for
from flownb.export.checking.snapshots import Snapshots, alike, contrast
from flownb.export.refusal import ExportRefused
from flownb.export.writing.module import Module
from flownb.export.writing.python_source import quoted
from flownb.export.writing.tests_file import PLACEHOLDER, files_of_tests
from flownb.sources.records import NotebookSource

_CHANGING = "{} (steps change it, so it starts afresh)"
_SIDES = ("notebook", "module")
_TIMEOUT = 300  # seconds, on top of ten times what the steps took in the notebook


class Check:
    """`kept` has the values at which steps are pinned. `run` raises ExportRefused on any difference."""

    def __init__(self, notebook: NotebookSource, module: Module, path: Path, kept: dict[str, Any]) -> None:
        self._notebook, self._module, self._path, self._kept = notebook, module, path, kept
        self._home = notebook.namespace["__name__"]
        self._cells = {step.name: step.cell for step in notebook.flow.steps}
        # What could not be compared, each with the reason.
        self.unchecked: list[str] = []
        self.needs = Needs([], [], [])

    def run(self, calls: str, tests: str, settings: dict[str, str] | None = None) -> dict[str, str]:
        """Returns the tests that failed, with their errors. `settings` are the tests' environment variables."""
        variables = sorted(set(self._compared_variables()))
        with tempfile.TemporaryDirectory(prefix="flownb-") as scratch:
            recording = Path(scratch, files_of_tests(self._path)[1].name)
            recording.write_text(calls, encoding="utf-8")
            with_code = not self._module.keys  # taking a key out changes the code
            text = self._reading_from(Path(scratch))
            job = CheckJob(self._path, text, self._notebook.flow.variable, recording, variables, with_code)
            keys = dict.fromkeys(self._module.keys_read, PLACEHOLDER) | (settings or {})
            lines = dict(self._notebook.lines)
            found = self._ask(replace(job, example=self._example(), lines=lines, tests=tests, placeholders=keys))
            self._compare_variables(found, job)
        self._compare_trails(found)
        self._compare_scorers(found["scorers"], job)
        self.needs = Needs(*found["needs"])
        return dict(found.get("tests", {}))

    def _reading_from(self, folder: Path) -> str:
        """The module's text with full paths to copies of its shipped files, since those are not written yet."""
        text = self._module.text
        for path, content in self._module.shipped.items():
            (folder / path.name).write_text(content, encoding="utf-8")
            text = text.replace(quoted(path.name), quoted(str(folder / path.name)))
        return text

    def _example(self) -> bytes:
        for subject, value in [("The input", self._notebook.input), *self._kept.items()]:
            try:
                pickle.dumps(value)
            except Exception as error:
                what = subject if subject not in self._cells else f"The result of {self._step(subject)}"
                raise ExportRefused(
                    f"{what} cannot be taken to a fresh process for the check ({describe(error)}). Make it data, and "
                    "open connections and files inside the steps that use them."
                ) from None
        return pickle.dumps((self._notebook.input, self._kept))

    def _ask(self, job: CheckJob) -> dict[str, Any]:
        timeout = _TIMEOUT + 10 * sum(entry.seconds for entry in self._notebook.flow.entries)
        command = [sys.executable, "-B", "-m", "flownb.export.checking.fresh"]
        try:
            ended = subprocess.run(
                command,
                input=pickle.dumps(job),
                capture_output=True,
                env=os.environ | self._module.keys,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise ExportRefused(
                f"The module was still running after {timeout:.0f} seconds in a fresh process. Look for a step that "
                "waits for something in this kernel."
            ) from None
        if not ended.stdout:
            said = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ExportRefused(f"The fresh process of the check ended with status {ended.returncode}. {said}".strip())
        found: dict[str, Any] = json.loads(ended.stdout)
        if "import" in found:
            raise ExportRefused(self._why_not_imported(found["import"]))
        return found

    def _why_not_imported(self, failure: dict[str, Any]) -> str:
        statement = self._module.statement_at(failure["lines"][0]) if failure["lines"] else None
        place = statement.origin if statement else f"`{self._line(failure)}`"
        if act := prevented_action(failure["kind"], failure["message"]):
            return (
                f"The flow needs {place}, which would {act} whenever the module is imported. Move it into a step, or "
                "into a function that a step calls; or write its value out in the cell."
            )
        remedy = remedy_for(failure["kind"])
        return f"In a fresh process the module cannot be imported. {place} fails: {failure['message']}\n{remedy}"

    def _line(self, failure: dict[str, Any]) -> str:
        return "".join(self._module.text.split("\n")[line - 1].strip() for line in failure["lines"][-1:])

    def _compared_variables(self) -> Iterator[str]:
        """The example may not touch every variable that another input would, so they are compared too."""
        sliced = self._module.sliced
        changing = {name for statement in sliced.kept for name in sliced.changed_by_steps(statement)}
        stateful = {
            name for statement in sliced.kept if sliced.mutations.keeps_state(statement) for name in statement.sets
        }
        for name in sorted(sliced.final & self._notebook.namespace.keys()):
            writers = sliced.writers(name)
            if (
                not writers
                or any(statement.is_generated for statement in writers)
                or all(statement.is_import for statement in writers)
            ):
                continue
            snapshots = Snapshots(self._home)
            snapshots.of(self._notebook.namespace[name])
            if name in changing or snapshots.classes & stateful:
                self.unchecked.append(_CHANGING.format(name))
            else:
                yield name

    def _compare_variables(self, found: dict[str, Any], job: CheckJob) -> None:
        snapshots = Snapshots(self._home, with_code=job.with_code)
        ours = {}
        for name in job.variables:
            if alike(found["variables"][name], found["variables after"][name]):
                ours[name] = snapshots.of(self._notebook.namespace[name])
            else:
                self.unchecked.append(_CHANGING.format(name))
        ours["the config"] = Snapshots(self._home).of(dict(self._notebook.config))
        theirs = found["variables"] | {"the config": found["config"]}
        differing = [name for name in ours if not alike(ours[name], theirs[name])]
        if not differing:
            return
        # A second process tells a real difference from a value that is new in every process, such as a UUID.
        second = self._ask(job)
        again = second["variables"] | {"the config": second["config"]}
        places = {name: place for place, statement in enumerate(self._module.order) for name in statement.sets}
        for name in sorted(differing, key=lambda name: places.get(name, len(self._module.order))):  # causes first
            if alike(theirs[name], again[name]):
                raise ExportRefused(
                    f"In a fresh process, {name} is not what it is in the notebook.\n"
                    f"{contrast(ours[name], theirs[name], _SIDES)}\n{self._why_differs(name)}"
                )
            self.unchecked.append(f"{name} (it differs in every process)")

    def _compare_scorers(self, theirs: dict[str, Any], job: CheckJob) -> None:
        ours = Snapshots(self._home, with_code=job.with_code).of_scorers(self._notebook.scorers)
        for target in sorted(ours.keys() | theirs.keys()):
            if target.partition(".")[0] in self._cells and not alike(ours.get(target), theirs.get(target)):
                raise ExportRefused(
                    f"The module would not score {target!r} as the notebook does. Run the line that sets its scorer "
                    f"again. It must be `%flow score`, or a call of `{job.flow}.score(...)` outside any function. "
                    f"If you deleted that line, run `%flow score {target} off`."
                )

    def _why_differs(self, name: str) -> str:
        if name == "the config":
            return "What `%flow config` read has changed since. Run that line again."
        writers = self._module.sliced.writers(name)
        exported = {statement.text for statement in self._module.order}
        others = [
            statement
            for statement in self._module.history
            if statement.text not in exported and name in statement.reads_now - statement.sets
        ]
        cause = (
            f"The module makes it with {' and '.join(map(str, writers[-3:]))}. If one of those cells ran twice, or "
            "what it reads was edited after it ran, restart the kernel and run all cells."
        )
        if blocks := [
            statement
            for statement in self._module.history
            if statement.is_main_block and name in statement.sets | statement.reads_now
        ]:
            return f"{cause} If {blocks[-1]} changes it, move that out of the block, which an export leaves out."
        return cause + (f" If {others[-1]} changes it, do that in the statement that makes it." if others else "")

    def _compare_trails(self, found: dict[str, Any]) -> None:
        entries = self._notebook.flow.entries
        if found["steps"] != [entry.step for entry in entries]:
            raise ExportRefused(
                f"The module would not have the notebook's steps.\n"
                f"{contrast([entry.step for entry in entries], found['steps'], _SIDES)}\n"
                "A statement that adds several steps is exported whole. Give each step a statement or a cell."
            )
        for entry, (status, value, note) in zip(entries, found["trail"], strict=False):
            if status == "failed":
                raise ExportRefused(self._why_failed(entry, found["failure"]))
            if status == "pinned":
                continue
            snapshots = Snapshots(self._home)
            ours = snapshots.of(entry.result)
            if status != entry.status or not alike(ours, value):
                expected = ours if entry.status == "ok" else {"": entry.status}
                actual = value if status == "ok" else {"": status}
                remark = f"In the module: {note}. " if note else ""
                raise ExportRefused(
                    f"In a fresh process, {self._step(entry.step)} does not give the notebook's result.\n"
                    f"{contrast(expected, actual, _SIDES)}\n{remark}"
                    "If it reads a clock, chance, a file or the order of a set, mark it --volatile. If it reads a "
                    "variable that steps change, such as a counter, have it return that state instead."
                )
            if snapshots.opaque:
                self.unchecked.append(f"{entry.step} (of a {min(snapshots.opaque)}, only the type is compared)")

    def _why_failed(self, entry: Entry, failure: dict[str, Any]) -> str:
        step, kind = self._step(entry.step), failure["kind"]
        if kind == "NotFollowed":
            return f"The check pays nothing, and stopped {step}.\n{failure['message']} Or mark the step --volatile."
        in_traceback = filter(None, map(self._module.statement_at, failure["lines"]))
        functions = [name for statement in in_traceback for name in statement.sets]
        cached = [name for name in functions if hasattr(self._notebook.namespace.get(name), "cache_clear")]
        if kind == "NotRecorded" and cached:
            return (
                f"In a fresh process, {step} asks the model in {cached[0]}, whose cache answered in the notebook. Run "
                f"`{cached[0]}.cache_clear()` and `%flow run`, or take the cache off: the recording does its job."
            )
        if kind == "NotRecorded":
            return (
                f"In a fresh process, {step} asks the model something that it did not ask in the notebook. If its "
                "request holds a time, a random value or the order of a set, move that into an earlier step marked "
                "--volatile. If a helper remembers its answers, make it forget them, and `%flow run`."
            )
        line = f"\n    {self._line(failure)}" if failure["lines"] else ""
        remedy = RESTART
        if kind in ("KeyError", "NameError", "AttributeError") and re.search(r"\b(globals|eval)\(", self._module.text):
            remedy = "Export may miss a name that is looked up with globals() or eval. Write the name in the code."
        return f"In a fresh process, {step} fails: {failure['message']}{line}\n{remedy}"

    def _step(self, name: str) -> str:
        return f"step {name!r} ({self._cells[name]})"

"""One export from end to end: the module, its tests, the check, and only then the files."""

from __future__ import annotations

import keyword
import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.util import cache_from_source
from pathlib import Path

from flownb.core.errors import UsageError
from flownb.core.formatting import counted
from flownb.core.system.files import replacing
from flownb.core.system.secrets import redact
from flownb.core.trail import NOTHING
from flownb.dependencies.files import short_path
from flownb.dependencies.needs import Needs
from flownb.dependencies.watching import written_by_steps
from flownb.export.checking.calls import has_client_calls, recorded_calls
from flownb.export.checking.check import Check
from flownb.export.checking.snapshots import Snapshots
from flownb.export.refusal import ExportRefused
from flownb.export.writing.module import Module, write_module
from flownb.export.writing.python_source import quoted
from flownb.export.writing.stamps import check_replaceable, difference, says_the_same, stamped, text_of
from flownb.export.writing.tests_file import CONVERSATION, TestsFile, client_settings, files_of_tests
from flownb.providers.choice import is_offline
from flownb.sources.records import NotebookSource

_MOST_LISTED = 20


@dataclass
class Export:
    """Files that have passed the check and are still to be written, and what to tell the user about them."""

    files: dict[Path, str]
    subject: str
    remarks: list[str] = field(default_factory=list)

    def write(self, *, force: bool = False) -> str:
        """Write all the files or none, and return the report."""
        if not force:
            for path, text in self.files.items():
                check_replaceable(path, text)
        try:
            with ExitStack() as drafts:
                for path, text in self.files.items():
                    if text_of(path) != text:
                        path.parent.mkdir(parents=True, exist_ok=True)
                        drafts.enter_context(replacing(path)).write_text(text, encoding="utf-8", newline="")
                        _remove_bytecode(path)
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None
        if written_by_steps.paths is not None:  # so that the export does not make a step that names `__file__` stale
            written_by_steps.paths.update(map(os.path.abspath, self.files))
        module, *others = self.files
        tests, calls = files_of_tests(module)
        written = [_about_shots(path, self.files[path]) for path in others if path not in (tests, calls)]
        if tests in others:
            written.append(f"Tests: `pytest {tests}`, on the calls in {calls}.")
        return redact("\n".join([f"Exported {self.subject} to {module}.", *self.remarks, *written]))

    def compare(self) -> str:
        """Write nothing, and refuse unless the files are there as they would be written. Returns the report."""
        for path, text in self.files.items():
            old = text_of(path)
            if old is None:
                raise ExportRefused(f"{path} does not exist. Export it, without --check.")
            if not says_the_same(old, text):
                raise ExportRefused(f"{path} is out of date. Export it again.\n{difference(path, old, text)}")
        return f"Up to date: {', '.join(map(str, self.files))}."


def checked_path(given: str | os.PathLike[str], *, tests: bool) -> Path:
    path = Path(given).expanduser()
    if path.suffix != ".py" or path.is_dir():
        raise UsageError(f"{str(given)!r} is not a .py file. Give a name such as orders.py.")
    if path.stem in sys.stdlib_module_names or path.stem == "flownb":
        raise UsageError(f"{path} would hide the module {path.stem}. Call it {path.stem}_flow.py.")
    if tests and (not path.stem.isidentifier() or keyword.iskeyword(path.stem)):
        raise UsageError(f"The tests must import {path.name}, so its name must be an identifier, such as orders.py.")
    return path


def prepare(notebook: NotebookSource, path: Path, needs: Needs, *, tests: bool) -> Export:
    """Generate and check the files. `needs` come from the notebook's runs, which include steps that the check skips."""
    _check_trail(notebook)
    flow, place = notebook.flow, path.resolve()
    kept = _kept_values(notebook)
    values = {entry.step: entry.value for entry in flow.entries if entry.step in kept}
    snapshots = Snapshots(notebook.namespace["__name__"])
    snapshots.of([notebook.input, values, *(branch.input for branch in notebook.branches)])
    module = write_module(notebook, snapshots.classes, place)
    calls = recorded_calls(flow, kept, notebook.branches)
    settings = {}
    if tests and has_client_calls(calls):
        # A first run shows which environment variables the steps' own clients read.
        trial = Check(notebook, module, place, values)
        trial.run(calls, "")
        settings = client_settings(trial.needs.environment)
    suite = TestsFile(notebook, module, place, kept, settings)
    text = suite.text() if tests else ""
    check = Check(notebook, module, place, values)
    failed = check.run(calls, text, settings)
    remarks = _remarks(notebook, module, kept, check.unchecked) + _needed_beside(path, [check.needs, needs])
    if failed.pop(CONVERSATION, None) is not None:
        text = suite.text(conversation=False)
        remarks.append(
            "The chat steps have no test, because a session does not give the notebook's trail: its input is its first "
            "message, and it cannot hold a volatile step. Set `%flow input` to the first line of --say."
        )
    if failed:
        test, error = next(iter(failed.items()))
        raise ExportRefused(
            f"The module passed its check, but the generated {test} would fail ({error}). A step may depend on a "
            "real key or on how often it has run. Mend that, or export without --tests."
        )
    files = {path: stamped(module.text)} | {path.with_name(file.name): text for file, text in module.shipped.items()}
    if tests:
        if redact(text) != text:
            raise ExportRefused("The input or a result holds a key, which a test would hold too. Take it out of them.")
        files |= zip(files_of_tests(path), (stamped(text), calls), strict=True)
    return Export(files, f"flow {flow.name!r} ({counted(len(flow.steps), 'step')})", remarks)


def _check_trail(notebook: NotebookSource) -> None:
    for step, entry in zip(notebook.flow.steps, notebook.flow.entries, strict=True):
        remedies = {
            "failed": f"has failed: {entry.note}\nMend it and run its cell, or `%flow drop {step.name}`.",
            "pinned": f"is pinned, and a module has no pins. Let it run with `%flow unpin {step.name}`.",
            "stale": f"is stale: {entry.note}. Run its cell.",
            "waiting": f"is waiting: it {entry.note}. Export checks a conversation on its --say lines.",
        }
        if entry.status in remedies:
            raise ExportRefused(f"Step {step.name!r} ({step.cell}) {remedies[entry.status]}")


def _kept_values(notebook: NotebookSource) -> dict[str, str]:
    """The steps that a fresh process cannot be expected to repeat, each with the reason."""
    kept = {}
    for entry in notebook.flow.entries:
        if entry.status == "fallback":
            kept[entry.step] = "it fell back"
        elif entry.step in notebook.volatile and entry.value is not NOTHING and entry.goto is None:
            kept[entry.step] = "it is volatile"
    return kept


def _remarks(notebook: NotebookSource, module: Module, kept: dict[str, str], unchecked: list[str]) -> list[str]:
    entries, provider = notebook.flow.entries, notebook.provider
    run = [entry for entry in entries if entry.step not in kept]
    calls = sum(1 for entry in run for call in entry.calls if call.key)
    effects = sum(len(entry.effects) for entry in run)
    replayed = " and ".join(counted(n, unit) for n, unit in ((calls, "call"), (effects, "effect")) if n)
    remarks = [f"Provider: {'none is set' if provider is None else provider.trail_name}."]
    if is_offline(provider):
        remarks[0] += " Warning: that is an offline one, so the module calls no model. `%flow provider` changes it."
    remarks.append(
        f"Checked: a fresh process gives the notebook's trail{f', with {replayed} replayed' if replayed else ''}."
    )
    reasons = [f"{name} ({reason})" for name, reason in kept.items()]
    reached = {name: branch.row for branch in notebook.branches for name in branch.reached}
    if reached:
        remarks.append(f"Tested on examples: {', '.join(f'{name} (row {row})' for name, row in reached.items())}.")
    skipped = (entry.step for entry in entries if entry.status == "skipped" and entry.step not in reached)
    reasons += [f"{name} (the example skips it)" for name in skipped]
    if reasons or unchecked:
        remarks.append(f"Unchecked: {', '.join([*reasons, *unchecked])}.")
    if effects and not notebook.lines:  # a session records its own effects
        remarks.append("A module records nothing unless asked, so each run repeats its effects. Give it a recording.")
    if module.keys:
        remarks.append(f"It holds no key. Where it runs, set {', '.join(sorted(module.keys))}.")
    return remarks


def _needed_beside(module: Path, needs: list[Needs]) -> list[str]:
    """Remarks on the files and modules that must be shipped with the module."""
    files = sorted({file for need in needs for file in need.files} - {f".{os.sep}", os.path.abspath(module)})
    folders = tuple(file for file in files if file.endswith(os.sep))
    files = [file for file in files if file in folders or not file.startswith(folders)]
    paths = [short_path(file) + os.sep if file in folders else short_path(file) for file in files]
    shown = [*dict.fromkeys(paths), *sorted({file for need in needs for file in need.modules})]
    listed = ", ".join(shown[:_MOST_LISTED])
    if len(shown) > _MOST_LISTED:
        listed += f" and {len(shown) - _MOST_LISTED} more"
    remarks = [f"Needs beside it: {listed}."] if shown else []
    if relative := [file for file in files if not os.path.isabs(file)]:
        from_module = quoted(Path(os.path.relpath(relative[0], module.parent)).as_posix())
        remarks.append(
            f"{relative[0]} is looked for in the working directory. To find it from the module, write "
            f"`Path(__file__).parent / {from_module}`, after `__file__ = os.path.abspath({quoted(module.as_posix())})` "
            "in the notebook."
        )
    return remarks


def _about_shots(path: Path, text: str) -> str:
    examples = counted(text.count("\n"), "example")
    return f"Shots: {examples} in {path}, which must stay beside it."


def _remove_bytecode(path: Path) -> None:
    """Python and pytest would run the old bytecode of a file that is replaced in the same second, at the same size."""
    for compiled in Path(cache_from_source(str(path))).parent.glob(f"{path.stem}.*.pyc"):
        compiled.unlink(missing_ok=True)

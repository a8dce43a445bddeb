"""The fresh kernel of `flownb export`: IPython with no front end, which builds a saved notebook's flow and exports it.

The cells only define their steps. The steps run once, at the end, so only the calls of the final flow are needed.
"""

from __future__ import annotations

import getpass
import json
import keyword
import os
import sys
import tempfile
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.utils.capture import capture_output
from traitlets.config import Config

from flownb.core.errors import FlownbError, NotRecorded, UsageError, describe, suggest
from flownb.export.checking.earlier_tests import EarlierTests
from flownb.export.checking.guard import SideEffectGuard, prevented_action, remedy_for
from flownb.export.exporter import Export, checked_path
from flownb.export.reading.notebook_file import SETTINGS, needed_sources, read_cells
from flownb.export.refusal import ExportRefused
from flownb.export.writing.python_source import indented
from flownb.notebook.draft import Draft
from flownb.notebook.exporting import checked_export
from flownb.notebook.magics.arguments import STEP_SWITCHES, STEP_VALUES, parse
from flownb.notebook.magics.commands import COMMANDS, dispatch
from flownb.notebook.magics.magics import install
from flownb.notebook.page.cell_text import magic_of
from flownb.notebook.workspace import Workspace
from flownb.recording.recording import Recording
from flownb.recording.stores.opening import DEFAULT_PATH
from flownb.sources.flags import STEP_FLAGS
from flownb.sources.records import Cell, StepSource, template_names
from flownb.sources.statements import parse as parse_python
from flownb.sources.statements import python_of
from flownb.tools.yaml_request import read_stand_ins

# The subcommands of %flow that define a flow. The others run it or show it.
_DEFINING = (*SETTINGS, "unpin", "drop", "move", "reset")


@dataclass
class Options:
    """The command line's options."""

    notebook: str
    module: str
    flow: str | None
    recording: str | None
    tests: bool
    check: bool
    force: bool


def export_file(options: Options) -> str:
    given = checked_path(options.module, tests=options.tests)
    cells, module = read_cells(Path(options.notebook)), given.resolve()
    recording = None if options.recording is None else Recording(options.recording)
    with tempfile.TemporaryDirectory(prefix="flownb-") as scratch, chdir(Path(options.notebook).resolve().parent):
        has_recording = DEFAULT_PATH.exists() or any("%flow recording" in cell.source for cell in cells)
        # An earlier export's tests hold the calls too, so a checkout without the notebook's recording can export.
        earlier = EarlierTests.of(module) if recording is None and (options.check or not has_recording) else None
        if earlier is not None:
            os.environ.update(earlier.environment)
            recording = Recording(earlier.calls)
        with capture_output():
            workspace = _define_flows(cells, module, SideEffectGuard(Path(scratch)))
            workspace.recording = recording or workspace.recording
            workspace.share()
            export = _export(_chosen_flow(workspace, options), module, options, earlier)
    export.files = {given.with_name(path.name): text for path, text in export.files.items()}
    return export.compare() if options.check else export.write(force=options.force)


def _define_flows(cells: list[Cell], module: Path, guard: SideEffectGuard) -> Workspace:
    """Start a shell, and run the cells that the flows need."""
    sys.path[0] = os.getcwd()
    getpass.getpass = lambda *args, **keywords: "unused"  # replay needs no key, and nobody is there to type one
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    workspace = install(shell)
    workspace.defining_only = True
    shell.register_magic_function(no_var_expand(lambda line: _define(workspace, line)), "line", "flow")
    magics = {cell: _code_read_by(*magic, cell) for cell in cells if (magic := magic_of(cell))}
    for cell, source in needed_sources(cells, magics, module).items():
        with guard.top_level():
            result = shell.run_cell(source, store_history=True, cell_id=cell.id)  # type: ignore[no-untyped-call]
        if error := result.error_before_exec or result.error_in_exec:
            cause = f"fails. {describe(error)}\n{remedy_for(type(error).__name__)}"
            if act := prevented_action(type(error).__name__, str(error)):
                cause = f"would {act} outside a step. Move that into a step."
            raise ExportRefused(f"The flow needs {cell} (`{source.strip().splitlines()[0][:60]}`), which {cause}")
    return workspace


def _define(workspace: Workspace, line: str) -> None:
    """Replaces `%flow` in this shell. It skips the subcommands that run or show a flow."""
    name, _, rest = line.strip().partition(" ")
    with workspace.command():
        if name in _DEFINING or name not in COMMANDS:
            dispatch(workspace, line)
        elif name == "pin" and rest:
            workspace.current.pin(rest.split()[0], "None")  # any value will do, since export refuses a pinned step
        elif name == "recording" and (paths := parse(rest, "%flow recording", COMMANDS[name].values).words):
            workspace.recording = False if paths == ["off"] else Recording(paths[0])


def _code_read_by(magic: str, line: str, body: str, cell: Cell) -> tuple[str, str]:
    """Stands in for a magic's cell when export works out which other cells are needed.

    Returns two pieces of Python, which read the variables that are needed to define the step and to run it.
    """
    now, later = ["()"], "pass"
    with suppress(UsageError, SyntaxError):  # the cell will say what is wrong with it when it runs
        if magic == "flowtools":
            names = {name for request in read_stand_ins(body, {}).values() for name in request.names}
        else:
            given = parse(line, "%%flowstep", STEP_VALUES, STEP_SWITCHES)
            for flag in sorted(flag for flag in given.values if STEP_FLAGS[flag].form != "text"):
                with suppress(SyntaxError):  # a provider's spec
                    parse_python(code := f"({given.values[flag]},)")
                    now.append(code)
            if given.switches.isdisjoint(("prompt", "yaml", "chat")):
                parse_python(code := python_of(body))
                return "\n".join(now), f"async def _step(ctx):\n{indented(code)}\n    pass"
            flags = {"system": repr(given.values.get("system", ""))}
            source = StepSource("", "yaml" if "yaml" in given.switches else "prompt", cell, body, flags=flags)
            names = template_names(source)
        later = f"lambda: [{', '.join(sorted(name for name in names if not keyword.iskeyword(name)))}]"
    return "\n".join(now), later


def _chosen_flow(workspace: Workspace, options: Options) -> Draft:
    if not any(draft.slots for draft in workspace.drafts.values()):
        raise UsageError(f"{options.notebook} has no flow. A flow's steps are %%flowstep cells.")
    if options.flow is not None and options.flow not in workspace.drafts:
        near = suggest(options.flow, workspace.drafts, "Its flows")
        raise UsageError(f"{options.notebook} has no flow {options.flow!r}.{near}")
    return workspace.current if options.flow is None else workspace.drafts[options.flow]


def _export(draft: Draft, module: Path, options: Options, earlier: EarlierTests | None) -> Export:
    held = earlier.pins(draft.workspace.namespace) if earlier is not None else {}
    try:
        with draft.workspace.variables.during_command():  # so that a fingerprint is reused until a step runs
            return checked_export(draft, module, tests=options.tests, held=held)
    except ExportRefused as refusal:
        if not isinstance(refusal.__cause__, NotRecorded):
            raise
        remedy = "The command never calls a model: run the notebook, and export from there with `%flow export`."
        cause = str(refusal).rsplit("\n", 1)[0]  # its last line is a remedy for a run
        raise ExportRefused(f"{cause}\n{remedy}") from None


def main(options: Options) -> int:
    """Returns the command's exit status."""
    try:
        print(export_file(options))
    except FlownbError as error:
        print(f"flownb: {describe(error)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


if __name__ == "__main__":
    from flownb.notebook import headless  # imported again, since IPython replaces `__main__` with the notebook

    sys.exit(headless.main(headless.Options(**json.loads(sys.argv[1]))))

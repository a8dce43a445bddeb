"""The subcommands of `%flow`. Each takes the rest of the line; its docstring is its usage and its help."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from flownb.calls.budget import kernel_budget
from flownb.core.errors import UsageError, suggest
from flownb.core.formatting import counted, dollars
from flownb.display.html import shown
from flownb.display.previews import brief
from flownb.display.trail import TrailView
from flownb.notebook.draft import Draft, Setting
from flownb.notebook.input_driver import InputDriver
from flownb.notebook.magics.arguments import Arguments, parse, provider_code
from flownb.notebook.magics.cell_output import CellOutput
from flownb.notebook.workspace import Workspace
from flownb.providers.choice import resolve
from flownb.recording.recording import Recording, as_recording, checked_mode
from flownb.recording.saving import save_used
from flownb.recording.stores.opening import DEFAULT_PATH

Perform = Callable[[Workspace, Arguments], None]


@dataclass(frozen=True)
class Command:
    perform: Perform
    usage: str
    help: str

    @property
    def values(self) -> tuple[str, ...]:
        """The flags that take a value."""
        return tuple(re.findall(r"--(\w+) [A-Z]", self.usage))

    @property
    def switches(self) -> tuple[str, ...]:
        return tuple(flag for flag in re.findall(r"--(\w+)", self.usage) if flag not in self.values)

    def __call__(self, workspace: Workspace, line: str) -> None:
        """Parse the line by the usage. There, a word in brackets is optional, and EXPR takes the rest of the line."""
        name, *words = re.sub(r"\[?--\w+( [A-Z=]+| none)?( \.\.\.)?\]?", "", self.usage).split()
        if words and "EXPR" in words[-1]:
            parts = line.split(maxsplit=len(words) - 1)
            given = Arguments(list(takewhile(lambda part: not part.startswith("#"), parts)))
        else:
            given = parse(line, f"%flow {name}", self.values, self.switches)
        required = [word for word in words if not word.startswith("[")]
        if not len(required) <= len(given.words) <= len(words):
            raise UsageError(f"Write it as: %flow {self.usage}")
        self.perform(workspace, given)


COMMANDS: dict[str, Command] = {}


def command(perform: Perform) -> Perform:
    usage, _, help = (inspect.getdoc(perform) or "").partition(": ")
    COMMANDS[usage.split()[0]] = Command(perform, usage, " ".join(help.split()))
    return perform


def dispatch(workspace: Workspace, line: str) -> None:
    name, _, rest = line.strip().partition(" ")
    if name in ("", "help"):
        print(summary())
    elif name in COMMANDS:
        COMMANDS[name](workspace, rest)
    else:
        raise UsageError(f"%flow has no subcommand {name!r}.{suggest(name, COMMANDS, 'It has')}")


def summary() -> str:
    return "\n".join(f"%flow {entry.usage}\n    {entry.help}" for entry in COMMANDS.values())


def show_trail(draft: Draft, *notes: str) -> None:
    CellOutput(draft).show(TrailView(draft.name, draft.workspace.publish(draft).entries, notes=notes))


@command
def use(workspace: Workspace, given: Arguments) -> None:
    """use NAME: Create a flow or switch to it. The variable NAME holds it, as a Flow."""
    draft = workspace.use(given.words[0])
    draft.is_named = True
    workspace.publish(draft)


def _set(draft: Draft, setting: Setting, code: str) -> None:
    """Change a setting. Nothing is printed unless a step is stale afterwards."""
    draft.set(setting, code)
    if due := draft.workspace.publish(draft).due:
        names = brief(", ".join(due), 200)
        print(shown(f"The {setting} is set. Stale: {names}. `%flow run` brings the trail up to date."))


@command
def set_input(workspace: Workspace, given: Arguments) -> None:
    """input EXPR [--row N]: Set the input: to a value or, with --row alone, to one of the examples."""
    _set(workspace.current, "input", given.words[0])


@command
def set_config(workspace: Workspace, given: Arguments) -> None:
    """config EXPR: Set the flow's config, a dict."""
    _set(workspace.current, "config", given.words[0])


@command
def set_provider(workspace: Workspace, given: Arguments) -> None:
    """provider [SPEC-or-EXPR]: Swap the provider: none, tools:yaml, openai:MODEL, or a Provider. Alone, name it."""
    draft = workspace.current
    if given.words:
        without_comment = re.sub(r"^([^\s'\"]+)\s+#.*", r"\1", given.words[0])  # a spec is not Python
        _set(draft, "provider", provider_code(without_comment, workspace.namespace))
    else:
        provider = resolve(draft.plan.provider, workspace.namespace)
        print("No provider is set." if provider is None else provider.trail_name)


@command
def run(workspace: Workspace, given: Arguments) -> None:
    """run [--fresh] [--until STEP]: Run every step again, on recorded answers or, with --fresh, on new ones."""
    draft = workspace.current
    notes, output = workspace.adopt_order(draft), CellOutput(draft)
    until = given.values.get("until")
    steps = draft.plan.steps_to_run(until=until)
    running = InputDriver(draft)
    try:
        with running.then_on_examples([step.name for step in steps], until):
            running.everything(fresh="fresh" in given.switches, until=until)
    finally:
        entries = workspace.publish(draft).entries
        output.show(TrailView(draft.name, entries, notes=notes, examples=running.examples_summary()))


@command
def show(workspace: Workspace, given: Arguments) -> None:
    """show: Show the live trail, with each step's detail and controls to experiment."""
    from flownb.notebook.widgets.trail_widget import show_panel

    show_panel(workspace.current)


@command
def chat(workspace: Workspace, given: Arguments) -> None:
    """chat: Talk with the flow, beside the trail of that conversation."""
    from flownb.notebook.widgets.chat_panel import show_chat

    show_chat(workspace.current)


@command
def pin(workspace: Workspace, given: Arguments) -> None:
    """pin STEP [EXPR]: Hold a step at its current result, or at this one, in the notebook's trail only."""
    workspace.current.pin(*given.words)
    show_trail(workspace.current)


@command
def unpin(workspace: Workspace, given: Arguments) -> None:
    """unpin STEP: Let a pinned step run again."""
    workspace.current.unpin(given.words[0])
    show_trail(workspace.current)


@command
def drop(workspace: Workspace, given: Arguments) -> None:
    """drop STEP: Take a step out of the flow."""
    workspace.current.drop(given.words[0])
    show_trail(workspace.current)


@command
def move(workspace: Workspace, given: Arguments) -> None:
    """move STEP --after OTHER: Put a step straight after another."""
    if "after" not in given.values:
        raise UsageError("Say where to: %flow move STEP --after OTHER")
    workspace.current.move(given.words[0], given.values["after"])
    show_trail(workspace.current)


@command
def reset(workspace: Workspace, given: Arguments) -> None:
    """reset: Take every step out. The input, config, provider and recording stay."""
    draft = workspace.current
    draft.drop(*draft.slots, *draft.lineup.orphans)
    draft.plan.scorers.clear()
    show_trail(draft)


def dollars_in(word: str) -> float | None:
    """A budget as it is written on a magic's line."""
    try:
        return None if word.lower() in ("off", "none") else float(word.removeprefix("$"))
    except ValueError:
        raise UsageError(f"A budget is a number of dollars, such as 2.50, or `off`; not {word!r}.") from None


@command
def budget(workspace: Workspace, given: Arguments) -> None:
    """budget [DOLLARS]: Cap what this kernel may spend in all; `off` lifts the cap. Alone, say what it has spent."""
    if given.words:
        kernel_budget.cap(dollars_in(given.words[0]))
    limit = kernel_budget.limit
    print(f"This kernel has spent {dollars(kernel_budget.spent)}{'' if limit is None else f' of ${limit:g}'}.")


@command
def recording(workspace: Workspace, given: Arguments) -> None:
    """recording [PATH] [--mode M] [--save FILE]: Choose the recording (`off` for none) and its mode: auto, replay or
    fresh. --save adds the calls that this kernel used to a JSON Lines file, to commit."""
    if given.words == ["off"]:
        workspace.recording = False
    elif given.words or "mode" in given.values:
        path = given.words[0] if given.words else getattr(workspace.recording, "path", DEFAULT_PATH)
        workspace.recording = Recording(path, mode=checked_mode(given.values.get("mode", "auto"), "--mode"))
    workspace.share()
    if "save" in given.values:
        print(f"Saved {counted(save_used(Path(given.values['save'])), 'new record')} to {given.values['save']}.")
    elif not given.words and not given.values:
        current = as_recording(workspace.recording)
        print(f"Recording to {current.path}, in the mode {current.mode}." if current else "Nothing is recorded.")


@command
def export(workspace: Workspace, given: Arguments) -> None:
    """export PATH [--tests] [--force]: Write the flow as a Python module, once a fresh process has given the same
    trail. --tests adds offline tests. --force replaces a file that has been edited, or that is no export."""
    from flownb.notebook import exporting

    switches = given.switches
    print(exporting.export(workspace.current, given.words[0], tests="tests" in switches, force="force" in switches))

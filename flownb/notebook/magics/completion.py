"""Tab completion of subcommands, flags and step names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_args

from flownb.notebook.magics.arguments import STEP_SWITCHES, STEP_VALUES
from flownb.notebook.magics.commands import COMMANDS
from flownb.notebook.workspace import Workspace
from flownb.providers.specs import known_specs
from flownb.recording.recording import Mode


def completer_for(workspace: Workspace) -> Callable[[Any, Any], list[str]]:
    """IPython's `complete_command` hook. With no match of ours, IPython completes an expression or a path itself."""

    def complete(shell: Any, event: Any) -> list[str]:
        *words, typed = f"{event.text_until_cursor}|".split()  # with the bar, a line that ends in a space has a word
        typed = typed.removesuffix("|")
        if words[:1] not in (["%flow"], ["%%flowstep"]):
            return []
        options = _options(workspace, words[0], words[1:], typed)
        # A front end replaces only the symbol, which begins after the last colon.
        return [option[len(typed) - len(event.symbol) :] for option in options if option.startswith(typed)]

    return complete


def _options(workspace: Workspace, magic: str, before: list[str], typed: str) -> list[str]:
    steps, last = list(workspace.current.slots), before[-1] if before else None
    if last in ("--after", "--until"):
        return steps
    if last in ("--provider", "--writer", "provider"):
        return known_specs()
    if last == "--mode":
        return list(get_args(Mode))
    if magic == "%%flowstep":
        if last is None:
            return steps
        if last.startswith("--") and last[2:] in STEP_VALUES:
            return []
        return [f"--{flag}" for flag in (*STEP_SWITCHES, *STEP_VALUES)]
    if last is None:
        return list(COMMANDS)
    command = COMMANDS.get(before[0])
    if command is None:
        return []
    if len(before) == 1 and " STEP" in command.usage.partition("--")[0]:
        return [*steps, *workspace.current.lineup.orphans] if before[0] == "drop" else steps
    if len(before) == 1 and before[0] == "use":
        return list(workspace.drafts)
    takes_path = last == "--save" or (len(before) == 1 and "PATH" in command.usage and not typed.startswith("-"))
    return [] if takes_path else [f"--{flag}" for flag in (*command.switches, *command.values)]

"""Where a step's Goto leads, and what that does to the trail."""

from __future__ import annotations

from collections.abc import Container

from flownb.core.errors import EffectError, UsageError, WrongType, suggest
from flownb.core.run import Run
from flownb.core.scope import Scope
from flownb.core.trail import Entry, Trail

# The most Gotos in one run or turn, which ends an endless loop.
MAX_TRANSITIONS = 50


def check_goto(scope: Scope, target: object) -> None:
    """Raise unless the running step may go to `target`."""
    run, source = scope.run, str(scope.step_name)
    names = [*(step.name for step in run.steps), *(run.later_steps or ())]
    if not isinstance(target, str):
        raise WrongType(f"Goto takes a step's name as text, not a {type(target).__name__}.")
    if target not in names and run.later_steps is not None:
        raise UsageError(f"Goto names {target!r}, which is no step.{suggest(target, names, 'The steps')}")
    for before, step in zip(run.steps, run.steps[1:], strict=False):
        if step.parallel and (source in (before.name, step.name) or target == step.name):
            raise UsageError(
                f"{before.name!r} and {step.name!r} run side by side, so neither can return a Goto, and a Goto can "
                f"name only the first of them. Decide in a step after them."
            )
    if scope.trail.transitions >= MAX_TRANSITIONS:
        raise UsageError(
            f"One {'run' if run.conversation is None else 'turn'} has made more than {MAX_TRANSITIONS} transitions, "
            f"the last from {source!r} to {target!r}. Give the loop an end: `ctx.round` counts its rounds."
        )
    refuse_to_undo(run, source, target, scope.trail.acted | {entry.step for entry in scope.entries if entry.effects})


def refuse_to_undo(run: Run, source: str, target: str, acted: Container[str]) -> None:
    """Raise if the Goto goes back over any of the steps in `acted`, which have performed an effect."""
    for name in steps_repeated(run, source, target):
        if name in acted:
            raise EffectError(
                f"Step {source!r} cannot go back to {target!r}: step {name!r} has performed an effect, which going "
                "back would not undo. Move the effect after the last step that goes back."
            )


def steps_repeated(run: Run, source: str, target: str) -> list[str]:
    """The steps that a Goto goes back over. One that goes ahead has none."""
    names = [step.name for step in run.steps]
    return names[names.index(target) : names.index(source) + 1] if target in names else []


def follow(entry: Entry, run: Run, trail: Trail) -> int:
    """Update the trail for an entry's Goto, and return the position of the next step."""
    names = [step.name for step in run.steps]
    here = names.index(entry.step)
    target = names.index(entry.goto) if entry.goto in names else len(names)  # a step after `until` ends the run
    trail.transitions += 1
    if target <= here:
        trail.go_back(entry, names[target : here + 1], names[here + 1 :])
    for name in names[here + 1 : target]:
        trail.add(Entry(name, "skipped", note=f"{entry.step!r} went to {entry.goto!r}"))
    return target

"""What the user is told about an effect that is unrecorded or whose outcome is unknown, and how to settle it."""

from __future__ import annotations

import logging
import shlex
import warnings

from flownb.core.errors import EffectError
from flownb.recording.effects.identity import EffectIdentity
from flownb.recording.keys import short_id
from flownb.recording.records import EffectStore


def warn_unrecorded(effect: EffectIdentity, warned: set[str]) -> None:
    """Warn that the flow has no recording. `warned` has the steps and tools that were warned of already."""
    name = f"step {effect.scope.step_name}" if effect.tool is None else f"tool {effect.tool}"
    if name in warned:
        return
    warned.add(name)
    message = (
        f"{effect.subject} is an effect, and flow {effect.scope.run.flow!r} has no recording, so a retry would repeat "
        'it. Add `recording="recording.db"` to the Flow or to `run`, or --recording to the command; over HTTP, '
        "an Idempotency-Key header will do."
    )
    code = getattr(effect.function, "__code__", None)  # the warning points at the user's own line, if there is one
    file, line = (code.co_filename, code.co_firstlineno) if code else ("flownb", 0)
    warnings.warn_explicit(message, UserWarning, file, line)


def note_unknown_outcome(effect: EffectIdentity, store: EffectStore | None) -> None:
    """Mark the step and its outer steps, so that they try no fallback, and put a note on the trail."""
    scope, tool = effect.scope, effect.tool
    for outer in scope.outwards():
        outer.log.unknown.add((outer.position, tool))
    note = "the effect's outcome is unknown" if tool is None else f"the outcome of {tool} is unknown"
    if store is not None:
        note += ", so it is not performed again"
        if _can_use_fresh(effect):
            note += ". If it did not happen, run its cell with --fresh"
        elif store.address:
            note += f". If it did not happen: {_settle_command(effect, store)} --not-done"
    scope.log.notes.append(note)
    may_succeed = tool is not None or (scope.step and scope.step.fallbacks)
    if may_succeed and not effect.origins:  # no error may follow, and only a notebook shows a step's notes
        logging.getLogger("flownb.effects").warning("%s: %s", scope.subject, note)


def unsettled_error(effect: EffectIdentity, store: EffectStore, cause: str) -> EffectError:
    """The error for an effect that a person must settle: its cause, then the commands that settle it."""
    if _can_use_fresh(effect) and "--fresh" not in cause:
        cause += " To perform it now, run its cell with --fresh."
    if not store.address:
        return EffectError(cause)
    command = _settle_command(effect, store)
    return EffectError(
        f"{cause}\nTo count it as done: {command} --done\nTo let it run: {command} --not-done\n"
        f"For all of the step's effects at once, put --step {effect.scope.step_name} in place of the id."
    )


def _can_use_fresh(effect: EffectIdentity) -> bool:
    """--fresh repeats all of a cell's effects on the notebook's input, so it suits only a cell with a single effect."""
    scope = effect.scope
    is_only_effect = effect.tool is None and scope.item is None and scope.run.parent is None
    return effect.origins is not None and scope.run.keeps_logs and is_only_effect


def _settle_command(effect: EffectIdentity, store: EffectStore) -> str:
    return shlex.join(["flownb", "recording", "settle", short_id(effect.key), *store.address])

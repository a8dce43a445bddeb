"""The steps of a loop go stale together: each holds its last round, which only the whole loop can give again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flownb.notebook.draft import Slot
    from flownb.notebook.staleness.review import Review


@dataclass(frozen=True, eq=False)
class Loop:
    """One run of a loop, which its steps' slots share."""

    steps: list[str]


def tie_together(slots: Mapping[str, Slot], repeated: list[str], earlier: list[Loop]) -> None:
    """Give one Loop to the steps that have just been repeated, and to the steps of their `earlier` loops."""
    names = list(slots)
    members = {*repeated, *(name for loop in earlier for name in loop.steps)}
    first = min(map(names.index, members & slots.keys()))
    loop = Loop(names[first : names.index(repeated[-1]) + 1])
    for name in loop.steps:
        slots[name].loop = loop


def stale_with_their_loops(slots: Mapping[str, Slot], review: Review) -> dict[str, str]:
    """The steps whose loops must run again, each with the reason."""
    reasons, names = {}, list(slots)
    for loop in {slot.loop for slot in slots.values() if slot.loop is not None}:
        kept = [name for name in names if slots[name].loop is loop]
        start = names.index(kept[0])
        if kept != loop.steps or names[start : start + len(kept)] != kept:
            reasons.update(dict.fromkeys(kept, "its loop has been cut short, or has other steps now"))
        elif due := [name for name in kept if name in review.due]:
            reasons.update(dict.fromkeys(kept, f"it is in a loop with {due[0]!r}, which is stale"))
    return reasons

"""The steps of a loop go stale together: each holds its last round, which only the whole loop can give again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flownb.core.trail import Entry
    from flownb.notebook.draft import Slot
    from flownb.notebook.staleness.review import Review


@dataclass(frozen=True, eq=False)
class Loop:
    """One run of a loop, which its steps' slots share."""

    steps: list[str]


@contextmanager
def noting_loop(slots: Mapping[str, Slot], results: Mapping[str, Sequence[Entry | None]]) -> Iterator[None]:
    """Wraps the storing of a run's `results`, which are each step's entries by row, in the order of the steps.

    If any row went round a loop, the steps then share one Loop, along with the steps of the loops that they were in.
    """
    repeated = [name for name, entries in results.items() if any(entry and entry.earlier for entry in entries)]
    old_loops = [loop for name in repeated if (loop := slots[name].loop)]
    yield
    if repeated:
        names = list(slots)
        members = {*results, *(name for loop in old_loops for name in loop.steps)}
        first = min(map(names.index, members & slots.keys()))
        last = names.index(list(results)[-1])
        loop = Loop(names[first : last + 1])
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

"""Keeps steps from making each other stale by changing a shared object, as when each appends to a log."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from flownb.notebook.draft import Draft
from flownb.notebook.staleness.review import Dependency, Review
from flownb.notebook.staleness.variables import VariablesNow

States = dict[tuple[Draft, Dependency], Any]

# The kinds of dependency that a running step can change.
_MUTABLE = ("variable", "held", "provider", "stand-in", "input", "config")


def mutable_states(drafts: Collection[Draft], now: VariablesNow) -> States:
    """The current state of everything that the drafts' steps depend on and could change."""
    states = {}
    for draft in (*drafts, *(draft.examples.columns for draft in drafts if draft.examples)):
        review = Review(draft, now)
        used = {dependency for slot in list(draft.slots.values()) if slot.outcome for dependency in slot.outcome.used}
        for dependency in used:
            if dependency.kind in _MUTABLE:
                states[draft, dependency] = review.state_of(dependency)
    return states


def accept_changes(before: States, after: States) -> None:
    """Make each outcome that matched the states before a run match those after it."""
    for (draft, dependency), new in after.items():
        old = before.get((draft, dependency), new)
        if old == new:
            continue
        for slot in draft.slots.values():
            if slot.outcome is not None and slot.outcome.used.get(dependency) == old:
                slot.outcome.used[dependency] = new

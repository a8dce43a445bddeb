"""Finds the steps for which the page shows other code than the kernel ran.

`Review` compares a step's result with the kernel's state. This compares the kernel with the page: a cell may have been
edited, moved or added without being run. Only running that cell brings such a step up to date.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from flownb.core.trail import Entry
from flownb.notebook.page.cell_text import commands_in, flow_named
from flownb.notebook.staleness.assignments import Assignments
from flownb.notebook.staleness.review import Dependency
from flownb.sources.records import Expression

if TYPE_CHECKING:
    from flownb.notebook.definitions import Definition
    from flownb.notebook.draft import Draft, Slot
    from flownb.notebook.page.cells import Cells
    from flownb.notebook.page.page import Place


class PageDiff:
    """How the page differs from what has run, at one moment."""

    def __init__(self, cells: Cells, previous: PageDiff | None) -> None:
        page = self._page = cells.page
        self._positions = page.positions()
        self._overridden = _overridden(page.places)
        self._not_run_above = _not_run_above(page.places)
        # This index is the slow part on a long page, and editing or running a step's cell does not affect it.
        self.assignments: Assignments = previous.assignments.updated() if previous else Assignments(cells)

    def marked(self, draft: Draft, entries: Sequence[Entry]) -> list[Entry]:
        """The entries, with the affected steps marked as stale."""
        slots, reasons = draft.slots, dict[str, str]()
        by_position = sorted(draft.lineup.definitions, key=self._position)
        lowest = {definition.source.name: definition for definition in by_position}
        for stand_ins in draft.workspace.stand_ins:
            if self._page.is_edited(stand_ins.cell):
                for entry in entries:
                    answered = {call.request.step for call in entry.calls if call.provider.startswith("tools:")}
                    if answered & stand_ins.requests.keys():
                        reasons[entry.step] = "its stand-in's cell has been edited since it ran"
        # A whole run refuses a Goto beside a parallel step. A cell runs without the steps below it, so it did not fail.
        for entry, following in pairwise(entries):
            returned_goto = any(round.goto for round in (*entry.earlier, entry))
            if returned_goto and slots[following.step].definition.step.parallel:
                reasons[entry.step] = f"it returns a Goto, so {following.step!r} cannot be parallel"
        passes = 2 if any(slot.loop for slot in slots.values()) else 1  # a loop's first step depends on its last
        for _ in range(passes):
            for name, slot in slots.items():
                if not slot.pin and (reason := next(self._reasons(draft, slot, lowest[name], reasons), None)):
                    reasons.setdefault(name, reason)
        return [
            replace(entry, status="stale", note=reasons[entry.step])
            if entry.step in reasons and entry.status not in ("stale", "failed")
            else entry
            for entry in entries
        ]

    def notes(self, draft: Draft) -> Iterator[str]:
        """Warnings for a run or an export, which use the steps as they last ran and not as the page shows them."""
        for command, setting in draft.settings.items():
            if self._is_edited(command, setting):
                yield f"The line `%flow {command}` has been edited since it ran. Run it, for the edit to count."
        for name, slot in draft.slots.items():
            if flow := self._flow_not_run(draft, slot):
                yield f"The cell of step {name!r} now belongs to flow {flow!r}, which has not run."
            if self._page.is_edited(slot.definition.source.cell):
                yield f"The cell of step {name!r} has been edited since it ran. Run it, for the edit to count."
        not_run = [
            name
            for slot in draft.slots.values()
            for name in self._not_run_above.get(self._position(slot.definition), ())
        ]
        for name in dict.fromkeys(not_run):
            if name not in draft.slots:
                yield f"Step {name!r} is left out, because its cell has not run."

    def _position(self, definition: Definition) -> int:
        """The position of a definition's cell, or -1 if the page does not show it."""
        cell = definition.source.cell
        return -1 if self._page.absence(cell) else self._positions.get(self._page.place_of(cell), -1)

    def _reasons(self, draft: Draft, slot: Slot, lowest: Definition, marked: dict[str, str]) -> Iterator[str]:
        """Why a step is stale, most direct cause first. `lowest` is the step's last definition on the page."""
        at = self._position(slot.definition)
        used = slot.outcome.used if slot.outcome else {}
        not_run_above = self._not_run_above.get(at, ())
        if self._page.is_edited(slot.definition.source.cell):
            yield "its cell has been edited since it ran"
        if flow := self._flow_not_run(draft, slot):
            yield f"its cell now belongs to flow {flow!r}, which has not run"
        ran_below = self._position(lowest) > at and lowest.source.cell.id
        if at in self._overridden or (ran_below and not lowest.source.reads_like(slot.definition.source)):
            yield "a cell further down defines it too"
        if slot.name in not_run_above:
            yield "a cell further up defines it too, and has not run"
        edited_settings = [name for name, setting in draft.settings.items() if self._is_edited(name, setting)]
        for kind, name, _ in used:
            if kind == "variable" and at >= 0:
                yield from self.assignments.problems(name, at)
            elif kind in edited_settings:
                yield f"the line `%flow {kind}` has been edited since it ran"
            elif kind == "step" and name in marked:
                yield f"reads {name!r}, which is stale"
        reads_by_position = Dependency("result") in used or Dependency("trail") in used
        if reads_by_position:
            yield from (f"comes after {name!r}, which is stale" for name in marked)
        if reads_by_position or Dependency("beside") in used:
            yield from (f"comes after {name!r}, whose cell has not run" for name in not_run_above)
        for name in slot.loop.steps if slot.loop else ():
            if name in marked:
                yield f"it is in a loop with {name!r}, which is stale"

    def _flow_not_run(self, draft: Draft, slot: Slot) -> str | None:
        """The flow that the page now puts a step in, if that flow does not exist yet."""
        source = slot.definition.source
        name = None if source.made else self._page.flow_of(source.cell)
        return name if name and draft.workspace.draft_named(name) is None else None

    def _is_edited(self, command: str, setting: Expression) -> bool:
        """Whether the `%flow` line that set the input, the config or the provider now says something else."""
        place = self._page.place_of(setting.cell)
        if place is None or place.gone:
            return False
        ran, shown = commands_in(setting.cell.source, command), commands_in(place.text, command)
        return bool(ran and shown) and shown[-1] != ran[-1]


def _not_run_above(places: Sequence[Place]) -> dict[int, tuple[str, ...]]:
    """For each position, the steps above it whose cells have not run, back to the last `%flow use`."""
    found = {}
    names: tuple[str, ...] = ()
    for at, place in enumerate(places):
        if not place.gone:
            if flow_named(place.text):
                names = ()
            elif not place.runs and place.step_name:
                names += (place.step_name,)
        found[at] = names
    return found


def _overridden(places: Sequence[Place]) -> set[int]:
    """The positions of step cells whose step a lower cell of the same flow defines differently, run or not."""
    found = set()
    lowest: dict[str, Place] = {}
    for at, place in reversed(list(enumerate(places))):
        if place.gone or not place.listed:
            continue
        if flow_named(place.text):
            lowest = {}
        elif place.step_name and not lowest.setdefault(place.step_name, place).reads_as(place.text):
            found.add(at)
    return found

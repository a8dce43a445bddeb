"""Marks the steps for which the page shows other code than the kernel ran. Only running a cell mends that."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from flownb.core.trail import Entry
from flownb.notebook.page.cell_text import commands_in, flow_named, is_magic_cell
from flownb.notebook.staleness.review import Dependency
from flownb.sources.records import Cell, Expression
from flownb.sources.statements import statements_of

if TYPE_CHECKING:
    from flownb.notebook.definitions import Definition
    from flownb.notebook.draft import Draft, Slot
    from flownb.notebook.page.page import Page, Place


class PageDiff:
    """How the page differs from what has run, at one moment."""

    def __init__(self, page: Page, log: Sequence[Cell]) -> None:
        self._page, self._positions = page, page.positions()
        self._overridden = _overridden(page.places)
        # For each variable, the statement that set it last, and those on the page that would.
        self._ran = {name: (cell, code) for cell in log for name, code in _set_by(cell).items()}
        self._shown: dict[str, list[tuple[int, str]]] = {}
        # For each position, the step cells above it that have not run, back to the last `%flow use`.
        self._passed_over: dict[int, tuple[str, ...]] = {}
        passed: tuple[str, ...] = ()
        for at, place in enumerate(page.places):
            if not (place.runs or place.gone) and place.step_name:
                passed += (place.step_name,)
            self._passed_over[at] = passed = () if flow_named(place.text) and not place.gone else passed
            has_run = place.runs and not page.is_edited(place.runs[-1][0])
            for cell in () if place.gone else place.runs[-1] if has_run else [Cell(0, place.text)]:
                for name, code in _set_by(cell).items():
                    self._shown.setdefault(name, []).append((at, code))

    def marked(self, draft: Draft, entries: Sequence[Entry]) -> list[Entry]:
        slots, reasons = draft.slots, dict[str, str]()
        lowest = {one.source.name: one for one in sorted(draft.lineup.definitions, key=self._rank)}
        edited = [one for one in draft.workspace.stand_ins if self._page.is_edited(one.cell)]
        for entry in entries if edited else ():
            stood_in = {call.request.step for call in entry.calls if call.provider.startswith("tools:")}
            if any(stood_in & one.requests.keys() for one in edited):
                reasons[entry.step] = "its stand-in's cell has been edited since it ran"
        for entry, following in pairwise(entries):  # its cell runs without the steps below it, so it did not fail
            if slots[following.step].definition.step.parallel and any(one.goto for one in (*entry.earlier, entry)):
                reasons[entry.step] = f"it returns a Goto, so {following.step!r} cannot be parallel"
        for _ in range(1 + any(slot.loop for slot in slots.values())):  # a loop's first step depends on its last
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
        """For a run or an export, which take the steps as they last ran."""
        for command, setting in draft.settings.items():
            if self._is_edited(command, setting):
                yield f"The line `%flow {command}` has been edited since it ran. Run it, for the edit to count."
        for name, slot in draft.slots.items():
            if flow := self._flow_not_run(draft, slot):
                yield f"The cell of step {name!r} now belongs to flow {flow!r}, which has not run."
            if self._page.is_edited(slot.definition.source.cell):
                yield f"The cell of step {name!r} has been edited since it ran. Run it, for the edit to count."
        passed = (self._passed_over.get(self._rank(slot.definition), ()) for slot in draft.slots.values())
        for name in dict.fromkeys(name for names in passed for name in names if name not in draft.slots):
            yield f"Step {name!r} is left out, because its cell has not run."

    def _rank(self, definition: Definition) -> int:
        cell = definition.source.cell
        return -1 if self._page.absence(cell) else self._positions.get(self._page.place_of(cell), -1)

    def _reasons(self, draft: Draft, slot: Slot, lowest: Definition, marked: dict[str, str]) -> Iterator[str]:
        at, used = self._rank(slot.definition), slot.outcome.used if slot.outcome else {}
        if self._page.is_edited(slot.definition.source.cell):
            yield "its cell has been edited since it ran"
        if flow := self._flow_not_run(draft, slot):
            yield f"its cell now belongs to flow {flow!r}, which has not run"
        ran_below = self._rank(lowest) > at and lowest.source.cell.id
        if at in self._overridden or (ran_below and not lowest.source.reads_like(slot.definition.source)):
            yield "a cell further down defines it too"
        if slot.name in self._passed_over.get(at, ()):
            yield "a cell further up defines it too, and has not run"
        edited_settings = [name for name, setting in draft.settings.items() if self._is_edited(name, setting)]
        for kind, name, _ in used:
            if kind == "variable" and name in self._ran and at >= 0:
                yield from self._of_variable(name, at)
            elif kind in edited_settings:
                yield f"the line `%flow {kind}` has been edited since it ran"
            elif kind == "step" and name in marked:
                yield f"reads {name!r}, which is stale"
        if Dependency("result") in used or Dependency("trail") in used:
            yield from (f"comes after {name!r}, which is stale" for name in marked)
        if Dependency("result") in used or Dependency("trail") in used or Dependency("beside") in used:
            yield from (f"comes after {name!r}, whose cell has not run" for name in self._passed_over.get(at, ()))
        for name in slot.loop.steps if slot.loop else ():
            if name in marked:
                yield f"it is in a loop with {name!r}, which is stale"

    def _flow_not_run(self, draft: Draft, slot: Slot) -> str | None:
        """The flow that the page now puts a step in, if that flow does not exist yet."""
        source = slot.definition.source
        name = None if source.made else draft.workspace.flow_of(source.cell)
        return name if name and draft.workspace.draft_named(name) is None else None

    def _is_edited(self, command: str, setting: Expression) -> bool:
        """Whether the `%flow` line that set the input, the config or the provider now says something else."""
        place, ran = self._page.place_of(setting.cell), commands_in(setting.cell.source, command)
        shown = commands_in(place.text, command) if place and not place.gone else ()
        return bool(ran and shown) and shown[-1] != ran[-1]

    def _of_variable(self, name: str, at: int) -> Iterator[str]:
        """A cell below the step may well set it again: that is how a value is tried out."""
        cell, code = self._ran[name]
        above = [one for position, one in self._shown.get(name, ()) if position <= at]
        if code in above[-1:]:
            return
        if any(one == code for position, one in self._shown.get(name, ()) if position > at):
            places = (self._page.place_of(cell), self._page.places[at])
            if not above and all(place and place.listed for place in places):  # an unsaved cell may be anywhere
                yield f"{name} is first set by a cell further down"
        elif code in above:
            yield f"{name} is set again by a cell further down, which has not run since"
        else:
            absence = self._page.absence(cell) or "has been edited since it ran"
            yield f"{name} comes from a cell that {absence}"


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


def _set_by(cell: Cell) -> dict[str, str]:
    return _parsed(cell.source, cell.failed, cell.failed_on)


@lru_cache(maxsize=4096)
def _parsed(source: str, failed: bool, failed_on: int) -> dict[str, str]:
    """Each name that a cell sets, with the last statement that does. One import of a name is as good as another."""
    cell = Cell(0, source, None, failed, failed_on)
    statements = [] if is_magic_cell(cell) else statements_of(cell)
    return {name: "import" if one.is_import else ast.dump(one.node) for one in statements for name in one.sets}

"""Answers the JupyterLab extension: which cells to mark as stale, and which ones "Run stale steps" runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from IPython.display import JSON

from flownb.core.errors import FlownbError, describe
from flownb.core.formatting import one_line
from flownb.core.trail import Entry
from flownb.display.style import SIGNS
from flownb.notebook.definitions import Definition
from flownb.notebook.draft import Draft, Slot
from flownb.notebook.input_driver import InputDriver
from flownb.notebook.page.front_end import current_request
from flownb.notebook.page.page import Place
from flownb.notebook.workspace import Workspace, current_workspace

_LONGEST_REASON = 300  # characters


class CellMark(NamedTuple):
    status: str  # stale, failed, unrun or unfollowed
    text: str
    # Whether running the cell is the way to bring its output up to date.
    rerun: bool = False


def report() -> JSON:
    """The extension evaluates this in a silent request, whenever the page has changed or the kernel has worked."""
    workspace = current_workspace()
    page, request = workspace.cells.page, current_request(workspace.shell)
    version = page.version
    page.receive(request)
    if page.version != version:
        workspace.after_change()
    if workspace.running_steps or not page.is_live:  # the extension asks again when a panel's run updates
        return JSON({})  # type: ignore[no-untyped-call]
    with workspace.variables.during_command():
        if request.refresh:
            _refresh(workspace)
        marks = _marks(workspace)
    found = [(place.id, marks[place]) for place in page.places if place in marks and place.id]
    answer = {
        "marks": {id: {"status": mark.status, "text": mark.text} for id, mark in found},
        "run": [id for id, mark in found if mark.rerun],
    }
    return JSON(answer)  # type: ignore[no-untyped-call]


def _refresh(workspace: Workspace) -> None:
    """Runs the stale steps that have no %%flowstep cell. Their cells may hold other code, so those are not run."""
    for draft in list(workspace.drafts.values()):
        review = draft.review()
        if review.due or review.unfollowed:
            driver = InputDriver(draft)
            with suppress(FlownbError), driver.then_on_examples():  # the marks show what is left
                driver.stale()
            workspace.publish(draft)


def _marks(workspace: Workspace) -> dict[Place, CellMark]:
    unrun = CellMark("unrun", "○ not run in this kernel")
    places = workspace.cells.page.places
    marks = {place: unrun for place in places if place.step_name and not (place.runs or place.gone)}
    for draft in list(workspace.drafts.values()):
        for place, mark in _marks_of(draft):
            if place in marks:  # a cell with several steps
                mark = mark._replace(text=f"{marks[place].text}\n{mark.text}")
            marks[place] = mark
    return marks


def _marks_of(draft: Draft) -> Iterator[tuple[Place, CellMark]]:
    page, review = draft.workspace.cells.page, draft.shown()
    entries = {entry.step: entry for entry in review.entries}
    # The latest definition of each step in each cell.
    definitions: dict[tuple[Place, str], Definition] = {}
    for definition in draft.lineup.definitions:
        place = page.place_of(definition.source.cell)
        if place and page.absence(definition.source.cell) is None:
            definitions[place, definition.source.name] = definition
    positions = page.positions()
    lowest = {name: place for place, name in sorted(definitions, key=lambda key: positions[key[0]])}
    for (place, name), definition in definitions.items():
        # Only %%flowstep cells are run again. Of several that define one step, only the lowest is.
        rerun = place.step_name is not None and (place is lowest[name] or place.step_name != name)
        subject = "" if place.step_name else f"{name} "
        if found := _what_is_wrong(draft, definition, entries[name]):
            status, label, reason = found
            text = f"{SIGNS[status]} {subject}{label}: {one_line(reason, _LONGEST_REASON)}"
            yield place, CellMark(status, text, rerun)
        elif note := review.unfollowed.get(name):
            yield place, CellMark("unfollowed", f"? {subject}{note}", rerun)


def _what_is_wrong(draft: Draft, definition: Definition, entry: Entry) -> tuple[str, str, str] | None:
    """The status, the label and the reason of a mark. `None` if the cell's output is up to date."""
    slot = draft.slots[entry.step]
    if draft.workspace.cells.page.is_edited(definition.source.cell) and definition.displayed:
        return "stale", "stale", "its cell has been edited since it ran"
    if entry.status == "stale":
        return "stale", "stale", entry.note or "it has not run yet"
    if definition is not slot.definition and not definition.source.reads_like(slot.definition.source):
        return "stale", "replaced", "another cell defines this step too, and ran last"
    if definition.displayed is None or definition.displayed in _states_of(draft, slot, entry):
        return None
    if entry.error is not None and entry.status == "failed":
        return "failed", "failed since this cell ran", describe(entry.error)
    reason = "the step has been pinned since" if slot.pin else "the step has run again since, with another result"
    return "stale", "old output", reason


def _states_of(draft: Draft, slot: Slot, entry: Entry) -> Iterator[tuple[str, str | None]]:
    """The statuses and digests that count as up to date: those of the step's result, and of each round of its loop."""
    yield entry.status, slot.result_digest
    for round in entry.earlier:
        yield round.status, draft.workspace.variables.now().of(round.result).digest

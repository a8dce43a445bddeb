"""Which flow a cell's step belongs to: the flow that the nearest `%flow use` above the cell names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flownb.core.errors import UsageError
from flownb.notebook.draft import Draft, Slot
from flownb.notebook.page.page import DEFAULT_FLOW
from flownb.sources.records import Cell

if TYPE_CHECKING:
    from flownb.notebook.workspace import Workspace


def draft_for(workspace: Workspace, cell: Cell) -> Draft:
    name = workspace.cells.page.flow_of(cell)
    if name is None:
        draft = _first_ran_in(workspace, cell) or workspace.current
        return workspace.use(DEFAULT_FLOW) if draft is workspace.unnamed else draft
    if name != DEFAULT_FLOW and workspace.draft_named(name) is None:
        raise UsageError(f"This step belongs to flow {name!r}, but `%flow use {name}` has not run. Run that first.")
    return workspace.draft_named(name) or workspace.use(DEFAULT_FLOW)


def _first_ran_in(workspace: Workspace, cell: Cell) -> Draft | None:
    """Without the extension, a step stays in its first flow for as long as a cell names that flow."""
    page = workspace.cells.page
    if page.is_live or not cell.id:
        return None
    for name, draft in workspace.drafts.items():
        slots = (*draft.slots.values(), *draft.lineup.orphans.values())
        definitions = (*draft.lineup.definitions, *(slot.definition for slot in slots))
        if any(definition.source.cell.id == cell.id for definition in definitions):
            return draft if not draft.is_named or name in page.flows_named() else None
    return None


def move_between_flows(workspace: Workspace) -> None:
    """A step whose cell now stands below another `%flow use` goes to that flow, where it has yet to run."""
    for draft in list(workspace.drafts.values()):
        for definition in draft.lineup.definitions:
            name = None if definition.source.made else workspace.cells.page.flow_of(definition.source.cell)
            target = workspace.draft_named(name) if name else None
            if target is not None and target is not draft:
                draft.lineup.remove(definition)
                target.lineup.add(target.lineup.get(definition.source.name) or Slot(definition), definition)

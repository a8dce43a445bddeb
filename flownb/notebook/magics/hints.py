"""Notes for a cell that is valid, but probably does not say what its writer meant."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from flownb.core.errors import suggest
from flownb.core.step import RESERVED

if TYPE_CHECKING:
    from flownb.notebook.draft import Draft, Slot

SLOW = 5.0  # seconds
_SINGLE_BRACES = re.compile(r"(?<!\{)\{(([A-Za-z_]\w*)(?:\.\w+)*)\}(?!\})")


def hints_for(slot: Slot, draft: Draft) -> Iterator[str]:
    source = slot.definition.source
    if source.kind == "python":
        if "input" in source.body and slot.definition.reads("input") and "input" not in draft.workspace.namespace:
            yield "`input` is Python's own function here. The flow's input is `ctx.input`."
    elif source.kind != "yaml":
        for whole, name in _SINGLE_BRACES.findall(source.body):
            if name in RESERVED or name in draft.slots:
                yield f"{{{whole}}} goes to the model as it is. To insert the value, write {{{{ {whole} }}}}."
                return


def order_hints(slot: Slot, draft: Draft) -> Iterator[str]:
    """A note for a new step that was put last because the position of its cell is unknown."""
    page = draft.workspace.cells.page
    place = page.place_of(slot.definition.source.cell)
    if page.is_live or place is None or place.listed or len(draft.slots) == 1:
        return
    if page.has_listing:
        yield "This step goes last, as the saved notebook lacks it. If its cell is higher up, save and run it again."
    elif place.id:  # with no ids there is no page either: a terminal, or a run from the top
        yield "This step goes last, as flownb cannot see where its cell is. If it is higher up, add --after STEP."


def cache_hint(slot: Slot) -> list[str]:
    """Suggest --cache after a Python step that was slow, once for each step."""
    step, entry = slot.definition.step, slot.outcome.entry if slot.outcome else None
    if step.kind != "python" or step.cache or step.effect or step.volatile or slot.was_told_of_cache:
        return []
    if entry is None or entry.status != "ok" or entry.seconds <= SLOW:
        return []
    slot.was_told_of_cache = True
    return [f"This step took {entry.seconds:.0f} s. With --cache it is skipped until something that it uses changes."]


def goto_hints(draft: Draft) -> Iterator[str]:
    """A cell's Goto may name a step that is yet to be written, so an unknown name gets a note and not an error."""
    for slot in draft.slots.values():
        target = slot.outcome.entry.goto if slot.outcome else None
        if target and target not in draft.slots:
            near = suggest(target, draft.slots)
            yield f"{slot.name!r} goes to {target!r}, which is no step yet, so the steps after it are skipped.{near}"

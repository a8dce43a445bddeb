"""Keeps an effect from being repeated when the user renames its flow, step or tool.

An effect's record is keyed by those names, so after a rename the effect seems never to have happened. Each record
therefore also stores its origin: the notebook, the cell and a digest of the code. If all three match, the old record
is replayed. If only some do, the effect is "doubtful", and the user must decide.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING, Any

from flownb.core.calls import Call
from flownb.core.errors import RecordingError
from flownb.core.scope import Scope
from flownb.notebook.page.cell_text import is_magic_cell
from flownb.notebook.page.front_end import saved_cells
from flownb.recording.effects.identity import UNSEEN_CODE, EffectIdentity
from flownb.recording.effects.lookup import in_words, recorded_under
from flownb.recording.keys import EFFECT, Names
from flownb.recording.records import Record
from flownb.recording.stores.store import Store

if TYPE_CHECKING:
    from flownb.notebook.draft import Draft, Slot
    from flownb.notebook.workspace import Workspace

Answer = dict[str, Any]


class EffectOrigins:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._page = workspace, workspace.cells.page
        # The cell ids and code digests seen under each (flow, step, tool), in this kernel and the stores read so far.
        self._traits: dict[Names, set[str]] = {}
        self._stores_read: set[Store] = set()
        self._lock = Lock()
        self._warned_in_cell = -1

    def origin(self, effect: EffectIdentity) -> Answer | None:
        """The origin to store with an effect. `None` if its step is not one of the notebook's."""
        if (slot := self._slot(effect.names)) is None:
            return None
        cell, path = slot.definition.source.cell, self._page.path
        place = self._page.place_of(cell)
        return {
            "notebook": path and os.path.basename(path),
            "cell": place and (place.saved_id or place.id),
            "alone": is_magic_cell(cell),  # a decorator's cell may hold several steps
            "code": effect.code,
        }

    def _slot(self, names: Names) -> Slot | None:
        flow, step, _ = names
        for draft in self._drafts_called(flow):
            if slot := draft.slots.get(step or ""):
                return slot
        return None

    def _drafts_called(self, flow: str) -> list[Draft]:
        return [draft for draft in list(self._workspace.drafts.values()) if draft.name == flow]

    def under_another_name(self, effect: EffectIdentity, store: Any) -> Answer | None:
        """For an effect that has no record: the record under its earlier names, or a doubtful one if that is unsure."""
        if not isinstance(store, Store) or (mine := self.origin(effect)) is None:
            return None
        with self._lock:
            if store not in self._stores_read:
                for record in store.records(EFFECT):
                    about = record.about
                    self._note_traits((about.get("flow", ""), about.get("step"), about.get("tool")), record.answer)
                self._stores_read.add(store)
        self._note_traits(effect.names, {"origin": mine})
        found = []
        for names in sorted(self._traits.copy().keys() - {effect.names}, key=str):
            answer = recorded_under(effect, names, store)
            if answer and (state := self._inherited_state(effect, mine, names, answer)):
                found.append(answer | {"state": state, "was": in_words(names), "origin": mine})
        return min(found, key=lambda answer: answer["state"] == "doubtful", default=None)  # a sure match goes first

    def _note_traits(self, names: Names, answer: Answer) -> None:
        origin = _origin_in(answer)
        traits = (answer.get("code"), origin.get("code"), origin.get("cell") if origin.get("alone") else None)
        self._traits.setdefault(names, set()).update(trait for trait in traits if trait and trait != UNSEEN_CODE)

    def _inherited_state(self, effect: EffectIdentity, mine: Answer, names: Names, answer: Answer) -> str | None:
        """The state that an effect takes from a record under other names, or `None` if that is another effect's."""
        theirs, own = _origin_in(answer), self._slot(effect.names)
        assert own is not None
        flow, step, tool = names
        same_code = mine["code"] != UNSEEN_CODE and mine["code"] == theirs.get("code")
        same_cell = mine["alone"] and mine["cell"] and theirs.get("cell") == mine["cell"]
        if tool != effect.tool:
            # Tools that one factory made share their code, so equal code says nothing about a closure.
            is_closure = getattr(effect.function, "__closure__", None)
            if not (tool and effect.tool and same_code) or is_closure:
                return None
            if (flow, step) == effect.names[:2]:
                return "doubtful"
        if self._is_another_step(own, names, theirs):
            return "doubtful" if same_cell else None
        if same_cell and same_code and not self._is_from_other_file(mine, theirs):
            return str(answer.get("state"))
        return "doubtful" if self._traits[names] & self._traits[effect.names] else None

    def _is_another_step(self, own: Slot, names: Names, theirs: Answer) -> bool:
        """Whether the page certainly shows a separate step with these names, so that `own` is not that step renamed."""
        page, source = self._page, own.definition.source
        here = page.place_of(source.cell)
        if (slot := self._slot(names)) is None:  # its cell may not have run yet
            place = page.with_id(theirs.get("cell"))
            is_apart = here is not None and place is not here and (here.listed or page.ids_are_saved)
            return is_apart and place is not None and not place.gone and place.step_name == names[1]
        other = slot.definition.source
        place = page.place_of(other.cell)
        if place is here:
            return other.cell is source.cell
        both_identified = all(cell and (cell.id or cell.listed) for cell in (place, here))
        return both_identified or not other.reads_like(source)

    def _is_from_other_file(self, mine: Answer, theirs: Answer) -> bool:
        """Whether a record is another notebook's. A rename takes the cells out of the old file; a copy leaves them."""
        if not mine["notebook"] or theirs.get("notebook") in (None, mine["notebook"]):
            return False
        cell = theirs.get("cell")
        if cell != mine["cell"] and self._page.with_id(cell) is None:
            return True
        saved = saved_cells(os.path.join(os.path.dirname(self._page.path or ""), theirs["notebook"]))
        return any(id == cell for id, _, _ in saved or ())

    def other_notebook(self, effect: EffectIdentity, answer: Answer) -> str | None:
        """If another notebook made the record under an effect's own key, a description of that notebook."""
        mine, theirs = self.origin(effect), _origin_in(answer)
        if mine is None or answer.get("shared"):
            return None
        self._note_traits(effect.names, answer | {"origin": mine})
        is_named = any(draft.is_named for draft in self._drafts_called(effect.names[0]))
        same_code = theirs.get("code") == mine["code"]
        if self._is_from_other_file(mine, theirs):
            return None if same_code and is_named else str(theirs["notebook"])
        is_unknown_cell = mine["cell"] and theirs.get("cell") and self._page.with_id(theirs["cell"]) is None
        if is_unknown_cell and not is_named and not same_code:
            return "a cell that this notebook does not have"
        return None

    def follow(self, effect: EffectIdentity, record: Record, store: Any) -> None:
        """Keep a replayed record's origin up to date, so that the effect is known after the next edit too."""
        mine, theirs = self.origin(effect), record.answer.get("origin")
        if not isinstance(store, Store) or not mine or not theirs:
            return
        # Another person's front end may not tell the notebook's name. That is no change, and must not be written.
        mine["notebook"] = mine["notebook"] or theirs.get("notebook")
        if mine == theirs or self._is_from_other_file(mine, theirs):
            return
        place = self._page.with_id(theirs.get("cell"))
        if mine["cell"] == theirs.get("cell") or (mine["cell"] and (place is None or place.gone)):
            with suppress(RecordingError):  # a recording that is read-only still replays
                store.put_all([Record(record.key, record.answer | {"origin": mine}, record.about)])

    def before_performing(self, scope: Scope) -> None:
        """Warn if a real effect is about to be performed after a stand-in answered in place of a model."""
        calls: list[Call] = []
        for outer in scope.outwards():
            calls += [call for entry in outer.entries for call in entry.calls]
            calls += outer.log.calls
        answered = dict.fromkeys(repr(call.request.step) for call in calls if call.provider.startswith("tools:"))
        if not answered:
            return
        note = f"performed for real, after a stand-in answered {', '.join(answered)}"
        scope.log.notes.append(note)
        trail_will_show = any(draft.progress for draft in list(self._workspace.drafts.values()))
        cell = self._workspace.cells.current.number
        if not trail_will_show and self._warned_in_cell != cell:
            self._warned_in_cell = cell
            print(f"flownb: The effect of step {scope.step_name!r} is {note}.", file=sys.stderr)


def _origin_in(answer: Answer) -> Answer:
    """A record that was made outside a notebook has only its code."""
    return answer.get("origin") or {"code": answer.get("code")}

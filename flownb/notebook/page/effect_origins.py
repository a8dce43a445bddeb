"""An effect is keyed by names, which a person edits. Its record also says which cell it came from, so as to tell a
renamed effect from a new one, and another notebook's from this one's.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING, Any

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
        # The cells and the code that effects of each name have had: in this kernel, and in the recordings read so far.
        self._traits: dict[Names, set[str]] = {}
        self._read: set[Store] = set()
        self._lock = Lock()
        self._warned_in = -1

    def origin(self, effect: EffectIdentity) -> Answer | None:
        if (slot := self._slot(*effect.names[:2])) is None:
            return None
        cell, path = slot.definition.source.cell, self._page.path
        place = self._page.place_of(cell)
        return {
            "notebook": path and os.path.basename(path),
            "cell": place and (place.saved_id or place.id),
            "alone": is_magic_cell(cell),  # a decorator's cell may hold several steps
            "code": effect.code,
        }

    def _slot(self, flow: str, step: str | None) -> Slot | None:
        return next(filter(None, (draft.slots.get(step or "") for draft in self._drafts_called(flow))), None)

    def _drafts_called(self, flow: str) -> list[Draft]:
        return [draft for draft in list(self._workspace.drafts.values()) if draft.name == flow]

    def under_another_name(self, effect: EffectIdentity, store: Any) -> Answer | None:
        """For an effect that has no record: that of its former self, or a doubtful one if it may have had one."""
        if not isinstance(store, Store) or (mine := self.origin(effect)) is None:
            return None
        with self._lock:
            for record in () if store in self._read else store.records(EFFECT):
                about = record.about
                self._note((about.get("flow", ""), about.get("step"), about.get("tool")), record.answer)
            self._read.add(store)
        self._note(effect.names, {"origin": mine})
        found = []
        for names in sorted(self._traits.copy().keys() - {effect.names}, key=str):
            answer = recorded_under(effect, names, store)
            if answer and (state := self._judge(effect, mine, names, answer)):
                found.append(answer | {"state": state, "was": in_words(names), "origin": mine})
        return min(found, key=lambda answer: answer["state"] == "doubtful", default=None)

    def _note(self, names: Names, answer: Answer) -> None:
        origin = _origin_in(answer)
        traits = (answer.get("code"), origin.get("code"), origin.get("cell") if origin.get("alone") else None)
        self._traits.setdefault(names, set()).update(one for one in traits if one and one != UNSEEN_CODE)

    def _judge(self, effect: EffectIdentity, mine: Answer, names: Names, answer: Answer) -> str | None:
        """The state that an effect has from the record under other names, or `None` if that is another effect's."""
        theirs, own = _origin_in(answer), self._slot(*effect.names[:2])
        assert own is not None
        same_code = UNSEEN_CODE != mine["code"] == theirs.get("code")
        same_cell = mine["alone"] and mine["cell"] and theirs.get("cell") == mine["cell"]
        if names[2] != effect.tool:
            if not (names[2] and effect.tool and same_code) or getattr(effect.function, "__closure__", None):
                return None
            if names[:2] == effect.names[:2]:
                return "doubtful"
        if self._is_another_step(own, names, theirs):
            return "doubtful" if same_cell else None
        if same_cell and same_code and not self._other_file(mine, theirs):
            return str(answer.get("state"))
        return "doubtful" if self._traits[names] & self._traits[effect.names] else None

    def _is_another_step(self, own: Slot, names: Names, theirs: Answer) -> bool:
        """Whether the page surely shows a step of these names beside this one."""
        page, source = self._page, own.definition.source
        here = page.place_of(source.cell)
        if (slot := self._slot(*names[:2])) is None:  # its cell may not have run yet
            place = page.with_id(theirs.get("cell"))
            is_apart = here is not None and place is not here and (here.listed or page.ids_are_saved)
            return is_apart and place is not None and not place.gone and place.step_name == names[1]
        other = slot.definition.source
        place = page.place_of(other.cell)
        if place is here:
            return other.cell is source.cell
        return all(one and (one.id or one.listed) for one in (place, here)) or not other.reads_like(source)

    def _other_file(self, mine: Answer, theirs: Answer) -> bool:
        """Whether a record is another notebook's. A rename takes the cells out of the old file; a copy leaves them."""
        if not mine["notebook"] or theirs.get("notebook") in (None, mine["notebook"]):
            return False
        cell = theirs.get("cell")
        if cell != mine["cell"] and self._page.with_id(cell) is None:
            return True
        saved = saved_cells(os.path.join(os.path.dirname(self._page.path or ""), theirs["notebook"]))
        return any(id == cell for id, _, _ in saved or ())

    def other_notebook(self, effect: EffectIdentity, answer: Answer) -> str | None:
        """Words for the notebook that made the record under an effect's own key, unless it is this one."""
        mine, theirs = self.origin(effect), _origin_in(answer)
        if mine is None or answer.get("shared"):
            return None
        self._note(effect.names, answer | {"origin": mine})
        is_unnamed = not any(one.is_named for one in self._drafts_called(effect.names[0]))
        same_code = theirs.get("code") == mine["code"]
        if self._other_file(mine, theirs):
            return None if same_code and not is_unnamed else str(theirs["notebook"])
        is_stranger = mine["cell"] and theirs.get("cell") and self._page.with_id(theirs["cell"]) is None
        return "a cell that this notebook does not have" if is_unnamed and is_stranger and not same_code else None

    def follow(self, effect: EffectIdentity, record: Record, store: Any) -> None:
        """Keep a replayed record's origin up to date, so that the effect is known after the next edit too."""
        mine, theirs = self.origin(effect), record.answer.get("origin")
        if not isinstance(store, Store) or not mine or not theirs or mine == theirs or self._other_file(mine, theirs):
            return
        place = self._page.with_id(theirs.get("cell"))
        if mine["cell"] == theirs.get("cell") or (mine["cell"] and (place is None or place.gone)):
            with suppress(RecordingError):  # a recording that is read-only still replays
                store.put_all([Record(record.key, record.answer | {"origin": mine}, record.about)])

    def before_performing(self, scope: Scope) -> None:
        """Say so if a stand-in's answer is about to go out."""
        logs = (calls for one in scope.outwards() for calls in (*(entry.calls for entry in one.entries), one.log.calls))
        answered = {
            repr(call.request.step): 0 for calls in logs for call in calls if call.provider.startswith("tools:")
        }
        if answered:
            words = f"performed for real, after a stand-in answered {', '.join(answered)}"
            scope.log.notes.append(words)
            shows_its_trail = any(draft.progress for draft in list(self._workspace.drafts.values()))
            if not shows_its_trail and self._warned_in != (cell := self._workspace.cells.current.number):
                self._warned_in = cell
                print(f"flownb: The effect of step {scope.step_name!r} is {words}.", file=sys.stderr)


def _origin_in(answer: Answer) -> Answer:
    return answer.get("origin") or {"code": answer.get("code")}

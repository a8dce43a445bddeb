"""Repaints a panel whenever its flow changes, at most ten times a second."""

from __future__ import annotations

import logging
from collections.abc import Callable
from threading import Lock, RLock, Timer, current_thread, main_thread
from typing import Any

from flownb.calls.budget import kernel_budget
from flownb.notebook.draft import Draft
from flownb.notebook.widgets.controls import painting
from flownb.notebook.widgets.steps import TrailState
from flownb.versions import shows_updates_from_threads

_INTERVAL = 0.1  # seconds; a front end drops updates that come too fast


class Follower:
    """The trail is reviewed on the thread that changed it, since another could catch a step or a cell half done.

    It is painted a moment later, once for all the changes of that moment, and at the end of each cell.
    """

    def __init__(self, draft: Draft, paint: Callable[[TrailState], None], review: Callable[[], None]) -> None:
        """`review` is for what the view shows beside the trail."""
        self.state = TrailState()
        self._draft, self._paint, self._review_more = draft, paint, review
        self._reviewing, self._timing = RLock(), Lock()
        self._timer: Timer | None = None
        self._reviewed_at = -1
        self._following = False

    def start(self) -> None:
        workspace = self._draft.workspace
        self._following = True
        self._review()
        self.paint_now()
        workspace.watchers.append(self._heard)
        workspace.shell.events.register("post_run_cell", self.paint_now)

    def close(self) -> None:
        workspace = self._draft.workspace
        with painting():
            self._following = False
        workspace.watchers.remove(self._heard)
        workspace.shell.events.unregister("post_run_cell", self.paint_now)

    def paint_soon(self) -> None:
        if not shows_updates_from_threads(self._draft.workspace.shell):
            if current_thread() is main_thread():  # another thread's change is painted with the next one
                self.paint_now()
            return
        with self._timing:
            if self._timer is None:
                self._timer = Timer(_INTERVAL, self.paint_now)
                self._timer.daemon = True
                self._timer.start()

    def paint_now(self, result: Any = None) -> None:
        with self._timing:
            if self._timer is not None:
                self._timer.cancel()
            self._timer = None
        try:
            with painting():
                if self._following:
                    self._paint(self.state)
        except Exception:
            logging.getLogger("flownb").exception("The trail widget could not be updated.")

    def _heard(self) -> None:
        progress = self._draft.progress
        only_text = progress and progress is self.state.progress and self._reviewed_at == self._draft.workspace.edits
        if not only_text:
            self._review()
        self.paint_soon()

    def _review(self) -> None:
        draft = self._draft
        with self._reviewing:
            self._reviewed_at, progress = draft.workspace.edits, draft.progress
            previous = {slot.name: slot.previous for slot in list(draft.slots.values()) if slot.pin is None}
            outputs = {slot.name: slot.output for slot in list(draft.slots.values())}
            self.state = TrailState(draft.shown().entries, previous, progress, kernel_budget.spent, outputs)
            self._review_more()

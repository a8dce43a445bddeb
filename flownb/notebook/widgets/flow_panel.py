"""The panel of a notebook's flow: its live trail, with the controls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import ipywidgets

from flownb.core.formatting import clipped, counted
from flownb.core.trail import NOTHING
from flownb.display.html import div, element, escape, span
from flownb.display.style import SIGNS, badge, heading
from flownb.display.trail import Bundle
from flownb.notebook.draft import Draft
from flownb.notebook.widgets.actions import Feedback, PanelActions
from flownb.notebook.widgets.controls import (
    box,
    button,
    html,
    on_change,
    painting,
    set_class,
    set_visible,
    with_classes,
)
from flownb.notebook.widgets.following import Follower
from flownb.notebook.widgets.grid.grid import ExampleGrid
from flownb.notebook.widgets.settings import Settings
from flownb.notebook.widgets.static_copy import trail_bundle
from flownb.notebook.widgets.steps import Steps, TrailState

_EMPTY = (
    '<b>No steps yet</b><div class="fnb-dim">Run a cell that starts with <code>%%flowstep NAME</code>, '
    "anywhere in the notebook, and it will appear here.</div>"
)
_LONGEST_MESSAGE = 4000


class FlowPanel:
    def __init__(self, draft: Draft, update_copy: Callable[[Bundle], None]) -> None:
        self._draft, self._update_copy = draft, update_copy
        self._follower = Follower(draft, self._paint, self._review_examples)
        actions = self._actions = PanelActions(draft, self._follower.paint_soon)
        self._title, self._feedback, self._empty = html("grow"), html("feedback"), html("empty", _EMPTY)
        self._settings = Settings(draft, actions)
        self._run = button("run", self._run_stale, icon="play", tooltip="%flow run, without effects")
        self._stop = button("stop", actions.halt, icon="stop", tooltip="Stop at once, or after running Python code")
        actions.stop_button = self._stop.model_id
        self._export = button("export", self._toggle_export, description="Export…", tooltip="%flow export PATH")
        self._path = with_classes(ipywidgets.Text(description="Module"), "input")
        self._tests = ipywidgets.Checkbox(description="with tests", indent=False)
        self._write = button("write primary", self._write_module, description="Write")
        self._export_bar, self._asking_where = box("bar settings gone", self._path, self._tests, self._write), False
        self._afresh = button("afresh", lambda: self._on_step(actions.ask_afresh), icon="redo")
        self._pin = button("pin", lambda: self._on_step(actions.toggle_pin), icon="thumbtack")
        self._steps = Steps(self._afresh, self._pin, selected=self._paint_step_buttons)
        self._grid: ExampleGrid | None = None
        self._grid_tabs, self._grid_place = box("gone"), box("stack gone")
        bar = box("bar", self._title, self._grid_tabs, self._export, self._run, self._stop)
        top = box("top", bar, self._settings.view, self._export_bar, self._feedback)
        self.parts = [top, self._empty, self._grid_place, self._steps.view]
        self._follower.start()

    def static_copy(self) -> Bundle:
        examples = self._grid.static_copy() if self._grid else ("", ())
        return trail_bundle(self._draft.name, self._follower.state.entries, examples)

    def close(self) -> None:
        self._actions.halt()  # its Stop button is about to go
        self._follower.close()
        if self._grid is not None:
            self._grid.close()

    @property
    def _busy(self) -> bool:
        return self._actions.stop is not None or self._follower.state.progress is not None

    @property
    def _may_run(self) -> bool:
        """Not while a box shows text that was refused, since the run would use something else."""
        return not self._busy and not self._actions.feedback.refused

    def _run_stale(self) -> None:
        self._settings.apply_entered()
        self._actions.run_stale()

    def _review_examples(self) -> None:
        """The grid has many widgets, so it is built only once the flow has examples."""
        if self._grid is None and self._draft.examples is not None:
            grid = ExampleGrid(
                self._draft, lambda row: self._actions.set("input", f"--row {row}"), self._follower.paint_soon
            )
            on_change(grid.tabs, self._follower.paint_now)
            self._grid, self._grid_tabs.children, self._grid_place.children = grid, [grid.tabs], [grid.view]
        if self._grid is not None:
            self._grid.review()

    def _paint(self, now: TrailState) -> None:
        stop, counts = self._actions.stop, Counter(str(entry.status) for entry in now.entries)
        grid = self._grid if self._grid and self._grid.has_cells else None
        if grid is not None:
            counts["stale"] = len({*grid.stale, *(entry.step for entry in now.entries if entry.status == "stale")})
        notable = (status for status in SIGNS if counts[status] and status not in ("ok", "skipped"))
        chips = (badge(status, f"{counts[status]:,} {status}", "chip") for status in notable)
        self._title.value = heading(self._draft.name, span("dim", counted(len(now.entries), "step")), *chips)
        due = " and ".join(f"{counts[status]:,} {status}" for status in ("stale", "failed") if counts[status])
        # It stays enabled with nothing due, because text that is being typed is reported only with the click.
        self._run.description, self._run.disabled = f"Run {due or 'stale'}", not self._may_run or not now.entries
        set_class(self._run, "fnb-primary", due)
        stopping = stop is not None and stop.is_set()
        self._stop.description, self._stop.disabled = "Stopping…" if stopping else "Stop", stopping
        stoppable = stop is not None and (now.progress is not None or not self._actions.exporting)
        set_visible(self._run, not stoppable)
        set_visible(self._stop, stoppable)
        self._export.disabled = self._write.disabled = not self._may_run or not now.entries
        self._write.description = "Checking…" if self._actions.exporting else "Write"
        self._settings.paint(self._busy)
        self._feedback.value = _feedback_html(self._actions.feedback)
        set_visible(self._empty, not now.entries)
        set_visible(self._grid_tabs, grid)
        in_grid = grid is not None and grid.tabs.value == "Examples"
        set_visible(self._grid_place, in_grid)
        if self._grid is not None:
            self._grid.paint()
        self._steps.show(TrailState() if in_grid else now)
        if now.progress is None:
            self._update_copy(self.static_copy())

    def _paint_step_buttons(self) -> None:
        entry = self._steps.selected
        if entry is None or (slot := self._draft.slots.get(entry.step)) is None:
            return
        pinned, effect = slot.pin is not None, slot.definition.step.effect
        self._pin.description = "Unpin" if pinned else "Pin"
        self._pin.tooltip = f"%flow {self._pin.description.lower()} {entry.step}"
        self._pin.disabled = self._busy or entry.value is NOTHING
        asks = entry.calls or slot.definition.source.kind in ("prompt", "chat")
        self._afresh.description = "Ask afresh" if asks else "Run again"
        self._afresh.tooltip = "Only its own cell performs an effect" if effect else f"%%flowstep {entry.step} --fresh"
        self._afresh.disabled = not self._may_run or pinned or effect

    def _on_step(self, action: Callable[[str], None]) -> None:
        if (entry := self._steps.selected) is not None:
            self._steps.hold()
            action(entry.step)

    def _toggle_export(self) -> None:
        with painting():
            self._asking_where = not self._asking_where
            self._path.value = self._path.value or f"{self._draft.name}.py"
            set_visible(self._export_bar, self._asking_where)

    def _write_module(self) -> None:
        self._actions.export(self._path.value.strip() or f"{self._draft.name}.py", self._tests.value)


def _feedback_html(feedback: Feedback) -> str:
    if not feedback.magic:
        return span("dim", "Use a control, and the magic that does the same shows here.")
    magic, result = (clipped(text, _LONGEST_MESSAGE) for text in (feedback.magic, feedback.result))
    if result:
        result = div("result failed" if feedback.failed else "result", result)
    return escape(span("dim", "In a cell: "), element("code", "", magic), span("dim", " ", feedback.remark), result)

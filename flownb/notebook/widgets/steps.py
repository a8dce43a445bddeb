"""A trail's table above the detail of one of its steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from flownb.core.calls import Spend
from flownb.core.formatting import dollars, duration
from flownb.core.trail import NOTHING, Entry
from flownb.display.calls import spend_line
from flownb.display.html import div, element, escape, shown
from flownb.display.style import badge
from flownb.display.tables import named_table
from flownb.display.trail import step_cells, step_columns
from flownb.notebook.draft import StepProgress
from flownb.notebook.step_output import Output
from flownb.notebook.widgets.controls import Pager, Picker, box, html, painting, set_visible
from flownb.notebook.widgets.detail import Detail

_PAGE = 15


@dataclass
class TrailState:
    """A trail at one moment."""

    entries: Sequence[Entry] = ()
    previous: Mapping[str, Any] = field(default_factory=dict)
    progress: StepProgress | None = None
    spent_in_kernel: float = 0.0
    outputs: Mapping[str, Output] = field(default_factory=dict)


class Steps:
    """Until the user picks a step, the selection goes to the one that most needs a look."""

    def __init__(self, *actions: Any, selected: Callable[[], None] = lambda: None) -> None:
        self.selected: Entry | None = None
        self._state, self._on_selection = TrailState(), selected
        self._picked: str | None = None
        self._picker, self._pager = Picker("steps", self._pick), Pager("page", self._paint)
        self._totals, self._detail = html("grow dim"), Detail(*actions)
        self.view = box("stack", self._picker.view, box("bar foot", self._totals, self._pager.view), self._detail.view)

    def show(self, state: TrailState) -> None:
        self._state = state
        self._paint()

    def hold(self) -> None:
        """Keep the selection where it is."""
        self._picked = self.selected.step if self.selected else None

    def _pick(self, step: str) -> None:
        with painting():
            self._picked = step
            self._paint()

    def _place(self) -> int:
        entries, progress = self._state.entries, self._state.progress
        places = {entry.step: at for at, entry in enumerate(entries)}
        failed = (entry.step for entry in entries if entry.status == "failed")
        wanted = (self._picked, progress.step if progress else None, *failed)
        return next((places[step] for step in wanted if step in places), len(entries) - 1)

    def _paint(self) -> None:
        entries, progress = self._state.entries, self._state.progress
        set_visible(self.view, entries)
        if not entries:
            self.selected = None
            return
        place = self._place()
        entry = entries[place]
        if self.selected is None or self.selected.step != entry.step:
            self._pager.page = place // _PAGE
        self.selected = entry
        self._pager.show(ceil(len(entries) / _PAGE))
        page = entries[self._pager.page * _PAGE :][:_PAGE]
        longest = max(0.05, *(step.seconds for step in entries))  # or noise would fill the bars of a quick flow
        rows = (_cells(step, progress, longest) for step in page)
        self._picker.show(named_table(step_columns(entries), rows), [step.step for step in page], entry.step)
        self._totals.value = escape(self._total())
        running = progress if progress and progress.step == entry.step else None
        previous = self._state.previous.get(entry.step, NOTHING)
        self._detail.show(entry, previous, running, self._state.outputs.get(entry.step))
        self._on_selection()

    def _total(self) -> str:
        entries, spent = self._state.entries, self._state.spent_in_kernel
        calls = [call for entry in entries for call in entry.calls]
        parts = [spend_line(calls), duration(sum(entry.seconds for entry in entries))]
        if spent and dollars(spent) != dollars(Spend.of(calls).cost):
            parts.append(f"{dollars(spent)} spent in this kernel")
        return " · ".join(parts)


def _cells(entry: Entry, progress: StepProgress | None, longest: float) -> dict[str, str]:
    if progress is None or progress.step != entry.step:
        return step_cells(entry, longest)
    tail = div("line tail", element("bdi", "", " ".join(shown(progress.text)[-200:].split())))
    return {"step": div("line name", progress.step[:80]), "status": badge("running"), "value": tail}

"""The controls that label the open cell of the grid. Each saves at once, and goes on to the next unmarked row."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import ipywidgets

from flownb.core.errors import describe
from flownb.core.trail import NOTHING
from flownb.display.html import span
from flownb.display.previews import brief
from flownb.evaluation.sheet import ScoredRow, Sheet
from flownb.notebook.draft import Draft
from flownb.notebook.magics.arguments import evaluate, expression
from flownb.notebook.widgets.controls import (
    RoundTrip,
    box,
    button,
    html,
    on_enter,
    painting,
    set_options,
    set_visible,
    with_classes,
)


class Labelling:
    def __init__(self, draft: Draft, go_on: Callable[[], None]) -> None:
        self._draft, self._go_on, self._trip = draft, go_on, RoundTrip()
        self._open: tuple[Sheet, ScoredRow] | None = None
        self._choices: list[Any] = []
        self._right = button("right", lambda: self._press("right"), description="Right", icon="check")
        self._wrong = button("wrong", lambda: self._press("wrong"), description="Wrong", icon="times")
        self._list = with_classes(ipywidgets.Dropdown(description="Should be"), "choice")
        self._text = with_classes(ipywidgets.Text(description="Should be"), "input value")
        self._note, self._said = with_classes(ipywidgets.Text(placeholder="note"), "input note"), html("said")
        save = button("save", lambda: self._press("value"), description="Save", tooltip="%flow label ROW STEP VALUE")
        onward = button("onward", go_on, description="Next unmarked", icon="angle-right")
        bar = box("bar settings", self._right, self._wrong, self._list, self._text, self._note, save, onward)
        self.view = box("stack", bar, self._said, self._trip.view)
        on_enter(self._text, lambda: self._press("value"))

    def show(self, sheet: Sheet, mark: ScoredRow) -> None:
        moved = self._open is None or (self._open[0].target, self._open[1].row) != (sheet.target, mark.row)
        self._open = sheet, mark
        choices = [] if sheet.type is None and mark.value is None else _choices_of(sheet.type or type(mark.value))
        if moved or choices != self._choices:
            self._choices, self._text.value, self._note.value, self._said.value = choices, "", "", ""
            set_options(self._list, [(brief(choice), at) for at, choice in enumerate(choices)], None)
        self._text.placeholder = "text" if self._takes_text(sheet, mark) else "a Python value"
        self._right.disabled = self._wrong.disabled = not mark.has_result
        set_visible(self._list, choices)
        set_visible(self._text, not choices)

    def _takes_text(self, sheet: Sheet, mark: ScoredRow) -> bool:
        if sheet.type:
            return sheet.type is str
        return type(mark.value) is str or (sheet.step.kind == "prompt" and not sheet.step.each)

    def _press(self, what: str) -> None:
        if (opened := self._open) is not None:
            self._trip.then(lambda: self._save(*opened, what))

    def _save(self, sheet: Sheet, mark: ScoredRow, what: str) -> None:
        try:
            right = NOTHING if what == "right" else self._given(sheet, mark)
            if what == "value" and right is NOTHING:
                self._said.value = span("failed", "Give the right value first, or press Right or Wrong.")
                return
            note = self._note.value.strip()
            self._draft.examples_in_use().label(mark.row, sheet.target, right, wrong=what == "wrong", note=note)
        except Exception as error:  # the value is the user's code
            self._said.value = span("failed", describe(error))
            return
        self._draft.workspace.notify()
        with painting():
            self._open = None
            self._go_on()

    def _given(self, sheet: Sheet, mark: ScoredRow) -> Any:
        if self._choices:
            return NOTHING if self._list.value is None else self._choices[self._list.value]
        if not (text := self._text.value.strip()) or self._takes_text(sheet, mark):
            return text or NOTHING
        expression(text, "The right value")
        return evaluate(text, self._draft.workspace.namespace, "The right value")


def _choices_of(declared: Any) -> list[Any]:
    """All values of a type, if it has only a few."""
    if get_origin(declared) in (Union, UnionType):
        parts = list(map(_choices_of, get_args(declared)))
        return [choice for part in parts for choice in part] if all(parts) else []
    if get_origin(declared) is Literal:
        return list(get_args(declared))
    if isinstance(declared, type) and issubclass(declared, Enum):
        return list(declared)
    if declared is bool:
        return [True, False]
    return [None] if declared is type(None) else []

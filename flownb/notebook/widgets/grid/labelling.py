"""The buttons and keys that label the open cell of the grid. A label is saved at once, and the next row opens.

A press can reach the kernel long after it was made, as when a cell is running, and the grid may show another value by
then. So each press says what was in sight: every value that is shown gets new buttons, and a new tag in the key box.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from itertools import cycle
from threading import Lock
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import ipywidgets

from flownb.batch.results.target import Target
from flownb.core.errors import UsageError, describe
from flownb.core.trail import NOTHING
from flownb.display.html import escape, span
from flownb.display.previews import brief
from flownb.evaluation.labels import Line
from flownb.evaluation.scored_row import ScoredRow
from flownb.evaluation.sheet import Sheet
from flownb.notebook.draft import Draft
from flownb.notebook.magics.arguments import evaluate
from flownb.notebook.widgets.controls import (
    RoundTrip,
    box,
    button,
    html,
    on_change,
    on_enter,
    painting,
    set_options,
    set_visible,
    with_classes,
)

_KEYS = {"r": "right", "w": "wrong", "n": "onward", "u": "undo"}
_KEYS_HINT = "Keys: R right · W wrong · N next · U undo"
_BUTTONS = {
    "right": {"description": "Right", "icon": "check"},
    "wrong": {"description": "Wrong", "icon": "times"},
    "save": {"description": "Save", "tooltip": "%flow label ROW STEP VALUE"},
    "onward": {"description": "Next unmarked", "icon": "angle-right"},
    "undo": {"description": "Undo", "icon": "undo"},
}
# Earlier values' buttons stay open, since a click on them may still be on its way.
_MOST_SHOWN = 20
# A tag is one private-use character, which no key types and no caret splits.
_TAGS = range(0xE000, 0xF8FF)


@dataclass
class _Shown:
    """One showing of a value, with the actions that have been taken on it."""

    tag: str
    sheet: Sheet
    mark: ScoredRow
    # The choices that the keys 1 to 9 give.
    numbered: dict[str, Any]
    buttons: list[Any] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)

    @property
    def place(self) -> tuple[Target, int]:
        return self.sheet.target, self.mark.row

    def close(self) -> None:
        for made in self.buttons:
            made.close()


class Labelling:
    def __init__(self, draft: Draft, go_on: Callable[[], None], go_to: Callable[[Target, int], None]) -> None:
        self._draft, self._go_on, self._go_to, self._trip = draft, go_on, go_to, RoundTrip()
        self._shown, self._tags = deque[_Shown](), map(chr, cycle(_TAGS))
        self._presses, self._acting = deque[tuple[_Shown, str]](), Lock()
        self._saved: list[tuple[_Shown, Line]] = []
        self._choices: list[Any] = []
        # Jupyter's shortcuts do not fire in a text box. Tab would select a one-line box's tag, to be typed over.
        self._keys = with_classes(ipywidgets.Textarea(description=_KEYS_HINT, rows=1), "keys")
        self._list = with_classes(ipywidgets.Dropdown(description="Should be"), "choice")
        self._text = with_classes(ipywidgets.Text(description="Should be"), "input value")
        self._note, self._said = with_classes(ipywidgets.Text(placeholder="note"), "input note"), html("said")
        self._buttons, self._digits = box("bar verdicts"), html("dim digits")
        self._button_looks = {"layout": ipywidgets.Layout(), "style": ipywidgets.ButtonStyle()}
        fields = box("bar settings", self._list, self._text, self._note, self._digits)
        self.view = box("stack labelling", box("bar", self._buttons, self._keys), fields, self._said, self._trip.view)
        on_change(self._keys, self._typed)
        for text_box in (self._text, self._note):
            on_enter(text_box, lambda: self._press(self._shown[-1], "enter"))

    def show(self, sheet: Sheet, mark: ScoredRow) -> None:
        """Call this after the value has been painted."""
        if self._shown and self._shown[-1].mark is mark:
            return
        moved = not self._shown or self._shown[-1].place != (sheet.target, mark.row)
        choices = [] if sheet.type is None and mark.value is None else _choices_of(sheet.type or type(mark.value))
        if choices != self._choices:
            self._choices = choices
            set_options(self._list, [(brief(choice), at) for at, choice in enumerate(choices)], None)
        if moved:
            self._clear()
        self._text.placeholder = "text" if _takes_text(sheet, mark) else "a Python value"
        set_visible(self._list, choices)
        set_visible(self._text, not choices)
        self._renew(sheet, mark)

    def close(self) -> None:
        for shown in self._shown:
            shown.close()

    def _clear(self) -> None:
        self._list.index, self._text.value, self._note.value, self._said.value = None, "", "", ""

    def _renew(self, sheet: Sheet, mark: ScoredRow) -> None:
        shown = _Shown(next(self._tags), sheet, mark, dict(zip("123456789", self._choices, strict=False)))
        self._digits.value = escape(" · ".join(f"{key} {brief(value, 30)}" for key, value in shown.numbered.items()))
        disabled = {"right": not mark.has_result, "wrong": not mark.has_result, "undo": not self._saved}
        for action, traits in _BUTTONS.items():
            press = partial(self._press, shown, action)
            shown.buttons.append(
                button(action, press, disabled=disabled.get(action, False), **traits, **self._button_looks)
            )
        self._shown.append(shown)
        self._buttons.children, self._keys.value = shown.buttons, shown.tag
        if len(self._shown) > _MOST_SHOWN:
            self._shown.popleft().close()

    def _typed(self, text: str) -> None:
        """The text is the tag of the value that was in sight, and the keys that have been pressed on it."""
        with painting():
            shown = next((shown for shown in self._shown if shown.tag in text), None)
            if shown is not self._shown[-1]:
                self._keys.value = self._shown[-1].tag
        for key in text.lower():
            if shown is not None and (key in _KEYS or key in shown.numbered):
                self._press(shown, _KEYS.get(key, key))

    def _press(self, shown: _Shown, action: str) -> None:
        # A second press is a double click, or is meant for a row that is not in sight yet. Only Undo may follow.
        if action in shown.taken or (shown.taken and action != "undo"):
            return
        shown.taken.add(action)
        self._presses.append((shown, action))
        self._trip.then(self._act_on_first_press)

    def _act_on_first_press(self) -> None:
        with self._acting:
            try:
                self._act(*self._presses.popleft())
            except Exception as error:  # the value is the user's code
                self._said.value = span("failed", describe(error))
            with painting():
                if (latest := self._shown[-1]).taken and not self._presses:
                    self._renew(latest.sheet, latest.mark)

    def _act(self, shown: _Shown, action: str) -> None:
        if action == "undo":
            self._undo()
        elif shown.place != self._shown[-1].place:
            raise UsageError(f"Another cell was opened at the same time, so row {shown.mark.row} was not labelled.")
        elif action == "onward":
            self._go_on()
        else:
            self._save(shown, action)

    def _save(self, shown: _Shown, action: str) -> None:
        examples, sheet, mark = self._draft.examples_in_use(), shown.sheet, shown.mark
        right = shown.numbered[action] if action in shown.numbered else self._given(sheet, mark)
        note = self._note.value.strip()
        is_label = right is not NOTHING or action in ("right", "wrong")
        if is_label:
            if action == "enter":  # Enter does not say which result was in sight, so none is marked wrong
                mark = replace(mark, entry=None)
            line = examples.label(sheet, mark, right, wrong=action == "wrong", note=note)
        elif note:
            line = examples.labels.add(sheet.target, mark.example.input, note=note)
        else:
            raise UsageError("Give the right value first, or press Right or Wrong.")
        if line is not None:
            self._saved.append((shown, line))
        self._draft.workspace.notify()
        with painting():
            self._clear()
            if is_label:
                self._go_on()

    def _undo(self) -> None:
        if not self._saved:
            raise UsageError("This panel has saved no label that can be undone.")
        shown, line = self._saved[-1]
        self._draft.examples_in_use().labels.undo(line)
        self._saved.pop()
        self._draft.workspace.notify()
        self._go_to(*shown.place)
        self._said.value = span("dim", f"Undid the last label of row {shown.mark.row}.")

    def _given(self, sheet: Sheet, mark: ScoredRow) -> Any:
        if self._choices:
            return NOTHING if self._list.value is None else self._choices[self._list.value]
        if not (text := self._text.value.strip()) or _takes_text(sheet, mark):
            return text or NOTHING
        return evaluate(text, self._draft.workspace.namespace, "The right value")


def _takes_text(sheet: Sheet, mark: ScoredRow) -> bool:
    if sheet.type:
        return sheet.type is str
    return type(mark.value) is str or (sheet.step.kind == "prompt" and not sheet.step.each)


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

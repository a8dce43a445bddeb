"""What a cell shows of the examples, and the same as a DataFrame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any

from flownb.core.calls import Call, Spend
from flownb.core.formatting import counted, dollars
from flownb.core.trail import NOTHING
from flownb.display.html import Html, div, escape
from flownb.evaluation.scored_row import KINDS, ScoredRow
from flownb.evaluation.sheet import Sheet
from flownb.evaluation.sheet_view import notable, view_of, why_of
from flownb.notebook.examples.examples import Examples
from flownb.values.copies import own_copy

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 8
_FRAME: dict[str, Any] = {
    "row": int,
    "input": object,
    "step": str,
    "status": str,
    "value": object,
    "expected": object,
    "right": "boolean",
}


def stale_steps(examples: Examples) -> dict[str, str]:
    """The steps that are stale on the examples, each with the reason."""
    return {entry.step: entry.note for entry in examples.columns.review().entries if entry.status == "stale"}


def summary(
    examples: Examples, ran: Mapping[str, Sequence[Call]], step: str | None, rows: bool
) -> tuple[Html, list[str]]:
    """HTML and plain lines: a line for each step that ran and for `step`. With `rows`, also its notable rows."""
    slots, stale = examples.draft.slots, stale_steps(examples)
    html, plain = list[str](), list[str]()
    names = [name for name in slots if name in ran or name == step]
    for sheet in examples.sheets(*names) if names else ():
        name = sheet.target.step
        marks = notable(sheet) if rows and name == step else []
        state = f"stale: {stale[name]}" if name in stale else ""
        if slots[name].pin:
            state = "pinned"
        chosen = _some_of_each_kind(marks)
        part, lines = view_of(sheet, chosen, state, _cost(ran.get(name, ())))
        html.append(part)
        plain += lines
        if len(marks) > len(chosen):
            more = f"{counted(len(marks) - len(chosen), 'more row')} in `%flow show`."
            html.append(div("why dim", more))
            plain.append(more)
    notes = [f"{name!r} is pinned, so every example has its value." for name, slot in slots.items() if slot.pin]
    notes += examples.unknown_step_notes()
    if others := [name for name in stale if name not in names and name in examples.columns.of]:
        notes.append(f"Stale on the examples: {', '.join(others)}.")
    return div("examples", *html, escape(*(div("why dim", note) for note in notes))), [*plain, *notes, ""]


def _some_of_each_kind(marks: list[ScoredRow]) -> list[ScoredRow]:
    """The kinds take turns, so that many wrong rows do not hide the one that was fixed. Failures show once a cause."""
    first_failures: dict[str, ScoredRow] = {}
    for mark in marks:
        if mark.failed:
            first_failures.setdefault(why_of(mark), mark)
    marks = [mark for mark in marks if not mark.failed or first_failures[why_of(mark)] is mark]
    turns = zip_longest(*(list(group) for _, group in groupby(marks, lambda mark: mark.kinds[0])))
    chosen = [mark for turn in turns for mark in turn if mark is not None][:_MOST_ROWS]
    return sorted(chosen, key=lambda mark: KINDS.index(mark.kinds[0]))


def _cost(calls: Sequence[Call]) -> str:
    spend = Spend.of(calls)
    if spend.calls:
        return dollars(spend.cost, "cost unknown")
    return "replayed" if spend.replayed else ""


def frame_of(examples: Examples) -> pd.DataFrame:
    import pandas as pd

    stale, sheets = stale_steps(examples), examples.sheets()

    def row_of(sheet: Sheet, mark: ScoredRow) -> tuple[object, ...]:
        status = "stale" if mark.entry is None or sheet.target.step in stale else mark.entry.status
        values = [None if value is NOTHING else own_copy(value) for value in (mark.value, mark.expected)]
        return mark.row, own_copy(mark.example.input), str(sheet.target), status, *values, mark.right

    rows = [row_of(sheet, sheet.marks[row]) for row in range(len(examples.inputs)) for sheet in sheets]
    columns = enumerate(_FRAME.items())
    frame = pd.DataFrame({name: pd.Series([row[at] for row in rows], dtype=kind) for at, (name, kind) in columns})
    if examples.holdout is not None:
        frame["held_out"] = [examples.held_out[row] for row in frame["row"]]
    return frame

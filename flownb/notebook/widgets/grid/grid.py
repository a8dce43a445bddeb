"""The grid with a row for each example and a column for each step, above the open cell's detail. It is paginated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import ceil

import ipywidgets

from flownb.batch.results.target import Target
from flownb.core.trail import NOTHING, Entry
from flownb.display.html import Html, div, element, escape, span
from flownb.display.previews import brief
from flownb.display.style import SIGNS, badge
from flownb.display.tables import cell_text, table
from flownb.display.values import tables_in
from flownb.evaluation.scored_row import KINDS, ScoredRow
from flownb.evaluation.sheet import Sheet
from flownb.evaluation.sheet_view import TONES, line_of, outcome_of, view_of, why_of
from flownb.notebook.draft import Draft
from flownb.notebook.examples.view import stale_steps
from flownb.notebook.widgets.controls import (
    Pager,
    Picker,
    box,
    button,
    html,
    on_change,
    painting,
    set_options,
    with_classes,
)
from flownb.notebook.widgets.detail import Detail
from flownb.notebook.widgets.grid.labelling import Labelling

_ROWS, _COLUMNS = 10, 4
# The column numbers of a row's number and its input. A click there opens the row at the current step.
_LEADING = (-2, -1)
_VERDICTS = {True: "right", False: "wrong"}
_LABEL_FILTERS: dict[str, Callable[[ScoredRow], bool]] = {
    "judge differs": lambda mark: mark.judge_differs,
    "labels differ": lambda mark: bool(mark.example.label and mark.example.label.conflict),
    "unmarked": lambda mark: mark.lacks_label,
}


class ExampleGrid:
    def __init__(self, draft: Draft, use_row: Callable[[int], None], moved: Callable[[], None]) -> None:
        """`moved` is called when the user brings other rows or columns into sight."""
        self._moved = moved
        self._draft, self._sheets, self._stale = draft, list[Sheet](), dict[str, str]()
        # The snapshot that `review` takes and `paint` displays: the sheets, and the reason for each stale step.
        self._latest = self._sheets, self._stale
        self._kind, self._row, self._target = "all", 0, ""
        self._filters, self._summary = with_classes(ipywidgets.ToggleButtons(), "tabs filter grow"), html("summary")
        self._down, self._across = Pager("page", self._turned), Pager("steps", self._turned)
        self._picker, self._caption = Picker("cells", self._pick), html("example")
        self._labelling = Labelling(draft, self._open_next_unlabelled, self._reopen)
        as_input = button(
            "as-input", lambda: use_row(self._row), description="Use as input", tooltip="%flow input --row"
        )
        self._detail = Detail(as_input)
        bar = box("bar foot", self._filters, self._across.view, self._down.view)
        opened = box("stack caption", self._labelling.view, self._caption)
        self.view = box("stack grid", self._summary, bar, self._picker.view, opened, self._detail.view)
        # Switches between the grid and the input's trail.
        self.tabs = with_classes(ipywidgets.ToggleButtons(options=["Examples", "Input"]), "tabs views")
        on_change(self._filters, self._filter)

    def close(self) -> None:
        self._labelling.close()

    @property
    def stale(self) -> Sequence[str]:
        return list(self._latest[1])

    @property
    def has_cells(self) -> bool:
        return bool(self._latest[0])

    def review(self) -> None:
        """Take a snapshot of the scores. This runs on the thread that changed them, and painting happens later."""
        if (examples := self._draft.examples) is None:
            self._latest = [], {}
        elif self._draft.progress is None:
            stale = stale_steps(examples)
            self._latest = examples.sheets(), stale

    @property
    def _sheet(self) -> Sheet:
        """The open column: the one that the user picked, or else the last one with a score."""
        sheets = self._sheets[::-1]
        return max(sheets, key=lambda sheet: (str(sheet.target) == self._target, sheet.counts["scored"] > 0))

    def _rows(self, kind: str) -> list[int]:
        sheets = [self._sheet] if kind == "unmarked" else self._sheets
        return sorted({row for sheet in sheets for row in _rows_in(sheet, kind)})

    def paint(self) -> None:
        self._sheets, self._stale = self._latest
        if not self._sheets:
            return
        counts = {kind: len(self._rows(kind)) for kind in ("all", *KINDS, *_LABEL_FILTERS)}
        kinds = [kind for kind, count in counts.items() if count]
        self._kind = self._kind if self._kind in kinds else "all"
        options = [(f"{kind.capitalize()} {counts[kind]}", kind) for kind in kinds]
        set_options(self._filters, options, kinds.index(self._kind))
        self._row = min(self._row, counts["all"] - 1)
        self._paint_table()
        sheet = self._sheet
        step, mark = sheet.target.step, sheet.marks[self._row]
        self._summary.value = view_of(sheet, [], f"stale: {self._stale[step]}" if step in self._stale else "")[0]
        self._caption.value = _caption(mark)
        column = self._draft.examples and self._draft.examples.columns.of.get(step)
        before = sheet.before and sheet.before.marks[mark.row].entry
        output = column.outputs[mark.row] if column and len(column.outputs) > mark.row else None
        entry = mark.entry or Entry(step, "stale", note="has not run yet")
        self._detail.show(entry, before.value if before else NOTHING, None, output)
        self._labelling.show(sheet, mark)

    def _turned(self) -> None:
        self._paint_table()
        self._moved()

    def _page(self) -> tuple[list[int], list[Sheet]]:
        rows, sheets = self._rows(self._kind), self._sheets
        self._down.show(ceil(len(rows) / _ROWS))
        self._across.show(ceil(len(sheets) / _COLUMNS))
        return rows[self._down.page * _ROWS :][:_ROWS], sheets[self._across.page * _COLUMNS :][:_COLUMNS]

    def _paint_table(self) -> None:
        rows, sheets = self._page()
        places = [self._sheets.index(sheet) for sheet in sheets]
        keys = [(row, place) for row in rows for place in (*_LEADING, *places)]
        widths = ["3.4em", f"minmax(0,{1 + len(sheets) / 3}fr)", *("minmax(0,1fr)" for _ in sheets)]
        self._picker.view.layout.grid_template_columns = " ".join(widths)
        self._picker.show(self._table(rows, sheets), keys, (self._row, self._sheets.index(self._sheet)))

    def _table(self, rows: Sequence[int], sheets: Sequence[Sheet]) -> Html:
        progress = self._draft.progress

        def head(sheet: Sheet) -> Html:
            step, counts = sheet.target.step, sheet.counts
            state = "stale" if step in self._stale else ""
            if progress and progress.step == step:
                state = "running"
            score = f" {counts['right']}/{counts['scored']} " if counts["scored"] else " "
            return div("line", span("name", sheet.target), score, state and badge(state))

        def cells(row: int) -> list[str]:
            given = cell_text(brief(sheets[0].marks[row].example.input, 160))
            return [str(row), given, *(_cell(sheet.marks[row], sheet.target.step in self._stale) for sheet in sheets)]

        return table(["row", "input", *map(head, sheets)], map(cells, rows))

    def static_copy(self) -> tuple[str, Sequence[str]]:
        """The grid without widgets: HTML of the score lines and the current page, and the score lines as text."""
        if not self._sheets:
            return "", ()
        lines = [(str(sheet.target), line_of(sheet)) for sheet in self._sheets[:50]]
        heads = [div("head", span("name", name), " ", span("", line)) for name, line in lines]
        rows, sheets = self._page()
        if self._kind != "all":
            total = len(self._rows(self._kind))
            heads.append(div("why dim", f"{self._kind.capitalize()}: {len(rows)} of {total} shown"))
        return escape(*heads, self._table(rows, sheets)), [f"{name}   {line}" for name, line in lines]

    def _open(self, row: int, sheet: Sheet) -> None:
        with painting():
            self._row, self._target = row, str(sheet.target)
            rows = self._rows(self._kind)
            self._down.page = rows.index(row) // _ROWS if row in rows else self._down.page
            self._across.page = self._sheets.index(sheet) // _COLUMNS
            self.paint()
        self._moved()

    def _reopen(self, target: Target, row: int) -> None:
        with painting():
            self._sheets, self._stale = self._latest
            self._target = str(target)
            self._open(row, self._sheet)

    def _pick(self, key: tuple[int, int] | None) -> None:
        if key is not None:
            self._open(key[0], self._sheet if key[1] in _LEADING else self._sheets[key[1]])

    def _filter(self, kind: str) -> None:
        self._kind, row = kind, self._rows(kind)[0]
        fitting = (sheet for sheet in (self._sheet, *self._sheets) if row in _rows_in(sheet, kind))
        self._open(row, next(fitting))

    def _open_next_unlabelled(self) -> None:
        """Open the next unlabelled row that passes the filter, wrapping round to the first."""
        with painting():
            self._sheets, self._stale = self._latest
            sheet = self._sheet
            rows = sorted(self._rows(self._kind), key=lambda row: row <= self._row)
            unlabelled = (row for row in rows if sheet.marks[row].lacks_label)
            # Every row of these filters has a label, and is there to be looked at again.
            candidates = iter(rows) if self._kind in ("judge differs", "labels differ") else unlabelled
            self._open(next(candidates, self._row), sheet)


def _rows_in(sheet: Sheet, kind: str) -> Sequence[int]:
    if kind in _LABEL_FILTERS:
        return [mark.row for mark in sheet.marks if _LABEL_FILTERS[kind](mark)]
    return sheet.rows_of[kind]


def _cell(mark: ScoredRow, stale: bool) -> Html:
    outcome, status = outcome_of(mark), mark.entry.status if mark.entry else ""
    text = status if mark.value is NOTHING else brief(mark.value, 100)
    tone = "ok" if mark.right else TONES.get(outcome, "skipped" if mark.value is NOTHING else "")
    tags = [outcome] if outcome in ("broken", "fixed", "changed") else []
    if mark.example.held_out:  # it is there to be labelled, and not to tune the prompt by
        outcome, tone, tags = "", "", ["held out"]
    sign = SIGNS[tone] if outcome else ""
    if mark.judge_differs:
        tags.append(f"judge: {_VERDICTS[not mark.labelled]}")
    if mark.example.label is not None:
        tags.append("✎")
    classes = f"cell {tone} old" if stale else f"cell {tone}"
    return div(classes, cell_text(f"{sign} {text}"), *(span("tag", f" {tag}") for tag in tags))


def _caption(mark: ScoredRow) -> Html:
    expected = "" if mark.expected is NOTHING else brief(mark.expected, 300)
    facts: list[str] = [expected and escape("expected ", element("code", "", expected))]
    if mark.labelled is not None:
        facts.append(f"labelled {_VERDICTS[mark.labelled]}")
    if mark.judged is not None:
        facts.append(f"judged {_VERDICTS[mark.judged]}")
    facts.append(why_of(mark)[:600])
    given = cell_text(brief(mark.example.input, 1000), "given")
    head = div("head", span("name", f"row {mark.row}"), *(span("", fact) for fact in facts if fact))
    return escape(given, tables_in(mark.example.input), head)

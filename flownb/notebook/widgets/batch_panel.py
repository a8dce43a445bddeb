"""The panel of a batch: its rows, and the trail of the one that is picked."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

import ipywidgets

from flownb.batch.results.batch import Batch, results_of
from flownb.core.calls import Spend
from flownb.core.context import scope_of
from flownb.core.formatting import counted, dollars
from flownb.display.calls import spend_line
from flownb.display.html import Html, div, element, escape, span
from flownb.display.previews import brief
from flownb.display.style import badge, heading
from flownb.display.tables import cell_text, named_table
from flownb.display.trail import Bundle
from flownb.display.values import tables_in
from flownb.notebook.widgets.controls import Pager, Picker, box, html, on_change, painting, set_visible, with_classes
from flownb.notebook.widgets.steps import Steps, TrailState

_PAGE = 10


class BatchPanel:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._results = batch, results_of(batch)
        failed = [at for at, row in enumerate(self._results.rows) if row.error is not None]
        unfinished = [at for at, row in enumerate(self._results.rows) if not row.finished]
        fell_back = [at for at, row in enumerate(self._results.rows) if row.fell_back]
        groups: dict[str, Sequence[int]] = {
            "All": range(len(batch)),
            "Failed": failed,
            "Fell back": fell_back,
            "Not finished": unfinished,
        }
        self._groups = {f"{name} ({len(rows):,})": rows for name, rows in groups.items() if rows or name == "All"}
        self._rows, self._position = groups["All"], 0
        title, self._caption = html("grow", self._title(len(failed), len(unfinished))), html("caption")
        totals = html("grow dim", escape(spend_line([call for row in self._results.rows for call in row.calls])))
        tabs = with_classes(ipywidgets.ToggleButtons(options=list(self._groups)), "tabs filter")
        on_change(tabs, self._filter)
        self._picker, self._pager, self._steps = Picker("rows", self._open), Pager("page", self._paint_rows), Steps()
        foot = box("bar foot", totals, self._pager.view)
        self.parts = [box("top", box("bar", title, tabs)), self._picker.view, foot, self._caption, self._steps.view]
        self._open(0)

    def static_copy(self) -> Bundle:
        return {"text/html": self._batch._repr_html_(), "text/plain": repr(self._batch)}

    def close(self) -> None:
        """A batch does not change, so nothing follows it."""

    def _title(self, failed: int, unfinished: int) -> str:
        batch = self._batch
        counts = [("failed", failed, "failed"), ("waiting", unfinished, "not finished")]
        chips = [badge(status, f"{count:,} {words}", "chip") for status, count, words in counts if count]
        stopped = div("stale", f"Stopped: {brief(batch.stopped, 400)}") if batch.stopped else ""
        return escape(heading(self._results.run.flow, span("dim", counted(len(batch), "row")), *chips), stopped)

    def _filter(self, group: str) -> None:
        self._rows, self._pager.page = self._groups[group], 0
        self._open(self._rows[0])

    def _open(self, position: int) -> None:
        with painting():
            self._position = position
            self._paint_rows()
            set_visible(self._caption, self._rows)
            if not self._rows:
                self._steps.show(TrailState())
                return
            ctx = self._batch[position]
            name = heading(f"Row {self._results.summary.name_of(position)}", element("code", "", f"batch[{position}]"))
            self._caption.value = escape(name, cell_text(brief(ctx.input, 600)), tables_in(ctx.input))
            self._steps.show(TrailState(scope_of(ctx).entries))

    def _paint_rows(self) -> None:
        self._pager.show(ceil(len(self._rows) / _PAGE))
        page = self._rows[self._pager.page * _PAGE : (self._pager.page + 1) * _PAGE]
        columns = ["row", "status", "input", "result"]
        if self._batch.usage.calls:
            columns.append("cost")
        self._picker.show(named_table(columns, map(self._cells, page)), page, self._position)

    def _cells(self, position: int) -> dict[str, str]:
        ctx, row = self._batch[position], self._results.rows[position]
        spend = Spend.of(row.calls)
        if row.error is not None:
            cause = f"{row.failed_step}: {row.error}" if row.failed_step else row.error
            status, result = badge("failed"), cell_text(brief(cause, 120), "failed")
        elif not row.finished:
            status, result = badge("waiting", "not finished"), Html()
        else:
            status, result = badge("fallback" if row.fell_back else "ok"), cell_text(brief(ctx.result, 120))
        given, cost = cell_text(brief(ctx.input, 120)), dollars(spend.cost) if spend.calls else ""
        return {"row": f"{position:,}", "status": status, "input": given, "result": result, "cost": cost}

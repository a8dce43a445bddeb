"""Batch: what `map` gives back."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

from flownb.batch.results import frames
from flownb.batch.results.results import Results
from flownb.core.calls import Spend
from flownb.core.context import FlowContext
from flownb.core.errors import UsageError, WrongType, is_stop
from flownb.core.trail import Entry
from flownb.display import blocks as display

if TYPE_CHECKING:
    import pandas as pd

    from flownb.batch.files.saving import Flat
    from flownb.evaluation.shares.table import Shares

_PREVIEW_ROWS, _PREVIEW_STEPS, _PREVIEW_CELL = 5, 6, 80


class Batch:
    """A flow's results for each row of a table, in the table's order. `stopped` says why it ended early, if it did."""

    # In a notebook: says what has changed in the flow since it made this batch.
    _changes: Callable[[], str | None] | None = None

    def __init__(self, results: Results) -> None:
        self._results = results
        self.stopped = results.stopped

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The input's index and columns, a column for each step, then `flow_error`, `flow_failed_step`, `flow_cost`."""
        return frames.frame_of(self._results, spread=False)

    @cached_property
    def flat(self) -> pd.DataFrame:
        """The frame with structured results spread into columns, such as `invoice.total`."""
        return frames.frame_of(self._results, spread=True)

    @property
    def usage(self) -> Spend:
        """The `calls` that this run paid for, with their `tokens` and `cost`, and how many were `replayed`."""
        return self._results.usage

    def save(
        self, path: str | PathLike[str], *, columns: Iterable[str] | None = None, explode: str | None = None
    ) -> None:
        """Write `flat`, and any named index, as `flownb map -o` would: to .csv, .tsv, .jsonl, .parquet or .xlsx.

        `columns` picks and orders the columns; a step's name stands for all of its columns. `explode` names a list,
        such as "invoice.lines", and writes a row for each item.
        """
        from flownb.batch.files.saving import save

        save(self._flat_parts(), len(self), Path(path).expanduser(), columns, explode)
        if notice := self._out_of_date():
            warnings.warn(f"{path} was saved. {notice}", stacklevel=2)

    def _flat_parts(self) -> Flat:
        from flownb.batch.files.saving import Flat

        layout = frames.layout_of(self._results)
        flat = frames.frame_of(self._results, spread=True, layout=layout)
        return Flat(flat.iloc[:0], lambda: [flat], layout, self._results.each)

    def diff(self, other: Batch, *, step: str | None = None) -> pd.DataFrame:
        """The rows that changed: the first `step` that differs, with its result `before` (in `other`) and `after`.

        `step` limits it to one step, or to one field of its result, as in "label.team".
        """
        from flownb.batch.results.diff import diff

        if not isinstance(other, Batch):
            raise UsageError(f"`diff` takes another Batch, such as an earlier map's, not a {type(other).__name__}.")
        return diff(self._results, results_of(other), step)

    def shares(self, step: str, *, right: pd.Series[Any] | None = None, shuffled: bool = False) -> Shares:
        """What share of the table has each value of a step, or of one field of its result, as in "label.team".

        `right` holds the right answers for a random sample of the rows, by index. With it, the shares allow for the
        model's mistakes and have 95% intervals. Without it, they are the model's own. `shuffled` says that the table
        is in random order, so that its first rows are a random sample too.
        """
        from flownb.evaluation.shares.measuring import shares_of

        return shares_of(self._results, step, right, self._out_of_date(), shuffled=shuffled)

    def __len__(self) -> int:
        return len(self._results.rows)

    def __getitem__(self, position: SupportsIndex) -> FlowContext:
        """The context of the row at a position, whatever its label in the index."""
        if not hasattr(position, "__index__"):
            raise WrongType(f"A batch takes a row's position, such as batch[0].{self._advice(position)}")
        at = operator.index(position)
        if not -len(self) <= at < len(self):
            raise IndexError(f"The batch has {len(self):,} rows, so none at position {at:,}.")
        return self._context(at % len(self))

    def _context(self, position: int) -> FlowContext:
        return self._results.context(position)

    def _advice(self, key: object) -> str:
        labels = list(self._results.table.frame.index)
        if key in labels:
            return f" The row labelled {key!r} is batch[{labels.index(key)}]."
        return f" For that column, write batch.frame[{key!r}]." if key in list(self.frame) else ""

    def __iter__(self) -> Iterator[FlowContext]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return display.as_plain_text([*self._alerts(), *self._results.summary.blocks()])

    def _repr_html_(self) -> str:
        return display.as_html([*self._alerts(), *self._results.summary.blocks(), *self._preview()])

    def _out_of_date(self) -> str | None:
        change = None if self._changes is None else self._changes()
        return f"This batch is out of date: {change}. Map again; recorded calls are replayed." if change else None

    def _alerts(self) -> list[display.Block]:
        notice = self._out_of_date()
        return [display.Alert(notice)] if notice else []

    def _preview(self) -> list[display.Block]:
        results, lines = self._results, []
        steps = results.steps[-_PREVIEW_STEPS:]
        for position in range(min(len(self), _PREVIEW_ROWS)):
            values = [_preview_value(results.rows[position].entry(step)) for step in steps]
            cells = (display.table_cell(value, _PREVIEW_CELL) for value in (results.table.inputs[position], *values))
            lines.append((*results.summary.row_cells(position), *cells))
        caption = f"The first {len(lines)} rows; batch.frame has all" if len(self) > len(lines) else "Results"
        header = (*results.summary.row_headings(""), "input", *steps)
        return [display.Title(caption), display.TextTable(header, lines)] if lines else []


def _preview_value(entry: Entry | None) -> object:
    if entry is None:
        return None
    if entry.status == "failed" and entry.error is not None and is_stop(entry.error):
        return "(stopped)"
    return f"({entry.status})" if entry.status in ("failed", "skipped") else entry.value


def follow_changes(batch: Batch, changes: Callable[[], str | None]) -> None:
    batch._changes = changes  # noqa: SLF001


def results_of(batch: Batch) -> Results:
    return batch._results  # noqa: SLF001

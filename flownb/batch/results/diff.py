"""What changed between two batches."""

from __future__ import annotations

from collections import Counter
from typing import Any

import pandas as pd

from flownb.batch.results.pairing import pairs_of
from flownb.batch.results.results import Results
from flownb.batch.results.target import Target
from flownb.batch.rows import Row
from flownb.batch.table import as_column
from flownb.core.errors import UsageError
from flownb.core.formatting import counted
from flownb.core.trail import NOTHING, shared_steps
from flownb.display import blocks as display
from flownb.display.changes import change_text
from flownb.values.copies import own_copy
from flownb.values.equality import equal, identity_of

_COLUMNS = ["input", "step", "before", "after"]
_ROWS_SHOWN, _MOVES_SHOWN, _INPUT_SHOWN = 20, 5, 60


class DiffFrame(pd.DataFrame):
    """A DataFrame that displays the words that changed. pandas would cut both texts to the same first words."""

    @property
    def _constructor(self) -> type[DiffFrame]:
        return DiffFrame

    def __repr__(self) -> str:
        return display.as_plain_text(self._blocks()) if list(self) == _COLUMNS else repr(pd.DataFrame(self))

    def _repr_html_(self) -> Any:
        return display.as_html(self._blocks()) if list(self) == _COLUMNS else super()._repr_html_()  # type: ignore[misc]

    def _blocks(self) -> list[display.Block]:
        rows = list(self.itertuples(name=None))
        lines = [
            (label, display.table_cell(input, _INPUT_SHOWN), step, change_text(before, after))
            for label, input, step, before, after in rows[:_ROWS_SHOWN]
        ]
        more = f", of which these are the first {_ROWS_SHOWN}" if len(rows) > _ROWS_SHOWN else ""
        blocks: list[display.Block] = [display.Title(f"{counted(len(rows), 'row')} changed{more}")]
        if lines:
            blocks.append(display.TextTable(("", "input", "step", "change"), lines))
        moves = Counter((step, *map(display.table_cell, sides)) for _, _, step, *sides in rows)
        if repeated := [(count, *move) for move, count in moves.most_common(_MOVES_SHOWN) if count > 1]:
            blocks += [display.Title("Most frequent changes"), display.TextTable(("rows", *_COLUMNS[1:]), repeated)]
        return blocks


def diff(after: Results, before: Results, step: str | None) -> DiffFrame:
    shared = [name for name in after.steps if name in before.steps]
    if not shared:
        raise UsageError("The batches have no step of the same name, so there is nothing to compare.")
    if step is None:
        targets = [Target(name) for name in dict.fromkeys([*after.steps, *before.steps])]
    else:
        targets = [Target.named(step, shared, "One of the batches")]
    # A step that only one batch has, or a search index that all rows share, would differ in every row. Such a step is
    # reported only if it failed; otherwise its effect shows in the later steps.
    only_if_failed = {target.step for target in targets}.difference(shared)
    if step is None:
        only_if_failed.update(*(shared_steps(row.entries) for row in (*after.rows, *before.rows)))
    positions, changes = [], []
    for position, partner in pairs_of(after.table, before.table):
        for target in targets:
            old_kind, old = _outcome(before, before.rows[partner], target)
            new_kind, new = _outcome(after, after.rows[position], target)
            if target.step in only_if_failed and "failed" not in (old_kind, new_kind):
                continue
            # Identities are compared too, because `equal` takes True for 1.
            if old_kind != new_kind or not equal(old, new) or (old is not new and identity_of(old) != identity_of(new)):
                positions.append(position)
                changes.append(own_copy((after.table.inputs[position], str(target), old, new)))
                break
    frame = DiffFrame({name: as_column([change[at] for change in changes]) for at, name in enumerate(_COLUMNS)})
    return frame.set_axis(after.table.frame.index.take(positions))


def _outcome(batch: Results, row: Row, target: Target) -> tuple[str, Any]:
    """The kind of outcome that a step had, and what to show for it."""
    entry = row.entry(target.step)
    if entry is not None and entry.value is not NOTHING:
        return "result", target.part_of(entry.value)
    if row.failed_step == target.step:
        return "failed", f"Failed: {row.error}"
    if not row.finished and (entry is None or entry.status == "failed") and target.step in batch.steps:
        return "unfinished", "Not finished"
    return "none", None

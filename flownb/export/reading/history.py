"""Holds the cells as they ran against the page as it stands."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from flownb.export.reading.slicing import Slice
from flownb.export.refusal import ExportRefused
from flownb.sources.statements import Statement


def check_latest(
    kept: Slice, history: Sequence[Statement], without_keys: Callable[[Statement], Statement], flows: set[str]
) -> None:
    """Refuse if the kernel took a name from one cell, and the module would take it from another."""
    ran_last = {name: one for one in history for name in one.sets}
    for name in sorted((kept.final & ran_last.keys()) - flows):
        ran, written = ran_last[name], [one for one in kept.writers(name) if name in one.sets]
        if not written or name not in ran.binds or ran.adds_steps(flows) or (ran.is_import and written[-1].is_import):
            continue
        if ast.dump(without_keys(ran).node) not in {ast.dump(one.node) for one in written}:
            raise ExportRefused(
                f"{name} is set twice: the kernel has it from {ran}, but a run from the top takes it from "
                f"{written[-1].origin}. Delete or rename one of them, and run the other."
            )

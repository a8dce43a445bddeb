"""Compares the statement that last set a variable with the statements on the page that set it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property, lru_cache

from flownb.notebook.page.cell_text import is_magic_cell
from flownb.notebook.page.cells import Cells
from flownb.sources.records import Cell
from flownb.sources.statements import statements_of


class Assignments:
    """An index of assignments by variable, built on first use. It holds until a cell other than a step's changes."""

    def __init__(self, cells: Cells) -> None:
        self._cells, self._page = cells, cells.page
        self._built_from = self._ordinary_cells()

    def updated(self) -> Assignments:
        return self if self._built_from == self._ordinary_cells() else Assignments(self._cells)

    def _ordinary_cells(self) -> object:
        shown = [None if place.step_name or place.gone else place.text for place in self._page.places]
        return self._cells.changes, shown

    @cached_property
    def _last_run(self) -> dict[str, tuple[Cell, str]]:
        """For each variable, the cell and the statement that set it last."""
        return {name: (cell, code) for cell in self._cells.log for name, code in _set_by(cell).items()}

    @cached_property
    def _on_page(self) -> dict[str, list[tuple[int, str]]]:
        """For each variable, the statements on the page that set it, with their cells' positions."""
        found: dict[str, list[tuple[int, str]]] = {}
        for at, place in enumerate(self._page.places):
            if place.gone:
                continue
            has_run = place.runs and not self._page.is_edited(place.runs[-1][0])
            for cell in place.runs[-1] if has_run else [Cell(0, place.text)]:
                for name, code in _set_by(cell).items():
                    found.setdefault(name, []).append((at, code))
        return found

    def problems(self, name: str, at: int) -> Iterator[str]:
        """Why a run from the top would give the step at this position another value of the variable.

        A cell below the step may set the variable again, since that is how people try a value out.
        """
        if name not in self._last_run:
            return
        cell, last_run = self._last_run[name]
        above = [code for position, code in self._on_page.get(name, ()) if position <= at]
        below = [code for position, code in self._on_page.get(name, ()) if position > at]
        if above and above[-1] == last_run:
            return
        if last_run in below:
            places = (self._page.place_of(cell), self._page.places[at])
            if not above and all(place and place.listed for place in places):  # an unsaved cell may be anywhere
                yield f"{name} is first set by a cell further down"
        elif last_run in above:
            yield f"{name} is set again by a cell further down, which has not run since"
        else:
            absence = self._page.absence(cell) or "has been edited since it ran"
            yield f"{name} comes from a cell that {absence}"


def _set_by(cell: Cell) -> dict[str, str]:
    return _parse(cell.source, cell.failed, cell.failed_on)


@lru_cache(maxsize=4096)
def _parse(source: str, failed: bool, failed_on: int) -> dict[str, str]:
    """Each name that a cell sets, with the last statement that sets it. All imports of a name count as equal."""
    cell = Cell(0, source, None, failed, failed_on)
    if is_magic_cell(cell):
        return {}
    found = {}
    for statement in statements_of(cell):
        for name in statement.sets:
            found[name] = "import" if statement.is_import else ast.dump(statement.node)
    return found

"""Which of a flow's steps are on the page, and in what order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from flownb.notebook.page.page import REPLACED, Page

if TYPE_CHECKING:
    from flownb.notebook.definitions import Definition
    from flownb.notebook.draft import Slot
    from flownb.sources.records import Cell


class Move(NamedTuple):
    """The user has put a step after another, which overrides the order of their cells."""

    step: str
    after: str
    # The cell with the --after flag. The move ends when that cell runs without it.
    cell: Cell | None = None


class Lineup:
    """Keeps every definition that a cell has made, and derives the flow from those that the page still shows.

    Where several cells define one name, the step has the position of the highest and the definition that ran last.
    """

    def __init__(self, page: Page) -> None:
        self.slots: dict[str, Slot] = {}
        # The steps whose cells are gone. They keep their outcomes and pins, in case the cells come back.
        self.orphans: dict[str, Slot] = {}
        self.definitions: list[Definition] = []
        self.moves: list[Move] = []
        # Whether the saved file has moved a step since the user was last told.
        self.reordered = False
        self._followed: object = None
        self._page = page
        self._page_order: list[str] = []

    def get(self, name: str) -> Slot | None:
        return self.slots.get(name) or self.orphans.get(name)

    def absences(self) -> dict[str, str]:
        """For each orphan, why it is not in the flow."""
        return {
            name: f"its cell {self._page.absence(slot.definition.source.cell)}" for name, slot in self.orphans.items()
        }

    def add(self, slot: Slot, definition: Definition) -> None:
        self._page.include(definition.source.cell)
        place = self._page.place_of(definition.source.cell)
        cell_had_steps = any(self._page.place_of(old.source.cell) is place for old in self.definitions)
        is_new = self.get(slot.name) is None and not cell_had_steps
        self.definitions.append(definition)
        self.slots = {**self.slots, slot.name: slot}
        self._derive()
        if is_new and self._page_order[-1:] != [slot.name]:
            self.reordered = True

    def drop(self, names: Collection[str]) -> None:
        self.definitions = [old for old in self.definitions if old.source.name not in names]
        self.moves = [move for move in self.moves if move.step not in names]
        self.slots = {name: slot for name, slot in self.slots.items() if name not in names}
        self.orphans = {name: slot for name, slot in self.orphans.items() if name not in names}
        self._derive()

    def remove(self, definition: Definition) -> None:
        """Forget a definition whose cell now belongs to another flow."""
        name = definition.source.name
        self.definitions = [other for other in self.definitions if other is not definition]
        if all(other.source.name != name for other in self.definitions):
            self.drop([name])
        else:
            self._derive()

    def move(self, move: Move) -> None:
        self.moves.append(move)
        self._derive()

    def follow(self) -> None:
        if self._followed != (self._page.version, self._page.replacements):
            self._derive()

    def _derive(self) -> None:
        """Work out the slots and the orphans from the definitions and the page."""
        page, known = self._page, self.orphans | self.slots
        self._followed = page.version, page.replacements
        self.definitions = [old for old in self.definitions if page.absence(old.source.cell) != REPLACED]
        shown = [definition for definition in self.definitions if page.absence(definition.source.cell) is None]
        latest = {definition.source.name: definition for definition in shown}
        for name, definition in latest.items():
            known[name].redefine(definition)
        self.slots = {name: known[name] for name in self._moved(self._in_order(shown))}
        defining = {page.place_of(definition.source.cell) for definition in shown}
        self.orphans = {
            name: slot
            for name, slot in known.items()
            # A step whose cell now defines another step has been renamed, and is no orphan.
            if name not in self.slots and page.place_of(slot.definition.source.cell) not in defining
        }

    def _in_order(self, shown: list[Definition]) -> list[str]:
        """The steps' names, by the position of their cells and then by their order inside a cell."""
        positions, count_in_cell, ranks = self._page.positions(), Counter[object](), {}
        for definition in shown:
            cell = definition.source.cell
            count_in_cell[cell] += 1
            ranks[definition] = (positions.get(self._page.place_of(cell), 0), count_in_cell[cell], -cell.number)
        order = list(dict.fromkeys(definition.source.name for definition in sorted(shown, key=ranks.__getitem__)))
        common = set(order).intersection(self._page_order)
        if [name for name in order if name in common] != [name for name in self._page_order if name in common]:
            self.reordered = True
        self._page_order = order
        return list(order)

    def _moved(self, order: list[str]) -> list[str]:
        self.moves = [move for move in self.moves if not move.cell or self._page.absence(move.cell) != REPLACED]
        for step, after, _ in self.moves:
            if step in order and after in order:
                order.remove(step)
                order.insert(order.index(after) + 1, step)
        return order

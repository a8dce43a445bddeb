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
    """The user has put a step after another, which outranks the order of their cells."""

    step: str
    after: str
    # The cell whose --after says so, for as long as it does.
    cell: Cell | None = None


class Lineup:
    """Keeps every definition that a cell has made, and derives the flow from those that the page still shows.

    Where several cells define one name, the step stands at the first of them, and is what ran last.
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
        """Why each orphan is one."""
        return {
            name: f"its cell {self._page.absence(slot.definition.source.cell)}" for name, slot in self.orphans.items()
        }

    def add(self, slot: Slot, definition: Definition) -> None:
        self._page.include(definition.source.cell)
        place = self._page.place_of(definition.source.cell)
        is_new = self.get(slot.name) is None
        is_new = is_new and all(self._page.place_of(one.source.cell) is not place for one in self.definitions)
        self.definitions.append(definition)
        self.slots = {**self.slots, slot.name: slot}
        self._derive()
        self.reordered |= is_new and self._page_order[-1:] != [slot.name]

    def drop(self, names: Collection[str]) -> None:
        self.definitions = [one for one in self.definitions if one.source.name not in names]
        self.moves = [move for move in self.moves if move.step not in names]
        self.slots, self.orphans = (
            {name: slot for name, slot in slots.items() if name not in names} for slots in (self.slots, self.orphans)
        )
        self._derive()

    def give_up(self, definition: Definition) -> None:
        """Forget a definition whose cell now belongs to another flow."""
        name = definition.source.name
        self.definitions = [one for one in self.definitions if one is not definition]
        if all(one.source.name != name for one in self.definitions):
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
        page, known = self._page, self.orphans | self.slots
        self._followed = page.version, page.replacements
        self.definitions = [one for one in self.definitions if page.absence(one.source.cell) != REPLACED]
        shown = [one for one in self.definitions if page.absence(one.source.cell) is None]
        for name, definition in {one.source.name: one for one in shown}.items():
            known[name].take(definition)
        self.slots = {name: known[name] for name in self._moved(self._in_order(shown))}
        defining = {page.place_of(one.source.cell) for one in shown}
        self.orphans = {
            name: slot
            for name, slot in known.items()
            # If its cell defines another step now, that is this one, renamed.
            if name not in self.slots and page.place_of(slot.definition.source.cell) not in defining
        }

    def _in_order(self, shown: list[Definition]) -> list[str]:
        positions, made, ranks = self._page.positions(), Counter[object](), {}
        for definition in shown:
            cell = definition.source.cell
            made[cell] += 1
            ranks[definition] = (positions.get(self._page.place_of(cell), 0), made[cell], -cell.number)
        order = list(dict.fromkeys(one.source.name for one in sorted(shown, key=ranks.__getitem__)))
        kept = set(order).intersection(self._page_order)
        self.reordered |= list(filter(kept.__contains__, order)) != list(filter(kept.__contains__, self._page_order))
        self._page_order = order
        return list(order)

    def _moved(self, order: list[str]) -> list[str]:
        self.moves = [move for move in self.moves if not move.cell or self._page.absence(move.cell) != REPLACED]
        for step, after, _ in self.moves:
            if step in order and after in order:
                order.remove(step)
                order.insert(order.index(after) + 1, step)
        return order

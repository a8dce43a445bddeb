"""The items of an `each` step that failed, or that fell back, over the rows of a batch."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from flownb.core.formatting import counted
from flownb.core.item_report import ItemReport, shortened

_ROWS_SHOWN = 3


@dataclass
class ItemCounts:
    rows: int = 0
    items: int = 0
    # All the items of those rows.
    out_of: int = 0
    not_started: int = 0
    # For the first rows: the row's position, and which of its items.
    examples: list[tuple[int, str]] = field(default_factory=list)

    def add_row(self, row: int, report: ItemReport, items: Collection[int]) -> None:
        noun = "item" if len(items) == 1 else "items"
        self.add(ItemCounts(1, len(items), report.count, report.not_started, [(0, f"{noun} {shortened(items)}")]), row)

    def add(self, later: ItemCounts, first_row: int) -> None:
        """Add the counts of rows that begin at the position `first_row`."""
        self.rows += later.rows
        self.items += later.items
        self.out_of += later.out_of
        self.not_started += later.not_started
        self.examples = [*self.examples, *((first_row + at, items) for at, items in later.examples)][:_ROWS_SHOWN]

    def text(self, name_of: Callable[[int], str]) -> str:
        examples = ", ".join(f"row {name_of(at)} ({items})" for at, items in self.examples)
        if self.rows > len(self.examples):
            examples += ", …"
        share = f"{self.items:,} of {'its' if self.rows == 1 else 'their'} {counted(self.out_of, 'item')}"
        rest = f"; {counted(self.not_started, 'item')} not started" if self.not_started else ""
        return f"{counted(self.rows, 'row')}, for {share}: {examples}{rest}"

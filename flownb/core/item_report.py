"""Which items of an `each` step failed, fell back or were not started."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice

from flownb.core.formatting import counted

_POSITIONS_SHOWN = 5


@dataclass(frozen=True, slots=True)
class ItemReport:
    """It holds errors as text, so that it can leave a Dask worker and keeps no traceback alive."""

    count: int
    # Each item's error, by its position, in order.
    failed: Mapping[int, str]
    fell_back: Mapping[int, str]
    # Items start in order, so these are the last ones.
    not_started: int

    def __bool__(self) -> bool:
        return bool(self.failed or self.fell_back or self.not_started)

    def __str__(self) -> str:
        """Such as "2 of 40 items failed (at 3, 7), 1 fell back (at 0), 20 not started"."""
        parts = [
            (len(self.failed), f"failed (at {shortened(self.failed)})"),
            (len(self.fell_back), f"fell back (at {shortened(self.fell_back)})"),
            (self.not_started, "not started"),
        ]
        phrases: list[str] = []
        for number, outcome in parts:
            if number:
                whole = "" if phrases else f" of {counted(self.count, 'item')}"
                phrases.append(f"{number:,}{whole} {outcome}")
        return ", ".join(phrases)


def shortened(positions: Collection[int]) -> str:
    more = ", …" if len(positions) > _POSITIONS_SHOWN else ""
    return ", ".join(map(str, islice(positions, _POSITIONS_SHOWN))) + more

"""One example's result at one step: whether it is right, who says so, and how it differs from the run before."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flownb.core.trail import NOTHING, Entry
from flownb.evaluation.labels import Label
from flownb.evaluation.scoring import Score
from flownb.evaluation.withheld import Withheld

# Why a row may need attention, the most urgent first.
KINDS = ("broken", "failed", "wrong", "fixed", "changed")


class Example(NamedTuple):
    input: Any
    # Its cell of the expected column: NOTHING if that is empty, and `None` if there is no such column.
    expected: Any = None
    label: Label | None = None
    # False for an input of a labels file, whose position there is not its row in the grid.
    is_numbered: bool = True
    # It is scored apart from the others, and never listed.
    held_out: bool = False


@dataclass(slots=True)
class ScoredRow:
    """One example's result at one step, and whether it is right. `entry` is `None` until the step has run."""

    row: int
    example: Example
    entry: Entry | None
    value: Any = NOTHING
    expected: Any = NOTHING
    # NaN where the row is not scored.
    score: float = math.nan
    # Whether each field is right, where the expected value is a dict or a model.
    fields: Mapping[Any, bool] = field(default_factory=dict)
    # The judge's. It never saw a label of this very value, so the two can be compared.
    verdict: Score | None = None
    # The value before the step's latest run, and those of KINDS that apply.
    before: Any = NOTHING
    kinds: Sequence[str] = ()

    @property
    def right(self) -> bool | None:
        return Score(self.score).right

    @property
    def name(self) -> str:
        """How a message names the row."""
        return f"row {self.row}" if self.example.is_numbered else f"the input {self.example.input!r:.60}"

    @property
    def is_scorable(self) -> bool:
        return self.entry is not None and self.entry.status != "pinned" and not isinstance(self.entry, Withheld)

    @property
    def has_result(self) -> bool:
        return self.is_scorable and self.value is not NOTHING

    @property
    def lacks_label(self) -> bool:
        """Whether a person still has to look at this result. A label of an earlier value may not cover it."""
        is_settled = self.right is not None and self.verdict is None
        return self.has_result and (self.example.label is None or not (is_settled or self.labelled is not None))

    @property
    def failed(self) -> bool:
        return self.entry is not None and self.entry.status == "failed"

    @property
    def labelled(self) -> bool | None:
        """Whether a person has labelled this exact value right or wrong."""
        return None if self.example.label is None else self.example.label.verdict(self.value)

    @property
    def judged(self) -> bool | None:
        """Whether a judge has found this value right or wrong."""
        return None if self.verdict is None or self.value is NOTHING else self.verdict.right

    @property
    def judge_differs(self) -> bool:
        return {self.judged, self.labelled} == {True, False}

    def compare_with(self, old: ScoredRow, equal: Callable[[Any, Any], bool]) -> None:
        """Set `before` and `kinds` from the same row in the previous run."""
        rights = (old.right, self.right)
        found = {
            "broken": rights == (True, False),
            "failed": self.failed,
            "wrong": self.right is False and not self.failed,
            "fixed": rights == (False, True),
            "changed": not equal(old.value, self.value),
        }
        self.before, self.kinds = old.value, [kind for kind in KINDS if found[kind]]

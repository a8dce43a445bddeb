"""Scores one step, or one field of its result, on all examples.

A Sheet has a ScoredRow for each example. A person's label on that very value decides first. Otherwise the scorer
compares the value with the expected one. `since` then compares the sheet with the previous run's.
"""

from __future__ import annotations

import typing
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from flownb.batch.results.target import Target
from flownb.core.errors import UsageError, WrongType
from flownb.core.step import Step
from flownb.core.stored import revive
from flownb.core.trail import NOTHING, Entry
from flownb.evaluation.judge import Judge
from flownb.evaluation.labels import Label
from flownb.evaluation.scoring import Case, Score, Scorer, check_comparable, matches, score_of
from flownb.evaluation.withheld import Withheld
from flownb.values.equality import equal_for_rows
from flownb.values.types import name_of

# Why a row may need attention, the most urgent first.
KINDS = ("broken", "failed", "wrong", "fixed", "changed")


class Example(NamedTuple):
    input: Any
    # Its cell of the expected column: NOTHING if that is empty, and `None` if there is no such column.
    expected: Any = None
    label: Label | None = None


@dataclass(slots=True)
class ScoredRow:
    """One example's result at one step, and whether it is right. `entry` is `None` until the step has run."""

    row: int
    example: Example
    entry: Entry | None
    value: Any = NOTHING
    expected: Any = NOTHING
    right: bool | None = None
    verdict: Score | None = None
    # The value before the step's latest run, and those of KINDS that apply.
    before: Any = NOTHING
    kinds: Sequence[str] = ()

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


@dataclass(eq=False)
class Sheet:
    target: Target
    step: Step
    marks: list[ScoredRow]
    before: Sheet | None = None
    # Why some rows, or all, are not scored.
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, target: Target, step: Step, examples: Sequence[Example], entries: Sequence[Entry | None]) -> Sheet:
        sheet = cls(
            target, step, [ScoredRow(row, *pair) for row, pair in enumerate(zip(examples, entries, strict=True))]
        )
        for mark in sheet.marks:
            try:
                mark.value = NOTHING if mark.entry is None else target.part_of(mark.entry.value)
                mark.expected = sheet._expected(mark)
            except UsageError as error:
                sheet.problems.append(str(error))
        return sheet

    @cached_property
    def type(self) -> Any:
        """The target's declared type, if the step has an `output`."""
        found = self.step.output
        for name in self.target.fields:
            try:
                found = typing.get_type_hints(found).get(name) if isinstance(found, type) else None
            except NameError:
                return None
        return found if found is None or self.step.each is None else list[found]  # type: ignore[valid-type]

    def _expected(self, mark: ScoredRow) -> Any:
        _, given, label = mark.example
        if label is None or label.right is NOTHING:
            return NOTHING if given is None or (label and label.verdict(given) is False) else given
        try:
            return revive(label.right, self.type)
        except WrongType:
            raise UsageError(
                f"The label {label.right!r:.60} of row {mark.row} ({label.input!r:.60}) is no longer a valid "
                f"{name_of(self.type):.120}. It stays in the file, and does not count. Label that row again."
            ) from None

    def score(self, scorer: Scorer | None = None, verdicts: Sequence[Score] = ()) -> Sheet:
        """`verdicts` are the scorer's, for each row, if it is a judge."""
        marks = [mark for mark in self.marks if mark.is_scorable]
        try:
            if scorer is None:
                check_comparable(self.target, [Case("", None, mark.value, mark.expected) for mark in marks])
            for mark in marks:
                mark.verdict = verdicts[mark.row] if verdicts else None
                mark.right = self._right(mark, scorer)
        except UsageError as error:
            self.problems.insert(0, str(error))
            for mark in marks:
                mark.right = None
        return self

    def _right(self, mark: ScoredRow, scorer: Scorer | None) -> bool | None:
        if (labelled := mark.labelled) is not None:
            return labelled
        has_expected = mark.expected is not NOTHING
        # With a scorer and no column of expected values, the scorer judges every row by its result alone.
        scores_every_row = scorer is not None and mark.example.expected is None
        if mark.value is NOTHING:  # a skipped step is wrong only where a value is expected
            counts = has_expected or (mark.failed and (mark.example.label or scores_every_row))
            return False if counts else None
        if isinstance(scorer, Judge):
            return None if mark.verdict is None else mark.verdict.right
        case = Case(f"row {mark.row}", mark.example.input, mark.value, mark.expected if has_expected else None)
        if not (has_expected or scores_every_row):
            return None
        try:
            return score_of(case, scorer or matches).right
        except UsageError:
            if has_expected or not self._has_expected:
                raise
            return None  # the scorer is meant for the rows that have a label

    @cached_property
    def _has_expected(self) -> bool:
        return any(mark.expected is not NOTHING for mark in self.marks)

    def since(self, before: Sheet | None) -> Sheet:
        """Set each row's `kinds` by comparing it with the previous run."""
        self.before, equal = before, equal_for_rows()
        for mark in (mark for mark in self.marks if mark.entry is not None):
            old = mark if before is None else before.marks[mark.row]
            mark.before, rights = old.value, (old.right, mark.right)
            found = {
                "broken": rights == (True, False),
                "failed": mark.failed,
                "wrong": mark.right is False and not mark.failed,
                "fixed": rights == (False, True),
                "changed": not equal(old.value, mark.value),
            }
            mark.kinds = [kind for kind in KINDS if found[kind]]
        return self

    @cached_property
    def rows_of(self) -> dict[str, Sequence[int]]:
        of_kinds = {kind: [mark.row for mark in self.marks if kind in mark.kinds] for kind in KINDS}
        return {"all": range(len(self.marks)), **of_kinds}

    @cached_property
    def counts(self) -> Counter[str]:
        """How many rows there are of each of KINDS, and how many are `scored` and `right`."""
        counts = Counter({kind: len(rows) for kind, rows in self.rows_of.items()})
        rights = [mark.right for mark in self.marks if mark.right is not None]
        counts.update(scored=len(rights), right=sum(rights))
        return counts

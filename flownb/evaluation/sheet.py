"""Scores one step, or one field of its result, on all examples. The cell, the grid, `compare` and `check` score here.

A Sheet has a ScoredRow for each example. A person's Right or Wrong on that very value decides first. Otherwise the
scorer compares the value with the expected one, which is the label's or else the table's. `since` then compares the
sheet with an earlier one.
"""

from __future__ import annotations

import math
import typing
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from flownb.batch.job import Job
from flownb.batch.results.target import Target, fields_in
from flownb.core.calls import Call
from flownb.core.errors import UsageError, WrongType
from flownb.core.step import Step
from flownb.core.stored import revive
from flownb.core.trail import NOTHING, Entry
from flownb.evaluation.judge import Judge, step_of_judge
from flownb.evaluation.labels import key_of
from flownb.evaluation.matching import expected_fields, is_nothing, matches
from flownb.evaluation.same_row import copy_key
from flownb.evaluation.scored_row import KINDS, Example, ScoredRow
from flownb.evaluation.scoring import Case, check_comparable, score_of
from flownb.evaluation.verdicts import Verdicts, ask_for_missing, verdict_on
from flownb.plan import Scoring
from flownb.values.equality import equal_for_rows
from flownb.values.types import name_of


@dataclass(eq=False)
class Sheet:
    target: Target
    step: Step
    marks: list[ScoredRow]
    # The flow's scorers, among which are this target's and those of its fields.
    scorers: Mapping[str, Scoring] = field(default_factory=dict)
    before: Sheet | None = None
    # Why some rows, or all, are not scored.
    problems: list[str] = field(default_factory=list)
    # The values are a dry run's placeholders.
    dry: bool = False
    # The calls that the judge made for this sheet, and the rows on which it has yet to be asked.
    calls: list[Call] = field(default_factory=list)
    unjudged: list[int] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        target: Target,
        step: Step,
        examples: Sequence[Example],
        entries: Sequence[Entry | None],
        scorers: Mapping[str, Scoring] | None = None,
    ) -> Sheet:
        """A sheet with its values and expected values, not scored yet."""
        sheet = cls(target, step, [], scorers or {})
        if any(scoring.scorer is not None for name, scoring in sheet.scorers.items() if target.covers(name)):
            examples = list(map(_without_corrected, examples))
        sheet.marks = [ScoredRow(row, *pair) for row, pair in enumerate(zip(examples, entries, strict=True))]
        for mark in sheet.marks:
            try:
                mark.value = NOTHING if mark.entry is None else target.part_of(mark.entry.value)
                mark.expected = sheet._expected(mark)
            except UsageError as error:
                sheet.problems.append(str(error))
        return sheet

    @cached_property
    def scoring(self) -> Scoring:
        return self.scorers.get(str(self.target), Scoring())

    @cached_property
    def repeats(self) -> dict[int, int]:
        """Each row that only shares an earlier row's label, with that row. It counts once, as in the labels file."""
        first_rows: dict[str, int] = {}
        repeats = {}
        for mark in self.marks:
            if mark.example.label is not None and self._from_table(mark.example) is NOTHING:
                first = first_rows.setdefault(key_of(mark.example.label.input), mark.row)
                if first != mark.row:
                    repeats[mark.row] = first
        return repeats

    @cached_property
    def counted(self) -> list[ScoredRow]:
        return [mark for mark in self.marks if mark.row not in self.repeats and not mark.example.held_out]

    @cached_property
    def held_out(self) -> list[ScoredRow]:
        """Copies of an input count once, since they are no independent evidence."""
        return list({copy_key(mark.example.input): mark for mark in self.marks if mark.example.held_out}.values())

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

    def _from_table(self, example: Example) -> Any:
        if example.expected is NOTHING and self.scoring.blank:
            return None
        return NOTHING if example.expected is None else example.expected

    def _expected(self, mark: ScoredRow) -> Any:
        given, label = self._from_table(mark.example), mark.example.label
        if label is None or label.right is NOTHING:
            return NOTHING if label and label.verdict(given) is False else given
        try:
            return revive(label.right, self.type)
        except WrongType:
            where = f"{mark.name} ({label.input!r:.60})" if mark.example.is_numbered else mark.name
            raise UsageError(
                f"The label {label.right!r:.60} of {where} is no longer a valid "
                f"{name_of(self.type):.120}. It stays in the file, and does not count. Label that row again."
            ) from None

    def judge(self, verdicts: Verdicts, job_for: Callable[[Step], Job] | None, labelled_too: bool) -> None:
        """Give the rows their verdicts. With `job_for`, the judge is asked for those that `verdicts` lacks."""
        cases = {}
        for mark in self.marks:
            if mark.labelled is None and mark.has_result and self.is_for_scorer(mark):
                cases[mark.row] = self._case(mark)
            elif mark.labelled is not None and mark.has_result and labelled_too:
                cases[mark.row] = self._case(mark)._replace(expected=self._from_table(mark.example))
        if job_for is not None:
            self.calls = ask_for_missing(cases, verdicts, lambda: job_for(step_of_judge(self.scoring.scorer)))
        for row, case in cases.items():
            self.marks[row].verdict = verdict_on(row, case, verdicts)
        self.unjudged = [row for row in cases if self.marks[row].verdict is None]

    def score(self) -> Sheet:
        marks = [mark for mark in self.marks if mark.is_scorable]
        try:
            if self.scoring.scorer is None:
                check_comparable(self.target, list(map(self._case, marks)))
            for mark in marks:
                if self.scoring.scorer is None:
                    mark.fields = self._fields(mark)
                mark.score = self._score(mark)
        except UsageError as error:
            self.problems.insert(0, str(error))
            for mark in marks:
                mark.score, mark.fields = math.nan, {}
        return self

    def _case(self, mark: ScoredRow) -> Case:
        return Case(mark.name, mark.example.input, mark.value, mark.expected)

    def is_for_scorer(self, mark: ScoredRow) -> bool:
        """With a scorer and no column of expected values, the scorer judges every row by its result alone."""
        return mark.expected is not NOTHING or (self.scoring.scorer is not None and mark.example.expected is None)

    def _score(self, mark: ScoredRow) -> float:
        scorer = self.scoring.scorer
        if (labelled := mark.labelled) is not None:
            return float(labelled)
        if mark.failed:
            return 0.0 if self.is_for_scorer(mark) or mark.example.label else math.nan
        if mark.value is NOTHING:  # a skipped step is scored only where something, or nothing, is expected
            return math.nan if mark.expected is NOTHING else float(mark.expected is None)
        if not self.is_for_scorer(mark):
            return math.nan
        if isinstance(scorer, Judge):
            return math.nan if mark.verdict is None else mark.verdict.value
        if scorer is None:
            return float(all(mark.fields.values()) if mark.fields else _is_right(mark.value, mark.expected))
        try:
            return score_of(self._case(mark), scorer).value
        except UsageError:
            if mark.expected is not NOTHING or not self._has_expected:
                raise
            return math.nan  # the scorer is meant for the rows that have a label

    def _fields(self, mark: ScoredRow) -> dict[Any, bool]:
        """A model is scored on the expected fields. A dict is also scored on keys that it should not have."""
        wanted, found = expected_fields(mark.expected), fields_in(mark.value)
        if not wanted or not found:
            return dict.fromkeys(wanted, False)
        fields = {}
        for name in {**wanted, **found} if isinstance(mark.value, Mapping) else wanted:
            case = Case(f"the field {name!r} of {mark.name}", mark.example.input, found.get(name), wanted.get(name))
            scorer = self.scorers.get(f"{self.target}.{name}", Scoring()).scorer
            if not isinstance(scorer, Judge):  # a judged field has a sheet of its own
                fields[name] = bool(score_of(case, scorer or _is_right).right)
        return fields

    @cached_property
    def _has_expected(self) -> bool:
        return any(mark.expected is not NOTHING for mark in self.marks)

    def since(self, before: Sheet | None) -> Sheet:
        """Set each row's `kinds` by comparing it with the previous run."""
        self.before, equal = before, equal_for_rows()
        for mark in self.counted:
            if mark.entry is not None:
                mark.compare_with(mark if before is None else before.marks[mark.row], equal)
        return self

    @cached_property
    def mean(self) -> float | None:
        """The mean score, if the scorer gives any other than 0 and 1."""
        scores = [mark.score for mark in self.counted if mark.right is not None]
        return fmean(scores) if set(scores) - {0, 1} else None

    @cached_property
    def rows_of(self) -> dict[str, Sequence[int]]:
        of_kinds = {kind: [mark.row for mark in self.marks if kind in mark.kinds] for kind in KINDS}
        return {"all": range(len(self.marks)), **of_kinds}

    @cached_property
    def counts(self) -> Counter[str]:
        """How many rows there are of each of KINDS, and how many are `scored` and `right`."""
        counts = Counter({kind: len(rows) for kind, rows in self.rows_of.items()})
        rights = [mark.right for mark in self.counted if mark.right is not None]
        counts.update(scored=len(rights), right=sum(rights))
        return counts


def scored_sheet(
    target: Target,
    step: Step,
    examples: Sequence[Example],
    entries: Sequence[Entry | None],
    scorers: Mapping[str, Scoring],
    job_for: Callable[[Step], Job] | None,
    *,
    verdicts: Verdicts | None = None,
    labelled_too: bool = False,
) -> Sheet:
    """Score a target's results. What kept rows from being scored is in the sheet's `problems`.

    Args:
        target: The step or field to score.
        step: Its step, whose `output` gives labels their type.
        examples: Each row's input, expected value and label.
        entries: Each row's entry at that step.
        scorers: The flow's, as in `Plan.scorers`.
        job_for: Gives the job in which a judge's step runs, under the caller's budget. With `None`, nothing is asked.
        verdicts: The judge's earlier verdicts, to which new ones are added.
        labelled_too: Also ask the judge about values that a person has marked, to see how often the two agree.
    """
    sheet = Sheet.of(target, step, examples, entries, scorers)
    if isinstance(sheet.scoring.scorer, Judge):
        sheet.judge({} if verdicts is None else verdicts, job_for, labelled_too)
    return sheet.score().since(None)


def _is_right(result: Any, expected: Any) -> bool:
    return is_nothing(result) if expected is None else matches(result, expected)


def _without_corrected(example: Example) -> Example:
    """A value that gave way to a right one is left to the scorer, which may accept both."""
    if (label := example.label) is None or not label.corrected or label.right is NOTHING:
        return example
    wrong = tuple(value for value in label.wrong if value not in label.corrected)
    return example._replace(label=label._replace(wrong=wrong))

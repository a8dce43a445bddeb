"""Scores a flow on a dataset for `flownb check`, alone or against an older flow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Literal

import numpy as np

from flownb.batch.job import Job, MapOptions, budget_of
from flownb.batch.results.target import Target
from flownb.batch.rows import NOT_STARTED, Row
from flownb.batch.table import Table
from flownb.core.errors import UsageError
from flownb.core.formatting import counted
from flownb.core.step import Step
from flownb.core.trail import Entry
from flownb.evaluation.dataset import Dataset
from flownb.evaluation.intervals import Interval, paired_difference
from flownb.evaluation.labels import key_of
from flownb.evaluation.matching import as_one_type
from flownb.evaluation.scored_row import Example
from flownb.evaluation.sheet import Sheet, scored_sheet
from flownb.evaluation.sheet_view import problem_of
from flownb.evaluation.verdicts import Verdicts
from flownb.evaluation.withheld import entry_in, job_without_effects
from flownb.plan import Plan, Scoring

# A mean difference this small is rounding.
_NEGLIGIBLE = 1e-9


@dataclass
class Finding:
    """How one step or field did."""

    sheet: Sheet
    # From the older flow, over the rows that both have scored.
    difference: Interval | None = None
    notes: list[str] = field(default_factory=list)
    # Why the check does not pass.
    faults: list[str] = field(default_factory=list)


class Check:
    """The flow's scorers also score the older flow, so that a changed scorer cannot pass for a better flow."""

    def __init__(self, plan: Plan, dataset: Dataset, options: MapOptions, blank: Literal["none"] | None) -> None:
        """Raises for what is wrong with the dataset, before anything is paid."""
        self.plan, self.dataset, self.options, self.blank = plan, dataset, options, blank
        self.budget = budget_of(options)
        self.targets = dataset.targets_in(plan, options.get("until"))
        if not self.targets:
            raise UsageError(
                "There is nothing to score by. Name the right values with --expected STEP=COLUMN, or give labels. "
                "Labels are in FLOW.labels.jsonl, which the grid and `%flow label` write."
            )
        inputs = dataset.inputs_for(plan)
        self._examples = {target: dataset.examples_of(target, inputs) for target in self.targets}
        self._verdicts: dict[Target, Verdicts] = {target: {} for target in self.targets}
        self._labels_left_out = self._count_labels_left_out(inputs)
        for target in self.targets:
            _raise_problem(self._sheet(target, self._entries(target, [NOT_STARTED] * len(inputs))))

    def _count_labels_left_out(self, inputs: Sequence[object]) -> dict[Target, int]:
        if self.dataset.table is None or not self.dataset.labels:
            return {}
        keys = set(map(key_of, inputs))
        if keys.isdisjoint(self.dataset.labelled):
            label = next(iter(self.dataset.labelled.values()))
            raise UsageError(
                f"No label is for a row of the table. A labelled input is {label.input!r:.80}, and a row's is "
                f"{inputs[0]!r:.80}. Use the --column and --expected of `%flow examples`, or leave out --labels."
            )
        return {target: len(labels.keys() - keys) for target, labels in self.dataset.labels.items()}

    def run(self, plan: Plan) -> Sequence[Row]:
        """Run the flow, or an older one, as far as its last scored step."""
        scored = {target.step for target in self.targets}
        shared = [name for name in plan.steps if name in scored]
        if not shared:
            raise UsageError(f"The old flow has no step {self.targets[0].step!r}, so there is nothing to compare.")
        job = job_without_effects(plan, plan.steps_to_run(until=shared[-1]), self.options, budget=self.budget)
        job.change(input_from_json=plan.input_type is None)
        rows = job.run(Table(self.dataset.inputs_for(plan)), keep_bar=False).rows
        _raise_if_stopped(job)
        return rows

    def findings(self, rows: Sequence[Row], old_rows: Sequence[Row] | None, at_least: float | None) -> list[Finding]:
        findings = []
        for target in self.targets:
            sheet = self._sheet(target, self._entries(target, rows))
            _raise_problem(sheet)
            finding, scored = Finding(sheet, notes=_text_notes(sheet)), sheet.counts["scored"]
            if at_least is not None and scored and sheet.counts["right"] / scored < at_least:
                finding.faults.append(f"below {at_least:g}")
            if unjudged := _count_without_verdict(sheet):
                finding.faults.append(f"no verdict on {counted(unjudged, 'row')}")
            elif not scored and target in self.dataset.expected:
                finding.faults.append("nothing was scored")
            if left_out := self._labels_left_out.get(target):
                finding.notes.append(f"Left out: {counted(left_out, 'label')} of inputs that the table lacks.")
            if old_rows is not None:
                self._compare(finding, self._entries(target, old_rows))
            findings.append(finding)
        if not any(finding.sheet.counts["scored"] or finding.faults for finding in findings):
            raise UsageError("No label or scorer says whether these results are right. Give the right values.")
        if old_rows is not None and all(finding.difference is None for finding in findings):
            findings[0].faults.append("nothing was compared")
        return findings

    def _compare(self, finding: Finding, entries: Sequence[Entry | None]) -> None:
        # A failed row is no baseline: an outage during the old flow's run would make any new flow look better.
        failed = {at for at, entry in enumerate(entries) if entry is not None and entry.status == "failed"}
        if failed:
            finding.notes.append(f"Not compared: {counted(len(failed), 'row')} on which the old flow failed.")
        sheet = finding.sheet
        old = self._sheet(sheet.target, [None if at in failed else entry for at, entry in enumerate(entries)])
        if unjudged := _count_without_verdict(old):
            finding.faults.append(f"no verdict on {counted(unjudged, 'row')} of the old flow")
        scores, baseline = (np.array([mark.score for mark in one.marks]) for one in (sheet, old))
        if np.isnan(scores - baseline).all():
            finding.notes.append("Not compared: no row has a score from both flows.")
            return
        # A new sheet, since a sheet keeps the counts that it has given.
        finding.sheet = replace(sheet).since(old)
        finding.difference = paired_difference(scores, baseline)
        if finding.difference.mean < -_NEGLIGIBLE:
            finding.faults.append("worse")

    def _entries(self, target: Target, rows: Sequence[Row]) -> list[Entry | None]:
        return [entry_in(rows[at], target.step) for at in self._examples[target]]

    def _sheet(self, target: Target, entries: Sequence[Entry | None]) -> Sheet:
        own = self.plan.scorers.get(str(target), Scoring())
        scorers = self.plan.scorers | {str(target): replace(own, blank=own.blank or self.blank)}
        step, jobs = self.plan.steps[target.step], []
        unscored = Sheet.of(target, step, list(self._examples[target].values()), entries)
        examples = [_with_number(mark.example, mark.value) for mark in unscored.marks]

        def job_for(judge: Step) -> Job:
            jobs.append(Job.of(self.plan, [judge], self.options, self.budget))
            return jobs[-1]

        sheet = scored_sheet(target, step, examples, entries, scorers, job_for, verdicts=self._verdicts[target])
        for job in jobs:
            _raise_if_stopped(job)
        return sheet


def _with_number(example: Example, result: object) -> Example:
    """A CSV's cells are text. Where the result is a number or a bool, a scorer gets one, as it does from pandas."""
    if not isinstance(result, Real) or not isinstance(example.expected, str):
        return example
    pair = as_one_type(result, example.expected)
    return example if pair is None else example._replace(expected=pair[1])


def _text_notes(sheet: Sheet) -> list[str]:
    """A CSV's lists and dicts reach a function as text, as they do from pandas, since the function may parse them."""
    if not callable(sheet.scoring.scorer):
        return []
    for mark in sheet.marks:
        is_text = isinstance(mark.expected, str) and mark.expected.startswith(("[", "{"))
        if is_text and not mark.right and mark.has_result and not isinstance(mark.value, str):
            return [
                f"The scorer got expected values as text, such as {mark.expected!r:.60}. "
                "If it needs lists or dicts, save the table as .jsonl."
            ]
    return []


def _count_without_verdict(sheet: Sheet) -> int:
    return sum(mark.verdict is not None and mark.right is None for mark in sheet.marks)


def _raise_problem(sheet: Sheet) -> None:
    if sheet.problems:
        raise UsageError(f"Step {sheet.target.step!r}: {' '.join([problem_of(sheet), *_text_notes(sheet)])}")


def _raise_if_stopped(job: Job) -> None:
    if job.stop.is_set() or job.stop.signal is not None:
        raise job.why_stopped()

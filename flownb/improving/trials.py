"""Runs and scores candidates on a task's rows, and asks the writer. All calls share one budget, pace and recording."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from flownb.batch.job import Job
from flownb.batch.results.results import Results, context_of_row
from flownb.batch.rows import Row
from flownb.batch.table import Table
from flownb.core.calls import Call, total
from flownb.core.context import FlowContext
from flownb.core.errors import ProviderError, RateLimited, Unavailable, UsageError, root_cause
from flownb.core.step import Step
from flownb.core.trail import Entry
from flownb.evaluation.scored_row import Example, ScoredRow
from flownb.evaluation.sheet import Sheet, scored_sheet
from flownb.evaluation.withheld import Withheld, entry_in
from flownb.improving.task import Candidate, Task
from flownb.improving.writer import values_read, writer_step

# The test is expected to cost up to this much more than the rows so far suggest.
_MARGIN = 1.1


class OutOfMoney(Exception):
    """What is left of the budget is needed for the test."""


class Trial(NamedTuple):
    """One candidate on one row."""

    mark: ScoredRow
    # What the row gave the prompt.
    values: dict[str, Any]
    # The price of all the row's calls, those of the earlier steps and of a judge included.
    price: float


class Trials:
    def __init__(self, task: Task, job: Job, limit: float | None) -> None:
        self._task, self._job, self._limit = task, job, limit
        self._done: dict[Candidate, dict[int, Trial]] = {}
        self.calls: list[Call] = []
        # A replayed call counts at its price too. The search then ends at the same place when it is run again.
        self._prices: dict[Hashable, float] = {}
        self._dearest_rewrite = 0.0

    def search(self, candidate: Candidate, rows: Sequence[int]) -> list[Trial]:
        """As `run`, but raises OutOfMoney rather than spend what the test needs."""
        if self._limit is not None and (new := [row for row in rows if row not in self._done.get(candidate, ())]):
            if candidate not in self._done:  # one row shows what this candidate costs
                self._check_room(self._row_price(self.best), self.best)
                self.run(candidate, [new.pop(0)])
            self._check_room(len(new) * self._row_price(candidate), candidate)
        return self.run(candidate, rows)

    def run(self, candidate: Candidate, rows: Sequence[int]) -> list[Trial]:
        if new := [row for row in dict.fromkeys(rows) if row not in self._done.get(candidate, ())]:
            trials = self._try(self._task.step_of(candidate), new)
            self._done.setdefault(candidate, {}).update(zip(new, trials, strict=True))
        return [self._done[candidate][row] for row in rows]

    @property
    def finished(self) -> list[Candidate]:
        """The candidates that have run on all the searched rows."""
        return [candidate for candidate, done in self._done.items() if done.keys() >= set(self._task.searched)]

    @property
    def best(self) -> Candidate:
        """Of equal scores, the one without shots wins, and then the earlier. So the present prompt wins any tie."""
        return max(self.finished, key=lambda candidate: (self.mean(candidate), not candidate.adds_shots))

    def mean(self, candidate: Candidate) -> float:
        return fmean(search_scores(self.run(candidate, self._task.searched)))

    def rewrite(self, request: str, writer: Any) -> str | None:
        """The writer's new prompt, or `None` if its answer could not be read."""
        self._check_room(self._dearest_rewrite, self.best)
        (row,) = self._results([writer_step(writer)], [request]).rows
        self._dearest_rewrite = max(self._dearest_rewrite, _price(row.calls))
        if row.error is not None and (not row.calls or row.calls[-1].error):
            raise ProviderError(f"The writer failed: {row.error}")
        return None if row.error is not None else str(row.entries[0].value.prompt)

    def score(self, step: Step, rows: Sequence[int], entries: Sequence[Entry | None]) -> Sheet:
        task = self._task
        examples = [self._example(row) for row in rows]
        sheet = scored_sheet(
            task.target, step, examples, entries, task.plan.scorers, lambda one: self._job.for_steps([one])
        )
        self._note(sheet.calls)
        if sheet.problems:
            raise UsageError(sheet.problems[0])
        return sheet

    def _example(self, row: int) -> Example:
        """A Wrong is of an old answer. A lenient scorer would pass any new answer in its place, which is no gain."""
        example = self._task.examples[row]._replace(is_numbered=False, held_out=False)
        if example.label is None or row not in self._task.held_out:
            return example
        return example._replace(label=example.label._replace(wrong=()))

    def _try(self, step: Step, rows: Sequence[int]) -> list[Trial]:
        task = self._task
        results = self._results([*task.steps[:-1], step], [task.examples[row].input for row in rows])
        entries = [entry_in(row, step.name) for row in results.rows]
        if all(isinstance(entry, Withheld) for entry in entries) and entries[0] and not self._done:
            raise UsageError(f"`improve` cannot run step {step.name!r}: {entries[0].note}.")
        sheet = self.score(step, rows, entries)
        judging = _price(sheet.calls) / len(rows)
        return [
            Trial(
                mark,
                values_read(task.action, _before(results, at, step), mark.entry.calls if mark.entry else ()),
                _price(row.calls) + judging,
            )
            for at, (mark, row) in enumerate(zip(sheet.marks, results.rows, strict=True))
        ]

    def _results(self, steps: Sequence[Step], inputs: Sequence[Any]) -> Results:
        results = self._job.for_steps(steps).run(Table(inputs))
        self._note(call for row in results.rows for call in row.calls)
        for error in (entry.error for row in results.rows for entry in row.entries if entry.error):
            if isinstance(root_cause(error), Unavailable | RateLimited):  # no fault of the prompt's
                raise Unavailable(f"{error} Run `improve` again to resume it: what was answered is replayed.")
        return results

    def _note(self, calls: Iterable[Call]) -> None:
        for call in calls:
            self.calls.append(call)
            self._prices[call.key or len(self.calls)] = call.price or 0.0
        if self._job.stop.is_set():
            raise self._job.why_stopped()

    def _check_room(self, cost: float, candidate: Candidate) -> None:
        dearest = max(self._row_price(self.best), self._row_price(candidate))
        test = len(self._task.held_out) * (self._row_price(self._task.original) + dearest)
        if self._limit is not None and math.fsum(self._prices.values()) + _MARGIN * (cost + test) > self._limit:
            raise OutOfMoney

    def _row_price(self, candidate: Candidate) -> float:
        return fmean(trial.price for trial in self._done[candidate].values())


def _before(results: Results, position: int, step: Step) -> FlowContext:
    """The context that the step had in a row."""
    earlier = tuple(entry for entry in results.rows[position].entries if entry.step != step.name)
    return context_of_row(results.run, results.table.inputs[position], Row(earlier))


def _price(calls: Iterable[Call]) -> float:
    return float(total(call.price or 0.0 for call in calls))


def search_scores(trials: Iterable[Trial]) -> list[float]:
    """A row that could not be scored counts as wrong, so that a candidate gains nothing by it."""
    return [float(score) for score in np.nan_to_num([trial.mark.score for trial in trials])]

"""Runs and scores candidates on a task's rows, and asks the writer. All calls share one budget, pace and recording."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from flownb.batch.job import Job
from flownb.batch.results.results import Results, context_of_row
from flownb.batch.rows import Row
from flownb.batch.table import Table
from flownb.calls.budget import Budget, kernel_budget
from flownb.core.calls import Call, total
from flownb.core.context import FlowContext
from flownb.core.errors import BudgetExceeded, ProviderError, RateLimited, Unavailable, UsageError, root_cause
from flownb.core.running.stop import Stop
from flownb.core.step import Step
from flownb.core.trail import Entry
from flownb.evaluation.scored_row import Example, ScoredRow
from flownb.evaluation.sheet import Sheet, scored_sheet
from flownb.evaluation.withheld import Withheld, entry_in
from flownb.improving.rewriting import Rejected
from flownb.improving.task import Candidate, Task
from flownb.improving.writer import values_read, writer_step

# The test is expected to cost up to this much more than the rows so far suggest.
MARGIN = 1.1
# So many rows show what a candidate costs. A single one may be long, or need a repair.
_PRICED_ROWS = 5
RESUME = "Run `improve` again to resume it: what was answered is replayed."


class OutOfMoney(Exception):
    """What is left of a budget is needed for the test. `needed` is the size of a budget that would have gone on."""

    def __init__(self, budget: str, needed: float) -> None:
        self.budget, self.needed = budget, needed


def check_budget(limit: float | None, needed: float) -> None:
    if limit is not None and needed > limit:
        raise OutOfMoney(f"The budget of ${limit:g}", needed)


class Trial(NamedTuple):
    """One candidate on one row."""

    mark: ScoredRow
    # What the row gave the prompt.
    values: dict[str, Any]
    # The price of all the row's calls, those of the earlier steps and of a judge included.
    price: float


class Trials:
    def __init__(self, task: Task, job: Job, limit: float | None, rewrite_price: float) -> None:
        self._task, self._job, self._limit = task, job, limit
        self._done: dict[Candidate, dict[int, Trial]] = {}
        self.calls: list[Call] = []
        # A replayed call counts at its price too. The search then ends at the same place when it is run again.
        self._prices: dict[Hashable, float] = {}
        self._dearest_rewrite = rewrite_price
        # Whether any prompt but the present one has been scored.
        self.has_tried_another = False

    def search(self, candidate: Candidate, rows: Sequence[int]) -> list[Trial]:
        """As `run`, but raises OutOfMoney rather than spend what the test needs."""
        if candidate not in self._done:
            with self._spending(_PRICED_ROWS * self._row_price(self.best), self.best):
                self.run(candidate, rows[:_PRICED_ROWS])
        if new := set(rows).difference(self._done.get(candidate, ())):
            with self._spending(len(new) * self._row_price(candidate), candidate):
                self.run(candidate, rows)
            self.has_tried_another = True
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

    @cached_property
    def perfect_score(self) -> float:
        """1, unless the scorer gives more than that. Then the top of its scale is unknown."""
        highest = max(search_scores(self.run(self._task.original, self._task.searched)))
        return 1.0 if highest <= 1 else math.inf

    def is_perfect(self, candidate: Candidate) -> bool:
        return self.mean(candidate) >= self.perfect_score

    def rewrite(self, request: str, writer: Any) -> str:
        """The writer's new prompt. It is asked for only if there is money to score it too."""
        scoring = len(self._task.searched) * self._row_price(self.best)
        with self._spending(self._dearest_rewrite + scoring, self.best):
            (row,) = self._results([writer_step(writer)], [request]).rows
        self._dearest_rewrite = max(self._dearest_rewrite, _price(row.calls))
        if row.error is None:
            return str(row.entries[0].value.prompt)
        if row.calls and row.calls[-1].error is None:
            raise Rejected("could not be read")
        if row.calls and row.calls[-1].paid:  # the model did reply, and its next reply may be whole
            raise Rejected("was cut off or refused")
        raise ProviderError(f"The writer failed: {row.error}")

    @contextmanager
    def within_kernel_budget(self, cost: float) -> Iterator[None]:
        """If `%flow budget` has no room for the cost, calls are only replayed, and a new one raises OutOfMoney.

        That budget counts what was really paid, this search's earlier runs included. To stop at once would end a
        repeated search sooner than the first.
        """
        job, limit, needed = self._job, kernel_budget.limit, kernel_budget.spent + cost
        if limit is None or needed <= limit:
            yield
            return
        self._job = replace(job, stop=Stop(job.stop))
        self._job.change(stop=self._job.stop, gateway=job.gateway.staged(budget=Budget(0)))
        try:
            yield
        except BudgetExceeded:
            raise OutOfMoney(f"The kernel's `%flow budget` of ${limit:g}", needed) from None
        finally:
            self._job = job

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
                raise Unavailable(f"{error} {RESUME}")
        return results

    def _note(self, calls: Iterable[Call]) -> None:
        for call in calls:
            self.calls.append(call)
            self._prices[call.key or len(self.calls)] = call.price or 0.0
        if self._job.stop.is_set():
            raise self._job.why_stopped()

    def _spending(self, cost: float, candidate: Candidate) -> AbstractContextManager[None]:
        """Keeps the cost, and then the test, within both budgets."""
        dearest = max(self._row_price(self.best), self._row_price(candidate))
        test = len(self._task.held_out) * (self._row_price(self._task.original) + dearest)
        check_budget(self._limit, math.fsum(self._prices.values()) + MARGIN * (cost + test))
        return self.within_kernel_budget(MARGIN * (cost + test))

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

"""Runs a draft's steps on all its examples as a batch, with no effects, and then has the judges score the results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from threading import Event

from flownb.batch.job import Job
from flownb.batch.results.target import Target
from flownb.batch.rows import Row
from flownb.batch.table import Table
from flownb.core.calls import Call
from flownb.core.run import Run
from flownb.core.running.runner import Take
from flownb.core.step import Step
from flownb.core.trail import NOTHING, Entry, Trail
from flownb.display.html import Html
from flownb.evaluation.judge import Judge
from flownb.evaluation.verdicts import Verdicts
from flownb.evaluation.withheld import advance_or_withhold, entry_in, job_without_effects
from flownb.notebook.draft import StepProgress
from flownb.notebook.driver import StepDriver, carry_over
from flownb.notebook.examples.columns import Column
from flownb.notebook.examples.examples import Examples
from flownb.notebook.examples.view import summary
from flownb.notebook.staleness.loops import noting_loop
from flownb.notebook.step_output import Output, capturing, redirected_to
from flownb.values.equality import equal_for_rows

_CUT_SHORT = "its run on the examples was cut short"


class ExamplesDriver(StepDriver):
    """A row that fails does not end the run. A stop signal is raised after the finished rows have been stored."""

    def __init__(self, examples: Examples, stop: Event | None = None) -> None:
        super().__init__(examples.draft, examples.columns, stop)
        self.examples = examples
        # For each step that has run, the calls that it and its judge made.
        self._calls: defaultdict[str, list[Call]] = defaultdict(list)
        self._job: Job | None = None

    def run(self, again: Collection[str] = (), until: str | None = None, *, failed_too: bool = False) -> None:
        """Run the stale steps up to and including `until`. The steps in `again` run even if they are not stale.

        With `failed_too`, so do the steps at which an example failed, and the judges that gave no verdict.
        """
        # Output from outside the rows, such as the progress bar, goes to the cell. A panel has none, so it is dropped.
        other_output: Output | None = [] if self.stop else None
        with self.workspace.one_run_at_a_time:
            names = list(self.draft.slots)
            end = names.index(until) + 1 if until else len(names)
            if failed_too:
                columns = self.examples.columns.of
                again = [*again, *(name for name in names[:end] if name in columns and columns[name].has_failures)]
            try:
                with capturing([], self.workspace.shell), redirected_to(other_output):
                    self._refresh(again, before=names[end] if end < len(names) else None)
                    for target in map(Target.named, list(self.draft.plan.scorers)):
                        if target.step in names[:end] and self.draft.slots[target.step].pin is None:
                            self._judge(target, failed_too)
            finally:
                self._show_progress(None)

    def summary(self, step: str | None = None, *, rows: bool = True) -> tuple[Html, list[str]]:
        return summary(self.examples, self._calls, step, rows)

    def _refresh(self, again: Collection[str], before: str | None) -> None:
        """Run the steps, and link each new column to the earlier run that it is compared with."""
        columns = self.examples.columns
        were_stale, old = columns.review().due, dict(columns.of)
        for slot in map(columns.slot, again):
            if slot.pin is None:
                slot.due = slot.due or _CUT_SHORT  # the user sees this reason only if the step does not finish
        try:
            self.stale(before=before)
        finally:
            for name in old.keys() & self._calls.keys():
                columns.of[name].before = _to_compare_with(old[name], columns.of[name], name in were_stale)

    def _run(self, names: list[str]) -> None:
        """Each row starts from its stored results of the earlier steps. A Goto back runs the loop for that row only."""
        columns, inputs, pins = self.examples.columns, self.examples.inputs, self.draft.pins
        now, order = columns.review().now, [step.name for step in self._steps_up_to(names[-1])]
        stored = {name: columns.of[name].entries for name in order if name not in names and name not in pins}
        outputs: dict[tuple[str, int], Output] = {}

        def take(step: Step, run: Run, trail: Trail) -> Entry | None:
            row = run.input  # the job's inputs are row numbers
            is_first_round = step.name not in trail.positions
            if is_first_round and step.name in stored and (entry := stored[step.name][row]):
                carry_over(entry, trail)
                return None if entry.status == "failed" else entry
            with redirected_to(outputs.setdefault((step.name, row), [])), self._tracking_step(step.name):
                return advance_or_withhold(step, run._replace(input=inputs[row]), trail)

        with self._tracking_run():
            steps = [self._prepare(name, now) for name in order]
            self.examples.check_shots(steps)
            job = self._start(names[0], steps, take)
            job.change(pins=pins)
            rows = job.run(Table(range(len(inputs))), names[0], keep_bar=False).rows
        finished = all(row.finished for row in rows)
        # A loop may have gone back to steps before those that were due.
        changed = order[min(map(order.index, {*names, *self._executed} - pins.keys())) :]
        results = {name: [entry_in(row, name) for row in rows] for name in changed}
        with noting_loop(columns.slots, results):
            for name in changed:
                if name not in pins:
                    printed = [outputs.get((name, row), []) for row in range(len(rows))]
                    column = Column(results[name], printed, job.plan.run.dry)
                    columns.store(name, column, self._watches[name], self._outdated if finished else _CUT_SHORT)
                    self._calls[name] += _new_calls(name, rows, stored.get(name, [None] * len(rows)))
        if not finished:
            raise job.why_stopped()

    def _judge(self, target: Target, failed_too: bool) -> None:
        """If the target's scorer is a Judge, ask it about the results on which it has given no verdict."""
        scorers, _ = self.examples.scorers(target)
        if not isinstance(scorers[str(target)].scorer, Judge):
            return
        version, verdicts = self.examples.verdicts(target)
        earlier: Verdicts = {}
        if target.step in self.refreshed:  # like the step's own calls, the judge's are made again, or replayed
            earlier, verdicts = verdicts, {}
        verdicts = {key: score for key, score in verdicts.items() if score.right is not None or not failed_too}
        self._job, stored = None, self.examples.columns.verdicts
        entries = self.examples.columns.of[target.step].entries
        sheet = self.examples.scored(target, entries, scorers, verdicts, lambda step: self._start(target.step, [step]))
        if self._job is not None:
            self._calls[target.step] += sheet.calls
        if self._job is not None and self._job.stop.is_set():
            stored[target] = version, earlier | {key: one for key, one in verdicts.items() if one.right is not None}
            raise self._job.why_stopped()
        stored[target] = version, earlier | verdicts

    def _start(self, name: str, steps: Sequence[Step], take: Take | None = None) -> Job:
        self._show_progress(StepProgress(name, f"on {len(self.examples.inputs)} examples"))
        plan = self.draft.plan
        self._job = job_without_effects(plan, steps, {}, take, lambda run: self._stoppable(run)._replace(listeners=()))
        return self._job


def _new_calls(name: str, rows: Sequence[Row], stored: Sequence[Entry | None]) -> list[Call]:
    """The calls that a step made in this run. An entry that went round a loop also lists its stored entry's calls."""
    calls: list[Call] = []
    for row, old in zip(rows, stored, strict=True):
        entry = row.entry(name)
        if entry is not None and entry is not old:
            calls += entry.calls[len(old.calls) :] if old else entry.calls
    return calls


def _to_compare_with(old: Column, new: Column, was_stale: bool) -> Column | None:
    """Each row's last result that did not fail. A run that was dry or unfinished, or is only repeated, gives none."""
    if old.dry or not all(old.entries):
        return old.before
    results = {row: entry for row, entry in enumerate(old.entries) if entry and entry.status != "failed"}
    equal, now = equal_for_rows(), [NOTHING if entry is None else entry.value for entry in new.entries]
    is_repeated = not was_stale and all(equal(entry.value, now[row]) for row, entry in results.items())
    if is_repeated or not results:
        return old.before
    earlier = [None] * len(now) if old.before is None else old.before.entries
    return Column([results.get(row, entry) for row, entry in enumerate(earlier)])

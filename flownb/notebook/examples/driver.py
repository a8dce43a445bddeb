"""Runs a draft's steps on all its examples, as `flownb.notebook.running` does on its input."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from threading import Event

from flownb.batch.job import Job
from flownb.batch.results.target import Target
from flownb.batch.rows import Row
from flownb.batch.table import Table
from flownb.calls.open_call import both
from flownb.core.calls import Call
from flownb.core.errors import Stopped
from flownb.core.run import Run
from flownb.core.running.places import count_asked
from flownb.core.running.runner import Take
from flownb.core.running.side_by_side import group_from
from flownb.core.step import Step
from flownb.core.trail import Entry, Trail
from flownb.dependencies.needs import note_databases
from flownb.dependencies.watching import Watch, watching
from flownb.display.html import Html
from flownb.evaluation.judge import Judge
from flownb.evaluation.scoring import Case, scores_of
from flownb.evaluation.withheld import advance_or_withhold, entry_in, job_without_effects
from flownb.notebook.background import unless_stopped
from flownb.notebook.draft import StepProgress
from flownb.notebook.examples.columns import Column
from flownb.notebook.examples.examples import Examples
from flownb.notebook.examples.view import summary
from flownb.notebook.staleness.loops import tie_together
from flownb.notebook.staleness.reached import variables_of
from flownb.notebook.step_output import Output, keeping, kept_in
from flownb.values.equality import equal_for_rows

_CUT_SHORT = "its run on the examples was cut short"


@dataclass
class ExamplesDriver:
    """One request. A row that fails ends nothing; a stop is raised once what has finished is kept."""

    examples: Examples
    stop: Event | None = None
    # The steps that have run, each with the calls that it and its judge made.
    ran: defaultdict[str, list[Call]] = field(default_factory=lambda: defaultdict(list))
    _job: Job | None = None

    def run(self, again: Collection[str] = (), until: str | None = None) -> None:
        """Run the stale steps, up to and including one, and these `again` in any case."""
        draft, columns = self.examples.draft, self.examples.columns
        with draft.workspace.one_run_at_a_time:
            stale, earlier, names = columns.review().due, dict(columns.of), list(draft.slots)
            names = names[: names.index(until) + 1] if until else names
            columns.expire_unfollowed(spared=list(draft.slots)[len(names) :])
            for slot in map(columns.slot, again):
                slot.due = slot.due or (None if slot.pin else _CUT_SHORT)
            try:
                # Only the rows' output is kept, unless this is a panel's run, which has no cell for a progress bar.
                with keeping([], draft.workspace.shell), kept_in([] if self.stop else None):
                    self._run_due(names, earlier, stale)
            finally:
                draft.progress = None
                draft.workspace.notify()

    def summary(self, step: str | None = None, *, rows: bool = True) -> tuple[Html, list[str]]:
        return summary(self.examples, self.ran, step, rows)

    def _run_due(self, names: list[str], earlier: dict[str, Column], stale: list[str]) -> None:
        columns, done = self.examples.columns, list[str]()
        try:
            while due := [name for name in columns.review().due if name in names and name not in done]:
                group = group_from([columns.slots[name].definition.step for name in names], names.index(due[0]))
                together = list(takewhile(due.__contains__, (step.name for step in group)))
                self._run(names[: names.index(together[-1]) + 1], together)
                done += together
        finally:
            for name in earlier.keys() & self.ran.keys():
                columns.of[name].before = _to_compare_with(earlier[name], columns.of[name], name in stale)
        for target in self.examples.scorers:
            if target.step in names and columns.slots[target.step].pin is None:
                self._judge(target)

    def _run(self, names: list[str], due: list[str]) -> None:
        """Run the `due` steps on the kept results of the others. A Goto back runs its loop, for that row."""
        draft, columns, inputs = self.examples.draft, self.examples.columns, self.examples.inputs
        workspace, review, slots = draft.workspace, columns.review(), {name: draft.slots[name] for name in names}
        pins = {name: slot.pin.entry.value for name, slot in slots.items() if slot.pin}
        kept = {name: columns.of[name].entries for name in names if name not in due and name not in pins}
        steps = [slot.definition.rebuild() for slot in slots.values()]
        variables = {name: variables_of(slot.definition, draft.slots, review.now) for name, slot in slots.items()}
        watches, outputs = {name: Watch() for name in names}, dict[tuple[str, int], Output]()
        for name in names:
            note_databases(map(review.now.at, variables[name]), watches[name])

        def take(step: Step, run: Run, trail: Trail) -> Entry | None:
            row = run.input  # the job is given positions, so that a row knows which one it is
            if step.name in kept and step.name not in trail.positions and (entry := kept[step.name][row]):
                return _carry_over(entry, trail)
            with kept_in(outputs.setdefault((step.name, row), [])), watching(watches[step.name]):
                return advance_or_withhold(step, run._replace(input=inputs[row]), trail)

        job, reached, edits = self._start(due[0], steps, take), list[str](), workspace.edits
        job.change(pins=pins)
        with workspace.steps_running(reached):
            rows = job.run(Table(range(len(inputs))), due[0], keep_bar=False).rows
            first = min(names.index(name) for name in {*due, *(name for name, _ in list(outputs))} - pins.keys())
            reached += [variable for name in names[first:] for variable in variables[name]]
        finished = all(row.finished for row in rows)
        why = _CUT_SHORT if not finished else None if workspace.edits == edits else "the notebook changed while it ran"
        loops = [loop for name in names[first:] if (loop := columns.slots[name].loop) and name not in due]
        for name in (name for name in names[first:] if name not in pins):
            printed = [outputs.get((name, row), []) for row in range(len(rows))]
            column = Column([entry_in(row, name) for row in rows], printed, job.plan.run.dry)
            columns.keep(name, column, watches[name], why)
            self.ran[name] += _new_calls(name, rows, kept.get(name, [None] * len(rows)))
        if any(entry.earlier for name in due for entry in columns.of[name].entries if entry):
            tie_together(columns.slots, names[first:], loops)
        if not finished:
            raise job.stop.signal or Stopped("The run was stopped.")

    def _judge(self, target: Target) -> None:
        column, (judge, mark) = self.examples.columns.of[target.step], self.examples.scorer(target)
        if not isinstance(judge, Judge) or column.verdicts.get(target, [None])[0] == mark:
            return
        marks, self._job = self.examples.sheet(target).marks, None
        cases = [Case(f"row {one.row}", one.example.input, one.value, one.example.expected) for one in marks]
        scores = scores_of(cases, judge, lambda step: self._start(target.step, [step]))
        column.verdicts[target] = mark, scores
        self.ran[target.step] += [call for score in scores for call in score.calls]
        if self._job is not None and self._job.stop.is_set():
            del column.verdicts[target]
            raise self._job.stop.signal or Stopped("The run was stopped.")

    def _start(self, name: str, steps: Sequence[Step], take: Take | None = None) -> Job:
        draft = self.examples.draft
        draft.progress = StepProgress(name, f"on {len(self.examples.inputs)} examples")
        draft.workspace.notify()
        job = job_without_effects(draft.plan, steps, {}, take, lambda run: run._replace(stop=self.stop, listeners=()))
        if self.stop is not None:
            job.change(gateway=job.gateway.staged(send=both(unless_stopped, job.gateway.stages.send)))
        self._job = job
        return job


def _carry_over(entry: Entry, trail: Trail) -> Entry | None:
    """Put a kept entry on a row's trail, as if its step had just run."""
    trail.add(entry)
    if entry.earlier:
        trail.rounds[entry.step] = entry.rounds - 1
    for log in filter(None, (round.log for round in (*entry.earlier, entry))):
        count_asked(trail.asked, log)
    return None if entry.status == "failed" else entry


def _new_calls(name: str, rows: Sequence[Row], kept: Sequence[Entry | None]) -> list[Call]:
    pairs = ((entry, old) for row, old in zip(rows, kept, strict=True) if (entry := row.entry(name)))
    return [call for entry, old in pairs if entry is not old for call in entry.calls[len(old.calls) if old else 0 :]]


def _to_compare_with(old: Column, new: Column, was_stale: bool) -> Column | None:
    """The run before, unless that one was not whole, or this one merely repeats it."""
    pairs, equal = zip(old.entries, new.entries, strict=True), equal_for_rows()
    if (
        old.dry
        or not all(old.entries)
        or (not was_stale and all(a and b and equal(a.value, b.value) for a, b in pairs))
    ):
        return old.before
    old.before, old.outputs = None, ()
    return old

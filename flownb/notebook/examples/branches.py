"""For an export's tests: the first examples that reach the steps which the input skips.

They are found by replay alone, so that `flownb export --check`, which has only the tests' calls, finds the same ones.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from flownb.core.errors import NotRecorded, StepError
from flownb.core.run import Run
from flownb.core.running.runner import take_steps
from flownb.core.step import Step
from flownb.core.trail import Entry, Trail
from flownb.evaluation.withheld import Withheld, advance_or_withhold, job_without_effects, withhold
from flownb.notebook.examples.driver import ExamplesDriver
from flownb.notebook.examples.examples import Examples
from flownb.notebook.step_output import capturing
from flownb.sources.records import BranchExample


def branches_of(examples: Examples) -> list[BranchExample]:
    draft, workspace = examples.draft, examples.draft.workspace
    steps, entries = draft.plan.steps_to_run(), draft.review().entries
    wanted = {step.name for step, entry in zip(steps, entries, strict=True) if entry.status == "skipped"}
    if not wanted or any(entry.status not in ("ok", "skipped", "fallback") for entry in entries):
        return []
    rows = list(range(len(examples.inputs)))
    if not workspace.defining_only:
        ExamplesDriver(examples).run()
        columns = [examples.columns.of[name].entries for name in wanted]
        rows = [row for row in rows if any((entry := column[row]) and entry.status == "ok" for column in columns)]
    branches = []
    job = job_without_effects(draft.plan, steps, {})
    job.change(gateway=job.gateway.staged(replay=replace(job.gateway.stages.replay, mode="replay")), listeners=())
    with workspace.steps_running(), capturing([], workspace.shell):
        for row in rows:
            trail = Trail()
            with suppress(StepError, NotRecorded):
                take_steps(job.plan.run._replace(input=examples.inputs[row]), trail, _take)
                if reached := [entry.step for entry in trail.entries if entry.step in wanted and entry.status == "ok"]:
                    held = [entry.step for entry in trail.entries if isinstance(entry, Withheld)]
                    branches.append(BranchExample(row, examples.inputs[row], trail.entries, reached, held))
                    wanted.difference_update(reached)
            if not wanted:
                break
    return branches


def _take(step: Step, run: Run, trail: Trail) -> Entry:
    return withhold(step, trail, "it is volatile") if step.volatile else advance_or_withhold(step, run, trail)

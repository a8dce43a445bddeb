"""Scores a flow on a labels file, which holds the inputs too."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from flownb.batch.job import MapOptions
from flownb.batch.results.target import Target
from flownb.batch.rows import NOT_STARTED, Row
from flownb.batch.table import Table
from flownb.core.errors import UsageError
from flownb.core.stored import input_from
from flownb.core.trail import NOTHING
from flownb.evaluation.labels import Labels
from flownb.evaluation.sheet import Example, Sheet
from flownb.evaluation.sheet_view import problem_of
from flownb.evaluation.withheld import entry_in, job_without_effects
from flownb.plan import Plan


def sheets_of(plan: Plan, path: Path, options: MapOptions) -> list[Sheet]:
    """Run the flow on the labelled inputs. Gives a sheet for each step or field that has labels."""
    labels, names = Labels(path).read(), [step.name for step in plan.steps_to_run(until=options.get("until"))]
    for target in labels:
        Target.named(target.step, plan.steps, f"{path.name} has labels for {target.step!r}, but flow {plan.name!r}")
    targets = [target for name in names for target in labels if target.step == name]
    if not targets:
        raise UsageError(f"There are no labels to check in {path}. Make some with `%flow label`, or in the grid.")
    given = {key: label for target in targets for key, label in labels[target].items()}
    kind = plan.input_type
    inputs = [label.typed_input if kind is None else input_from(label.input, kind) for label in given.values()]

    def sheet_of(target: Target, rows: Sequence[Row]) -> Sheet:
        pairs = [(at, label) for at, key in enumerate(given) if (label := labels[target].get(key))]
        examples = [Example(inputs[at], NOTHING, label) for at, label in pairs]
        entries = [entry_in(rows[at], target.step) for at, _ in pairs]
        sheet = Sheet.of(target, plan.steps[target.step], examples, entries).score().since(None)
        if sheet.problems:
            raise UsageError(f"{path.name}, step {target.step!r}: {problem_of(sheet)}")
        return sheet

    for target in targets:  # a label that does not fit is refused before anything is paid
        sheet_of(target, [NOT_STARTED] * len(inputs))
    job = job_without_effects(plan, plan.steps_to_run(until=targets[-1].step), options)
    job.change(input_from_json=plan.input_type is None)
    rows = job.run(Table(inputs), keep_bar=False).rows
    if job.stop.signal is not None:
        raise job.stop.signal
    sheets = [sheet_of(target, rows) for target in targets]
    if not any(sheet.counts["scored"] for sheet in sheets):
        raise UsageError(f"No label in {path.name} says whether these results are right. Give the right values.")
    return sheets

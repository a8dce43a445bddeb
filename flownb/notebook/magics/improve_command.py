"""`%flow improve`, which offers its winner as a new cell and changes nothing itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

from IPython.display import display

from flownb.core.system.extras import require
from flownb.notebook.magics.arguments import Arguments, evaluate, provider_code, words_of
from flownb.notebook.magics.commands import command, dollars_in
from flownb.notebook.page.cell_text import magic_of
from flownb.notebook.workspace import Workspace
from flownb.sources.records import StepSource

if TYPE_CHECKING:
    from flownb.improving.improvement import Improvement


@command
def improve(workspace: Workspace, given: Arguments) -> None:
    """improve STEP [--budget DOLLARS] [--writer PROVIDER]: Look for a better prompt on the examples, test it on the
    held-out ones, and offer it as a new cell."""
    require("`improve`", "improve", "gepa")
    from flownb.batch.results.target import Target
    from flownb.evaluation.holdout import DEFAULT_SHARE
    from flownb.improving.answers import check_has_answers
    from flownb.improving.improve import improve
    from flownb.improving.improvement import with_advice
    from flownb.improving.task import SHOTS, Task

    draft = workspace.current
    examples, target = draft.examples_in_use(), Target.named(given.words[0], draft.slots)
    budget = dollars_in(given.values["budget"]) if "budget" in given.values else None
    code = provider_code(given.values["writer"], workspace.namespace) if "writer" in given.values else "None"
    writer = evaluate(code, workspace.namespace, "--writer")
    with workspace.one_run_at_a_time, draft.plan.running():
        examples.labels.read()  # raises if the file is damaged
        plan = draft.plan.copy()
        plan.scorers |= examples.scorers(target)[0]
        holdout = examples.holdout or DEFAULT_SHARE
        rows = examples.of(target)
        fix = f"Add --expected {target}=COLUMN to %flow examples, label some rows, or set a scorer with %flow score."
        check_has_answers(plan, target, rows, fix)
        task = Task.of(plan, target, rows, holdout, lambda: draft.shots_for(target.step, SHOTS))
        result = improve(task, writer, {"budget": budget})
    advice = [_offer(result, draft.slot(target.step).definition.source, workspace)] if result.better else []
    if examples.holdout is None:
        advice.append(
            f"To keep those rows out of sight and out of any shots, add --holdout {holdout} to %flow examples."
        )
    display(with_advice(result, advice))  # type: ignore[no-untyped-call]


def _offer(result: Improvement, source: StepSource, workspace: Workspace) -> str:
    """Add a cell with the winner below the present one, and return what to tell the user."""
    if (magic := magic_of(source.cell)) is None:
        return f"Step {source.name!r} is no %%flowstep cell, so put this in its code: {result.template!r}"
    words = [word for word in words_of(magic[1]) if word != "--fresh"]
    if result.shots is not None:
        words.append(f"--shots {result.shots.k}")
    cell = f"%%flowstep {' '.join(words)}\n{result.template}".rstrip("\n")
    if any(place.reads_as(cell) for place in workspace.cells.page.places if not place.gone):  # as in Run All
        return "The notebook has a cell with the new prompt."
    workspace.shell.set_next_input(cell)
    return "Run the new cell below. Then move its text to the step's own cell, and delete `%flow improve`."

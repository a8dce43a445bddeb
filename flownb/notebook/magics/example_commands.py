"""The subcommands of `%flow` that set up examples, label them and score them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from IPython.display import display

from flownb.core.errors import UsageError, suggest
from flownb.core.formatting import counted
from flownb.core.trail import NOTHING
from flownb.display.html import shown
from flownb.display.style import styled
from flownb.notebook.magics.arguments import Arguments, code_and_flags, evaluate
from flownb.notebook.magics.commands import command
from flownb.notebook.workspace import Workspace
from flownb.values.kinds import is_instance

if TYPE_CHECKING:
    from flownb.notebook.examples.driver import ExamplesDriver


@command
def examples(workspace: Workspace, given: Arguments) -> None:
    """examples EXPR [--column C] [--expected STEP=COLUMN ...] [--blank none] [--holdout SHARE]: Have each step's cell
    also run on these rows, and score it against those columns. --holdout sets a share aside. `off` ends it."""
    from flownb.batch.results.target import Target
    from flownb.notebook.examples.examples import Examples

    draft = workspace.current
    code, flags = code_and_flags(given.words[0], "%flow examples", ("column", "expected", "blank", "holdout"))
    if code == "off":
        draft.examples = None
        workspace.publish(draft)
        return
    if "." in code and os.path.isfile(code):
        raise UsageError(f"{code} is a file. Read it with pandas, and give %flow examples the DataFrame.")
    columns, pairs = flags.get("column", [None]), flags.get("expected", [])
    if len(columns) != 1 or not all("=" in pair for pair in pairs):
        raise UsageError(
            "Write it as: %flow examples EXPR --column C --expected STEP=COLUMN. Put a name with spaces in quotes."
        )
    expected = {}
    for pair in pairs:
        name, _, column = pair.partition("=")
        expected[Target.named(name)] = re.sub(r"^(['\"])(.*)\1$", r"\2", column)
    for target in expected:  # a step may be defined later, so only a likely typo raises
        if target.step.rstrip("0123456789") not in draft.slots and suggest(target.step, draft.slots):
            Target.named(target.step, draft.slots, f"Flow {draft.name!r}")
    data = evaluate(code, workspace.namespace, "%flow examples")
    if is_instance(data, "pandas", "DataFrame") and not len(data):  # a filter may match nothing, and Run All goes on
        draft.examples = None
        workspace.publish(draft)
        print("The table has no rows, so the flow now has no examples.")
        return
    made = Examples(draft, data, columns[0], expected, _blank(flags), _holdout(flags))
    labels = sum(map(len, made.labels.read().values()))
    draft.examples = draft.latest_examples = made
    chosen = draft.settings.get("input")
    if chosen is None or chosen.code.startswith("--row"):
        draft.take_first_example()
    workspace.publish(draft)
    kept = f", and {counted(labels, 'label')} in {made.labels.path.name}" if labels else ""
    held = "" if made.holdout is None else f", of which {sum(made.held_out)} held out"
    print(
        f"{counted(len(made.inputs), 'example')}{held}{kept}. Each step's cell runs on them, and so does `%flow run`."
    )


@command
def label(workspace: Workspace, given: Arguments) -> None:
    """label ROW STEP [EXPR] [--wrong] [--note TEXT]: Give an example's right value at a step. With none, its present
    value is right, or is --wrong."""
    from flownb.batch.results.target import Target
    from flownb.notebook.examples.driver import ExamplesDriver

    draft = workspace.current
    examples = draft.examples_in_use()
    row, name, *rest = given.words
    code, flags = code_and_flags("".join(rest), "%flow label", ("wrong", "note"))
    if "wrong" in flags and (code or flags["wrong"]):
        raise UsageError("--wrong marks the present value. To give the right one, leave that flag out.")
    if row in draft.slots:
        raise UsageError(f"The row comes before the step, as in: %flow label 0 {row}")
    target = Target.named(name, draft.slots)
    right = evaluate(code, workspace.namespace, "%flow label") if code else NOTHING
    position = examples.row(row)
    before = examples.labelled(position, target)
    sheet = examples.sheet(target)
    examples.label(sheet, sheet.marks[position], right, wrong="wrong" in flags, note=" ".join(flags.get("note", ())))
    if not code and before is not NOTHING and before != examples.labelled(position, target):  # as in a later Run All
        print(f"This replaced a label. To have it back: %flow label {row} {name} {before!r}")
    _show(ExamplesDriver(examples), target.step, rows=False)


@command
def score(workspace: Workspace, given: Arguments) -> None:
    """score STEP [EXPR] [--blank none]: Score a step by a function of the result and the expected value, or by a
    Judge. `off` goes back to matching."""
    from flownb.batch.results.target import Target
    from flownb.notebook.examples.driver import ExamplesDriver

    draft = workspace.current
    name, *rest = given.words
    code, flags = code_and_flags("".join(rest), "%flow score", ("blank",))
    if not code and not flags:
        raise UsageError(f"Say how to score it: %flow score {name} EXPR, with a function, a Judge or `off`.")
    target = Target.named(name, draft.slots)
    scorer = None if code in ("", "off") else evaluate(code, workspace.namespace, "%flow score")
    draft.flow.score(name, scorer, blank=_blank(flags))
    if scorer is not None:
        draft.plan.scorers[name] = replace(draft.plan.scorers[name], source=code)
    if draft.examples is None or workspace.defining_only:
        return
    running = ExamplesDriver(draft.examples)
    try:
        running.run(until=target.step, failed_too=True)
    finally:
        _show(running, target.step, rows=True)


def _blank(flags: Mapping[str, list[str]]) -> Any:
    return " ".join(flags["blank"]) if "blank" in flags else None


def _holdout(flags: Mapping[str, list[str]]) -> Any:
    """A number if the flag's words are one. `Examples` refuses anything else."""
    if "holdout" not in flags:
        return None
    words = " ".join(flags["holdout"])
    return float(words) if re.fullmatch(r"\d*\.?\d+", words) else words


def _show(running: ExamplesDriver, step: str, *, rows: bool) -> None:
    draft = running.examples.draft
    draft.workspace.publish(draft)
    html, plain = running.summary(step, rows=rows)
    bundle = {"text/html": styled(html), "text/plain": shown("\n".join(plain).rstrip())}
    display(bundle, raw=True)  # type: ignore[no-untyped-call]

"""What `improve` works on: one prompt step, the rows to search on, and the rows that are held out for the test."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

from flownb.batch.results.target import Target
from flownb.core.errors import UsageError
from flownb.core.formatting import counted
from flownb.core.step import Step
from flownb.core.trail import NOTHING
from flownb.evaluation.holdout import is_held_out
from flownb.evaluation.same_row import copy_key, is_among, values_in
from flownb.evaluation.scored_row import Example
from flownb.evaluation.sheet import Sheet
from flownb.llm.actions import PromptAction
from flownb.plan import Plan, Scoring
from flownb.shots.picker import with_shots
from flownb.shots.reads import WHOLE, KeyPaths, part_read, paths_read
from flownb.shots.shots import Shots, without
from flownb.templates import Template

SHOTS = 5
# With fewer held-out rows, even a large gain could be chance.
FEWEST_HELD_OUT, _FEWEST_SEARCHED = 20, 10
# More rows would add cost, and little certainty. The others still serve as shots.
_MOST_HELD_OUT, _MOST_SEARCHED = 1000, 200

IsTest = Callable[[Any], bool]


class Candidate(NamedTuple):
    template: str
    # Whether it adds shots to a step that has none.
    adds_shots: bool = False


@dataclass
class Task:
    plan: Plan
    target: Target
    # The steps up to the one to improve, whose own shots leave out the held-out rows.
    steps: list[Step]
    examples: Sequence[Example]
    # Positions in `examples`.
    searched: list[int]
    held_out: list[int]
    # The right answers that are not held out, if the step could be shown them.
    shots: Shots | None
    # Says which labelled rows take no part, or is empty.
    left_out: str

    @classmethod
    def of(
        cls,
        plan: Plan,
        target: Target,
        examples: Sequence[Example],
        holdout: float,
        all_shots: Callable[[], Shots] | None = None,
    ) -> Task:
        """`all_shots` gives the step's right answers, if there are more than the examples have."""
        steps = plan.steps_to_run(until=target.step)
        step = steps[-1]
        if step.kind != "prompt":
            raise UsageError(f"`improve` rewrites a prompt step, and {step.name!r} is a {step.kind} step.")
        if step.effect:
            raise UsageError(f"`improve` performs no effect, and {step.name!r} is one. Give the effect its own step.")
        sheet = Sheet.of(target, step, examples, [None] * len(examples), plan.scorers)
        if sheet.problems:
            raise UsageError(sheet.problems[0])
        sides, is_test = _sides(sheet, _paths_asked(steps), holdout)
        steps = [_without_held_out(one, is_test) for one in steps]
        left_out = _about_left_out(sheet)
        _check_enough(step, len(sides[False]), len(sides[True]), holdout, left_out)
        pairs = [(mark.example.input, mark.expected) for mark in sheet.marks if mark.expected is not NOTHING]
        shots = None
        if pairs and not target.fields and step.each is None and not getattr(step.action, "own_names", ()):
            with suppress(UsageError):  # inputs that are not text or data cannot be shots
                shots = Shots(pairs, SHOTS) if all_shots is None else all_shots()
                shots = without(shots, step.name, is_test)
        searched, held_out = sides[False][:_MOST_SEARCHED], sides[True][:_MOST_HELD_OUT]
        return cls(plan, target, steps, examples, searched, held_out, shots, left_out)

    @property
    def step(self) -> Step:
        return self.steps[-1]

    @property
    def action(self) -> PromptAction:
        assert isinstance(self.step.action, PromptAction)
        return self.step.action

    @property
    def scorer(self) -> Any:
        return self.plan.scorers.get(str(self.target), Scoring()).scorer

    @property
    def original(self) -> Candidate:
        return Candidate(self.action.text)

    @property
    def tries_shots(self) -> bool:
        """Shots would send the model inputs that a prompt which reads only earlier steps may be meant to hide."""
        return self.shots is not None and self.action.shots is None and self.action.reads("input")

    def step_of(self, candidate: Candidate) -> Step:
        action = replace(self.action, template=Template(candidate.template, self.action.template.vars))
        if candidate.adds_shots:
            action = with_shots(action, self.shots, self.step.name)
        return replace(self.step, action=action)


def _sides(sheet: Sheet, paths: KeyPaths, holdout: float) -> tuple[dict[bool, list[int]], IsTest]:
    """The rows that can be scored, by whether they are held out, and what tells the inputs that must be no shots.

    Rows that agree in the `paths` ask the model the same, whatever their ids. They count once, and are never searched
    if one of them is held out.
    """
    inputs = [mark.example.input for mark in sheet.marks]
    parts = [part_read(input, paths) for input in inputs]
    questions = list(map(copy_key, parts))
    held_out = [is_held_out(input, holdout) for input in inputs]
    held_questions = set(compress(questions, held_out))
    rows = {copy_key(inputs[mark.row]): mark.row for mark in sheet.marks if sheet.is_for_scorer(mark)}
    sides: dict[bool, dict[str, int]] = {False: {}, True: {}}
    # This order is a shuffle that stays the same when the table is sorted.
    for key in sorted(rows, key=lambda key: key[::-1]):
        row = rows[key]
        if held_out[row] or questions[row] not in held_questions:
            sides[held_out[row]].setdefault(questions[row], row)
    tested = set(map(values_in, compress(parts, held_out)))

    def is_test(input: Any) -> bool:
        return is_held_out(input, holdout) or is_among(part_read(input, paths), tested)

    return {is_held: list(side.values()) for is_held, side in sides.items()}, is_test


def _paths_asked(steps: Sequence[Step]) -> KeyPaths:
    """The parts of the input that alone decide what the last step asks."""
    *earlier, step = steps
    assert isinstance(step.action, PromptAction)
    others = ("ctx", "trail", "result", "item", *(one.name for one in earlier))
    return WHOLE if step.action.own_names or any(map(step.action.reads, others)) else paths_read(step.action, "input")


def _without_held_out(step: Step, is_test: IsTest) -> Step:
    action = step.action
    if not isinstance(action, PromptAction) or action.shots is None or step.each is not None:
        return step
    shots = without(action.shots.shots, step.name, is_test)
    return replace(step, action=with_shots(action, shots, step.name))


def _about_left_out(sheet: Sheet) -> str:
    """A Wrong alone cannot score another answer. Without those rows, the present prompt looks better than it is."""
    labels = [mark.example.label for mark in sheet.marks if not sheet.is_for_scorer(mark)]
    if not (count := sum(bool(label and label.wrong) for label in labels)):
        return ""
    return f"Left out: {counted(count, 'row')} marked Wrong with no right value. Give that value, to learn from them."


def _check_enough(step: Step, searched: int, held_out: int, holdout: float, left_out: str) -> None:
    if held_out >= FEWEST_HELD_OUT and searched >= _FEWEST_SEARCHED:
        return
    rows = searched + held_out
    needed = max(math.ceil(FEWEST_HELD_OUT / holdout), math.ceil(_FEWEST_SEARCHED / (1 - holdout)), rows + 5)
    raise UsageError(
        f"There are too few rows to tell whether a prompt is better, so nothing was spent. Step {step.name!r} has a "
        f"right answer or a scorer for {counted(rows, 'different row')}, of which {held_out} held out. It needs "
        f"{FEWEST_HELD_OUT} held out and {_FEWEST_SEARCHED} others: about {needed} rows at a holdout of {holdout:g}."
        f"{left_out and ' '}{left_out}"
    )

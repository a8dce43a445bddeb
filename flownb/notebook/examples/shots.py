"""What `--shots N` picks from: a step's labels and expected values, less the rows that are held out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from flownb.batch.results.target import Target
from flownb.core.errors import UsageError
from flownb.core.formatting import counted
from flownb.core.step import Step
from flownb.core.trail import NOTHING
from flownb.evaluation.labels import Label
from flownb.llm.actions import PromptAction
from flownb.notebook.examples.labels import LabelsBeside
from flownb.shots.shots import Shots, answers_of

if TYPE_CHECKING:
    from flownb.notebook.draft import Draft
    from flownb.notebook.examples.examples import Examples


class DraftShots:
    """Gives the same Shots until a label or the examples change, so that its index and its picks are reused."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._labels = draft, LabelsBeside(draft)
        # By step and number: the examples and the labels that it was made of, and the Shots.
        self._made: dict[tuple[str, int], tuple[object, object, Shots]] = {}

    def of(self, step: str, count: int) -> Shots:
        examples = self._draft.latest_examples
        labels = (examples.labels if examples else self._labels.file).read().get(Target(step))
        old_examples, old_labels, shots = self._made.get((step, count), (None, None, None))
        if shots is None or old_examples is not examples or old_labels is not labels:
            shots = Shots(_pairs(step, examples, labels or {}), count)
            self._made[step, count] = examples, labels, shots
        return shots


def _pairs(step: str, examples: Examples | None, labels: Mapping[str, Label]) -> list[tuple[Any, Any]]:
    """A label overrides an expected value, and counts even if its input is not in the present sample."""
    pairs = {} if examples is None else examples.expected_pairs(Target(step))
    for key, label in labels.items():
        if label.right is not NOTHING:
            pairs[key] = label.input, label.right
        elif key in pairs and label.verdict(pairs[key][1]) is False:
            del pairs[key]
    return [pair for pair in pairs.values() if examples is None or not examples.is_withheld(pair[0])]


def check_none_held_out(step: Step, is_withheld: Callable[[Any], bool]) -> None:
    """A Shots object of the user's own is used as it is, so it must not hold rows that are held out."""
    if not isinstance(step.action, PromptAction) or (picker := step.action.shots) is None or step.each is not None:
        return
    if held := sum(is_withheld(input) for input, _ in answers_of(picker.shots, step.name).pairs):
        raise UsageError(
            f"The shots of step {step.name!r} have {counted(held, 'input')} that --holdout sets aside, so the held-out "
            f"score would be no fair test. Write --shots {picker.shots.k}, which leaves those out, or drop --holdout."
        )

"""Sets a step's scorer, and asks a scoring function about a result. `scored_sheet` chooses the rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

from flownb.batch.results.target import Target, fields_in
from flownb.core.errors import UsageError, describe
from flownb.core.system.awaiting import awaited
from flownb.core.trail import NOTHING
from flownb.evaluation.judge import Judge, checked_scoring
from flownb.evaluation.matching import as_one_type, is_unreadable, matches
from flownb.plan import Plan
from flownb.values.copies import own_copy
from flownb.values.kinds import is_instance

Scorer = Callable[[Any, Any], float] | Judge


class Case(NamedTuple):
    """One row to score."""

    # How an error names the row, such as "row 7".
    name: str
    input: Any
    # The target's part of the step's result.
    result: Any
    # NOTHING if there is no expected value. A function is then given `None`.
    expected: Any = NOTHING


class Score(NamedTuple):
    # NaN where the judge gave no verdict.
    value: float = math.nan
    reason: str = ""

    @property
    def right(self) -> bool | None:
        return None if math.isnan(self.value) else self.value >= 1


def set_scorer(plan: Plan, step: str, scorer: Scorer | None, blank: str | None) -> None:
    target = Target.named(step, plan.steps, f"Flow {plan.name!r}")
    if scorer is None and blank is None:
        plan.scorers.pop(str(target), None)
    else:
        plan.scorers[str(target)] = checked_scoring(scorer, blank)


def score_of(case: Case, scorer: Callable[[Any, Any], float]) -> Score:
    expected = None if case.expected is NOTHING else case.expected
    try:
        value = awaited(scorer(own_copy(case.result), own_copy(expected)))
    except Exception as error:
        raise UsageError(
            f"`score` failed on {case.name}: {describe(error)}. Mend it and score again; recorded calls are replayed."
        ) from error
    if not (isinstance(value, Real) or is_instance(value, "numpy", "bool_")) or not math.isfinite(value):
        raise UsageError(f"`score` must give a finite number or a bool, but gave {value!r:.80} for {case.name}.")
    return Score(float(value))


def check_comparable(target: Target, cases: Sequence[Case]) -> None:
    """Refuse to match results with expected values that are all of another kind, which would score 0 in silence."""
    pairs = [(case.result, case.expected) for case in cases]
    pairs = [pair for pair in pairs if all(part is not NOTHING and part is not None for part in pair)]
    for result, expected in pairs:
        if isinstance(result, list | dict) and is_unreadable(expected):
            raise UsageError(f"The expected value {expected!r:.80} cannot be read. Write it as JSON.")
    if not pairs or any(as_one_type(*pair) is not None for pair in pairs):
        return
    result, expected = pairs[0]
    fields = {name: sum(matches(fields_in(r).get(name), e) for r, e in pairs) for name in fields_in(result)}
    fix = "Convert one of them, or give a `score`."
    if fields:
        fix = f"To score one field, name it: `{target}.{max(fields, key=fields.__getitem__)}`."
    raise UsageError(
        f"{str(target)!r} gives {type(result).__name__} values, such as {result!r:.60}, and the expected ones are "
        f"{type(expected).__name__}, such as {expected!r:.60}, so none could match. {fix}"
    )

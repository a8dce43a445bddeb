"""Scores results against expected values. Examples, `compare` and `flownb check` all score here."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from numbers import Real
from typing import Any, NamedTuple

from flownb.batch.job import Job
from flownb.batch.results.target import Target, fields_in
from flownb.batch.rows import Row
from flownb.batch.table import Table
from flownb.core.calls import Call
from flownb.core.errors import UsageError, describe
from flownb.core.step import Step
from flownb.core.system.awaiting import awaited
from flownb.core.trail import NOTHING
from flownb.evaluation.judge import Judge, step_of_judge
from flownb.values.copies import own_copy
from flownb.values.equality import equal
from flownb.values.kinds import is_instance
from flownb.values.text import as_data, text_or_type

Scorer = Callable[[Any, Any], float] | Judge


class Case(NamedTuple):
    """One row to score."""

    # How an error names the row, such as "row 7".
    name: str
    input: Any
    # The target's part of the step's result. NOTHING, where the step failed or was skipped, scores 0.
    result: Any
    # NOTHING leaves the row out: its label is missing. Where no row has a label, a scorer is given `None`.
    expected: Any = None


class Score(NamedTuple):
    # NaN where the row is left out, or the judge gave no verdict.
    value: float = math.nan
    reason: str = ""
    calls: Sequence[Call] = ()

    @property
    def right(self) -> bool | None:
        return None if math.isnan(self.value) else self.value >= 1


def checked_scorer(scorer: Any) -> Scorer:
    if not callable(scorer) and not isinstance(scorer, Judge):
        raise UsageError(f"`score` must be a function of a result and its expected value, or a Judge, not {scorer!r}.")
    return scorer  # type: ignore[no-any-return]


def scores_of(cases: Sequence[Case], scorer: Scorer | None, job_for: Callable[[Step], Job]) -> list[Score]:
    """A score for each case. `job_for` gives the job in which a judge's step runs, under the caller's budget."""
    scorable = [case for case in cases if case.expected is not NOTHING and case.result is not NOTHING]
    if not isinstance(scorer, Judge):
        found = iter([score_of(case, scorer or matches) for case in scorable])
    else:
        found = iter(_judged(scorable, job_for(step_of_judge(scorer))) if scorable else ())
    scores = []
    for case in cases:
        if case.expected is NOTHING:
            scores.append(Score())
        elif case.result is NOTHING:
            scores.append(Score(0.0))
        else:
            scores.append(next(found))
    return scores


def score_of(case: Case, scorer: Callable[[Any, Any], float]) -> Score:
    try:
        value = awaited(scorer(own_copy(case.result), own_copy(case.expected)))
    except Exception as error:
        raise UsageError(
            f"`score` failed on {case.name}: {describe(error)}. Mend it and score again; recorded calls are replayed."
        ) from error
    if not (isinstance(value, Real) or is_instance(value, "numpy", "bool_")) or not math.isfinite(value):
        raise UsageError(f"`score` must give a finite number or a bool, but gave {value!r:.80} for {case.name}.")
    return Score(float(value))


def _judged(cases: Sequence[Case], job: Job) -> list[Score]:
    shown = [
        {"input": case.input, "result": case.result} | ({} if case.expected is None else {"expected": case.expected})
        for case in cases
    ]
    results = job.run(Table(shown), "judge", keep_bar=False)
    return [_verdict_in(row, results.error(row)) for row in results.rows]


def _verdict_in(row: Row, error: str | None) -> Score:
    verdict = row.entries[0].result if row.entries else None
    if verdict is None:
        return Score(reason=error or "A dry run asks no judge.", calls=row.calls)
    return Score(float(verdict.passed), verdict.reason, row.calls)


def matches(result: Any, expected: Any) -> bool:
    """Whether a result equals its expected value, which a table may hold as text for a number, date or list."""
    return equal(result, expected) or ((pair := _comparable(result, expected)) is not None and equal(*pair))


def check_comparable(target: Target, cases: Sequence[Case]) -> None:
    """Refuse to match results with expected values that are all of another kind, which would score 0 in silence."""
    pairs = [(case.result, case.expected) for case in cases]
    pairs = [pair for pair in pairs if all(part is not NOTHING and part is not None for part in pair)]
    if not pairs or any(_comparable(*pair) is not None for pair in pairs):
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


def _comparable(result: Any, expected: Any) -> tuple[Any, Any] | None:
    """Converts the two values to the same type, or gives `None` if that is not possible."""
    if result is None or expected is None:
        return None
    try:
        if isinstance(result, date) or isinstance(expected, date):
            return _as_datetime(result), _as_datetime(expected)
        pair = as_data(result, text_or_type), as_data(expected, text_or_type)
        if isinstance(pair[0], str) != isinstance(pair[1], str):
            pair = _parsed_if_text(pair[0]), _parsed_if_text(pair[1])
    except (ValueError, TypeError, RecursionError):
        return None
    return pair if type(pair[0]) is type(pair[1]) or all(isinstance(part, Real) for part in pair) else None


def _as_datetime(value: Any) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    return datetime.fromisoformat(value)


def _parsed_if_text(data: Any) -> Any:
    if not isinstance(data, str):
        return data
    return json.loads(data.lower() if data.strip().lower() in ("true", "false") else data)

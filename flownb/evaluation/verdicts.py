"""Asks a judge about results, and keeps the verdicts, so that a result is judged once however often it is scored."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from flownb.batch.job import Job
from flownb.batch.rows import Row
from flownb.batch.table import Table
from flownb.core.calls import Call
from flownb.core.trail import NOTHING
from flownb.evaluation.scoring import Case, Score
from flownb.values.equality import identity_of

# A judge's verdicts, each under its row, the result, and the expected value that the judge was shown.
Verdicts = dict[Hashable, Score]


def verdict_on(row: int, case: Case, verdicts: Verdicts) -> Score | None:
    return verdicts.get(_key(row, case))


def ask_for_missing(cases: Mapping[int, Case], verdicts: Verdicts, new_job: Callable[[], Job]) -> list[Call]:
    """Add the verdicts that are missing, and return the calls made. `new_job` gives a job that runs the judge."""
    missing = {key: case for row, case in cases.items() if (key := _key(row, case)) not in verdicts}
    if not missing:
        return []
    results = new_job().run(Table(list(map(_shown_to_judge, missing.values()))), "judge", keep_bar=False)
    for key, row in zip(missing, results.rows, strict=True):
        verdicts[key] = _verdict_in(row, results.error(row))
    return [call for row in results.rows for call in row.calls]


def _shown_to_judge(case: Case) -> dict[str, object]:
    parts = {"input": case.input, "result": case.result, "expected": case.expected}
    return {name: value for name, value in parts.items() if value is not NOTHING}


def _verdict_in(row: Row, error: str | None) -> Score:
    verdict = row.entries[0].result if row.entries else None
    if verdict is None:
        return Score(reason=error or "A dry run asks no judge.")
    return Score(float(verdict.passed), verdict.reason)


def _key(row: int, case: Case) -> Hashable:
    try:
        return row, identity_of(case.result), case.expected is NOTHING or identity_of(case.expected)
    except RecursionError:  # a value that holds itself, on which the judge gives no verdict
        return row

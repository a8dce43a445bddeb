"""Checks, before anything is spent, that a step has right answers, and that it could give them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from flownb.batch.results.target import Target
from flownb.core.errors import UsageError
from flownb.core.formatting import clipped
from flownb.core.trail import NOTHING
from flownb.evaluation.matching import UNREADABLE, matches, parsed_if_text
from flownb.evaluation.scored_row import Example
from flownb.evaluation.sheet import Sheet
from flownb.improving.task import Task
from flownb.plan import Plan, Scoring
from flownb.values.text import as_data, text_or_type


def check_has_answers(plan: Plan, target: Target, examples: Sequence[Example], fix: str) -> None:
    if plan.scorers.get(str(target), Scoring()).scorer is not None:
        return
    if all(example.expected is None and example.label is None for example in examples):
        raise UsageError(f"`improve` needs right answers or a scorer, and {str(target)!r} has neither. {fix}")


def check_answers_fit(task: Task) -> None:
    """Refuse if the step picks from a few values, and no row expects any of them. Every prompt would score 0."""
    if task.scorer is not None:  # it may accept another spelling
        return
    sheet = Sheet.of(task.target, task.step, task.examples, [None] * len(task.examples), task.plan.scorers)
    allowed = _values_of(sheet.type)
    expected = [item for mark in sheet.marks for item in _items_in(mark.expected)]
    if allowed is None or not expected or any(matches(value, item) for item in expected for value in allowed):
        return
    listed = clipped(", ".join(repr(as_data(value, text_or_type)) for value in allowed), 200)
    raise UsageError(
        f"No expected value is one that {str(task.target)!r} can give, so nothing was spent. The rows expect values "
        f"such as {expected[0]!r:.60}, and its output allows {listed}. Spell them alike, or set a scorer."
    )


def _values_of(output: Any) -> list[Any] | None:
    """All values of a type, or of a list's items. `None` unless it is made of Literals, enums and bools."""
    origin = get_origin(output)
    if origin is Literal:
        return list(get_args(output))
    if origin in (list, Union, UnionType):
        parts = [_values_of(part) for part in get_args(output) if part is not NoneType]
        return None if not parts or None in parts else [value for part in parts for value in part or ()]
    if output is bool:
        return [True, False]
    return list(output) if isinstance(output, type) and issubclass(output, Enum) else None


def _items_in(expected: Any) -> list[Any]:
    """An expected value, or the items of an expected list, which a table may hold as text."""
    if expected is NOTHING or expected is None:
        return []
    with suppress(*UNREADABLE):
        if isinstance(items := parsed_if_text(as_data(expected, text_or_type)), list):
            return [part for item in items for part in _items_in(item)]
    return [expected]

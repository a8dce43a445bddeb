"""`choices`: holds a prompt's answer to values that the run has found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from flownb.core.context import context_of
from flownb.core.errors import UsageError
from flownb.core.running.items import items_for_prompt
from flownb.core.running.outcome import outcome_of
from flownb.core.scope import Scope
from flownb.core.step import Action
from flownb.values.text import as_data, canonical, text_or_type

MOST_CHOICES = 1000  # OpenAI's limit on the values of a schema


@dataclass(frozen=True)
class Choices:
    # What the template sees as `choices`.
    shown: Any
    # The type that the model is asked for.
    output: Any
    # The user's own values, by the JSON of the answer that picks each.
    values: Mapping[str, Any]
    is_numbered: bool

    @classmethod
    def of(cls, find: Action, scope: Scope, *, several: bool) -> Choices | None:
        """`None` in a dry run that has no values. A dict's keys are the choices, and its values describe them."""
        given = outcome_of(find(context_of(scope)))
        found = items_for_prompt(given, "choices", scope)
        distinct = {canonical(as_data(value, text_or_type)): value for value in found}
        if scope.run.dry and not distinct:
            return None
        if not 0 < len(distinct) <= MOST_CHOICES:
            fix = "Pick the nearest few first" if distinct else "Skip the step with `when`, or add None as a choice"
            raise UsageError(f"{scope.subject} has {len(distinct):,} choices, and takes 1 to {MOST_CHOICES:,}. {fix}.")
        values = list(distinct.values())
        answers = [as_data(value, text_or_type) for value in values]
        shown: Any = given if isinstance(given, Mapping) else values
        if is_numbered := any(isinstance(answer, dict | list) for answer in answers):
            # The model gives a record's number, since it might not repeat the record exactly.
            answers = list(range(1, len(values) + 1))
            shown = dict(zip(answers, values, strict=True))
        one: Any = Literal[tuple(answers)]
        by_answer = dict(zip(map(canonical, answers), values, strict=True))
        return cls(shown, list[one] if several else one, by_answer, is_numbered)

    def chosen(self, answer: Any) -> Any:
        if isinstance(answer, list):
            return [self.values[key] for key in dict.fromkeys(map(canonical, answer))]
        return self.values.get(canonical(answer))  # a dry run answers None
